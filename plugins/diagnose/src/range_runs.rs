//! The GPUs' time in the runs of each outermost range.

use std::collections::{BTreeMap, VecDeque};
use std::ops::AddAssign;

use crate::by_id::ById;
use crate::paths::PathId;
use crate::places::Places;
use crate::steps::Phase;
use crate::work::Origin;

/// A run is launch-bound where short waits for launches take more than one part in this many of its time.
const LAUNCH_BOUND_DIVISOR: u64 = 4;

/// The work of this many runs may be interleaved, as it is with several streams or GPUs.
const OPEN_RUNS: usize = 64;

/// The ranges of all processes share this room for open runs, but each has a few.
const OPEN_RUNS_OF_ALL: usize = 1 << 20;
const FEWEST_OPEN_RUNS: usize = 4;

/// What work adds to the run that launched it: its own time, and the gap before it.
#[derive(Default)]
pub struct Contribution {
    /// From the end of all earlier work to the end of this.
    pub span_ns: u64,
    pub idle_ns: u64,
    /// The part of `idle_ns` that is the cost of launching.
    pub launch_overhead_ns: u64,
    /// The part of `idle_ns` that comes before a kernel's first run.
    pub start_up_ns: u64,
}

impl AddAssign for Contribution {
    #[inline(always)]
    fn add_assign(&mut self, more: Contribution) {
        self.span_ns += more.span_ns;
        self.idle_ns += more.idle_ns;
        self.launch_overhead_ns += more.launch_overhead_ns;
        self.start_up_ns += more.start_up_ns;
    }
}

/// One run of a range, which counts only the work of steady steps.
#[derive(Clone, Copy, Default)]
struct Run {
    range_id: u64,
    is_steady: bool,
    span_ns: u64,
    launch_overhead_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct RangeTotals {
    pub runs: u64,
    pub steady_runs: u64,
    pub launch_bound_runs: u64,
    pub span_ns: u64,
    pub idle_ns: u64,
}

impl RangeTotals {
    /// Runs are judged one by one, because one name can cover both kinds: a server's prefill and decode are both `step`.
    fn count(&mut self, run: &Run) {
        self.runs += 1;
        self.steady_runs += u64::from(run.is_steady);
        self.launch_bound_runs +=
            u64::from(run.launch_overhead_ns > run.span_ns / LAUNCH_BOUND_DIVISOR);
    }

    fn merge(&mut self, other: &RangeTotals) {
        self.runs += other.runs;
        self.steady_runs += other.steady_runs;
        self.launch_bound_runs += other.launch_bound_runs;
        self.span_ns += other.span_ns;
        self.idle_ns += other.idle_ns;
    }
}

/// The runs of one range in one process.
#[derive(Default)]
struct Runs {
    /// Its counts lack the open runs.
    totals: RangeTotals,
    /// The latest comes last.
    open: VecDeque<Run>,
    highest_id: u64,
}

impl Runs {
    /// `ranges` is how many share the room for open runs.
    #[inline(always)]
    fn enter(&mut self, range_id: u64, ranges: usize) -> &mut Run {
        let index = match self.open.back() {
            Some(latest) if latest.range_id == range_id => self.open.len() - 1,
            _ => self.find_or_open(range_id, ranges),
        };
        &mut self.open[index]
    }

    #[inline(never)]
    fn find_or_open(&mut self, range_id: u64, ranges: usize) -> usize {
        // Ids rise, so a new run seldom needs the search. A program may have one for each operator.
        if range_id <= self.highest_id
            && let Some(index) = self.open.iter().rposition(|run| run.range_id == range_id)
        {
            return index;
        }
        self.highest_id = self.highest_id.max(range_id);
        let share = OPEN_RUNS_OF_ALL / ranges.next_power_of_two();
        let room = share.clamp(FEWEST_OPEN_RUNS, OPEN_RUNS);
        while self.open.len() >= room
            && let Some(oldest) = self.open.pop_front()
        {
            self.totals.count(&oldest);
        }
        self.open.push_back(Run {
            range_id,
            ..Run::default()
        });
        self.open.len() - 1
    }
}

#[derive(Default)]
pub struct RangeRuns {
    /// By process id and range.
    ranges: ById<(u64, PathId), Runs>,
}

impl RangeRuns {
    #[inline(always)]
    pub fn add(&mut self, origin: &Origin, time: Contribution) {
        let Some(range) = origin.outermost_range else {
            return;
        };
        let ranges = self.ranges.len();
        let runs = self.ranges.entry((origin.process, range.path));
        let run = runs.enter(range.id, ranges);
        if origin.phase.is_some_and(|phase| phase != Phase::Steady) {
            return;
        }
        run.is_steady = true;
        run.span_ns += time.span_ns;
        run.launch_overhead_ns += time.launch_overhead_ns;

        // The wait for a kernel's first run is start-up, and can dwarf every run after it.
        runs.totals.span_ns += time.span_ns - time.start_up_ns;
        runs.totals.idle_ns += time.idle_ns - time.start_up_ns;
    }

    /// The ranges that have had any steady work, by name.
    pub fn totals<'a>(&self, places: &'a Places) -> BTreeMap<Option<&'a str>, RangeTotals> {
        let mut by_name = BTreeMap::<Option<&str>, RangeTotals>::new();
        for ((_, path), runs) in self.ranges.iter() {
            let totals = by_name.entry(places.range_name(Some(path))).or_default();
            totals.merge(&runs.totals);
            for run in &runs.open {
                totals.count(run);
            }
        }
        by_name.retain(|_, totals| totals.steady_runs > 0);
        by_name
    }
}
