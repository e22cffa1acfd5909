//! Goes through one GPU's work in order of start, and accounts for every nanosecond once.
//!
//! A cursor marks how far the accounts have come. Busy time is counted only up to the start of the newest work, because
//! work that has yet to come may overlap the rest, and may outrank it: a kernel takes the time from a copy.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::blame::{GapExplainer, IdleInterval, TimedCall, Verdict};
use crate::ledger::Gap;
use crate::phases::Stretches;
use crate::places::{NameId, PathId};
use crate::problem::{Cause, Culprit, Problem};
use crate::range_runs::{Contribution, RangeRuns};
use crate::work::{ByClass, Work, WorkClass};

/// Past this many streams, their latest launches are forgotten.
const MAX_STREAMS: usize = 4096;

/// A shorter kernel would gain nothing from more blocks.
const SHORTEST_SMALL_GRID_NS: u64 = 20_000;

/// Work that keeps the GPU busy, yet wastes some of that time.
#[derive(Clone, Copy)]
struct Waste {
    culprit: Culprit,
    recoverable_share: f64,
}

#[derive(Default)]
pub struct Gpu {
    pub multiprocessors: u32,
    pub stretches: Stretches,
    pub range_runs: FxHashMap<PathId, RangeRuns>,
    /// The time of work that arrived after its turn, and that the accounts therefore lack.
    pub late_ns: u64,
    /// All time before this is accounted for. There is none before the first work, and between capture windows.
    cursor: Option<u64>,
    busy_until: ByClass,
    /// The kernel that has the GPU to itself, if it can't fill it.
    small_grid: Option<Waste>,
    /// The latest copy, if it blocks the host.
    blocking_copy: Option<Waste>,
    kernels_seen: FxHashSet<NameId>,
    /// By stream: when its latest work was launched.
    stream_launch_times: FxHashMap<u64, u64>,
    latest_launch: TimedCall,
}

impl Gpu {
    pub fn has_worked(&self) -> bool {
        self.stretches.current.operations > 0
    }

    /// Accounts for the time up to the start of `work`, and for the gap that it ends, if any.
    pub fn add(&mut self, work: &Work, explainer: &mut GapExplainer) {
        // The accounts open at the process's first call, so that start-up includes the time before the first work.
        let first_call = explainer.history.first_start().unwrap_or(work.start);
        let cursor = *self.cursor.get_or_insert(first_call.min(work.start));
        let idle_from = self.end_of_all_work().max(cursor);
        self.late_ns += cursor.min(work.end).saturating_sub(work.start);
        self.advance(work.start);

        let is_first_run = self.note_kernel(work);
        if is_first_run {
            self.stretches.cut();
        }
        let launch_time = work.launch_time.unwrap_or(0);
        let previous_launch_time = self.note_launch(work.stream, launch_time);
        explainer.observe(work);

        let idle_ns = work.start.saturating_sub(idle_from);
        let mut launch_overhead_ns = 0;
        if idle_ns > 0 {
            let idle = IdleInterval {
                start: idle_from,
                next: work,
                is_first_run,
                is_mid_graph: work.in_graph && launch_time == self.latest_launch.time,
                previous_launch_time,
            };
            let verdict = explainer.explain(&idle);
            self.add_gap(&idle, &verdict);
            let problem = verdict.blame.map(|blame| blame.culprit.problem);
            if problem.is_some_and(Problem::is_launch_overhead) {
                launch_overhead_ns = idle_ns;
            }
        }

        self.begin(work);
        self.latest_launch = self.latest_launch.max(TimedCall {
            time: launch_time,
            call: work.call,
        });

        if let Some(range) = work.outermost_range {
            let contribution = Contribution {
                span_ns: work.end.saturating_sub(idle_from),
                idle_ns,
                launch_overhead_ns,
                is_first_run,
            };
            let runs = self.range_runs.entry(range.path).or_default();
            runs.add(range.id, contribution);
        }
    }

    /// Ends the accounts at the end of the last work.
    pub fn close(&mut self) {
        self.advance(self.end_of_all_work());
        self.cursor = None;
    }

    fn end_of_all_work(&self) -> u64 {
        self.busy_until.0.into_iter().max().unwrap_or(0)
    }

    /// Returns whether the work is a kernel that has not run on this GPU before.
    fn note_kernel(&mut self, work: &Work) -> bool {
        match work.call.kernel {
            Some(kernel) => self.kernels_seen.insert(kernel),
            None => false,
        }
    }

    /// Returns the time of the previous launch into the same stream.
    fn note_launch(&mut self, stream: u64, time: u64) -> u64 {
        if self.stream_launch_times.len() > MAX_STREAMS {
            self.stream_launch_times.clear();
        }
        self.stream_launch_times.insert(stream, time).unwrap_or(0)
    }

    /// Accounts for the busy time up to `time`, and moves the cursor there.
    fn advance(&mut self, time: u64) {
        let Some(mut cursor) = self.cursor else {
            return;
        };
        let ledger = &mut self.stretches.current;
        // All known work has started by the cursor, so each class is busy from there without a break.
        for class in WorkClass::BY_PRIORITY {
            let ns = self.busy_until[class].min(time).saturating_sub(cursor);
            if ns == 0 {
                continue;
            }
            cursor += ns;
            ledger.busy_ns[class] += ns;

            let waste = match class {
                WorkClass::Compute => self.small_grid,
                WorkClass::Communication => None,
                WorkClass::Copy => self.blocking_copy,
            };
            if let Some(waste) = waste {
                let recoverable_ns = (ns as f64 * waste.recoverable_share) as u64;
                ledger.cost(waste.culprit).recoverable_ns += recoverable_ns;
            }
        }
        self.cursor = Some(cursor.max(time));
    }

    fn add_gap(&mut self, idle: &IdleInterval, verdict: &Verdict) {
        let call_before = verdict.call_before.unwrap_or_default();
        let gap = Gap {
            start: idle.start,
            ns: idle.ns(),
            cause: verdict.cause,
            before: call_before.max(self.latest_launch).call,
            after: idle.next.call,
        };
        let ledger = self.stretches.ledger_for_gap();
        ledger.add_gap(gap);

        // A large copy is counted as it begins, whether or not there is a gap.
        if let Some(culprit) = verdict.blocking_call
            && !culprit.problem.is_large_copy()
        {
            ledger.cost(culprit).occurrences += 1;
        }
        if let Some(blame) = verdict.blame {
            let cost = ledger.cost(blame.culprit);
            cost.recoverable_ns += blame.recoverable_ns;
            cost.note_gap(gap);
            // These have no blocking call to count, so each gap is an occurrence.
            if matches!(gap.cause, Cause::Launch | Cause::StreamDependency) {
                cost.occurrences += 1;
            }
        }
    }

    /// Makes `work` one of the things that are running.
    fn begin(&mut self, work: &Work) {
        let ledger = &mut self.stretches.current;
        ledger.operations += 1;
        if work.call.kernel.is_some() {
            ledger.kernels += 1;
        }

        match work.class {
            WorkClass::Compute => self.small_grid = self.count_small_grid(work),
            WorkClass::Communication => {}
            WorkClass::Copy => self.blocking_copy = self.count_blocking_copy(work),
        }
        self.busy_until[work.class] = self.busy_until[work.class].max(work.end);
    }

    /// A kernel that runs alone, with blocks for at most half of the SMs, wastes the share of the SMs that it leaves out.
    fn count_small_grid(&mut self, kernel: &Work) -> Option<Waste> {
        let is_alone = self.busy_until[WorkClass::Compute] <= kernel.start;
        let is_small = (1..=self.multiprocessors / 2).contains(&kernel.blocks);
        let is_long = kernel.end - kernel.start >= SHORTEST_SMALL_GRID_NS;
        if !(is_alone && is_small && is_long) {
            return None;
        }

        // The grid was chosen where the kernel was captured, not where its graph was replayed.
        let mut call = kernel.call;
        call.place.path = kernel.innermost_path;
        let problem = Problem::SmallGrid;
        let culprit = Culprit { problem, call };

        let cost = self.stretches.current.cost(culprit);
        cost.occurrences += 1;
        cost.most_blocks = cost.most_blocks.max(kernel.blocks);
        Some(Waste {
            culprit,
            recoverable_share: 1.0 - f64::from(kernel.blocks) / f64::from(self.multiprocessors),
        })
    }

    /// A large copy that blocks the host wastes all of its time in which no kernel runs, since one could have.
    fn count_blocking_copy(&mut self, copy: &Work) -> Option<Waste> {
        let culprit = Culprit {
            problem: copy.blocking.filter(|problem| problem.is_large_copy())?,
            call: copy.call,
        };
        let cost = self.stretches.current.cost(culprit);
        cost.occurrences += 1;
        cost.bytes = cost.bytes.saturating_add(copy.bytes);
        Some(Waste {
            culprit,
            recoverable_share: 1.0,
        })
    }
}
