//! The GPUs as the report sees them, and which problems belong to one of them rather than to all.

use cuhost_sdk::prelude::*;

use crate::accounts::Phases;
use crate::gpu::Gpu;
use crate::ledger::Ledger;
use crate::selection::{Selected, Selection};

/// A problem is one GPU's own where it costs that GPU this many times what it costs the mean one.
const STANDS_OUT: f64 = 2.0;

/// One GPU that has done any work.
pub struct GpuSummary<'a> {
    pub number: Cell,
    pub model: Cell,
    pub uuid: Cell,
    /// The rank of the processes that use it, if they have the same one.
    pub rank: Option<u32>,
    pub gpu: &'a Gpu,
    /// Without the wait for the first work.
    pub phases: Phases,
}

impl GpuSummary<'_> {
    /// What a sentence calls it.
    pub fn name(&self) -> String {
        match (self.rank, self.number.number()) {
            (Some(rank), _) => format!("rank {rank}"),
            (None, Some(number)) => format!("GPU {number}"),
            (None, None) => "one GPU".to_string(),
        }
    }

    /// The name and accounts of each phase that has any time, steady state first.
    pub fn named_phases(&self) -> impl Iterator<Item = (&'static str, Ledger)> {
        let phases = &self.phases;
        let named = [
            ("steady", Ledger::sum([&phases.steady])),
            (
                "start_up",
                Ledger::sum([&phases.start_up, &self.gpu.accounts.lead_in]),
            ),
            (
                "compilation",
                Ledger::sum([&phases.compilation, &phases.recompilation]),
            ),
            ("outlier", Ledger::sum([&phases.outlier])),
            ("teardown", Ledger::sum([&phases.teardown])),
        ];
        named.into_iter().filter(|(_, ledger)| ledger.span_ns() > 0)
    }
}

/// The accounts of these GPUs together.
pub fn merged_phases(gpus: &[GpuSummary]) -> Phases {
    let mut phases = Phases::default();
    for summary in gpus {
        phases.merge(&summary.phases);
    }
    phases
}

/// Judges all GPUs together, and then each by itself. One slow rank holds up all the others, yet is lost in their mean.
///
/// `together` is the result of [`merged_phases`].
pub fn judge(gpus: &[GpuSummary], together: &Phases, min_share: f64) -> Vec<Selected> {
    let selection = Selection {
        phases: together,
        gpus: gpus.len().max(1) as u64,
        min_share,
    };
    let mut selected = selection.select();
    if gpus.len() < 2 {
        return selected;
    }

    for worst in worst_of_each_problem(gpus, min_share) {
        match selected.iter_mut().find(|common| common.key == worst.key) {
            Some(common) if worst.share >= common.share * STANDS_OUT => *common = worst,
            Some(_) => {}
            None => selected.push(worst),
        }
    }
    selected
}

/// For each warning that any GPU would get by itself, that of the GPU which it costs most.
fn worst_of_each_problem(gpus: &[GpuSummary], min_share: f64) -> Vec<Selected> {
    // A GPU that works for only a short part of the loop, as a helper's does, sets no pace.
    let steady_ns = |summary: &GpuSummary| summary.phases.steady.span_ns();
    let longest_ns = gpus.iter().map(steady_ns).max().unwrap_or(0);

    let mut worst = Vec::<Selected>::new();
    for (index, summary) in gpus.iter().enumerate() {
        if steady_ns(summary) < longest_ns / 2 {
            continue;
        }
        let selection = Selection {
            phases: &summary.phases,
            gpus: 1,
            min_share,
        };
        for mut found in selection.select() {
            if found.severity != Severity::Warning {
                continue;
            }
            found.gpu = Some(index);
            match worst.iter_mut().find(|known| known.key == found.key) {
                Some(known) if found.share > known.share => *known = found,
                Some(_) => {}
                None => worst.push(found),
            }
        }
    }
    worst
}
