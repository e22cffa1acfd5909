//! The report.

use cuhost_sdk::prelude::*;

use crate::matching::Member;
use crate::{NcclStats, RankTotals};

/// Less waiting than this share of NCCL's time is not worth a finding.
const NOTABLE_WAIT: f64 = 0.1;

fn time(name: &str) -> Column {
    Column::total(name, Unit::Nanoseconds)
}

impl NcclStats {
    fn active_ranks(&self) -> impl Iterator<Item = (&Member, &RankTotals)> {
        self.ranks.iter().filter(|(_, rank)| rank.runs > 0)
    }

    /// `rank 3`, or where the process has no rank, `pid 41 on node1, GPU 0`.
    fn label(&self, member: &Member) -> String {
        let Some(process) = self.processes.get(&member.0) else {
            return format!("process {}", member.0);
        };
        let gpu = self
            .device_indexes
            .get(member)
            .map(|index| format!(", GPU {index}"))
            .unwrap_or_default();
        match process.rank {
            Some(rank)
                if self
                    .active_ranks()
                    .filter(|(other, _)| other.0 == member.0)
                    .count()
                    == 1 =>
            {
                format!("rank {rank}")
            }
            Some(rank) => format!("rank {rank}{gpu}"),
            None => format!(
                "pid {} on {}{gpu}",
                process.pid,
                self.hosts.text(process.host)
            ),
        }
    }

    pub fn collectives_table(&self, report: &mut Report) {
        let columns = [
            Column::key("name"),
            Column::key("communicator"),
            Column::label("ranks"),
            Column::count("calls"),
            Column::total("bytes", Unit::Bytes),
            time("gpu_ns"),
            time("transfer_ns"),
            time("wait_ns"),
            time("exposed_ns"),
            Column::measure("bytes_per_second", Unit::BytesPerSecond),
            Column::label("last"),
        ];
        let table = report.table("collectives", columns);
        for ((communicator, operation), totals) in &self.collectives {
            let seen = self
                .communicators
                .get(communicator)
                .map(|found| found.members() as u64);
            let split = |ns: u64| (totals.transfer_ns > 0).then_some(ns);
            table.row(cells![
                self.calls.operations.text(*operation),
                format!("{communicator:#x}"),
                self.calls.sizes.get(communicator).copied().or(seen),
                totals.calls,
                totals.bytes,
                totals.times.gpu_ns,
                split(totals.transfer_ns),
                split(totals.times.wait_ns),
                totals.times.exposed_ns,
                totals.transferred_bytes as f64 * 1e9 / totals.transfer_ns as f64,
                totals
                    .caused
                    .iter()
                    .max_by_key(|(_, ns)| **ns)
                    .map(|(member, _)| self.label(member)),
            ]);
        }
        table.sort_descending("gpu_ns");
        table.chart(ChartStyle::Bar, "name", &["transfer_ns", "wait_ns"]);
    }

    pub fn ranks_table(&self, report: &mut Report) {
        let columns = [
            Column::key("name"),
            Column::label("host"),
            Column::count("runs"),
            time("gpu_ns"),
            time("wait_ns"),
            time("exposed_ns").higher_is_worse(),
            Column::count("arrived_last"),
            time("caused_wait_ns"),
        ];
        let table = report.table("ranks", columns);
        for (
            member,
            RankTotals {
                runs,
                times,
                arrived_last,
                caused_ns,
                ..
            },
        ) in self.active_ranks()
        {
            let host = self
                .processes
                .get(&member.0)
                .map(|process| self.hosts.text(process.host));
            table.row(cells![
                self.label(member),
                host,
                *runs,
                times.gpu_ns,
                times.wait_ns,
                times.exposed_ns,
                *arrived_last,
                *caused_ns
            ]);
        }
        table.sort_descending("caused_wait_ns");
        table.chart(ChartStyle::Bar, "name", &["caused_wait_ns"]);
    }

    pub fn findings(&self, report: &mut Report) {
        let total = |ns: fn(&RankTotals) -> u64| {
            self.active_ranks().map(|(_, rank)| ns(rank)).sum::<u64>() as f64
        };
        let (waited, ranks) = (
            total(|rank| rank.times.wait_ns),
            self.active_ranks().count() as f64,
        );
        if let Some((member, worst)) = self.active_ranks().max_by_key(|(_, rank)| rank.caused_ns)
            && waited > NOTABLE_WAIT * total(|rank| rank.times.gpu_ns)
            // Halfway from an even share to all of it.
            && worst.caused_ns as f64 / waited > (1.0 + 1.0 / ranks) / 2.0
        {
            let label = self.label(member);
            let text = format!(
                "The others wait for {label}. Compare its kernels, input and CPU time with theirs."
            );
            let finding = report.finding(Severity::Warning, "straggler", text);
            finding.evidence("rank", label, Unit::None).evidence(
                "arrived_last",
                worst.arrived_last,
                Unit::Count,
            );
            finding.evidence("caused_wait_ns", worst.caused_ns, Unit::Nanoseconds);
            finding.evidence(
                "share_of_waiting",
                worst.caused_ns as f64 / waited,
                Unit::Ratio,
            );
        }
        let untraced = |(id, found): (&u64, &crate::Communicator)| {
            self.calls
                .sizes
                .get(id)
                .is_some_and(|&size| size > found.members() as u64)
        };
        if self.communicators.iter().any(untraced) {
            let text = "Some ranks are not in this run, so waiting for them counts as transfer. Replay all ranks' recordings together.";
            report.finding(Severity::Info, "missing_ranks", text);
        }
        if self.unmatched > 0 {
            let text =
                "Some runs were not found on every rank, and are left out of waiting and transfer.";
            report.finding(Severity::Info, "unmatched", text).evidence(
                "runs",
                self.unmatched,
                Unit::Count,
            );
        }
        if self.unexplained > 0 {
            let text = "Some NCCL kernels have no call in NCCL's NVTX ranges, and count only under their rank.";
            report
                .finding(Severity::Info, "unknown_calls", text)
                .evidence("kernels", self.unexplained, Unit::Count);
        }
        if self.collectives.is_empty() && self.unexplained == 0 {
            report.finding(
                Severity::Info,
                "no_collectives",
                "No NCCL collective was seen.",
            );
        }
    }
}
