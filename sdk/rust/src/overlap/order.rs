//! Puts each GPU's work in order of its start, in bounded memory.

use std::collections::BTreeMap;

use crate::sorted_runs::SortedRuns;

/// Nothing leaves until this much work is held, so a run with less is in order however it arrives.
pub(super) const MIN_HELD: usize = 60_000;

/// With this much, the older half leaves without waiting for the watermark.
pub(super) const MAX_HELD: usize = 1_000_000;

/// The watermark promises only that nothing still to come *ended* before it. Work waits this much longer, so that a
/// kernel that lasts up to this long is still in time for its turn.
const LONGEST_NS: u64 = 500_000_000;

/// A piece of GPU work, with whatever a plugin needs to know about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timed<T> {
    pub start: u64,
    pub end: u64,
    pub item: T,
}

/// Holds work until nothing that started before it on its GPU is still to come.
///
/// Unlike [`InOrder`](crate::InOrder) it releases seldom and in bulk, which costs a few nanoseconds for each kernel.
/// So a report must also look at what is [still held](Self::peek).
#[derive(Clone, Debug)]
pub struct GpuOrder<T> {
    /// By the GPU's number. GPUs are numbered from 0 as they appear.
    held: Vec<SortedRuns<Timed<T>>>,
    /// By device id.
    numbers: BTreeMap<u64, usize>,
    /// How much is held, for all GPUs together.
    count: usize,
    /// How much may be held before some of it leaves.
    limit: usize,
}

impl<T> Default for GpuOrder<T> {
    fn default() -> Self {
        GpuOrder {
            held: Vec::new(),
            numbers: BTreeMap::new(),
            count: 0,
            limit: MIN_HELD,
        }
    }
}

impl<T: Clone> GpuOrder<T> {
    /// Holds work that ran on one device. It is quickest with much work at a time.
    #[inline]
    pub fn extend(&mut self, device: u64, work: impl IntoIterator<Item = Timed<T>>) {
        let number = *self.numbers.entry(device).or_insert(self.held.len());
        if number == self.held.len() {
            self.held.push(SortedRuns::default());
        }
        let held = &mut self.held[number];
        let before = held.len();
        held.extend(work);
        self.count += held.len() - before;
    }

    /// Calls `take` with each GPU's number and its work whose turn has come, in order and a piece at a time.
    /// Call it after every batch.
    pub fn release(&mut self, watermark: u64, mut take: impl FnMut(usize, &[Timed<T>])) {
        if self.count < self.limit {
            return;
        }

        let horizon = if self.count < MAX_HELD {
            watermark.saturating_sub(LONGEST_NS)
        } else {
            u64::MAX
        };
        for (gpu, held) in self.held.iter_mut().enumerate() {
            // The newer half always stays: that is what gives a long kernel time to arrive.
            let due = held.count_before(horizon).min(held.len().div_ceil(2));
            held.take_first(due, |piece| take(gpu, piece));
            self.count -= due;
        }
        // Waiting for as much again keeps the cost of merging constant for each piece of work.
        self.limit = (2 * self.count).clamp(MIN_HELD, MAX_HELD);
    }

    /// Calls `look` once for each GPU, with its number and all of its work that is still held, in order.
    pub fn peek(&self, mut look: impl FnMut(usize, &[Timed<T>])) {
        for (gpu, held) in self.held.iter().enumerate() {
            let mut all = Vec::with_capacity(held.len());
            held.peek(|piece| all.extend_from_slice(piece));
            look(gpu, &all);
        }
    }

    /// As [`peek`](Self::peek), but a piece at a time, which needs no copy.
    pub fn peek_in_pieces(&self, mut look: impl FnMut(usize, &[Timed<T>])) {
        for (gpu, held) in self.held.iter().enumerate() {
            held.peek(|piece| look(gpu, piece));
        }
    }

    /// How many GPUs have had work.
    pub fn gpus(&self) -> usize {
        self.held.len()
    }

    #[cfg(test)]
    pub(super) fn count(&self) -> usize {
        self.held.iter().map(SortedRuns::len).sum()
    }
}
