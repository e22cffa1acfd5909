//! Decides which level of a nest of loops is the step.
//!
//! Repetition can't tell: 32 layers in each of 10 passes have the shape of 32 tokens in each of 10
//! requests. So the outer loop is the step, unless a name says otherwise or the inner one shows that
//! it is a step in its own right.

use super::levels::{Level, support};
use super::nesting::{Nest, Nesting};
use crate::op::Traits;

/// A model is seldom run more often than this for one result, as it is for two views of an image.
const MAX_PASSES: usize = 8;
/// Gradients are seldom accumulated over more micro-batches than this.
const MAX_MICRO_BATCHES: usize = 64;
/// Output is seldom written more often than once in this many steps.
const MIN_OUTPUT_INTERVAL: usize = 10;
/// One step seldom repeats the same substantial work this often.
const MANY_REPEATS: usize = 50;
/// A loop with fewer turns than this may be a benchmark's repetitions, or chance.
const FEW_TURNS: usize = 5;

/// The place of the step among the nest's levels.
pub(super) fn step_level(nest: &Nest) -> Option<usize> {
    if let Some(hinted) = hinted_level(nest) {
        return Some(hinted);
    }
    let mut step = nest.levels.iter().position(Level::can_be_the_step)?;
    for inner in step + 1..nest.levels.len() {
        if let Some(reason) = why_inner_is_the_step(nest, step, inner) {
            let turns = nest.levels[inner].count();
            tracing::debug!(turns, reason, "an inner loop is the step");
            step = inner;
        }
    }
    Some(step)
}

/// The loop around the step that is worth reporting, if any.
pub(super) fn outer_level<'a>(nest: &Nest<'a>, step: usize) -> Option<&'a Level<'a>> {
    let is_loop = |&outer: &usize| {
        let level = &nest.levels[outer];
        let nesting = nest.nesting(outer, step);
        let is_sure = level.can_be_the_step() || level.anchor.is_range();
        let adds_work = nesting.extra_ops() > 0 || (nesting.has_prologue() && nesting.ratio > 2);
        is_sure && adds_work && nesting.ratio >= 2 && !nesting.is_scattered()
    };
    let loops = (0..step).filter(is_loop).map(|outer| &nest.levels[outer]);
    loops.max_by_key(|outer| (support(&outer.members), outer.members.len()))
}

fn hinted_level(nest: &Nest) -> Option<usize> {
    let levels = nest.levels;
    let declared = levels.iter().position(|level| level.anchor.is_step_range());
    // The innermost, since an epoch has the optimizer's kernels too. Its range is surer than they are.
    let has_range = levels.iter().any(|level| level.anchor.is_hinted());
    let optimized = levels.iter().rposition(|level| {
        let has_optimizer = level.has(Traits::OPTIMIZER) && level.anchor.is_hinted() == has_range;
        has_optimizer && level.can_be_the_step() && is_whole_update(level, nest)
    });
    declared.into_iter().chain(optimized).min()
}

/// An optimizer that launches a kernel for each tensor makes a loop too, but one with nothing else in
/// it. One whose laps alternate is one of two optimizers, as a GAN has.
fn is_whole_update(level: &Level, nest: &Nest) -> bool {
    let has_other_kernels = level.anchor.typical(|lap| {
        let mut ops = nest.sequence.ops[lap].iter();
        ops.any(|op| op.kernels > 1 || (op.kernels == 1 && !op.is(Traits::OPTIMIZER)))
    });
    has_other_kernels && (level.anchor.is_fixed() || !level.anchor.alternates(nest.sequence))
}

fn why_inner_is_the_step(nest: &Nest, outer: usize, inner: usize) -> Option<&'static str> {
    let nesting = nest.nesting(outer, inner);
    if nesting.inner.anchor.alternates(nest.sequence) || nesting.inner_kernels() == 0 {
        return None;
    }
    if nesting.ratio < 2 {
        let reason = "the outer marker misses some of its turns";
        return nesting.inner_marks_more_turns().then_some(reason);
    }
    if nesting.adds_training() || accumulates_gradients(&nesting) {
        return None;
    }
    if nesting.is_mostly_inner() && (nesting.is_scattered() || nesting.is_cycle_of_shapes()) {
        return Some("the outer marker is a variant of one of its kernels");
    }
    if nesting.inner_waits() && nesting.inner_is_more_than_a_sweep() {
        return Some("the host waits for each of its turns, as for tokens");
    }
    if runs_a_model_for_itself(&nesting) {
        return Some("each of its turns runs a whole model");
    }
    let is_a_part = (outer..inner).any(|around| is_a_part(&nest.nesting(around, inner)));
    if !is_a_part && is_only_interrupted(&nesting) {
        return Some("the outer loop only interrupts it");
    }
    None
}

/// An optimizer with no name shows as kernels of its own, after a fixed number of passes.
fn accumulates_gradients(nesting: &Nesting) -> bool {
    let can_be_batches = if nesting.inner_trains() {
        nesting.ratio <= MAX_MICRO_BATCHES
    } else {
        // One more kernel in every few tokens is only what some lengths need.
        nesting.ratio <= MAX_PASSES && nesting.extra_ops() > 1
    };
    let comes_last = !nesting.has_prologue() && !nesting.is_off_beat();
    let updates = nesting.adds_new_kernels() && !nesting.adds_downloads();
    nesting.is_constant() && can_be_batches && comes_last && updates
}

fn runs_a_model_for_itself(nesting: &Nesting) -> bool {
    let are_passes = nesting.is_constant() && nesting.ratio <= MAX_PASSES && !nesting.is_off_beat();
    // A model always has the same number of layers.
    let are_no_layers = !nesting.is_constant() && nesting.inner_is_large();
    nesting.inner_trains() || are_no_layers || (nesting.inner_is_a_model() && !are_passes)
}

/// Whether the inner turns are the layers of a pass, or the sweeps of a solve.
fn is_a_part(nesting: &Nesting) -> bool {
    let are_repetitions = nesting.outer.count() < FEW_TURNS && nesting.ratio >= MANY_REPEATS;
    nesting.ratio >= 2 && nesting.is_framed() && !are_repetitions
}

/// Whether the outer loop is one of logging, saving or checking now and then.
fn is_only_interrupted(nesting: &Nesting) -> bool {
    let outer_turns = nesting.outer.count();
    let adds_work = nesting.adds_kernels() || nesting.adds_downloads();
    // A burst of tiny kernels is a launch-bound step, and kernels with no output carry a step on.
    let only_computes = nesting.adds_kernels() && !nesting.adds_downloads();
    let may_be_a_part = nesting.inner_is_tiny() || only_computes;
    let margin = if may_be_a_part { 5 } else { 1 };
    let signs = [
        adds_work && nesting.is_off_beat(),
        adds_work && nesting.ratio >= MIN_OUTPUT_INTERVAL.max(outer_turns * margin),
        nesting.inner_waits() && !nesting.adds_kernels(),
        nesting.ratio >= MANY_REPEATS && !may_be_a_part,
        outer_turns < FEW_TURNS && nesting.ratio > outer_turns && !nesting.is_constant(),
    ];
    nesting.is_mostly_inner() && signs.contains(&true)
}
