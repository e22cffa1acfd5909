//! Names the rank that the others wait for, and says what the tables leave out.

use cuhost_sdk::prelude::*;

use crate::NcclStats;

/// Less waiting than this share of NCCL's time is not worth a finding.
const NOTABLE_WAIT: f64 = 0.1;

impl NcclStats {
    pub fn report_straggler(&self, report: &mut Report) {
        let ranks: Vec<_> = self.totals.active_ranks().collect();
        let Some(&(member, worst)) = ranks.iter().max_by_key(|(_, rank)| rank.caused_wait_ns)
        else {
            return;
        };
        let wait_ns: u64 = ranks.iter().map(|(_, rank)| rank.times.wait_ns).sum();
        let gpu_ns: u64 = ranks.iter().map(|(_, rank)| rank.times.gpu_ns).sum();
        if wait_ns as f64 <= NOTABLE_WAIT * gpu_ns as f64 {
            return;
        }

        // Some rank is always last. A straggler's share is over halfway from an even one to all of the waiting.
        let share = worst.caused_wait_ns as f64 / wait_ns as f64;
        let even_share = 1.0 / ranks.len() as f64;
        if share <= (1.0 + even_share) / 2.0 {
            return;
        }

        let label = self.label(member);
        let text = format!(
            "The others wait for {label}. Compare its kernels, input and CPU time with theirs."
        );
        report
            .finding(Severity::Warning, "straggler", text)
            .evidence("rank", label, Unit::None)
            .evidence("arrived_last", worst.arrived_last, Unit::Count)
            .evidence("caused_wait_ns", worst.caused_wait_ns, Unit::Nanoseconds)
            .evidence("share_of_waiting", share, Unit::Ratio);
    }

    pub fn report_blind_spots(&self, report: &mut Report) {
        if self.lacks_ranks() {
            let text = "Some ranks are not in this run, so waiting for them counts as transfer. \
                        Replay all ranks' recordings together.";
            report.finding(Severity::Info, "missing_ranks", text);
        }
        if self.unmatched > 0 {
            let text =
                "Some runs were not found on every rank, and are left out of waiting and transfer.";
            let finding = report.finding(Severity::Info, "unmatched", text);
            finding.evidence("runs", self.unmatched, Unit::Count);
        }
        if self.untimed > 0 {
            let text = "Some of NCCL's work has no times, as after a hang or a fault, \
                        and is left out of every time here.";
            let finding = report.finding(Severity::Warning, "untimed", text);
            finding.evidence("runs", self.untimed, Unit::Count);
        }
        if self.unexplained > 0 {
            let text = "Some NCCL kernels have no call in NCCL's NVTX ranges, \
                        and count only under their rank.";
            let finding = report.finding(Severity::Info, "unknown_calls", text);
            finding.evidence("kernels", self.unexplained, Unit::Count);
        } else if self.totals.collectives.is_empty() {
            let text = "No NCCL collective was seen.";
            report.finding(Severity::Info, "no_collectives", text);
        }
    }

    fn lacks_ranks(&self) -> bool {
        self.communicators.iter().any(|(&id, communicator)| {
            let seen = communicator.members_seen() as u64;
            self.calls.size_of(id).is_some_and(|size| size > seen)
        })
    }
}
