//! Each thread's recent samples, in order of time.

use std::cell::Cell;
use std::collections::BTreeMap;

use cuhost_sdk::events::{StackSample, ThreadState};
use cuhost_sdk::prelude::*;
use rustc_hash::FxHashMap;

use crate::following::{self, Sighting};
use crate::stacks::{StackId, Stacks};

/// Past this many rows, the older half is forgotten. They must outlast a gap, which is judged only once it has ended.
const MAX_ROWS: usize = 1 << 19;

/// A row of more samples is looked at only this many times in one stretch.
const MAX_HITS_IN_ROW: u64 = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub start: u64,
    pub end: u64,
    pub samples: u32,
    pub pid: u32,
    pub state: ThreadState,
    pub awaited_thread: Option<u32>,
    pub stack: Option<StackId>,
}

/// One thread's rows.
#[derive(Default)]
pub(crate) struct Timeline {
    /// In order of start.
    rows: Vec<Row>,
    /// The last answer of [`Self::count_begun`]. Hundreds of short gaps lie in one row, so it is usually the next too.
    latest_count: Cell<usize>,
}

/// The threads that work for one process, by their ids.
pub(crate) type Crew = BTreeMap<u32, Timeline>;

/// A sample that fell in a stretch of time, or its part where several threads were awaited.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub sighting: Sighting,
    /// When it was taken.
    pub time: u64,
    /// The time that it stands for, which may be longer than the stretch.
    pub ns: u64,
}

#[derive(Default)]
pub struct Threads {
    pub stacks: Stacks,
    /// By process id.
    crews: FxHashMap<u64, Crew>,
    rows: usize,
}

impl Row {
    pub fn period(&self) -> u64 {
        ((self.end - self.start) / u64::from(self.samples)).max(1)
    }
}

impl Timeline {
    pub fn at(&self, time: u64) -> Option<&Row> {
        let begun = &self.rows[..self.count_begun(time)];
        begun.last().filter(|row| time < row.end)
    }

    fn touching(&self, from: u64, to: u64) -> &[Row] {
        let later = &self.rows[self.count_begun(from).saturating_sub(1)..];
        let count = later.iter().take_while(|row| row.start < to).count();
        &later[..count]
    }

    /// How many rows have started by `time`.
    fn count_begun(&self, time: u64) -> usize {
        let has_begun = |row: &Row| row.start <= time;
        let split = self.rows.split_at_checked(self.latest_count.get());
        let still_holds = split.is_some_and(|(begun, rest)| {
            begun.last().is_none_or(has_begun) && !rest.first().is_some_and(has_begun)
        });
        if !still_holds {
            self.latest_count.set(self.rows.partition_point(has_begun));
        }
        self.latest_count.get()
    }
}

impl Threads {
    /// Call it with every batch.
    pub fn learn(&mut self, batch: &Batch) {
        self.stacks.learn(batch);
        for sample in batch.stack_samples() {
            self.add(sample);
        }
        if self.rows > MAX_ROWS {
            self.forget_older_half();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    fn add(&mut self, sample: StackSample) {
        let Some(process) = sample.process() else {
            return;
        };
        let row = Row {
            start: sample.start(),
            end: sample.end().max(sample.start()),
            samples: sample.samples().max(1),
            pid: sample.pid(),
            state: sample.state(),
            awaited_thread: sample.awaited_thread(),
            stack: sample.stack().and_then(|stack| self.stacks.id_of(stack)),
        };
        let crew = self.crews.entry(process).or_default();
        let timeline = crew.entry(sample.thread()).or_default();
        let place = timeline.count_begun(row.start);
        timeline.rows.insert(place, row);
        self.rows += 1;
    }

    fn forget_older_half(&mut self) {
        let timelines = self.crews.values().flat_map(Crew::values);
        let mut starts = Vec::from_iter(
            timelines
                .flat_map(|timeline| &timeline.rows)
                .map(|row| row.start),
        );
        let middle = starts.len() / 2;
        let (_, &mut median, _) = starts.select_nth_unstable(middle);
        self.rows = 0;
        for crew in self.crews.values_mut() {
            for Timeline { rows, .. } in crew.values_mut() {
                rows.retain(|row| row.start > median);
                rows.shrink_to_fit();
                self.rows += rows.len();
            }
            crew.retain(|_, timeline| !timeline.rows.is_empty());
        }
    }

    /// How much of a stretch lies in rows of the thread.
    pub fn covered_ns(&self, process: u64, thread: u32, from: u64, to: u64) -> u64 {
        let rows = self.rows_touching(process, thread, from, to);
        let overlaps = rows
            .iter()
            .map(|row| row.end.min(to).saturating_sub(row.start.max(from)));
        overlaps
            .fold(0, u64::saturating_add)
            .min(to.saturating_sub(from))
    }

    /// The longest time between two of a thread's samples around a stretch, or 0 where it has none.
    pub fn longest_period_ns(&self, process: u64, thread: u32, from: u64, to: u64) -> u64 {
        let rows = self.rows_touching(process, thread, from, to);
        rows.iter().map(Row::period).max().unwrap_or(0)
    }

    /// The samples of a thread that were taken from `from` up to `to`.
    ///
    /// A sample from just before the stretch doesn't count, although its row reaches into it. The thread was then most
    /// likely doing what kept the GPU busy, and not what made it wait.
    pub fn hits(&self, process: u64, thread: u32, from: u64, to: u64) -> Vec<Hit> {
        let mut hits = Vec::new();
        for row in self.rows_touching(process, thread, from, to) {
            let period = row.period();
            let first = from.saturating_sub(row.start).div_ceil(period);
            let after = (to - row.start).div_ceil(period).min(row.samples.into());
            let stride = after.saturating_sub(first).div_ceil(MAX_HITS_IN_ROW).max(1);
            for index in (first..after).step_by(stride as usize) {
                let time = row.start + index * period;
                let sightings =
                    following::follow(row, thread, time, &self.crews[&process], &self.stacks);
                let ns = period * stride.min(after - index) / sightings.len() as u64;
                hits.extend(
                    sightings
                        .into_iter()
                        .map(|sighting| Hit { sighting, time, ns }),
                );
            }
        }
        hits
    }

    fn rows_touching(&self, process: u64, thread: u32, from: u64, to: u64) -> &[Row] {
        let timeline = self.crews.get(&process).and_then(|crew| crew.get(&thread));
        timeline.map_or(&[], |timeline| timeline.touching(from, to))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn row_at(start: u64) -> Row {
        Row {
            start,
            end: start + 3,
            samples: 1,
            pid: 1,
            state: ThreadState::RUNNING,
            awaited_thread: None,
            stack: None,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// In each turn a row comes, old ones may go, and a time is asked for.
        #[test]
        fn the_remembered_count_never_misleads(turns in prop::collection::vec((0..20u64, prop::option::weighted(0.1, 0..20u64), 0..20u64), 1..40)) {
            let mut timeline = Timeline::default();
            for (start, forgotten_until, time) in turns {
                let place = timeline.count_begun(start);
                timeline.rows.insert(place, row_at(start));
                timeline.rows.retain(|row| Some(row.start) > forgotten_until);
                prop_assert!(timeline.rows.is_sorted_by_key(|row| row.start));

                let begun = timeline.rows.iter().filter(|row| row.start <= time).count();
                prop_assert_eq!(timeline.count_begun(time), begun);
            }
        }
    }
}
