//! Makes pieces into stretches: times them, numbers them, and gives each its phase.

use std::ops::Range;
use std::sync::Arc;

use cuhost_events::enums::phase;

use super::baseline::{Baseline, Pace, Timed};
use super::compiling;
use super::divide::{Content, Piece};
use super::loops::Loops;
use super::pauses::Pauses;
use crate::op::{Op, Traits};

/// One `step` row. The schema explains its fields.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stretch {
    pub number: Option<u64>,
    pub phase: u32,
    pub start: u64,
    pub end: u64,
    pub finished: u64,
    pub duration: u64,
    pub gpu: Option<Range<u64>>,
    pub loop_number: Option<u32>,
    pub outer_number: Option<u64>,
    pub found_by: Option<Arc<str>>,
    /// The ranges that `--step` names and that open in it, by their count from the process's first.
    pub named_ranges: Range<u64>,
    /// Whether observing operators slowed it. The row does not say.
    is_observed: bool,
}

/// Pieces that are decided, in order.
pub(super) struct Decided<'a> {
    pub ops: &'a [Op],
    pub pieces: &'a [Piece],
    pub end: u64,
    /// The place of the main loop among those known.
    pub main: usize,
    /// Whether nothing follows them.
    pub is_last: bool,
    /// Rows from before this time have been passed on without a step.
    pub unstamped_until: u64,
}

/// What one round of stretches leaves for the next.
#[derive(Default)]
pub(super) struct Progress {
    /// The last stretch's `finished`.
    pub finished: u64,
    pub named_ranges: u64,
    pub baseline: Baseline,
    pub is_warm: bool,
    pub pauses: Pauses,
    steps: u64,
}

impl Progress {
    pub fn count_named_ranges(&mut self, ops: &[Op]) -> Range<u64> {
        let first = self.named_ranges;
        self.named_ranges += ops.iter().filter(|op| op.is(Traits::OPENS_NAMED)).count() as u64;
        first..self.named_ranges
    }

    pub fn make_stretches(&mut self, decided: &Decided, loops: &mut Loops) -> Vec<Stretch> {
        let mut stretches = Vec::with_capacity(decided.pieces.len());
        for (place, piece) in decided.pieces.iter().enumerate() {
            let end = decided
                .pieces
                .get(place + 1)
                .map_or(decided.end, |next| next.start);
            let ops = &decided.ops[piece.ops.clone()];
            let mut stretch = Stretch {
                start: piece.start,
                end,
                gpu: gpu_span(ops),
                is_observed: is_observed(ops),
                named_ranges: self.count_named_ranges(ops),
                ..Stretch::default()
            };
            if let Content::Turn { of, attached } = piece.content {
                let turning = &mut loops.known[of];
                let (own, attached) = ops.split_at(ops.len() - attached);
                stretch.outer_number = turning.take_turn(own, attached);
                stretch.loop_number = Some(turning.number);
                stretch.found_by = Some(turning.pattern.found_by.clone());
            }
            if piece.turn_of() == Some(decided.main) {
                stretch.number = Some(self.steps);
                self.steps += 1;
            } else {
                loops.known[decided.main].pass(ops);
            }
            stretches.push(stretch);
        }
        self.time(&mut stretches);
        self.give_phases(
            &mut stretches,
            decided,
            loops.known[decided.main].pattern.typical_ns,
        );
        // Only now, so that stretches and pieces have matched one to one until here.
        stretches.retain(|stretch| {
            stretch.start < stretch.end || stretch.duration > 0 || stretch.loop_number.is_some()
        });
        stretches
    }

    /// An event that is recorded where a stretch ends completes when the GPU has done that stretch's
    /// work, or at once if it has. Durations are measured between such moments.
    fn time(&mut self, stretches: &mut [Stretch]) {
        for place in 0..stretches.len() {
            let next = stretches.get(place + 1);
            let next_turn = next.filter(|next| next.loop_number.is_some());
            let gpu_is_done = match (
                &stretches[place].gpu,
                next_turn.and_then(|next| next.gpu.as_ref()),
            ) {
                // Work that outlasts the next turn runs beside the loop, and doesn't hold it up.
                (Some(own), Some(next)) if own.end > next.end => next.start,
                (Some(own), _) => own.end,
                (None, _) => 0,
            };
            let stretch = &mut stretches[place];
            stretch.finished = stretch.end.max(gpu_is_done).max(self.finished);
            stretch.duration = stretch.finished - self.finished;
            self.finished = stretch.finished;
        }
    }

    fn give_phases(&mut self, stretches: &mut [Stretch], decided: &Decided, typical_ns: u64) {
        let is_step = |stretch: &Stretch| stretch.number.is_some();
        let is_held_up = |stretch: &Stretch| self.pauses.overlap(stretch.start..stretch.end);
        let is_judged = |stretch: &Stretch| is_step(stretch) && !is_held_up(stretch);
        let ops_of = |place: usize| &decided.ops[decided.pieces[place].ops.clone()];
        let mut steps = Vec::new();
        for stretch in stretches.iter() {
            if is_judged(stretch) {
                steps.push(Timed {
                    duration: stretch.duration,
                    is_observed: stretch.is_observed,
                });
            }
        }
        let mut paces = self.baseline.judge_steps(&steps).into_iter();
        let last_step = stretches.iter().rposition(is_step);

        for (place, stretch) in stretches.iter_mut().enumerate() {
            let pace = if is_judged(stretch) {
                paces.next()
            } else {
                None
            };
            // Part of its work would be missing from whatever is summed over steady steps.
            let is_stamped = stretch.start >= decided.unstamped_until;
            self.is_warm |= pace == Some(Pace::Usual) && is_stamped;
            let compiles = || {
                let excess_ns = stretch.duration.saturating_sub(typical_ns);
                let tunes = pace == Some(Pace::WarmingUp)
                    && last_step
                        .is_some_and(|last| compiling::has_trials(ops_of(place), ops_of(last)));
                tunes || compiling::explains(ops_of(place), stretch.start, excess_ns)
            };
            let is_after_the_loop = decided.is_last && last_step.is_none_or(|last| place > last);

            stretch.phase = if pace == Some(Pace::Usual) && is_stamped {
                phase::STEADY
            } else if pace == Some(Pace::Slowed) && self.is_warm {
                phase::SLOWED
            } else if is_after_the_loop {
                phase::TEARDOWN
            } else if is_held_up(stretch) && (is_step(stretch) || self.is_warm) {
                phase::MEASURING
            } else if decided.pieces[place].content == Content::Compiling || compiles() {
                phase::COMPILATION
            } else if self.is_warm {
                phase::OUTLIER
            } else {
                phase::START_UP
            };
        }
        self.pauses.forget_before(decided.end);
    }
}

/// Observation often ends a few launches into a step, which does not slow it.
fn is_observed(ops: &[Op]) -> bool {
    let observed = ops.iter().filter(|op| op.is(Traits::OBSERVED)).count();
    observed * 16 > ops.len()
}

fn gpu_span(ops: &[Op]) -> Option<Range<u64>> {
    let (mut start, mut end) = (u64::MAX, 0);
    for op in ops {
        start = start.min(op.gpu_start);
        end = end.max(op.gpu_end);
    }
    (start <= end).then_some(start..end)
}
