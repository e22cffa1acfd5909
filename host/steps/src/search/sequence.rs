//! A stretch of ops with running totals, so that any part of it can be measured at once.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::op::{Op, Traits};

/// About 200 days. Whatever times a file claims, sums and small multiples of weights can't overflow.
const MAX_WEIGHT: u64 = u64::MAX >> 10;
/// Two parts with this many kernels in common, and in the same order, run the same code.
const MANY_SHARED_KERNELS: usize = 6;
/// Of a long part, only so many ops are compared.
const MAX_COMPARED: usize = 8192;

/// Totals over some ops.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    /// Elapsed time, on the clock of the host or of the GPU, whichever is behind.
    pub elapsed_ns: u64,
    /// Elapsed time without autotuning, and without long gaps.
    pub weight: u64,
    pub kernels: u32,
    pub waits: u32,
    pub downloads: u32,
    pub loads: u32,
    /// The sum of the kernels' symbols, which is the same for the same kernels in any order.
    pub fingerprint: u32,
}

pub(super) struct Sequence<'a> {
    pub ops: &'a [Op],
    /// For each place, the totals of the ops before it.
    before: Vec<Totals>,
}

impl<'a> Sequence<'a> {
    pub fn new(ops: &'a [Op]) -> Self {
        let mut before = Vec::with_capacity(ops.len() + 1);
        let mut totals = Totals::default();
        let mut clock = ops.first().map_or(0, |op| op.time);
        before.push(totals);
        for op in ops {
            let elapsed = op.finished().saturating_sub(clock);
            clock += elapsed;
            totals.elapsed_ns += elapsed;
            let weight = totals.weight.saturating_add(op.weight(elapsed));
            totals.weight = weight.min(MAX_WEIGHT);
            totals.kernels = totals.kernels.wrapping_add(op.kernels);
            totals.waits += u32::from(op.is(Traits::WAIT));
            totals.downloads += u32::from(op.is(Traits::DOWNLOAD));
            totals.loads += u32::from(op.is(Traits::LOAD));
            if op.kernels > 0 {
                totals.fingerprint = totals.fingerprint.wrapping_add(op.symbol);
            }
            before.push(totals);
        }
        Sequence { ops, before }
    }

    #[inline]
    pub fn totals(&self, part: Range<usize>) -> Totals {
        let (from, to) = (&self.before[part.start], &self.before[part.end]);
        Totals {
            elapsed_ns: to.elapsed_ns - from.elapsed_ns,
            weight: to.weight - from.weight,
            kernels: to.kernels.wrapping_sub(from.kernels),
            waits: to.waits - from.waits,
            downloads: to.downloads - from.downloads,
            loads: to.loads - from.loads,
            fingerprint: to.fingerprint.wrapping_sub(from.fingerprint),
        }
    }

    pub fn totals_from(&self, start: usize) -> Totals {
        self.totals(start..self.ops.len())
    }

    /// Whether two parts do much the same work.
    pub fn resemble(&self, one: Range<usize>, other: Range<usize>) -> bool {
        let (one, other) = (self.work_in(one), self.work_in(other));
        let (in_one, in_other) = (first_places(&one), first_places(&other));
        let is_mostly_in = |work: &[u32], symbols: &FirstPlaces| {
            let shared = work.iter().filter(|symbol| symbols.contains_key(symbol));
            shared.count() * 3 >= work.len() * 2
        };
        // Other shapes may change every matrix product of a model, but leave the rest in its order.
        let is_as_long = one.len().abs_diff(other.len()) * 4 <= one.len();
        (is_mostly_in(&one, &in_other) && is_mostly_in(&other, &in_one))
            || (is_as_long && have_many_in_order(&in_one, &in_other))
    }

    /// The symbols of a part's kernels, or of all its ops if it has none.
    fn work_in(&self, part: Range<usize>) -> Vec<u32> {
        let has_kernels = self.totals(part.clone()).kernels > 0;
        let is_work = |op: &&Op| op.kernels > 0 || !has_kernels;
        let work = self.ops[part].iter().filter(is_work);
        work.take(MAX_COMPARED).map(|op| op.symbol).collect()
    }
}

/// Where each symbol first comes.
type FirstPlaces = FxHashMap<u32, usize>;

fn first_places(symbols: &[u32]) -> FirstPlaces {
    let mut places = FirstPlaces::default();
    for (place, &symbol) in symbols.iter().enumerate() {
        places.entry(symbol).or_insert(place);
    }
    places
}

fn have_many_in_order(one: &FirstPlaces, other: &FirstPlaces) -> bool {
    let in_both = |(symbol, &place): (&u32, &usize)| Some([place, *other.get(symbol)?]);
    let mut shared: Vec<[usize; 2]> = one.iter().filter_map(in_both).collect();
    shared.sort_unstable();
    let reversals = shared.windows(2).filter(|pair| pair[0][1] > pair[1][1]);
    shared.len() >= MANY_SHARED_KERNELS && reversals.count() * 5 <= shared.len()
}
