//! Sets the ranks of a job side by side, and finds one whose GPU is slower or idler at the same work.

use cuhost_sdk::Finding;
use cuhost_sdk::prelude::*;

use crate::doubt::Doubt;
use crate::problem::Cause;
use crate::summary::GpuSummary;
use crate::tables::{ratio, total_time};
use crate::work::WorkClass;

/// A GPU is slow if its kernels take this many times as long as the median GPU's. Healthy ones differ by a few percent.
const SLOW_FACTOR: f64 = 1.15;

/// A GPU is idle beside the others if it idles this many times as long as the median one, and for this share of its
/// step more.
const IDLE_FACTOR: f64 = 2.0;
const IDLE_SHARE: f64 = 0.2;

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
            .filter(|&cause| time.idle.of_cause(cause).ns > 0);
        let main_cause = causes.max_by_key(|&cause| time.idle.of_cause(cause).ns);
        table.row(cells![
            gpu.rank,
            gpu.number.clone(),
            gpu.host,
            time.steps,
            time.span_ns(),
            time.busy_ns[WorkClass::Compute],
            time.busy_ns[WorkClass::Communication],
            time.busy_ns[WorkClass::Copy],
            time.idle.ns(),
            ratio(time.idle.ns(), time.span_ns()),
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
    /// Without what a blind spot could explain.
    idle_ns: f64,
    kernels: f64,
}

impl<'a> MeanStep<'a> {
    fn of(summary: &'a GpuSummary<'a>) -> Option<MeanStep<'a>> {
        let steady = &summary.phases.steady;
        if summary.rank.is_none() || steady.steps < FEWEST_STEPS {
            return None;
        }
        let doubtful_ns: u64 = Doubt::ALL
            .iter()
            .map(|doubt| steady.idle.ns_for(doubt.reason()))
            .sum();
        Some(MeanStep {
            summary,
            ns: ratio(steady.span_ns(), steady.steps),
            compute_ns: ratio(steady.busy_ns[WorkClass::Compute], steady.steps),
            idle_ns: ratio(steady.idle.ns() - doubtful_ns, steady.steps),
            kernels: ratio(steady.kernels, steady.steps),
        })
    }
}

/// The rank that spends most of a step on something, beside the median of those that run as many kernels.
pub struct Laggard<'a> {
    pub summary: &'a GpuSummary<'a>,
    step_ns: f64,
    own_ns: f64,
    median_ns: f64,
}

impl<'a> Laggard<'a> {
    /// A rank whose kernels take longer. `min_share` is the share of a step that the difference must make.
    pub fn slow(gpus: &'a [GpuSummary<'a>], min_share: f64) -> Option<Laggard<'a>> {
        let worst = Laggard::with_most(gpus, |step| step.compute_ns)?;
        worst.stands_out(SLOW_FACTOR, min_share).then_some(worst)
    }

    /// A rank that idles longer, whatever the cause.
    pub fn idle(gpus: &'a [GpuSummary<'a>], min_share: f64) -> Option<Laggard<'a>> {
        let worst = Laggard::with_most(gpus, |step| step.idle_ns)?;
        worst
            .stands_out(IDLE_FACTOR, min_share.max(IDLE_SHARE))
            .then_some(worst)
    }

    fn with_most(gpus: &'a [GpuSummary<'a>], time_of: fn(&MeanStep) -> f64) -> Option<Laggard<'a>> {
        let mut steps = Vec::from_iter(gpus.iter().filter_map(MeanStep::of));
        steps.sort_by(|one, other| time_of(one).total_cmp(&time_of(other)));
        let worst = steps.pop()?;

        // The stages of a pipeline differ by design, so only the GPUs with the same work are its peers.
        steps.retain(|other| {
            let has_same_work = (other.kernels - worst.kernels).abs() <= worst.kernels * SAME_WORK;
            has_same_work && other.summary.rank != worst.summary.rank
        });
        Some(Laggard {
            summary: worst.summary,
            step_ns: worst.ns,
            own_ns: time_of(&worst),
            median_ns: time_of(steps.get(steps.len() / 2)?),
        })
    }

    fn stands_out(&self, factor: f64, min_share: f64) -> bool {
        self.own_ns > self.median_ns * factor
            && self.own_ns - self.median_ns >= self.step_ns * min_share
    }

    pub fn add_as_slow(&self, report: &mut Report) {
        let rank = self.summary.name();
        let text =
            format!("Kernels take longer on {rank} than on the other ranks that run as many.");
        let remedy = "Give it as much data in a step as the others. If it has that already, check its GPU's clocks \
                      and temperature with nvidia-smi.";
        self.describe(
            report.finding(Severity::Warning, "slow_rank", text),
            "compute_ns",
            remedy,
        );
    }

    pub fn add_as_idle(&self, report: &mut Report) {
        let rank = self.summary.name();
        let text = format!(
            "The GPU idles longer on {rank} than on the other ranks, and no single problem explains it."
        );
        let remedy = "See its causes in the table `idle`, and look for other processes on its GPU and its CPU cores.";
        self.describe(
            report.finding(Severity::Warning, "idle_rank", text),
            "idle_ns",
            remedy,
        );
    }

    fn describe(&self, finding: &mut Finding, measure: &str, remedy: &str) {
        finding.saving((self.own_ns - self.median_ns) as u64);
        finding.evidence(measure, self.own_ns as u64, Unit::Nanoseconds);
        finding.evidence(
            &format!("median_{measure}"),
            self.median_ns as u64,
            Unit::Nanoseconds,
        );
        finding.evidence("rank", self.summary.rank, Unit::None);
        finding.evidence("host", self.summary.host, Unit::None);
        finding.evidence("device", self.summary.number.clone(), Unit::None);
        finding.evidence("remedy", remedy, Unit::None);
    }
}
