//! Decides which problems are worth a finding, and ranks them by the time that they would save.
//!
//! A problem is judged on the steady steps. There are four exceptions:
//!
//! - Outliers count too, where the same problem stalls several of them and that costs much. The saving is then spread
//!   over all the steps of the loop.
//! - Start-up counts where preparing data takes most of the run: see [`crate::slow_start`].
//! - Compilation before the first steady step is mentioned where it goes on for many steps.
//! - The first steps count where they are start-up only because each builds new code, as for a length that grows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cuhost_sdk::Severity;

use crate::accounts::Phases;
use crate::groups::{Group, GroupKey, groups_of};
use crate::ledger::Ledger;
use crate::places::Places;
use crate::problem::Problem;
use crate::savings;

/// Fewer occurrences are not a loop.
const FEWEST_IN_LOOP: u64 = 5;

/// Fewer stalled outliers may be chance, or things that happen once, such as the first evaluation.
const FEWEST_STALLED_OUTLIERS: u64 = 3;

/// Start-up is the cost if preparing data takes this long, and this share of the run.
const SHORTEST_SLOW_START_NS: u64 = 1_000_000_000;
const SLOW_START_SHARE: f64 = 0.5;

/// Warming up takes fewer steps than this, or less of the run.
const FEWEST_BUILDING_STEPS: u64 = 10;
const BUILDING_SHARE: f64 = 0.2;

const MAX_FINDINGS_PER_PROBLEM: usize = 3;

/// A problem that gets a finding.
pub struct Selected {
    pub key: GroupKey,
    /// The index of the one GPU that it was judged on, unless that was all of them.
    pub gpu: Option<usize>,
    /// How many other GPUs it costs nearly as much as that one.
    pub alike_gpus: usize,
    pub problem: Problem,
    pub severity: Severity,
    pub group: Group,
    /// Its recoverable time, as a share of the time that it was judged on.
    pub share: f64,
    /// For each step. There is none in a run with no loop.
    pub saving_ns: Option<u64>,
    /// Where it was judged on outliers too, how often it stalled them.
    pub recurrence: Option<Recurrence>,
    /// Whether it would be a warning, but for the part that tracing could have caused.
    pub may_be_tracing: bool,
}

impl Selected {
    fn warning(key: GroupKey, group: Group, share: f64) -> Selected {
        Selected {
            key,
            gpu: None,
            alike_gpus: 0,
            problem: key.problem,
            severity: Severity::Warning,
            group,
            share,
            saving_ns: None,
            recurrence: None,
            may_be_tracing: false,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Recurrence {
    pub stalls: u64,
    /// All the steps of the loop.
    pub steps: u64,
}

pub struct Selection<'a> {
    /// Those of one GPU, or of all together. Both times and steps add up, so a saving is the mean of the GPUs'.
    pub phases: &'a Phases,
    pub places: &'a Places,
    pub gpus: u64,
    /// The share of the time from which a problem is a warning.
    pub min_share: f64,
}

impl Selection<'_> {
    /// The problems that are worth a finding.
    pub fn select(&self) -> Vec<Selected> {
        let mut steady_groups = groups_of(&self.phases.steady, self.places);
        let mut selected = self.recurring_stalls(&mut steady_groups);
        for (key, group) in steady_groups {
            selected.extend(self.judge_steady(key, group));
        }
        selected.extend(self.slow_start());
        selected.extend(self.building_steps().or_else(|| self.long_compilation()));
        selected
    }

    fn judge_steady(&self, key: GroupKey, group: Group) -> Option<Selected> {
        let mut problem = key.problem;
        let steady = &self.phases.steady;
        if problem == Problem::LaunchBound && steady.launch_pace.launches_block() {
            problem = Problem::BlockingLaunches;
        }
        let cost = &group.cost;
        let saved_ns = savings::estimate_ns(problem, cost, steady);

        let has_steps = steady.steps > 0;
        let (judged_ns, repeats) = if has_steps {
            let fewest = FEWEST_IN_LOOP.min(steady.steps / 2).max(2);
            (saved_ns, cost.occurrences >= fewest)
        } else {
            (cost.recoverable_ns, cost.occurrences >= FEWEST_IN_LOOP)
        };
        // With no steps, nothing says that a single long stall is unusual.
        let once_is_enough = !has_steps && problem.stalls_outside_cuda();
        let is_costly = |ns| share(ns, steady.span_ns()) >= self.min_share;
        let matters = is_costly(judged_ns) && (repeats || once_is_enough);
        let tracing_ns = savings::due_to_tracing_ns(problem, cost, steady);
        let may_be_tracing = matters && !is_costly(judged_ns.saturating_sub(tracing_ns));

        // A sync costs little while the host is the bottleneck, but it bars graphs and bites once that is cured.
        // Launches that are known to block are seldom left so by intent.
        let is_always_noted =
            (problem == Problem::SyncInLoop && repeats) || key.problem == Problem::BlockingLaunches;
        let severity = if matters && !may_be_tracing {
            Severity::Warning
        } else if may_be_tracing || is_always_noted {
            Severity::Info
        } else {
            return None;
        };
        let share = share(cost.recoverable_ns, steady.span_ns());
        Some(Selected {
            problem,
            severity,
            saving_ns: saved_ns
                .checked_div(steady.steps)
                .filter(|_| !may_be_tracing),
            may_be_tracing,
            ..Selected::warning(key, group, share)
        })
    }

    /// Finds the problems that stall outliers again and again. Each takes its steady part out of `steady_groups`, so
    /// that it gets one finding.
    fn recurring_stalls(&self, steady_groups: &mut BTreeMap<GroupKey, Group>) -> Vec<Selected> {
        let steady = &self.phases.steady;
        let irregular = self.phases.irregular();
        let whole_loop = Ledger::sum([steady, &irregular]);
        let mut selected = Vec::new();
        for (key, mut group) in groups_of(&irregular, self.places) {
            // An outlier also has all the problems of a steady step, and only what it has beyond those counts.
            let steady_ns = steady_groups
                .get(&key)
                .map_or(0, |group| group.cost.recoverable_ns);
            let usual_ns = steady_ns / steady.steps.max(1) * irregular.steps;
            let excess_ns = group.cost.recoverable_ns.saturating_sub(usual_ns);
            let excess_share = share(excess_ns, whole_loop.span_ns());
            let is_in_most_steps = steady_groups
                .get(&key)
                .is_some_and(|group| group.cost.occurrences > steady.steps / 2);

            let stalls = group.stalled_rows;
            let recurs = stalls >= FEWEST_STALLED_OUTLIERS * self.gpus;
            if !recurs || excess_share < self.min_share {
                continue;
            }

            let mut recurrence = None;
            if !is_in_most_steps {
                recurrence = Some(Recurrence {
                    stalls: stalls / self.gpus,
                    steps: whole_loop.steps / self.gpus,
                });
            }
            if let Some(steady_group) = steady_groups.remove(&key) {
                group.merge(steady_group);
            }
            let saved_ns = savings::estimate_ns(key.problem, &group.cost, &whole_loop);
            let share = share(group.cost.recoverable_ns, whole_loop.span_ns());
            selected.push(Selected {
                saving_ns: saved_ns.checked_div(whole_loop.steps),
                recurrence,
                ..Selected::warning(key, group, share)
            });
        }
        selected
    }

    fn slow_start(&self) -> Option<Selected> {
        let before_loop = Ledger::sum([&self.phases.start_up, &self.phases.compilation]);
        let key = GroupKey::of_problem(Problem::SlowStart);
        let group = groups_of(&before_loop, self.places).remove(&key)?;
        let whole_run = self.phases.whole_run();
        let ns = group.cost.recoverable_ns;
        // The rest of the time before the first work is mostly imports, which vary too much to compare with.
        let share = share(ns, whole_run.span_ns() + whole_run.prepared_in_lead_in_ns);
        if ns < SHORTEST_SLOW_START_NS * self.gpus || share < SLOW_START_SHARE {
            return None;
        }
        Some(Selected {
            saving_ns: ns.checked_div(whole_run.steps),
            ..Selected::warning(key, group, share)
        })
    }

    /// The steady steps only came because the shapes began to repeat, and other inputs would pay again.
    fn building_steps(&self) -> Option<Selected> {
        let start_up = &self.phases.start_up;
        let key = GroupKey::of_problem(Problem::Recompilation);
        let stalls = start_up.stalled_rows_of(key.problem) / self.gpus;
        if stalls < FEWEST_BUILDING_STEPS {
            return None;
        }
        let group = groups_of(start_up, self.places).remove(&key)?;
        let share = share(group.cost.recoverable_ns, self.phases.whole_run().span_ns());
        (share >= BUILDING_SHARE).then(|| Selected::warning(key, group, share))
    }

    /// Such compilation had ended by the steady steps, and a longer run would pay no more. So it saves nothing in a
    /// step, and is a warning only if those steps never came.
    fn long_compilation(&self) -> Option<Selected> {
        let compilation = &self.phases.compilation;
        let key = GroupKey::of_problem(Problem::Recompilation);
        if compilation.stalled_rows_of(key.problem) < FEWEST_IN_LOOP * self.gpus {
            return None;
        }
        let group = groups_of(compilation, self.places).remove(&key)?;
        let share = share(group.cost.recoverable_ns, self.phases.whole_run().span_ns());
        if share < self.min_share {
            return None;
        }
        let severity = if self.phases.steady.steps == 0 {
            Severity::Warning
        } else {
            Severity::Info
        };
        Some(Selected {
            severity,
            ..Selected::warning(key, group, share)
        })
    }
}

/// Puts the most important first, and keeps only a few of each problem.
pub fn rank(mut selected: Vec<Selected>) -> Vec<Selected> {
    selected.sort_by_key(|found| {
        let cost = &found.group.cost;
        Reverse((
            found.severity,
            found.saving_ns,
            cost.recoverable_ns,
            cost.occurrences,
        ))
    });
    let mut counts = BTreeMap::<Problem, usize>::new();
    let mut kept = Vec::new();
    for found in selected {
        let count = counts.entry(found.problem).or_default();
        *count += 1;
        if *count <= MAX_FINDINGS_PER_PROBLEM {
            kept.push(found);
        }
    }
    kept
}

fn share(part_ns: u64, whole_ns: u64) -> f64 {
    part_ns as f64 / whole_ns.max(1) as f64
}
