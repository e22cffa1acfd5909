//! Estimates how much of a problem's recoverable time its usual cure would really save.
//!
//! Idle time during which the host was stalled is saved whole, and [`crate::blame`] has already limited what a sync
//! costs to the time that it waited. The other cures leave something behind.

use crate::ledger::{Cost, Ledger};
use crate::problem::Problem;
use crate::work::WorkClass;

/// Even queued kernels follow each other with a gap of about this long.
const QUEUED_GAP_NS: u64 = 1_000;

/// A copy of pinned memory moves about this many bytes in a nanosecond, over PCIe 4.
const PINNED_BYTES_PER_NS: u64 = 25;

/// Tracing can take this share of the time that a host spends launching. docs/guide/idle-gpu.md has the measurement.
const TRACING_SHARE: f64 = 0.2;

/// How much of a problem's time might be gone in a run that is not traced.
pub fn due_to_tracing_ns(problem: Problem, cost: &Cost, ledger: &Ledger) -> u64 {
    if !matches!(problem, Problem::LaunchBound | Problem::ShortGraphs) {
        return 0;
    }
    let launching_ns = cost.recoverable_ns + ledger.busy_with_slack_ns;
    (launching_ns as f64 * TRACING_SHARE) as u64
}

/// `cost` is the problem's part of `ledger`, and the result is for all of that ledger's time.
pub fn estimate_ns(problem: Problem, cost: &Cost, ledger: &Ledger) -> u64 {
    match problem {
        Problem::LaunchBound | Problem::ShortGraphs | Problem::BlockingLaunches => {
            let remaining_ns = cost.occurrences * QUEUED_GAP_NS;
            cost.recoverable_ns.saturating_sub(remaining_ns)
        }
        // The copy must still be made, and can hide only behind as much compute as there is.
        Problem::PageableCopy | Problem::SynchronousCopy => {
            let copy_ns = cost.bytes / PINNED_BYTES_PER_NS;
            let remaining_ns = copy_ns.saturating_sub(ledger.busy_ns[WorkClass::Compute]);
            cost.recoverable_ns.saturating_sub(remaining_ns)
        }
        // A faster kernel saves nothing where the GPU then waits for the host anyway.
        Problem::SmallGrid => {
            let busy_ns = ledger.total_busy_ns().max(1);
            let critical_share =
                1.0 - ledger.busy_with_slack_ns.min(busy_ns) as f64 / busy_ns as f64;
            (cost.recoverable_ns as f64 * critical_share) as u64
        }
        Problem::GcPause
        | Problem::ModuleLoadInLoop
        | Problem::AllocationInLoop
        | Problem::SlowDataloader
        | Problem::SyncInLoop
        | Problem::StreamDependency
        | Problem::HostGap
        | Problem::Recompilation
        | Problem::PeriodicStall
        | Problem::SlowStart => cost.recoverable_ns,
    }
}
