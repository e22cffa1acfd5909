//! Finds start/end ranges that interleave on one thread, in recordings of release 0.1.0.
//!
//! The join itself notices these today. See [`Doubt::InterleavedRanges`].

use std::collections::VecDeque;

use cuhost_events::kinds::{process, range};
use cuhost_events::{Batch, ColumnId};
use rustc_hash::FxHashMap;

use super::Doubts;
use crate::Doubt;

/// How many ended ranges of a thread are remembered.
const MAX_ENDED: usize = 256;

/// Past this many threads with start/end ranges, all are forgotten.
const MAX_THREADS: usize = 4096;

pub(super) const COLUMNS: [ColumnId; 5] = [
    range::DEPTH.id,
    range::PROCESS.id,
    range::THREAD.id,
    range::START.id,
    range::END.id,
];

#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
}

#[derive(Default)]
pub(super) struct Interleaving {
    /// For each process and thread, the ended ranges that lie in no other, oldest first.
    ended: FxHashMap<(u64, u32), VecDeque<Span>>,
    /// The processes that have started CUDA. The ranges of the others have no work to confuse.
    with_cuda: Vec<u64>,
}

impl Interleaving {
    pub fn observe(&mut self, batch: &Batch, doubts: &mut Doubts) {
        for row in batch.each_row(process::KIND) {
            if let (Some(id), Some(_)) = (row.get(process::ID), row.get(process::CUPTI_VERSION))
                && !self.with_cuda.contains(&id)
            {
                self.with_cuda.push(id);
            }
        }
        let Some(ranges) = batch.table(range::KIND) else {
            return;
        };
        let depths = ranges.column(range::DEPTH.id);
        if depths.is_some_and(|depths| depths.validity.is_empty()) {
            return;
        }
        for row in batch.each_row(range::KIND) {
            if row.get(range::DEPTH).is_none()
                && let (Some(process), Some(thread)) =
                    (row.get(range::PROCESS), row.get(range::THREAD))
                && let (Some(start), Some(end)) = (row.get(range::START), row.get(range::END))
            {
                let is_crossed = self.add((process, thread), Span { start, end });
                if is_crossed && self.with_cuda.contains(&process) {
                    doubts.insert((process, Doubt::InterleavedRanges));
                }
            }
        }
    }

    /// Ranges come as they end. Returns whether an earlier one began before `span` and ended inside it.
    fn add(&mut self, thread: (u64, u32), span: Span) -> bool {
        if self.ended.len() > MAX_THREADS {
            self.ended.clear();
        }
        let ended = self.ended.entry(thread).or_default();
        while ended.back().is_some_and(|inner| inner.start >= span.start) {
            ended.pop_back();
        }
        let ends_inside = |earlier: &Span| span.start < earlier.end && earlier.end < span.end;
        let is_crossed = ended.back().is_some_and(ends_inside);
        if ended.len() == MAX_ENDED {
            ended.pop_front();
        }
        ended.push_back(span);
        is_crossed
    }
}
