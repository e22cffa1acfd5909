//! Findings that say what limits the result, rather than what to change.

use cuhost_sdk::prelude::*;

use crate::doubt::Doubt;
use crate::ledger::Ledger;
use crate::problem::Reason;

pub struct Caveats<'a> {
    /// The steady state of all GPUs together.
    pub steady: &'a Ledger,
    pub saw_work: bool,
    pub saw_calls: bool,
    pub lost_events: u64,
    pub untimed_work: u64,
    /// How many events missed their turn, or gaps their calls, for lack of room.
    pub crowded_out: u64,
    /// The time of work that arrived too late to be counted.
    pub late_ns: u64,
}

impl Caveats<'_> {
    pub fn add_to(&self, report: &mut Report) {
        let steady_ns = self.steady.span_ns();
        if !self.saw_work {
            let text = "No timed kernel, copy or memset has been seen.";
            report.finding(Severity::Info, "no_work", text);
        } else if steady_ns == 0 {
            let text =
                "No kernel has repeated enough to form a loop, so all time counts as start-up.";
            report.finding(Severity::Info, "no_steady_state", text);
        } else if !self.saw_calls {
            let text = "No sync, allocation or module load was seen. If none was collected, they read as launches.";
            report.finding(Severity::Info, "no_calls", text);
        }

        for doubt in Doubt::ALL {
            self.add_doubt(report, doubt);
        }

        let unknown_ns = self.steady.idle.ns_for(Reason::Unknown);
        if unknown_ns > steady_ns / 10 {
            let text = "Work was queued, or its launch was not seen, yet the GPU ran none of it. Another process on the \
                        GPU, a host function, or work that the GPU launched itself may have held it.";
            report
                .finding(Severity::Info, "unexplained_idle", text)
                .evidence("total_ns", unknown_ns, Unit::Nanoseconds);
        }

        let launching_ns = self.steady.idle.ns_for(Reason::GraphLaunch);
        if launching_ns > steady_ns / 20 {
            let text = "The GPU waits while the host launches a large graph. Tracing each node slows that launch, so \
                        see whether the wait is still there with --graphs graph.";
            report
                .finding(Severity::Info, "traced_graph_launch", text)
                .evidence("total_ns", launching_ns, Unit::Nanoseconds);
        }

        if self.crowded_out > 0 {
            let text = "There was no room to keep all events in order, so idle time and its causes may be off. \
                        Replay fewer ranks at a time for exact figures.";
            report
                .finding(Severity::Info, "out_of_order", text)
                .evidence("events", self.crowded_out, Unit::Count);
        }

        if self.lost_events > 0 || self.untimed_work > 0 || self.late_ns > steady_ns / 100 {
            let text = "Some work was lost, untimed or late, so idle time may be overstated.";
            report
                .finding(Severity::Info, "incomplete", text)
                .evidence("lost", self.lost_events, Unit::Count)
                .evidence("untimed", self.untimed_work, Unit::Count)
                .evidence("late_ns", self.late_ns, Unit::Nanoseconds);
        }
    }

    fn add_doubt(&self, report: &mut Report, doubt: Doubt) {
        let doubtful_ns = self.steady.idle.ns_for(doubt.reason());
        if doubtful_ns == 0 {
            return;
        }
        let (code, text) = match doubt {
            Doubt::Others => (
                "other_processes",
                "Queued work waited on a GPU that other processes use too. No finding rests on that time.",
            ),
            Doubt::Unseen => (
                "unseen_work",
                "Some GPU work could not be seen, so time that reads as idle may not be. No finding rests on that time.",
            ),
        };
        let share = doubtful_ns as f64 / self.steady.span_ns() as f64;
        report
            .finding(Severity::Info, code, text)
            .evidence("total_ns", doubtful_ns, Unit::Nanoseconds)
            .evidence("share", share, Unit::Ratio);
    }
}
