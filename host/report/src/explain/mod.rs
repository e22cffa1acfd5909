//! `cuhost explain`: the answer to "how long is my step, where does it go, and what should I change?"
//!
//! Nothing is analysed here. Plugins do that, and this ranks their findings and picks from their
//! tables what fits on one screen.

mod answer;
mod breakdown;
pub(crate) mod brief;
mod next_command;
mod ranks;
pub(crate) mod render;
mod step_time;

use std::cmp::Reverse;

pub(crate) use answer::{Advice, Answer};
pub(crate) use breakdown::{Breakdown, Part};
pub use next_command::Subject;

use crate::{Explanation, RankedFinding, Report, Severity};

const STEP_STATS: &str = "step_stats";
pub const DIAGNOSE: &str = "diagnose";
const KERNEL_DETAIL: &str = "kernel_detail";
const NCCL_STATS: &str = "nccl_stats";
const OPERATOR_STATS: &str = "operator_stats";
const TENSOR_STATS: &str = "tensor_stats";
pub const HOST_STATS: &str = "host_stats";

/// The built-in plugins that an explanation is made from.
pub const PLUGINS: [&str; 9] = [
    "kernel_stats",
    STEP_STATS,
    "kernel_class",
    DIAGNOSE,
    NCCL_STATS,
    OPERATOR_STATS,
    TENSOR_STATS,
    HOST_STATS,
    KERNEL_DETAIL,
];

impl Report {
    /// Adds an explanation, with which every format then begins.
    pub fn explained(mut self, subject: &Subject) -> Report {
        let findings = ranked_findings(&self);
        let look_deeper = next_command::choose(&self, &findings, subject);
        self.explanation = Some(Explanation {
            findings,
            look_deeper,
            subject: subject.clone(),
        });
        self
    }
}

/// Failed checks come first, then warnings, then notes, each by their savings. Where those are
/// equal or missing, the plugins' own order holds. A warning about tensors saves no time, but
/// leads the other warnings, since a job that runs out of memory ends.
pub(crate) fn ranked_findings(report: &Report) -> Vec<RankedFinding> {
    let mut ranked = Vec::new();
    for plugin in &report.plugins {
        for finding in &plugin.findings {
            ranked.push(RankedFinding {
                plugin: plugin.name.clone(),
                finding: finding.clone(),
            });
        }
    }
    demote_symptoms_of_leaks(&mut ranked);
    ranked.sort_by_key(|ranked| {
        let finding = &ranked.finding;
        Reverse((
            finding.severity,
            is_memory_warning(ranked),
            finding.saving_ns,
        ))
    });
    ranked
}

fn is_memory_warning(ranked: &RankedFinding) -> bool {
    ranked.plugin == TENSOR_STATS && ranked.finding.severity == Severity::Warning
}

/// A leak makes PyTorch's allocator ask for more again and again, which `diagnose` sees too.
fn demote_symptoms_of_leaks(ranked: &mut [RankedFinding]) {
    let is_leak =
        |each: &RankedFinding| is_memory_warning(each) && each.finding.code.ends_with("_leak");
    if !ranked.iter().any(is_leak) {
        return;
    }
    for each in ranked {
        if each.plugin == DIAGNOSE && each.finding.code == "allocation_in_loop" {
            each.finding.severity = Severity::Info;
        }
    }
}
