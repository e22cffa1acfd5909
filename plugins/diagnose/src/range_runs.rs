//! The GPU's time in the runs of one outermost range.

/// A run is launch-bound where short waits for launches take more than one part in this many of its time.
const LAUNCH_BOUND_DIVISOR: u64 = 4;

/// What one piece of work adds to the run that launched it: its own time, and the gap before it.
pub struct Contribution {
    /// From the end of all earlier work to the end of this.
    pub span_ns: u64,
    pub idle_ns: u64,
    /// The part of `idle_ns` that is the cost of launching.
    pub launch_overhead_ns: u64,
    /// Whether the work is a kernel's first run.
    pub is_first_run: bool,
}

#[derive(Clone, Copy)]
struct CurrentRun {
    range_id: u64,
    span_ns: u64,
    launch_overhead_ns: u64,
}

/// Runs are judged one by one, because one name can cover both kinds: a server's prefill and decode are both `step`.
#[derive(Clone, Copy, Default)]
pub struct RangeRuns {
    pub runs: u64,
    pub span_ns: u64,
    pub idle_ns: u64,
    earlier_launch_bound_runs: u64,
    current: Option<CurrentRun>,
}

impl RangeRuns {
    pub fn add(&mut self, range_id: u64, work: Contribution) {
        // The wait for a kernel's first run is start-up, and can dwarf every run after it.
        let start_up_ns = if work.is_first_run { work.idle_ns } else { 0 };
        self.span_ns += work.span_ns - start_up_ns;
        self.idle_ns += work.idle_ns - start_up_ns;

        let run = self.enter(range_id);
        run.span_ns += work.span_ns;
        run.launch_overhead_ns += work.launch_overhead_ns;
    }

    pub fn launch_bound_runs(&self) -> u64 {
        let current_is_launch_bound = self
            .current
            .is_some_and(|run| run.launch_overhead_ns > run.span_ns / LAUNCH_BOUND_DIVISOR);
        self.earlier_launch_bound_runs + u64::from(current_is_launch_bound)
    }

    /// Returns the current run, which is a new one if the range's id has changed.
    fn enter(&mut self, range_id: u64) -> &mut CurrentRun {
        if self.current.is_none_or(|run| run.range_id != range_id) {
            self.earlier_launch_bound_runs = self.launch_bound_runs();
            self.runs += 1;
            self.current = None;
        }
        self.current.get_or_insert(CurrentRun {
            range_id,
            span_ns: 0,
            launch_overhead_ns: 0,
        })
    }
}
