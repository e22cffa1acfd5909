//! The batches that wait for their steps to be known.

use std::collections::{BTreeMap, VecDeque, vec_deque};

use cuhost_events::kinds::process;
use cuhost_events::{Batch, Table};

use crate::stamp::{self, Latest};

/// An empty batch takes some memory too.
const MIN_ROWS_A_BATCH: usize = 8;
/// This much of a batch's own text counts as one row.
const TEXT_BYTES_A_ROW: usize = 128;

pub(crate) struct Held {
    pub batch: Batch,
    /// For each process with rows in it, the time by which its stretches must have been delivered.
    pub latest: Vec<Latest>,
    /// The processes whose last row it has.
    pub leaving: Vec<u64>,
    rows: usize,
}

impl Held {
    pub fn new(batch: Batch) -> Held {
        let process_rows = batch.each_row(process::KIND);
        let leaving = process_rows
            .filter(|row| row.get(process::END).is_some())
            .filter_map(|row| row.get(process::ID))
            .collect();
        Held {
            latest: stamp::latest_times(&batch),
            leaving,
            rows: size_in_rows(&batch),
            batch,
        }
    }

    /// Has all of a process's remaining stretches go before this batch.
    pub fn follow_everything_of(&mut self, process: u64) {
        self.latest.retain(|latest| latest.process != process);
        self.latest.push(Latest {
            process,
            time: u64::MAX,
        });
    }
}

/// Not in bytes, which depend on the columns that are read. A run and its replay must reach the limit
/// at the same batch, or they would find different steps.
fn size_in_rows(batch: &Batch) -> usize {
    let rows: usize = batch.tables().map(Table::rows).sum();
    let text_bytes: usize = batch.strings.local().iter().map(|text| text.len()).sum();
    MIN_ROWS_A_BATCH.max(rows + text_bytes / TEXT_BYTES_A_ROW)
}

#[derive(Default)]
pub(crate) struct Backlog {
    waiting: VecDeque<Held>,
    waiting_rows: usize,
    /// Those that can leave.
    pub ready: VecDeque<Held>,
}

impl Backlog {
    pub fn push(&mut self, held: Held) {
        self.waiting_rows += held.rows;
        self.waiting.push_back(held);
    }

    /// The oldest first.
    pub fn waiting(&self) -> vec_deque::Iter<'_, Held> {
        self.waiting.iter()
    }

    pub fn waiting_rows(&self) -> usize {
        self.waiting_rows
    }

    /// How many batches must leave for no more than `rows` to stay.
    pub fn count_beyond(&self, rows: usize) -> usize {
        let mut staying = self.waiting_rows;
        let mut count = 0;
        while staying > rows {
            staying -= self.waiting[count].rows;
            count += 1;
        }
        count
    }

    /// For each process, the time just after its latest row in the first `count` batches.
    pub fn ends_of_first(&self, count: usize) -> BTreeMap<u64, u64> {
        let mut ends: BTreeMap<u64, u64> = BTreeMap::new();
        for latest in self.waiting.range(..count).flat_map(|held| &held.latest) {
            let end = ends.entry(latest.process).or_default();
            *end = latest.time.saturating_add(1).max(*end);
        }
        ends
    }

    /// Makes the first `count` batches ready.
    pub fn release(&mut self, count: usize) {
        for mut held in self.waiting.drain(..count) {
            self.waiting_rows -= held.rows;
            // A process's last stretches go before the row that says it has ended.
            for process in held.leaving.clone() {
                held.follow_everything_of(process);
            }
            self.ready.push_back(held);
        }
    }
}
