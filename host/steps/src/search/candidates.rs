//! Finds every marker that recurs at a regular distance.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::sequence::{Sequence, Totals};
use crate::median;
use crate::op::{Op, Traits};
use crate::pattern::{DEPTHS, Marker};

/// A lap is regular if its length is within this factor of the median.
const SPREAD: usize = 3;
const MIN_REGULAR_SHARE: f64 = 0.6;
/// How many laps are looked at, where looking at all would take too long.
const SAMPLE: usize = 256;
const MAX_CYCLE: usize = 16;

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
    fn new(marker: Marker, places: Vec<u32>, sequence: &Sequence) -> Option<Candidate> {
        let op = sequence.ops[places[places.len() / 2] as usize];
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
        let (mut regular_laps, mut even_laps, mut weight) = (0, 0, 0u64);
        for lap in candidate.laps() {
            even_laps += usize::from(lap.len().abs_diff(length) * 4 <= length);
            let is_regular = lap.len() <= length * SPREAD && length <= lap.len() * SPREAD;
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

    pub fn lap(&self, index: usize) -> Range<usize> {
        self.places[index] as usize..self.places[index + 1] as usize
    }

    pub fn laps(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count() - 1).map(|index| self.lap(index))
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

    pub fn is_range(&self) -> bool {
        self.op.is(Traits::RANGE) && self.marker.depth() == 0
    }

    pub fn is_step_range(&self) -> bool {
        self.is_range() && self.op.is(Traits::STEP)
    }

    /// Whether it is a range whose name says that it comes once in a step.
    pub fn is_hinted(&self) -> bool {
        self.is_range() && self.op.is(Traits::STEP | Traits::OPTIMIZER)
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
            sequence.resemble(self.lap(later - half), self.lap(later))
        };
        (0..pairs).filter(is_alike).count() * 2 >= pairs
    }

    /// Whether its laps differ from their neighbours but recur in a cycle. Then the marker comes
    /// several times in each turn, at different points of it.
    pub fn alternates(&self, sequence: &Sequence) -> bool {
        let sample = self.laps().skip(1).take(SAMPLE);
        let laps: Vec<Totals> = sample.map(|lap| sequence.totals(lap)).collect();
        let share_alike = |distance: usize| {
            let pairs = laps.iter().zip(&laps[distance..]);
            let alike = pairs
                .filter(|(one, other)| have_same_work(one, other))
                .count();
            alike as f64 / (laps.len() - distance) as f64
        };
        let longest_cycle = MAX_CYCLE.min(laps.len() / 2);
        longest_cycle >= 2
            && share_alike(1) < 0.45
            && (2..=longest_cycle).any(|cycle| share_alike(cycle) > 0.8)
    }
}

/// In a long lap, shapes change which kernels the libraries pick, but hardly how many.
fn have_same_work(one: &Totals, other: &Totals) -> bool {
    let is_long = one.kernels >= 16;
    let is_as_long = one.kernels.abs_diff(other.kernels) <= one.kernels / 20;
    one.fingerprint == other.fingerprint || (is_long && is_as_long)
}

/// The candidates among the ops that `counts` accepts.
pub(super) fn find(sequence: &Sequence, counts: impl Fn(&Op) -> bool) -> Vec<Candidate> {
    let ops = sequence.ops;
    let mut candidates = Vec::new();
    // Each depth splits the groups of the one before, so an op that is alone is not looked at again.
    let all = (0..ops.len() as u32).filter(|&place| counts(&ops[place as usize]));
    let mut groups = vec![Vec::from_iter(all)];
    for depth in DEPTHS {
        let mut finer_groups = Vec::new();
        for group in groups {
            let parts = split(&group, |place| Marker::of(&ops[place as usize], depth));
            for places in parts {
                let is_new = depth == 0 || places.len() < group.len();
                if is_new {
                    let marker = Marker::of(&ops[places[0] as usize], depth);
                    candidates.extend(Candidate::new(marker, places.clone(), sequence));
                }
                finer_groups.push(places);
            }
        }
        groups = finer_groups;
    }
    candidates
}

/// Groups places by their marker, in order of first occurrence. Groups of one are left out.
fn split(places: &[u32], marker_at: impl Fn(u32) -> Marker) -> Vec<Vec<u32>> {
    /// A marker that has come once needs no group yet.
    enum Seen {
        OnceAt(u32),
        InGroup(usize),
    }
    let mut seen: FxHashMap<Marker, Seen> = FxHashMap::default();
    let mut groups: Vec<Vec<u32>> = Vec::new();
    for &place in places {
        let entry = seen.entry(marker_at(place)).or_insert(Seen::OnceAt(place));
        match *entry {
            Seen::InGroup(group) => groups[group].push(place),
            Seen::OnceAt(first) if first != place => {
                *entry = Seen::InGroup(groups.len());
                groups.push(vec![first, place]);
            }
            Seen::OnceAt(_) => {}
        }
    }
    groups
}
