//! The counts of the latest runs of a range, in bounded memory.

use std::collections::{HashMap, VecDeque};

use crate::measure::Measure;

/// Counts are kept for this many of the latest runs. Work nearly always comes before that many more have begun.
const MAX_RUNS: usize = 1 << 18;

/// A count for each [`Measure`] of a range.
type Counts = [u64; 4];

/// One run of a range. A range in which a graph was captured runs again with each replay of that graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Run {
    pub range: u64,
    /// The id of the graph's launch.
    pub replay: Option<u64>,
    pub start: u64,
}

#[derive(Default)]
pub struct Runs {
    counts: HashMap<Run, Counts>,
    oldest_first: VecDeque<Run>,
    /// The latest start of a run whose counts were dropped.
    forgotten_until: Option<u64>,
    /// Whether work has come for a run that may have been dropped, and so counts from 0 again.
    pub may_undercount: bool,
    worst: Counts,
}

impl Runs {
    pub fn add(&mut self, run: Run, measure: Measure, amount: u64) {
        let count = &mut self.counts_of(run)[measure as usize];
        *count = count.saturating_add(amount);
        let count = *count;
        let worst = &mut self.worst[measure as usize];
        *worst = count.max(*worst);
    }

    /// The most that any one run has held.
    pub fn worst(&self, measure: Measure) -> u64 {
        self.worst[measure as usize]
    }

    fn counts_of(&mut self, run: Run) -> &mut Counts {
        if self.oldest_first.len() > MAX_RUNS {
            let oldest = self
                .oldest_first
                .pop_front()
                .expect("the queue is not empty");
            self.counts.remove(&oldest);
            self.forgotten_until = self.forgotten_until.max(Some(oldest.start));
        }
        self.counts.entry(run).or_insert_with(|| {
            self.may_undercount |= Some(run.start) <= self.forgotten_until;
            self.oldest_first.push_back(run);
            Counts::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_outlasts_its_counts_is_noticed() {
        let run = |number| Run {
            range: number,
            replay: None,
            start: number,
        };
        let mut runs = Runs::default();
        for number in 0..MAX_RUNS as u64 + 2 {
            runs.add(run(number), Measure::Kernels, 1);
        }
        assert!(!runs.may_undercount);
        runs.add(run(0), Measure::Kernels, 1);
        assert!(runs.may_undercount);
    }
}
