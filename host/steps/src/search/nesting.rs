//! Decides which level of a nest of loops is the step.
//!
//! Repetition can't tell: 32 layers in each of 10 passes have the shape of 32 tokens in each of 10
//! requests. So the outer loop is the step, unless a name says otherwise or the inner one shows that
//! it is a step in its own right.

use super::levels::{Level, support};
use super::sequence::Sequence;
use crate::median;
use crate::op::Traits;

/// A turn with this many kernels is more than a solver's sweep.
const MANY_KERNELS: u32 = 16;
/// Gradients are seldom accumulated over more micro-batches than this, where no optimizer is named.
const MAX_MICRO_BATCHES: usize = 8;
/// A loop with fewer turns than this may be no more than chance.
const FEW_TURNS: usize = 5;

/// The place of the step among `levels`, which are outermost first.
pub(super) fn step_level(levels: &[Level], sequence: &Sequence) -> Option<usize> {
    if let Some(hinted) = hinted_level(levels, sequence) {
        return Some(hinted);
    }
    let mut step = levels.iter().position(Level::can_be_the_step)?;
    for inner in step + 1..levels.len() {
        let nesting = Nesting::new(
            &levels[step],
            &levels[inner],
            &levels[inner + 1..],
            sequence,
        );
        if let Some(reason) = nesting.why_inner_is_the_step() {
            tracing::debug!(
                turns = levels[inner].count(),
                reason,
                "an inner loop is the step"
            );
            step = inner;
        }
    }
    Some(step)
}

fn hinted_level(levels: &[Level], sequence: &Sequence) -> Option<usize> {
    let declared = levels.iter().position(|level| level.anchor.is_step_range());
    // The innermost, since an epoch has the optimizer's kernels too. One that alternates is one of
    // two optimizers, as a GAN has.
    let optimized = levels.iter().rposition(|level| {
        level.can_be_the_step() && level.has(Traits::OPTIMIZER) && is_whole_update(level, sequence)
    });
    declared.into_iter().chain(optimized).min()
}

/// An optimizer that launches a kernel for each tensor makes a loop too, but one with nothing else in it.
fn is_whole_update(level: &Level, sequence: &Sequence) -> bool {
    let has_other_kernels = level.anchor.typical(|lap| {
        let mut ops = sequence.ops[lap].iter();
        ops.any(|op| op.kernels > 1 || (op.kernels == 1 && !op.is(Traits::OPTIMIZER)))
    });
    has_other_kernels && !level.anchor.alternates(sequence)
}

/// The loop around the step that is worth reporting, if any.
pub(super) fn outer_level<'a>(
    levels: &'a [Level],
    step: usize,
    sequence: &Sequence,
) -> Option<&'a Level<'a>> {
    let is_loop = |outer: &&Level| {
        let nesting = Nesting::new(outer, &levels[step], &[], sequence);
        let is_sure =
            outer.can_be_the_step() || outer.members.len() >= 8 || outer.anchor.is_range();
        let adds_work = nesting.extra_ops > 0 || (nesting.has_prologue() && nesting.ratio > 2);
        is_sure && adds_work && nesting.ratio >= 2 && !nesting.is_scattered()
    };
    levels[..step]
        .iter()
        .filter(is_loop)
        .max_by_key(|outer| (support(&outer.members), outer.members.len()))
}

/// How an inner loop lies in an outer one.
struct Nesting<'a> {
    outer: &'a Level<'a>,
    inner: &'a Level<'a>,
    /// The levels inside the inner one.
    deeper: &'a [Level<'a>],
    sequence: &'a Sequence<'a>,
    /// How many inner turns each outer one has.
    ratios: Vec<usize>,
    ratio: usize,
    /// The ops of an inner turn, and those that each outer turn has beside its inner ones.
    inner_ops: usize,
    extra_ops: usize,
}

impl<'a> Nesting<'a> {
    fn new(
        outer: &'a Level,
        inner: &'a Level,
        deeper: &'a [Level],
        sequence: &'a Sequence,
    ) -> Self {
        let inner_places = &inner.anchor.places;
        let turns_before = |place: usize| inner_places.partition_point(|&at| (at as usize) < place);
        let mut ratios: Vec<usize> = outer
            .anchor
            .laps()
            .map(|lap| turns_before(lap.end) - turns_before(lap.start))
            .collect();

        let mut plain_laps = Vec::new();
        let mut marked_laps = Vec::new();
        let mut outer_places = outer
            .anchor
            .places
            .iter()
            .map(|&place| place as usize)
            .peekable();
        for lap in inner.anchor.laps() {
            let mut is_marked = false;
            while let Some(place) = outer_places.next_if(|&place| place < lap.end) {
                is_marked |= place >= lap.start;
            }
            if is_marked {
                marked_laps.push(lap.len());
            } else {
                plain_laps.push(lap.len());
            }
        }
        let inner_ops = median(&mut plain_laps);
        Nesting {
            outer,
            inner,
            deeper,
            sequence,
            ratio: median(&mut ratios),
            ratios,
            inner_ops,
            extra_ops: median(&mut marked_laps).saturating_sub(inner_ops),
        }
    }

    fn why_inner_is_the_step(&self) -> Option<&'static str> {
        if self.inner.anchor.alternates(self.sequence) || self.inner_kernels() == 0 {
            None
        } else if self.is_scattered() || self.is_cycle_of_shapes() {
            Some("the outer marker is a variant of one of its kernels")
        } else if self.ratio < 2 {
            None
        } else if self.is_like_tokens() {
            Some("the host waits for each of its turns")
        } else if self.ratio > MAX_MICRO_BATCHES && self.inner_is_a_model() {
            Some("each of its turns runs a whole model")
        } else if self.is_housekeeping() {
            Some("the outer loop only interrupts it")
        } else {
            None
        }
    }

    /// Whether the outer marker comes at random turns, as a kernel does that only some shapes use.
    fn is_scattered(&self) -> bool {
        let adjacent = self.ratios.iter().filter(|&&ratio| ratio <= 1).count();
        let is_random =
            !self.is_constant() && (adjacent * 10 >= self.ratios.len() || !self.has_prologue());
        let is_mostly_adjacent = self.ratio <= 1;
        (is_random || is_mostly_adjacent) && self.extra_ops * 2 < self.inner_ops
    }

    fn is_cycle_of_shapes(&self) -> bool {
        self.ratio >= 3 && self.extra_ops == 0 && self.inner_kernels() >= MANY_KERNELS
    }

    fn is_like_tokens(&self) -> bool {
        let is_more_than_a_sweep = self.inner_kernels() >= MANY_KERNELS
            || self.inner.has(Traits::GRAPH)
            || self.inner_has_layers(2);
        let ends_with_update =
            self.extra_ops > 0 && self.outer_has_kernels() && !self.has_prologue();
        let may_be_micro_batches =
            ends_with_update && self.is_constant() && self.ratio <= MAX_MICRO_BATCHES;
        self.inner_waits() && is_more_than_a_sweep && !may_be_micro_batches
    }

    /// Whether the outer loop is one of logging, saving or evaluating now and then.
    fn is_housekeeping(&self) -> bool {
        if self.has_prologue() {
            return false;
        }
        let outer_turns = self.outer.count();
        let has_kernels = self.outer_has_kernels();
        let stands_alone = self.inner_waits() || self.inner_is_a_model();
        if !has_kernels && (stands_alone || (outer_turns < FEW_TURNS && self.ratio > outer_turns)) {
            return true;
        }
        // What is left has the shape of layers too, so it takes more turns inside than outside.
        let saves = !has_kernels && self.outer_downloads();
        let evaluates = self.extra_ops >= 2 * self.inner_ops
            && self.extra_ops * 3 <= self.ratio * self.inner_ops * 2;
        let margin = if saves || evaluates { 1 } else { 4 };
        self.ratio >= MAX_MICRO_BATCHES && self.ratio > outer_turns * margin
    }

    fn is_constant(&self) -> bool {
        let usual = self
            .ratios
            .iter()
            .filter(|&&ratio| ratio == self.ratio)
            .count();
        usual * 5 >= self.ratios.len() * 4
    }

    /// Whether each outer turn prepares its inner ones, as an embedding or a first guess does.
    fn has_prologue(&self) -> bool {
        let first_inner = self.inner.anchor.places[0];
        self.outer.members.iter().any(|member| {
            let op = &member.op;
            let prepares = op.kernels > 0 || op.is(Traits::UPLOAD | Traits::RANGE);
            let is_own = member.marker.depth() == 0 && !op.is(Traits::MANY_STEPS);
            prepares && is_own && member.places[0] < first_inner
        })
    }

    fn outer_has_kernels(&self) -> bool {
        let outer_kernels = self
            .outer
            .anchor
            .typical(|lap| self.sequence.totals(lap).kernels);
        let has_own = self
            .outer
            .members
            .iter()
            .any(|member| member.marker.depth() == 0 && member.op.kernels > 0);
        has_own
            || (self.is_constant()
                && outer_kernels as usize > self.inner_kernels() as usize * self.ratio)
    }

    fn outer_downloads(&self) -> bool {
        let downloads = |level: &Level| {
            level
                .anchor
                .typical(|lap| self.sequence.totals(lap).downloads)
        };
        downloads(self.outer) as usize > downloads(self.inner) as usize * self.ratio
    }

    fn inner_kernels(&self) -> u32 {
        self.inner
            .anchor
            .typical(|lap| self.sequence.totals(lap).kernels)
    }

    fn inner_waits(&self) -> bool {
        self.inner
            .anchor
            .typical(|lap| self.sequence.totals(lap).waits)
            > 0
    }

    fn inner_is_a_model(&self) -> bool {
        let is_one_call = self.inner.has(Traits::GRAPH)
            || (self.inner.anchor.is_range() && self.inner.anchor.op.depth == 0);
        let has_depth = self.inner_has_layers(3) || (is_one_call && !self.has_prologue());
        self.inner_kernels() >= MANY_KERNELS && has_depth
    }

    /// Whether each inner turn has a loop of its own, with at least so many turns of so many ops.
    fn inner_has_layers(&self, least: usize) -> bool {
        self.deeper.iter().any(|level| {
            let has_enough_turns = level.count() >= self.inner.count() * least;
            has_enough_turns
                && level.anchor.length >= least
                && !level.anchor.alternates(self.sequence)
        })
    }
}
