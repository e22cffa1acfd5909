//! A stretch of ops with running totals, so that any part of it can be measured at once.

use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::op::{Op, Traits};

/// About 200 days. Whatever times a file claims, sums and small multiples of weights can't overflow.
const MAX_WEIGHT: u64 = u64::MAX >> 10;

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

    /// Whether at least two thirds of each part's ops also occur in the other.
    pub fn resemble(&self, one: Range<usize>, other: Range<usize>) -> bool {
        let is_mostly_in = |part: &[Op], whole: &[Op]| {
            let symbols: FxHashSet<u32> = whole.iter().map(|op| op.symbol).collect();
            let shared = part
                .iter()
                .filter(|op| symbols.contains(&op.symbol))
                .count();
            shared * 3 >= part.len() * 2
        };
        let (one, other) = (&self.ops[one], &self.ops[other]);
        is_mostly_in(one, other) && is_mostly_in(other, one)
    }
}
