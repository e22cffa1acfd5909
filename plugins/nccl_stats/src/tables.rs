//! The tables `collectives` and `ranks`.

use cuhost_sdk::prelude::*;

use crate::NcclStats;
use crate::members::Member;

impl NcclStats {
    pub fn report_collectives(&self, report: &mut Report) {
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
        for (collective, totals) in &self.totals.collectives {
            let was_matched = totals.transfer_ns > 0;
            let bandwidth = totals.transferred_bytes as f64 * 1e9 / totals.transfer_ns as f64;
            let slowest = totals.caused_wait_ns.iter().max_by_key(|(_, ns)| **ns);
            table.row(cells![
                self.calls.operations.text(collective.operation),
                format!("{:#x}", collective.communicator),
                self.rank_count(collective.communicator),
                totals.calls,
                totals.bytes,
                totals.times.gpu_ns,
                was_matched.then_some(totals.transfer_ns),
                was_matched.then_some(totals.times.wait_ns),
                totals.times.exposed_ns,
                bandwidth,
                slowest.map(|(&member, _)| self.label(member)),
            ]);
        }
        table.sort_descending("gpu_ns");
        table.chart(ChartStyle::Bar, "name", &["transfer_ns", "wait_ns"]);
    }

    pub fn report_ranks(&self, report: &mut Report) {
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
        for (member, rank) in self.totals.active_ranks() {
            table.row(cells![
                self.label(member),
                self.members.host(member),
                rank.runs,
                rank.times.gpu_ns,
                rank.times.wait_ns,
                rank.times.exposed_ns,
                rank.arrived_last,
                rank.caused_wait_ns,
            ]);
        }
        table.sort_descending("caused_wait_ns");
        table.chart(ChartStyle::Bar, "name", &["caused_wait_ns"]);
    }

    pub fn label(&self, member: Member) -> String {
        let mut ranks = self.totals.active_ranks().map(|(other, _)| other);
        let shares_process = ranks.any(|other| other.process == member.process && other != member);
        self.members.label(member, shares_process)
    }

    /// A communicator's size or, where its creation was not seen, how many ranks have used it.
    fn rank_count(&self, communicator: u64) -> Option<u64> {
        let seen = self.communicators.get(&communicator);
        let seen = seen.map(|communicator| communicator.members_seen() as u64);
        self.calls.size_of(communicator).or(seen)
    }
}

fn time(name: &str) -> Column {
    Column::total(name, Unit::Nanoseconds)
}
