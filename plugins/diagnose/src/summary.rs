//! The GPUs as the report sees them, and which problems belong to one of them rather than to all.

use std::collections::BTreeMap;

use cuhost_sdk::prelude::*;

use crate::accounts::Phases;
use crate::gpu::Gpu;
use crate::groups::{GroupKey, groups_of};
use crate::ledger::Ledger;
use crate::places::Places;
use crate::selection::{Selected, Selection};
use crate::work::{ByClass, WorkClass};

/// A problem is one GPU's own where it costs that GPU this many times what it costs the others on average.
const STANDS_OUT: f64 = 2.0;

/// Another GPU has the same problem if it costs that one this share of what it costs the worst.
const ALIKE: f64 = 0.75;

/// One GPU that has done any work.
pub struct GpuSummary<'a> {
    pub number: Cell,
    pub model: Cell,
    pub uuid: Cell,
    pub host: Option<&'a str>,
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

    /// The time that it is judged on: the steady steps, or else the whole span of its work.
    pub fn judged_time(&self) -> Ledger {
        if self.phases.steady.steps > 0 {
            self.phases.steady.clone()
        } else {
            self.phases.whole_run()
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
            ("measuring", Ledger::sum([&phases.measuring])),
        ];
        named.into_iter().filter(|(_, ledger)| ledger.span_ns() > 0)
    }
}

/// The accounts of a run's GPUs together.
pub struct Together {
    pub phases: Phases,
    gpus: u64,
}

impl Together {
    /// Time is divided by steps, so GPUs with and without them can't be summed. The side that works more decides.
    pub fn of(gpus: &[GpuSummary]) -> Together {
        let has_steps = |gpu: &&GpuSummary| gpu.phases.steady.steps > 0;
        let busy_ns = |gpu: &GpuSummary| gpu.phases.steady.total_busy_ns();
        let with_steps_ns: u64 = gpus.iter().filter(has_steps).map(busy_ns).sum();
        let goes_by_steps = with_steps_ns > gpus.iter().map(busy_ns).sum::<u64>() / 2;

        let mut phases = Phases::default();
        let mut count = 0;
        for gpu in gpus.iter().filter(|gpu| has_steps(gpu) || !goes_by_steps) {
            phases.merge(&gpu.phases);
            count += 1;
        }
        if !goes_by_steps {
            phases.steady.steps = 0;
        }
        Together {
            phases,
            gpus: count.max(1),
        }
    }
}

/// Judges all GPUs together, and then each by itself. One slow rank holds up all the others, yet is lost in their mean.
pub fn judge(
    gpus: &[GpuSummary],
    together: &Together,
    places: &Places,
    min_share: f64,
) -> Vec<Selected> {
    let selection = Selection {
        phases: &together.phases,
        places,
        gpus: together.gpus,
        min_share,
    };
    let mut selected = selection.select();
    if gpus.len() < 2 {
        return selected;
    }

    let steady = &together.phases.steady;
    let steady_groups = groups_of(steady, places);
    let count = together.gpus.max(2) as f64;
    for worst in worst_of_each_problem(gpus, places, min_share) {
        let common = selected.iter().position(|common| common.key == worst.key);
        let steady_ns = steady_groups
            .get(&worst.key)
            .map_or(0, |group| group.cost.recoverable_ns);
        let mean_share = match common {
            Some(place) => selected[place].share,
            None => steady_ns as f64 / steady.span_ns().max(1) as f64,
        };
        let share_of_others = (mean_share * count - worst.share) / (count - 1.0);
        if worst.share < share_of_others * STANDS_OUT {
            continue;
        }
        match common {
            Some(place) => selected[place] = worst,
            None => selected.push(worst),
        }
    }
    selected
}

/// The GPUs that may set the pace, with their indexes. One that works for only a short part of the loop, as a
/// helper's does, is not among them.
fn pacing<'a>(gpus: &'a [GpuSummary<'a>]) -> impl Iterator<Item = (usize, &'a GpuSummary<'a>)> {
    let steady_ns = |summary: &GpuSummary| summary.phases.steady.span_ns();
    let longest_ns = gpus.iter().map(steady_ns).max().unwrap_or(0);
    let indexed = gpus.iter().enumerate();
    indexed.filter(move |(_, summary)| steady_ns(summary) >= longest_ns / 2)
}

/// For each warning that any GPU would get by itself, that of the GPU which it costs most.
fn worst_of_each_problem(gpus: &[GpuSummary], places: &Places, min_share: f64) -> Vec<Selected> {
    let mut worst = BTreeMap::<GroupKey, Selected>::new();
    let mut shares = BTreeMap::<GroupKey, Vec<f64>>::new();
    for (index, summary) in pacing(gpus) {
        let selection = Selection {
            phases: &summary.phases,
            places,
            gpus: 1,
            min_share,
        };
        for mut found in selection.select() {
            if found.severity != Severity::Warning {
                continue;
            }
            found.gpu = Some(index);
            shares.entry(found.key).or_default().push(found.share);
            if worst
                .get(&found.key)
                .is_none_or(|known| found.share > known.share)
            {
                worst.insert(found.key, found);
            }
        }
    }
    for (key, found) in &mut worst {
        let alike = shares[key]
            .iter()
            .filter(|&&share| share >= found.share * ALIKE);
        found.alike_gpus = alike.count() - 1;
    }
    worst.into_values().collect()
}

/// The GPUs that have steps, or all if none has, each with its busy time.
fn busy_times<'a>(gpus: &'a [GpuSummary<'a>]) -> Vec<(&'a GpuSummary<'a>, ByClass)> {
    let any_has_steps = gpus.iter().any(|gpu| gpu.phases.steady.steps > 0);
    let judged = gpus
        .iter()
        .filter(|gpu| gpu.phases.steady.steps > 0 || !any_has_steps);
    judged.map(|gpu| (gpu, gpu.judged_time().busy_ns)).collect()
}

pub fn busiest<'a>(gpus: &'a [GpuSummary<'a>]) -> Option<&'a GpuSummary<'a>> {
    let times = busy_times(gpus).into_iter();
    let (gpu, _) = times.max_by_key(|(_, busy)| busy.0.iter().sum::<u64>())?;
    Some(gpu)
}

/// The rank that sets a job's pace. Waiting for another rank counts as communication, so it has the least of that.
pub fn least_waiting<'a>(gpus: &'a [GpuSummary<'a>]) -> Option<&'a GpuSummary<'a>> {
    let mut times = busy_times(gpus);
    let most_compute_ns = times
        .iter()
        .map(|(_, busy)| busy[WorkClass::Compute])
        .max()?;
    times.retain(|(gpu, busy)| {
        let is_a_worker = gpu.rank.is_some() && busy[WorkClass::Compute] >= most_compute_ns / 2;
        is_a_worker && busy[WorkClass::Communication] > 0
    });
    let (gpu, _) = times
        .into_iter()
        .min_by_key(|(_, busy)| busy[WorkClass::Communication])?;
    Some(gpu)
}
