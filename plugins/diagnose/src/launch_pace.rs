//! Tells launches that wait for their kernel from launches that are merely slow.
//!
//! Under `CUDA_LAUNCH_BLOCKING=1` each launch returns only when its kernel has ended, and launch calls are not timed. The
//! GPU then waits for every launch, as in launch-bound code. What gives it away is that no work is ever queued, although
//! kernels last longer than the host needs to launch the next.

/// Fewer launches might keep such a pace by chance.
const FEWEST_LAUNCHES: u64 = 100;

/// Work in a graph is queued even then, and clocks differ a little, so one launch in this many may seem to be early.
const LAUNCHES_FOR_EACH_EARLY_ONE: u64 = 100;

#[derive(Clone, Copy, Default)]
pub struct LaunchPace {
    /// How many kernels were launched while the GPU was still busy.
    early: u64,
    /// How many were launched after it had finished, with no blocking call between.
    late: u64,
    /// For those, how long the GPU had been busy before, and how long the host then took to launch.
    busy_ns: u64,
    delay_ns: u64,
}

impl LaunchPace {
    pub fn add_early(&mut self) {
        self.early += 1;
    }

    pub fn add_late(&mut self, busy_ns: u64, delay_ns: u64) {
        self.late += 1;
        self.busy_ns += busy_ns;
        self.delay_ns += delay_ns;
    }

    pub fn merge(&mut self, other: &LaunchPace) {
        self.early += other.early;
        self.late += other.late;
        self.busy_ns += other.busy_ns;
        self.delay_ns += other.delay_ns;
    }

    pub fn launches_block(&self) -> bool {
        let is_never_queued = self.early <= self.late / LAUNCHES_FOR_EACH_EARLY_ONE;
        self.late >= FEWEST_LAUNCHES && is_never_queued && self.busy_ns > self.delay_ns
    }
}
