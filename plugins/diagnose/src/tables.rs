//! The tables of the report.

use std::collections::BTreeMap;

use cuhost_sdk::prelude::*;

use crate::findings::describe;
use crate::gpu::Gpu;
use crate::ledger::{Cause, LONGEST_GAPS, Ledger};
use crate::places::Places;

const PHASES: [&str; 2] = ["start_up", "steady"];

/// One GPU as the report shows it.
pub struct Accounts<'a> {
    pub number: Cell,
    pub labels: [Cell; 2],
    pub gpu: &'a Gpu,
    pub phases: [Ledger; 2],
}

fn time(name: &str) -> Column {
    Column::total(name, Unit::Nanoseconds)
}

fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole as f64
}

/// Each GPU with each phase that has any time, steady state first.
fn phases<'a>(
    gpus: &'a [Accounts],
) -> impl Iterator<Item = (&'a Accounts<'a>, &'static str, &'a Ledger)> {
    let all = gpus.iter().flat_map(|gpu| {
        PHASES
            .into_iter()
            .zip(&gpu.phases)
            .rev()
            .map(move |(phase, ledger)| (gpu, phase, ledger))
    });
    all.filter(|(.., ledger)| ledger.span() > 0)
}

pub fn add_time(report: &mut Report, gpus: &[Accounts]) {
    let parts = ["compute_ns", "copy_ns", "communication_ns", "idle_ns"];
    let [device, model, uuid] = Gpus::columns();
    let keys = [device, Column::key("phase"), time("span_ns")];
    let rest = [
        Column::measure("idle_share", Unit::Ratio).higher_is_worse(),
        model,
        uuid,
    ];
    let table = report.table("time", keys.into_iter().chain(parts.map(time)).chain(rest));
    for (gpu, phase, ledger) in phases(gpus) {
        let ([compute, communication, copy], idle, span) =
            (ledger.busy_ns, ledger.idle(), ledger.span());
        let cells = cells![
            gpu.number.clone(),
            phase,
            span,
            compute,
            copy,
            communication,
            idle,
            ratio(idle, span)
        ];
        table.row(cells.into_iter().chain(gpu.labels.clone()));
    }
    table.chart(ChartStyle::Bar, "phase", &parts);
}

pub fn add_idle(report: &mut Report, gpus: &[Accounts]) {
    let keys = ["device", "phase", "cause"].map(Column::key);
    let measures = [
        Column::count("intervals"),
        time("total_ns"),
        Column::measure("share", Unit::Ratio),
    ];
    let table = report.table("idle", keys.into_iter().chain(measures));
    for (gpu, phase, ledger) in phases(gpus) {
        let mut causes =
            Vec::from_iter((0..Cause::NAMES.len()).filter(|&cause| ledger.intervals[cause] > 0));
        causes.sort_by_key(|&cause| std::cmp::Reverse(ledger.idle_ns[cause]));
        for cause in causes {
            let (intervals, ns) = (ledger.intervals[cause], ledger.idle_ns[cause]);
            table.row(cells![
                gpu.number.clone(),
                phase,
                Cause::NAMES[cause],
                intervals,
                ns,
                ratio(ns, ledger.span())
            ]);
        }
    }
    table.chart(ChartStyle::Bar, "cause", &["total_ns"]);
}

pub fn add_ranges(report: &mut Report, gpus: &[Accounts], places: &Places) {
    let mut ranges = BTreeMap::<_, [u64; 4]>::new();
    for (nest, runs) in gpus.iter().flat_map(|accounts| &accounts.gpu.runs) {
        let sums = ranges.entry(places.range(*nest)).or_default();
        let more = [runs.runs, runs.launch_bound(), runs.span_ns, runs.idle_ns];
        *sums = std::array::from_fn(|column| sums[column] + more[column]);
    }
    if ranges.is_empty() {
        return;
    }
    let counts = [
        Column::key("range"),
        Column::count("runs"),
        Column::count("launch_bound_runs"),
    ];
    let times = [
        time("span_ns"),
        time("idle_ns"),
        Column::measure("idle_share", Unit::Ratio),
    ];
    let table = report.table("ranges", counts.into_iter().chain(times));
    for (range, [runs, launch_bound, span, idle]) in ranges {
        table.row(cells![
            range,
            runs,
            launch_bound,
            span,
            idle,
            ratio(idle, span)
        ]);
    }
    table.sort_descending("idle_ns");
}

pub fn add_gaps(report: &mut Report, gpus: &[Accounts], places: &Places) {
    let mut gaps = Vec::from_iter(
        gpus.iter()
            .flat_map(|gpu| gpu.phases[1].longest.iter().map(move |gap| (gpu, gap))),
    );
    gaps.retain(|(_, gap)| gap.ns >= crate::host::LONG_GAP_NS);
    gaps.sort_by_key(|(_, gap)| std::cmp::Reverse(gap.ns));
    if gaps.is_empty() {
        return;
    }
    let columns = [
        Column::key("place").detail(),
        Column::label("device").detail(),
        Column::label("start_ns").unit(Unit::Nanoseconds).detail(),
        Column::measure("length_ns", Unit::Nanoseconds),
    ];
    let table = report.table(
        "longest_gaps",
        columns
            .into_iter()
            .chain(["cause", "before", "after"].map(Column::label)),
    );
    for (place, (gpu, gap)) in gaps.into_iter().take(LONGEST_GAPS).enumerate() {
        let (before, after) = (describe(places, &gap.before), describe(places, &gap.after));
        table.row(cells![
            place + 1,
            gpu.number.clone(),
            gap.start,
            gap.ns,
            Cause::NAMES[gap.cause as usize],
            before,
            after
        ]);
    }
}
