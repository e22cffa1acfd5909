//! Searches a stretch of ops for its main loop.
//!
//! 1. `candidates`: every marker that recurs at a regular distance may count the turns of a loop.
//! 2. `levels`: those that come equally often mark one loop, and the heaviest nest of loops is kept.
//! 3. `choice`: one level of that nest is the step, judging by what `nesting` says of them.
//! 4. `edges`: its cycle of ops is cut where a turn begins.

mod candidates;
mod choice;
mod edges;
mod levels;
mod nesting;
mod recurrence;
mod sequence;
mod tuning;
mod twins;

use std::sync::Arc;

use crate::median;
use crate::op::{Op, Traits};
use crate::pattern::{OuterLoop, Pattern};
use crate::read::Titles;
use candidates::Candidate;
pub(crate) use levels::claim;
use nesting::Nest;
use sequence::Sequence;
pub(crate) use tuning::mark_trials;

/// More loads of code than libraries make when they are first used.
pub(crate) const MANY_LOADS: usize = 8;
/// Few models have more layers than this.
const MAX_LAYERS: usize = 128;

/// Which of the run's own ends a stretch of ops has. A window, or the look-ahead, may cut through a turn.
#[derive(Clone, Copy)]
pub(crate) struct Ends {
    pub has_start: bool,
    pub has_end: bool,
}

pub(crate) struct Found {
    pub pattern: Pattern,
    pub turns: usize,
    /// Whether code is still being compiled or tuned near the end of the ops.
    pub is_compiling: bool,
    /// When its first anchor came.
    pub began: u64,
    /// The weight of the loop, and that of the other ops between, before and after its turns.
    pub weight: u64,
    pub weight_between: u64,
    pub weight_before: u64,
    pub weight_after: u64,
}

pub(crate) fn main_loop(ops: &[Op], ends: Ends, titles: &Titles) -> Option<Found> {
    let sequence = Sequence::new(ops);
    let twins = twins::find(ops);
    let is_followed = |op: &Op| {
        twins
            .as_ref()
            .is_none_or(|twins| !twins.others.contains(&op.thread))
    };
    let can_mark =
        |op: &Op| is_followed(op) && !op.is(Traits::LOAD) && Pattern::is_outside_tuning(op);

    let candidates = candidates::find(&sequence, can_mark);
    let levels = levels::of_heaviest_nest(&candidates, &sequence);
    let nest = Nest {
        levels: &levels,
        sequence: &sequence,
        has_start: ends.has_start,
    };
    let step = choice::step_level(&nest)?;
    let anchor = levels[step].anchor;
    if is_inside_a_lone_step(&sequence, anchor) {
        return None;
    }
    let outer = choice::outer_level(&nest, step).map(|level| level.anchor);
    tracing::debug!(
        ops = ops.len(),
        levels = ?Vec::from_iter(levels.iter().map(|level| level.count())),
        steps = anchor.count(),
        "found a loop"
    );

    let edges = edges::find(ops, anchor, ends, is_followed);
    let followed_thread = twins.as_ref().map(|twins| twins.followed);
    let mut pattern = Pattern {
        anchor: anchor.marker,
        opening: edges.opening,
        closing: edges.closing,
        thread: followed_thread.filter(|&thread| thread == anchor.op.thread),
        length: anchor.length,
        is_fixed: anchor.is_fixed(),
        kernels: anchor.typical(|lap| sequence.totals(lap).kernels),
        starts_with_range: edges.opens_with_anchor && anchor.is_step_range(),
        is_hinted: anchor.is_hinted(),
        has_seen_hints: ops.iter().any(Op::hints_at_a_step),
        favour: levels::favour(anchor, &sequence),
        outer: outer.map(|outer| OuterLoop {
            marker: outer.marker,
            leads: outer.span().start < anchor.lap(0).start + edges.closing.beyond_anchor + 1,
        }),
        found_by: describe(anchor, titles),
        typical_ns: anchor.typical(|lap| sequence.totals(lap).elapsed_ns),
        pause_ns: 0,
    };
    pattern.pause_ns = usual_pause(&pattern, ops);

    let span = anchor.span();
    let end = ops.len().min(span.end + edges.closing.beyond_anchor + 1);
    let span_weight = sequence.totals(span.start..end).weight;
    let weight = span_weight.min(anchor.weight.saturating_mul(2));
    Some(Found {
        pattern,
        turns: anchor.count(),
        is_compiling: is_compiling(&sequence, anchor),
        began: ops[span.start].time,
        weight,
        weight_between: span_weight - weight,
        weight_before: sequence.totals(0..span.start).weight,
        weight_after: sequence.totals_from(end).weight,
    })
}

/// Where names say that the ops are one step, a short loop that never waits is that step's layers.
/// Two or three turns are parts of the step even if they wait.
fn is_inside_a_lone_step(sequence: &Sequence, anchor: &Candidate) -> bool {
    let hints = sequence.ops.iter().filter(|op| op.hints_at_a_step());
    let mut symbols: Vec<u32> = hints.map(|op| op.symbol).collect();
    symbols.sort_unstable();
    let none_recurs = symbols.windows(2).all(|pair| pair[0] != pair[1]);
    let waits = anchor.typical(|lap| sequence.totals(lap).waits) > 0;
    let most_turns = if waits { 3 } else { MAX_LAYERS };
    !symbols.is_empty() && none_recurs && anchor.count() <= most_turns
}

fn is_compiling(sequence: &Sequence, anchor: &Candidate) -> bool {
    // A loop that loads code in every turn does so by mistake, and is a loop all the same.
    let always_loads = anchor.typical(|lap| sequence.totals(lap).loads) > 0;
    let later_half = &sequence.ops[anchor.span().start.midpoint(sequence.ops.len())..];
    !always_loads
        && later_half
            .iter()
            .any(|op| op.is(Traits::LOAD | Traits::TUNING))
}

fn describe(anchor: &Candidate, titles: &Titles) -> Arc<str> {
    let title = titles
        .get(anchor.marker.symbol)
        .filter(|_| anchor.is_range());
    match title {
        Some(title) => format!("range {title}").into(),
        None if anchor.op.is(Traits::GRAPH) => "graph replay".into(),
        None => "repeated launches".into(),
    }
}

fn usual_pause(pattern: &Pattern, ops: &[Op]) -> u64 {
    let turns = pattern.turns(ops);
    let pause_before = |start: usize| ops[start].time.saturating_sub(ops[start - 1].host_end);
    median(&mut Vec::from_iter(
        turns
            .iter()
            .skip(1)
            .map(|turn| pause_before(turn.ops.start)),
    ))
}
