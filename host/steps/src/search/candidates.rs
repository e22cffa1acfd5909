//! Finds every marker that recurs at a regular distance.

use std::ops::Range;

use super::recurrence::{self, Recurrence};
use super::sequence::{Sequence, Totals};
use crate::median;
use crate::op::{Op, Traits};
use crate::pattern::Marker;

/// A lap is regular if its length is within this factor of the median.
const SPREAD: usize = 3;
/// The same for an input or a result, since a server's requests differ more than steps do.
const TRANSFER_SPREAD: usize = 10;
const MIN_REGULAR_SHARE: f64 = 0.6;
/// Four layers reach this: two of their four laps are like the next.
const MIN_REPEATING_SHARE: f64 = 0.45;
/// How many laps are looked at, where looking at all would take too long.
const SAMPLE: usize = 256;
const MAX_CYCLE: usize = 16;
/// How many different kernels make a lap rich.
const RICH_VARIETY: u32 = 6;

/// A marker that may come once in each turn of some loop. A *lap* runs from it to its next occurrence.
pub(super) struct Candidate {
    pub marker: Marker,
    /// Where it occurs.
    pub places: Vec<u32>,
    /// The op at one of those places.
    pub op: Op,
    /// The median lap, in ops.
    pub length: usize,
    /// How many laps are within a quarter of that length.
    pub even_laps: usize,
    /// The weight of its regular laps.
    pub weight: u64,
}

impl Candidate {
    fn new(recurrence: Recurrence, sequence: &Sequence) -> Option<Candidate> {
        let Recurrence { depth, places } = recurrence;
        let op = sequence.ops[places[places.len() / 2] as usize];
        let marker = Marker::of(&op, depth);
        let candidate = Candidate {
            marker,
            places,
            op,
            length: 0,
            even_laps: 0,
            weight: 0,
        };
        let length = candidate.typical(|lap| lap.len());
        let heaviest = candidate
            .typical(|lap| sequence.totals(lap).weight)
            .saturating_mul(3);

        let is_declared = candidate.is_step_range();
        let is_transfer = depth == 0 && op.is(Traits::UPLOAD | Traits::DOWNLOAD);
        let spread = if is_transfer { TRANSFER_SPREAD } else { SPREAD };
        let (mut regular_laps, mut even_laps, mut weight) = (0, 0, 0u64);
        for lap in candidate.laps() {
            even_laps += usize::from(lap.len().abs_diff(length) * 4 <= length);
            let is_regular = lap.len() <= length * spread && length <= lap.len() * spread;
            if is_regular || is_declared {
                regular_laps += 1;
                weight = weight.saturating_add(sequence.totals(lap).weight.min(heaviest));
            }
        }
        let regular_share = regular_laps as f64 / (candidate.count() - 1) as f64;
        if regular_share < MIN_REGULAR_SHARE {
            return None;
        }
        Some(Candidate {
            length,
            even_laps,
            weight,
            ..candidate
        })
    }

    pub fn count(&self) -> usize {
        self.places.len()
    }

    pub fn count_in(&self, part: Range<usize>) -> usize {
        let before = |place: usize| self.places.partition_point(|&at| (at as usize) < place);
        before(part.end) - before(part.start)
    }

    pub fn lap(&self, index: usize) -> Range<usize> {
        self.places[index] as usize..self.places[index + 1] as usize
    }

    pub fn laps(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count() - 1).map(|index| self.lap(index))
    }

    /// A lap of the median length.
    pub fn usual_lap(&self) -> Range<usize> {
        let usual = self.laps().find(|lap| lap.len() == self.length);
        usual.expect("the median is one lap's length")
    }

    /// From its first occurrence to its last.
    pub fn span(&self) -> Range<usize> {
        self.places[0] as usize..self.places[self.count() - 1] as usize
    }

    /// The median of some measure of its laps.
    pub fn typical<T: Ord + Copy + Default>(&self, measure: impl Fn(Range<usize>) -> T) -> T {
        // Neighbouring laps, since every nth one could be the same one of a cycle.
        let laps = self.count() - 1;
        let first = laps.saturating_sub(SAMPLE) / 2;
        let sample = first..laps.min(first + SAMPLE);
        median(&mut Vec::from_iter(
            sample.map(|index| measure(self.lap(index))),
        ))
    }

    /// Whether most laps have the same number of ops.
    pub fn is_fixed(&self) -> bool {
        let is_usual = |lap: &Range<usize>| lap.len().abs_diff(self.length) * 50 <= self.length;
        self.laps().filter(is_usual).count() * 3 >= (self.count() - 1) * 2
    }

    /// Whether its laps do many different things, as a model's passes do and the loading of its
    /// weights does not.
    pub fn is_rich(&self, sequence: &Sequence) -> bool {
        let lap = &sequence.ops[self.usual_lap()];
        let mut variety = 0;
        // One bit for each symbol is exact enough, and there may be thousands of candidates.
        let mut seen = 0u64;
        for op in lap.iter().take(SAMPLE) {
            let bit = 1 << (op.symbol % 64);
            if seen & bit == 0 && op.kernels > 0 {
                seen |= bit;
                variety += op.kernels.min(RICH_VARIETY);
            }
        }
        variety >= RICH_VARIETY
    }

    pub fn is_range(&self) -> bool {
        self.op.is(Traits::RANGE) && self.marker.depth() == 0
    }

    pub fn is_step_range(&self) -> bool {
        self.is_range() && self.op.is(Traits::STEP)
    }

    pub fn is_hinted(&self) -> bool {
        self.is_range() && self.op.hints_at_a_step()
    }

    /// Whether the two belong to one loop, or to loops of which one is inside the other.
    pub fn overlaps(&self, other: &Candidate) -> bool {
        let (ours, theirs) = (self.span(), other.span());
        let shared = ours
            .end
            .min(theirs.end)
            .saturating_sub(ours.start.max(theirs.start));
        shared * 2 >= ours.len().min(theirs.len())
    }

    /// Whether laps that are far apart do much the same. An autotuner's trials do not.
    pub fn has_alike_laps(&self, sequence: &Sequence) -> bool {
        let laps = self.count() - 1;
        let half = laps / 2;
        let pairs = half.min(5);
        let is_alike = |pair: &usize| {
            let later = laps - 1 - pair * half / pairs;
            let earlier = later - half;
            let resemble =
                |one: usize, other: usize| sequence.resemble(self.lap(one), self.lap(other));
            // One lap may be unlike the others since it logs, but then its neighbour is not.
            resemble(earlier, later) || (half > 2 && resemble(earlier + 1, later - 1))
        };
        (0..pairs).filter(is_alike).count() * 2 >= pairs
    }

    /// Whether many laps do the same as the one before.
    pub fn repeats(&self, sequence: &Sequence) -> bool {
        share_alike(&self.sample(sequence), 1) >= MIN_REPEATING_SHARE
    }

    /// Whether its laps differ from their neighbours but recur in a cycle. Then the marker comes
    /// several times in each turn, at different points of it.
    pub fn alternates(&self, sequence: &Sequence) -> bool {
        let laps = self.sample(sequence);
        let longest_cycle = MAX_CYCLE.min(laps.len() / 2);
        let has_cycle = (2..=longest_cycle).any(|cycle| share_alike(&laps, cycle) > 0.8);
        has_cycle && share_alike(&laps, 1) < MIN_REPEATING_SHARE
    }

    fn sample(&self, sequence: &Sequence) -> Vec<Totals> {
        let laps = self.laps().skip(1).take(SAMPLE);
        laps.map(|lap| sequence.totals(lap)).collect()
    }
}

/// The share of laps that do the same as the one `distance` later.
fn share_alike(laps: &[Totals], distance: usize) -> f64 {
    let pairs = laps.iter().zip(laps.iter().skip(distance));
    let pair_count = pairs.len().max(1);
    let alike = pairs.filter(|(one, other)| have_same_work(one, other));
    alike.count() as f64 / pair_count as f64
}

/// In a long lap, shapes change which kernels the libraries pick, but hardly how many.
fn have_same_work(one: &Totals, other: &Totals) -> bool {
    let is_long = one.kernels >= 16;
    let is_as_long = one.kernels.abs_diff(other.kernels) <= one.kernels / 20;
    one.fingerprint == other.fingerprint || (is_long && is_as_long)
}

/// The candidates among the ops that `counts` accepts.
pub(super) fn find(sequence: &Sequence, counts: impl Fn(&Op) -> bool) -> Vec<Candidate> {
    let recurrences = recurrence::find(sequence, counts).into_iter();
    recurrences
        .filter_map(|recurrence| Candidate::new(recurrence, sequence))
        .collect()
}
