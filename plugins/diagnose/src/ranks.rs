//! Sets the ranks of a job side by side, and finds one whose GPU is slower at the same work.

use cuhost_sdk::prelude::*;

use crate::problem::Cause;
use crate::summary::GpuSummary;
use crate::tables::{ratio, total_time};
use crate::work::WorkClass;

/// A GPU is slow if its kernels take this many times as long as the median GPU's. Healthy ones differ by a few percent.
const SLOW_FACTOR: f64 = 1.15;

/// Two GPUs do the same work if their counts of kernels in a step differ by less than this share.
const SAME_WORK: f64 = 0.02;

/// Fewer steady steps could be chance.
const FEWEST_STEPS: u64 = 3;

/// Adds a row for each rank's GPU, the idlest first, where there are several ranks.
pub fn add_table(report: &mut Report, gpus: &[GpuSummary]) {
    let ranked = Vec::from_iter(gpus.iter().filter(|gpu| gpu.rank.is_some()));
    if ranked.iter().all(|gpu| gpu.rank == ranked[0].rank) {
        return;
    }
    let columns = [
        Column::key("rank"),
        Column::key("device").detail(),
        Column::label("host"),
        Column::count("steps"),
        total_time("span_ns"),
        total_time("compute_ns"),
        total_time("communication_ns"),
        total_time("copy_ns").detail(),
        total_time("idle_ns"),
        Column::measure("idle_share", Unit::Ratio),
        Column::label("main_cause"),
    ];
    let table = report.table("ranks", columns);
    for gpu in ranked {
        let time = gpu.judged_time();
        let causes = Cause::ALL
            .into_iter()
            .filter(|&cause| time.idle(cause).ns > 0);
        let main_cause = causes.max_by_key(|&cause| time.idle(cause).ns);
        table.row(cells![
            gpu.rank,
            gpu.number.clone(),
            gpu.host,
            time.steps,
            time.span_ns(),
            time.busy_ns[WorkClass::Compute],
            time.busy_ns[WorkClass::Communication],
            time.busy_ns[WorkClass::Copy],
            time.idle_ns(),
            ratio(time.idle_ns(), time.span_ns()),
            main_cause.map(Cause::name),
        ]);
    }
    table.sort_descending("idle_share");
}

/// One GPU's mean steady step.
struct MeanStep<'a> {
    summary: &'a GpuSummary<'a>,
    ns: f64,
    compute_ns: f64,
    kernels: f64,
}

impl<'a> MeanStep<'a> {
    fn of(summary: &'a GpuSummary<'a>) -> Option<MeanStep<'a>> {
        let steady = &summary.phases.steady;
        if summary.rank.is_none() || steady.steps < FEWEST_STEPS {
            return None;
        }
        Some(MeanStep {
            summary,
            ns: ratio(steady.span_ns(), steady.steps),
            compute_ns: ratio(steady.busy_ns[WorkClass::Compute], steady.steps),
            kernels: ratio(steady.kernels, steady.steps),
        })
    }
}

/// A rank that runs as many kernels as the others, and takes longer over them. Its GPU is never idle for it.
pub struct SlowRank<'a> {
    pub summary: &'a GpuSummary<'a>,
    compute_ns: f64,
    median_ns: f64,
}

impl<'a> SlowRank<'a> {
    /// `min_share` is the share of a step that the difference must make.
    pub fn find(gpus: &'a [GpuSummary<'a>], min_share: f64) -> Option<SlowRank<'a>> {
        let mut steps = Vec::from_iter(gpus.iter().filter_map(MeanStep::of));
        steps.sort_by(|one, other| one.compute_ns.total_cmp(&other.compute_ns));
        let slowest = steps.pop()?;

        // The stages of a pipeline differ by design, so only the GPUs with the same work are its peers.
        steps.retain(|other| {
            let has_same_work =
                (other.kernels - slowest.kernels).abs() <= slowest.kernels * SAME_WORK;
            has_same_work && other.summary.rank != slowest.summary.rank
        });
        let median_ns = steps.get(steps.len() / 2)?.compute_ns;
        let is_slow = slowest.compute_ns > median_ns * SLOW_FACTOR;
        let matters = slowest.compute_ns - median_ns >= slowest.ns * min_share;
        (is_slow && matters).then_some(SlowRank {
            summary: slowest.summary,
            compute_ns: slowest.compute_ns,
            median_ns,
        })
    }

    pub fn add_finding(&self, report: &mut Report) {
        const REMEDY: &str = "Give it as much data in a step as the others. If it has that already, check its GPU's \
                              clocks and temperature with nvidia-smi.";
        let text = format!(
            "Kernels take longer on {} than on the other ranks that run as many.",
            self.summary.name()
        );
        let finding = report.finding(Severity::Warning, "slow_rank", text);
        finding.saving((self.compute_ns - self.median_ns) as u64);
        finding.evidence("compute_ns", self.compute_ns as u64, Unit::Nanoseconds);
        finding.evidence(
            "median_compute_ns",
            self.median_ns as u64,
            Unit::Nanoseconds,
        );
        finding.evidence("rank", self.summary.rank, Unit::None);
        finding.evidence("host", self.summary.host, Unit::None);
        finding.evidence("device", self.summary.number.clone(), Unit::None);
        finding.evidence("remedy", REMEDY, Unit::None);
    }
}
