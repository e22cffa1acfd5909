//! The tables `collectives`, `ranks` and `clocks`.

use std::cmp::Reverse;

use cuhost_collectives::{Job, report_alignments};
use cuhost_sdk::prelude::*;

use crate::totals::Totals;

pub fn add(report: &mut Report, totals: &Totals, job: &Job) {
    add_collectives(report, totals, job);
    add_ranks(report, totals, job);
    if !totals.collectives.is_empty() {
        report_alignments(report, &job.alignments(), &job.members);
    }
}

fn add_collectives(report: &mut Report, totals: &Totals, job: &Job) {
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
        Column::measure("bytes_per_second", Unit::BytesPerSecond).detail(),
        Column::label("last"),
        Column::measure("bus_bytes_per_second", Unit::BytesPerSecond),
        Column::count("unmatched_calls").detail(),
    ];
    let table = report.table("collectives", columns);
    for (collective, row) in &totals.collectives {
        let causes = row.caused_wait_ns.iter();
        let worst = causes.max_by_key(|&(&member, &ns)| (ns, Reverse(member)));
        table.row(cells![
            collective.operation.name(),
            collective.communicator.to_string(),
            job.communicators
                .ranks(collective.communicator)
                .or(row.ranks),
            row.calls,
            row.bytes,
            row.times.gpu_ns,
            row.transfer_ns,
            row.transfer_ns.map(|_| row.times.wait_ns),
            row.times.exposed_ns,
            row.rate.per_second(),
            worst.map(|(&member, _)| job.members.label(member)),
            row.bus_rate.per_second(),
            row.unmatched_calls,
        ]);
    }
    table.sort_descending("gpu_ns");
    table.chart(ChartStyle::Bar, "name", &["transfer_ns", "wait_ns"]);
}

fn add_ranks(report: &mut Report, totals: &Totals, job: &Job) {
    let columns = [
        Column::key("name"),
        Column::label("host"),
        Column::count("runs"),
        time("gpu_ns"),
        time("wait_ns"),
        time("exposed_ns").higher_is_worse(),
        Column::count("arrived_last"),
        time("caused_wait_ns"),
        time("passed_on_wait_ns").detail(),
        Column::measure("hidden_share", Unit::Ratio).detail(),
    ];
    let table = report.table("ranks", columns);
    for (member, row) in totals.members.iter().filter(|(_, row)| row.runs > 0) {
        let times = &row.times;
        table.row(cells![
            job.members.label(member),
            job.members.host(member),
            row.runs,
            times.gpu_ns,
            times.wait_ns,
            times.exposed_ns,
            row.arrived_last,
            row.caused_wait_ns,
            row.passed_on_wait_ns,
            (times.gpu_ns - times.exposed_ns) as f64 / times.gpu_ns as f64,
        ]);
    }
    table.sort_descending("caused_wait_ns");
    table.chart(ChartStyle::Bar, "name", &["caused_wait_ns"]);
}

fn time(name: &str) -> Column {
    Column::total(name, Unit::Nanoseconds)
}
