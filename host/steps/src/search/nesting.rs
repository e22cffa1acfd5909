//! Describes how one loop lies inside another.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::candidates::Candidate;
use super::levels::Level;
use super::sequence::{Sequence, Totals};
use crate::median;
use crate::op::{Op, Traits};

/// A turn with this many kernels is more than a solver's sweep.
const MANY_KERNELS: u32 = 16;
/// Kernels that are shorter than this cost little more than their launches.
const TINY_KERNEL_NS: u64 = 20_000;

/// Loops of which each is inside the one before.
pub(super) struct Nest<'a> {
    pub levels: &'a [Level<'a>],
    pub sequence: &'a Sequence<'a>,
    /// Whether the ops begin where the run does, and so show what comes first in a turn.
    pub has_start: bool,
}

pub(super) struct Nesting<'a> {
    nest: &'a Nest<'a>,
    pub outer: &'a Level<'a>,
    pub inner: &'a Level<'a>,
    /// The levels inside the inner one.
    deeper: &'a [Level<'a>],
    /// How many inner turns each outer one has, and the median of that.
    ratios: Vec<usize>,
    pub ratio: usize,
    /// A usual lap of the inner loop, and one that has the outer loop's own ops in it too.
    plain_lap: Range<usize>,
    marked_lap: Range<usize>,
}

impl<'a> Nest<'a> {
    pub fn nesting(&'a self, outer: usize, inner: usize) -> Nesting<'a> {
        let deeper = &self.levels[inner + 1..];
        let (outer, inner) = (&self.levels[outer], &self.levels[inner]);
        let laps = outer.anchor.laps();
        let mut ratios: Vec<usize> = laps.map(|lap| inner.anchor.count_in(lap)).collect();
        let is_marked = |lap: &Range<usize>| outer.anchor.count_in(lap.clone()) > 0;
        let (marked_laps, plain_laps) = inner.anchor.laps().partition(is_marked);
        Nesting {
            nest: self,
            outer,
            inner,
            deeper,
            ratio: median(&mut ratios),
            ratios,
            plain_lap: of_median_length(plain_laps),
            marked_lap: of_median_length(marked_laps),
        }
    }
}

fn of_median_length(mut laps: Vec<Range<usize>>) -> Range<usize> {
    if laps.is_empty() {
        return 0..0;
    }
    let middle = laps.len() / 2;
    let by_length = |lap: &Range<usize>| (lap.len(), lap.start);
    laps.select_nth_unstable_by_key(middle, by_length).1.clone()
}

/// Whether a lap has a forward and a backward pass. Autograd runs the second on another thread.
fn is_training(lap: &[Op]) -> bool {
    let launches = lap.iter().filter(|op| op.kernels > 0);
    let threads: Vec<u32> = launches.map(|op| op.thread).collect();
    let passes = threads.chunk_by(PartialEq::eq);
    let long_passes = passes.filter(|pass| pass.len() * 8 >= threads.len());
    let busy_threads: FxHashSet<u32> = long_passes.map(|pass| pass[0]).collect();
    threads.len() >= MANY_KERNELS as usize && busy_threads.len() == 2
}

/// How the two loops relate.
impl Nesting<'_> {
    pub fn is_constant(&self) -> bool {
        let usual = self.ratios.iter().filter(|&&ratio| ratio == self.ratio);
        usual.count() * 5 >= self.ratios.len() * 4
    }

    /// For two markers of one loop. The inner one's other occurrences may also be start-up's or an
    /// evaluation's, but then its laps there have another length.
    pub fn inner_marks_more_turns(&self) -> bool {
        let (outer, inner) = (self.outer.anchor, self.inner.anchor);
        let is_as_long = inner.length.abs_diff(outer.length) * 4 <= outer.length;
        let more_even_laps = inner.even_laps.saturating_sub(outer.even_laps);
        is_as_long && more_even_laps * 2 > inner.count() - outer.count()
    }

    /// Whether the outer marker comes at random turns, as a kernel does that only some shapes use.
    pub fn is_scattered(&self) -> bool {
        let adjacent = self.ratios.iter().filter(|&&ratio| ratio <= 1).count();
        let is_often_adjacent = adjacent * 10 >= self.ratios.len();
        let is_random = !self.is_constant() && (is_often_adjacent || !self.has_prologue());
        is_random && self.extra_ops() * 2 < self.plain_lap.len()
    }

    pub fn is_cycle_of_shapes(&self) -> bool {
        self.ratio >= 3 && self.extra_ops() == 0 && self.inner_is_large()
    }

    /// Whether each outer turn prepares its inner ones, as an embedding or a first guess does.
    pub fn has_prologue(&self) -> bool {
        self.own_markers().any(|marker| {
            let prepares = marker.op.kernels > 0 || marker.op.is(Traits::UPLOAD | Traits::RANGE);
            prepares && self.inner_turns_before(marker) == 0
        })
    }

    /// Whether each outer turn has work both before and after its inner ones, or a range around them.
    pub fn is_framed(&self) -> bool {
        let has_range = self.own_markers().any(|marker| marker.is_range());
        if !self.nest.has_start {
            let kernels = self.own_markers().filter(|marker| marker.op.kernels > 0);
            return has_range || kernels.count() >= 2;
        }
        let has_epilogue = self.own_markers().any(|marker| {
            let concludes = marker.op.kernels > 0 || marker.op.is(Traits::DOWNLOAD);
            concludes && self.inner_turns_before(marker) > 1
        });
        self.has_prologue() && (has_epilogue || has_range)
    }

    /// Whether the outer loop's work first comes after one inner turn, as under `if step % 10 == 0`.
    pub fn is_off_beat(&self) -> bool {
        let mut own = self.own_markers().peekable();
        let can_tell = self.nest.has_start && self.ratio >= 3 && own.peek().is_some();
        can_tell && own.all(|marker| self.inner_turns_before(marker) == 1)
    }

    /// Whether the inner turns are most of an outer one.
    pub fn is_mostly_inner(&self) -> bool {
        self.ratio * self.plain_lap.len() * 5 >= self.outer.anchor.length * 3
    }

    /// The ops that come once in an outer turn and in no inner one.
    fn own_markers(&self) -> impl Iterator<Item = &Candidate> {
        let is_own =
            |marker: &&Candidate| marker.marker.depth() == 0 && !marker.op.is(Traits::MANY_STEPS);
        self.outer.kin.iter().copied().filter(is_own)
    }

    /// How many come in the outer turn's length before the marker's first occurrence.
    fn inner_turns_before(&self, marker: &Candidate) -> usize {
        let first = marker.span().start;
        let turn_before = first.saturating_sub(marker.length)..first;
        self.inner.anchor.count_in(turn_before)
    }
}

/// What an outer turn does beside its inner ones.
impl Nesting<'_> {
    pub fn extra_ops(&self) -> usize {
        self.marked_lap.len().saturating_sub(self.plain_lap.len())
    }

    pub fn adds_kernels(&self) -> bool {
        self.totals(&self.marked_lap).kernels > self.inner_kernels()
    }

    /// Whether most of them are kernels that no inner turn has. An evaluation's are not.
    pub fn adds_new_kernels(&self) -> bool {
        let plain = self.ops(&self.plain_lap);
        let known: FxHashSet<u32> = plain.iter().map(|op| op.symbol).collect();
        let is_new = |op: &&Op| op.kernels > 0 && !known.contains(&op.symbol);
        let new = self.ops(&self.marked_lap).iter().filter(is_new).count();
        self.adds_kernels() && new * 2 >= self.extra_ops().max(1)
    }

    /// Whether an outer turn has a forward and a backward pass, and an inner one has not.
    pub fn adds_training(&self) -> bool {
        !self.inner_trains() && is_training(self.ops(&self.outer.anchor.usual_lap()))
    }

    pub fn adds_downloads(&self) -> bool {
        self.totals(&self.marked_lap).downloads > self.totals(&self.plain_lap).downloads
    }

    fn ops(&self, lap: &Range<usize>) -> &[Op] {
        &self.nest.sequence.ops[lap.clone()]
    }

    fn totals(&self, lap: &Range<usize>) -> Totals {
        self.nest.sequence.totals(lap.clone())
    }
}

/// What an inner turn is like.
impl Nesting<'_> {
    pub fn inner_kernels(&self) -> u32 {
        if self.plain_lap.is_empty() {
            return self.totals(&self.marked_lap).kernels;
        }
        self.totals(&self.plain_lap).kernels
    }

    pub fn inner_waits(&self) -> bool {
        self.totals(&self.plain_lap).waits > 0
    }

    pub fn inner_is_large(&self) -> bool {
        self.inner_kernels() >= MANY_KERNELS
    }

    pub fn inner_is_tiny(&self) -> bool {
        let times = self.ops(&self.plain_lap).iter().map(|op| op.kernel_ns);
        times.fold(0, u64::saturating_add) < TINY_KERNEL_NS * u64::from(self.inner_kernels())
    }

    pub fn inner_is_more_than_a_sweep(&self) -> bool {
        self.inner_is_large() || self.inner.has(Traits::GRAPH) || self.inner_has_layers(2)
    }

    pub fn inner_trains(&self) -> bool {
        is_training(self.ops(&self.plain_lap))
    }

    pub fn inner_is_a_model(&self) -> bool {
        // Numbered modules are told apart, so one comes again only when the whole model does.
        let mut ops = self.ops(&self.plain_lap).iter();
        let has_layers = ops.any(|op| op.is(Traits::IN_MODULE)) || self.inner_has_layers(4);
        let anchor = self.inner.anchor;
        let is_one_call =
            self.inner.has(Traits::GRAPH) || (anchor.is_range() && anchor.op.depth == 0);
        let has_depth = has_layers || (is_one_call && !self.has_prologue());
        self.inner_is_large() && has_depth
    }

    /// Whether much of it is a loop of its own, whose turns have at least `least_ops`.
    fn inner_has_layers(&self, least_ops: usize) -> bool {
        self.deeper.iter().any(|layers| {
            let count = layers.anchor.count_in(self.plain_lap.clone());
            let length = layers.anchor.length;
            let is_much = count >= 2 && count * length * 4 >= self.plain_lap.len();
            is_much && length >= least_ops && layers.anchor.repeats(self.nest.sequence)
        })
    }
}
