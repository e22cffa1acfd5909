//! The tables of the report.

use std::cmp::Reverse;

use cuhost_sdk::prelude::*;

use crate::gap::LONG_GAP_NS;
use crate::ledger::LONGEST_GAPS;
use crate::places::Places;
use crate::problem::Cause;
use crate::range_runs::RangeRuns;
use crate::summary::GpuSummary;
use crate::work::WorkClass;

pub fn total_time(name: &str) -> Column {
    Column::total(name, Unit::Nanoseconds)
}

pub fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole as f64
}

/// Adds a row for each GPU and phase, with the four parts that its time sums to.
pub fn add_time(report: &mut Report, gpus: &[GpuSummary]) {
    let [device, model, uuid] = Gpus::columns();
    let columns = [
        device,
        Column::key("phase"),
        total_time("span_ns"),
        total_time("compute_ns"),
        total_time("copy_ns"),
        total_time("communication_ns"),
        total_time("idle_ns"),
        Column::measure("idle_share", Unit::Ratio).higher_is_worse(),
        model,
        uuid,
        Column::label("host").detail(),
        Column::label("rank").detail(),
    ];
    let table = report.table("time", columns);
    for gpu in gpus {
        for (phase, ledger) in gpu.named_phases() {
            table.row(cells![
                gpu.number.clone(),
                phase,
                ledger.span_ns(),
                ledger.busy_ns[WorkClass::Compute],
                ledger.busy_ns[WorkClass::Copy],
                ledger.busy_ns[WorkClass::Communication],
                ledger.idle.ns(),
                ratio(ledger.idle.ns(), ledger.span_ns()),
                gpu.model.clone(),
                gpu.uuid.clone(),
                gpu.host,
                gpu.rank,
            ]);
        }
    }
    let parts = ["compute_ns", "copy_ns", "communication_ns", "idle_ns"];
    table.chart(ChartStyle::Bar, "phase", &parts);
}

/// Adds a row for each GPU, phase and cause of idle time.
pub fn add_idle(report: &mut Report, gpus: &[GpuSummary]) {
    let columns = [
        Column::key("device"),
        Column::key("phase"),
        Column::key("cause"),
        Column::count("intervals"),
        total_time("total_ns"),
        Column::measure("share", Unit::Ratio),
    ];
    let table = report.table("idle", columns);
    for gpu in gpus {
        for (phase, ledger) in gpu.named_phases() {
            let mut causes = Vec::from(Cause::ALL);
            causes.retain(|&cause| ledger.idle.of_cause(cause).ns > 0);
            causes.sort_by_key(|&cause| Reverse(ledger.idle.of_cause(cause).ns));
            for cause in causes {
                let idle = ledger.idle.of_cause(cause);
                table.row(cells![
                    gpu.number.clone(),
                    phase,
                    cause.name(),
                    idle.gaps,
                    idle.ns,
                    ratio(idle.ns, ledger.span_ns()),
                ]);
            }
        }
    }
    table.chart(ChartStyle::Bar, "cause", &["total_ns"]);
}

/// Adds a row for each outermost range, if there are any.
pub fn add_ranges(report: &mut Report, runs: &RangeRuns, places: &Places) {
    let ranges = runs.totals(places);
    if ranges.is_empty() {
        return;
    }

    let columns = [
        Column::key("range"),
        Column::count("runs"),
        Column::count("launch_bound_runs"),
        total_time("span_ns"),
        total_time("idle_ns"),
        Column::measure("idle_share", Unit::Ratio),
        Column::count("steady_runs").detail(),
    ];
    let table = report.table("ranges", columns);
    for (name, totals) in ranges {
        table.row(cells![
            name,
            totals.runs,
            totals.launch_bound_runs,
            totals.span_ns,
            totals.idle_ns,
            ratio(totals.idle_ns, totals.span_ns),
            totals.steady_runs,
        ]);
    }
    table.sort_descending("idle_ns");
}

/// Adds the longest gaps of the loop, if any is long enough to look into.
pub fn add_longest_gaps(report: &mut Report, gpus: &[GpuSummary], places: &Places) {
    let mut gaps = Vec::new();
    for gpu in gpus {
        let phases = &gpu.phases;
        let ledgers = [&phases.steady, &phases.outlier, &phases.recompilation];
        for gap in ledgers.into_iter().flat_map(|ledger| &ledger.longest_gaps) {
            if gap.ns >= LONG_GAP_NS {
                gaps.push((gpu, gap));
            }
        }
    }
    if gaps.is_empty() {
        return;
    }
    gaps.sort_by_key(|(_, gap)| Reverse(gap.ns));
    gaps.truncate(LONGEST_GAPS);

    let columns = [
        Column::key("place").detail(),
        Column::label("device").detail(),
        Column::label("start_ns").unit(Unit::Nanoseconds).detail(),
        Column::measure("length_ns", Unit::Nanoseconds),
        Column::label("cause"),
        Column::label("before"),
        Column::label("after"),
    ];
    let table = report.table("longest_gaps", columns);
    for (index, (gpu, gap)) in gaps.into_iter().enumerate() {
        table.row(cells![
            index + 1,
            gpu.number.clone(),
            gap.start,
            gap.ns,
            gap.reason.cause().name(),
            places.describe(&gap.before),
            places.describe(&gap.after),
        ]);
    }
}
