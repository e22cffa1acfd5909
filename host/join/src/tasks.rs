//! Keeps apart the ranges of the asyncio tasks that take turns on one thread.
//!
//! A range that a task opens counts for that task, and for the tasks that descend from it while it is open.

use rustc_hash::FxHashSet;

use crate::scopes::RangeKey;

/// How many tasks a range can count for. Ids are addresses, so this limits the tasks that live at once.
const MAX_TASKS_OF_RANGE: usize = 1 << 16;

#[derive(Debug)]
struct TaskRange {
    range: RangeKey,
    opener: u64,
    counts_for: FxHashSet<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Tasks {
    pub running: Option<u64>,
    /// The thread's open ranges that tasks have opened.
    ranges: Vec<TaskRange>,
}

impl Tasks {
    #[inline]
    pub fn open(&mut self, range: RangeKey) {
        if let Some(opener) = self.running {
            self.ranges.push(TaskRange {
                range,
                opener,
                counts_for: FxHashSet::from_iter([opener]),
            });
        }
    }

    #[inline]
    pub fn close(&mut self, range: RangeKey) {
        self.ranges.retain(|open| open.range != range);
    }

    /// Notes that the running task has made `task`, whose id may be that of one that has ended.
    pub fn create(&mut self, task: u64) {
        for open in &mut self.ranges {
            if !open.counts_for_task(self.running) {
                open.counts_for.remove(&task);
            } else if open.counts_for.len() < MAX_TASKS_OF_RANGE {
                open.counts_for.insert(task);
            }
        }
    }

    /// Whether `range` counts for what the thread does now.
    #[inline]
    pub fn counts(&self, range: RangeKey) -> bool {
        let open = self.find(range);
        open.is_none_or(|open| open.counts_for_task(self.running))
    }

    pub fn opener_of(&self, range: RangeKey) -> Option<u64> {
        self.find(range).map(|open| open.opener)
    }

    #[inline]
    fn find(&self, range: RangeKey) -> Option<&TaskRange> {
        self.ranges.iter().rfind(|open| open.range == range)
    }
}

impl TaskRange {
    fn counts_for_task(&self, task: Option<u64>) -> bool {
        task.is_some_and(|task| self.counts_for.contains(&task))
    }
}
