//! Judges whether the ranges that `--step` names hold their steps' work.
//!
//! Often a program's only range for each step is around its forward pass, or its optimizer. Keeping
//! only what is inside would make the GPU look idle during the rest of each step.

use crate::op::{Op, Traits};
use crate::pattern::Pattern;

/// Ranges that hold this share of their steps' kernel time stand for themselves.
const ENOUGH_PERCENT: u64 = 90;

/// How a process's named ranges relate to its steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NamedRanges {
    /// No work has been launched in one.
    #[default]
    NoneSeen,
    /// They cover their steps, or are no loop's step, or are a chosen part of another range.
    AsTheyAre,
    /// They are parts of training steps, and hold only this percentage of the steps' kernel time.
    PartOfEachStep { percent: u64 },
}

pub(crate) fn judge(ops: &[Op], pattern: Option<&Pattern>) -> NamedRanges {
    if !ops.iter().any(|op| op.is(Traits::IN_NAMED)) {
        return NamedRanges::NoneSeen;
    }
    let turns = pattern
        .map(|pattern| pattern.turns(ops))
        .unwrap_or_default();
    let (mut inside_ns, mut all_ns, mut partial_steps) = (0u128, 0u128, 0);
    // The first step is left out, since it compiles and sets up.
    let later_turns = turns.get(1..).unwrap_or_default();
    for turn in later_turns {
        let step = &ops[turn.ops.clone()];
        partial_steps += usize::from(is_part_of_training_step(step));
        for op in step {
            all_ns += u128::from(op.kernel_ns);
            if op.is(Traits::IN_NAMED) {
                inside_ns += u128::from(op.kernel_ns);
            }
        }
    }
    let percent = (inside_ns * 100 / all_ns.max(1)) as u64;
    let is_usual = partial_steps > 0 && partial_steps * 10 >= later_turns.len() * 9;
    if is_usual && percent < ENOUGH_PERCENT {
        NamedRanges::PartOfEachStep { percent }
    } else {
        NamedRanges::AsTheyAre
    }
}

/// Whether a step has named ranges, with a backward pass or an update outside them.
fn is_part_of_training_step(step: &[Op]) -> bool {
    let mut openings = (0..step.len()).filter(|&place| step[place].is(Traits::OPENS_NAMED));
    let Some(place) = openings.next() else {
        return false;
    };
    let named = &step[place];
    // Whoever names `forward` inside their own `step` range means the forward pass. Lightning's
    // range around everything is its optimizer's.
    let is_parent = |op: &&Op| op.is(Traits::RANGE) && op.depth.checked_add(1) == Some(named.depth);
    let parent = step[..place].iter().rfind(is_parent);
    if named.depth > 0 && !parent.is_some_and(|parent| parent.is(Traits::OPTIMIZER)) {
        return false;
    }
    // Micro-batches are steps in their own right, unless they lack their backward passes.
    let is_alone = openings.next().is_none();
    let is_missed = |op: &Op| {
        let is_autograds = op.kernels > 0 && op.thread != named.thread;
        is_autograds || (is_alone && op.is(Traits::BACKWARD | Traits::OPTIMIZER))
    };
    step.iter()
        .any(|op| !op.is(Traits::IN_NAMED) && is_missed(op))
}
