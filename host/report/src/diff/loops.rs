//! Reads each run's main loop from a survey of it, and decides whether the two can be compared.

use std::collections::HashSet;

use serde::Serialize;

use super::pairing::lasting_name;
use super::{KERNEL_STATS, Sides};
use crate::units::{counted, duration};
use crate::{Cell, NamedRow, Report, sentences};

pub const STEP_STATS: &str = "step_stats";

/// Two counts or times are alike where the larger is less than this multiple of the smaller.
const ALIKE: f64 = 1.4;

/// What step_stats says about a run's main loop.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct MainLoop {
    pub found_by: String,
    pub steps: u64,
    pub steady_steps: u64,
    /// How often the loop was held up, by a step of unusual length or a pause between steps.
    pub outliers: u64,
    pub p50_ns: f64,
    pub p95_ns: f64,
    /// The ends of a 95% interval for the median.
    pub p50_low_ns: f64,
    pub p50_high_ns: f64,
    /// The time for each step with the outliers included, but not the warm-up.
    pub mean_ns: f64,
    pub steady_mean_ns: f64,
    pub steady_stddev_ns: f64,
    /// The part of that deviation which lasts for many steps, and so does not average out.
    pub drift_ns: f64,
    /// How long the GPU works in a median step.
    pub gpu_busy_ns: f64,
}

/// The main loops of two runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Loops {
    /// Neither run has steady steps, or none were looked for.
    Absent,
    /// The first run was too short, or never settled. That the second does is no regression.
    OnlyAfter,
    Comparable(Box<Sides<MainLoop>>),
    /// The steps can't be compared, for this reason.
    Incomparable(String),
}

impl Loops {
    /// A survey is a report on a run with its outliers, from step_stats and from kernel_stats by name and phase.
    pub fn in_surveys(surveys: Sides<&Report>) -> Loops {
        for (side, survey) in surveys.named() {
            if let Some(failure) = survey.plugins.iter().find_map(sentences::failure) {
                return Loops::Incomparable(format!("in {side}, {failure}"));
            }
        }
        let found = surveys.map(|survey| slowest_main_loop(survey));
        let loops = match (found.before, found.after) {
            (None, None) => return Loops::Absent,
            (Some(_), None) => return Loops::Incomparable("only BEFORE has steady steps".into()),
            (None, Some(_)) => return Loops::OnlyAfter,
            (Some(before), Some(after)) => Sides { before, after },
        };

        // Such a kernel might be any part of a step, or far longer than the whole loop.
        for (side, survey) in surveys.named() {
            if kernel_sum(survey, "untimed") > 0.0 {
                return Loops::Incomparable(format!("{side} has kernels with no times"));
            }
        }
        if are_different_loops(&loops, surveys) {
            let Sides { before, after } = loops.map(MainLoop::describe);
            return Loops::Incomparable(format!(
                "the runs' loops are not the same one, since BEFORE has {before} and AFTER has {after}"
            ));
        }
        Loops::Comparable(Box::new(loops))
    }

    /// Whether these loops turn once for each of the ranges that the user has named as steps.
    pub fn match_named_steps(&self, surveys: Sides<&Report>) -> bool {
        let Loops::Comparable(loops) = self else {
            return false;
        };
        let matches = |found: &MainLoop, survey: &Report| {
            is_like(found.steps as f64, survey.run.steps.unwrap_or(0) as f64)
        };
        matches(&loops.before, surveys.before) && matches(&loops.after, surveys.after)
    }
}

impl MainLoop {
    /// Gives `None` where the run has no steady steps.
    pub fn of(report: &Report) -> Option<MainLoop> {
        MainLoop::in_row(report.table(STEP_STATS, "steps")?.named_rows().next()?)
    }

    fn in_row(row: NamedRow) -> Option<MainLoop> {
        let p50_ns = row.number("p50_ns")?;
        let steady_mean_ns = row.number("steady_mean_ns")?;
        let found = MainLoop {
            found_by: row.cell("found_by")?.to_string(),
            steps: row.number("steps")? as u64,
            steady_steps: row.number("steady_steps")? as u64,
            outliers: row.number("outliers")? as u64,
            p50_ns,
            p95_ns: row.number("p95_ns").unwrap_or(p50_ns),
            p50_low_ns: row.number("p50_low_ns").unwrap_or(p50_ns),
            p50_high_ns: row.number("p50_high_ns").unwrap_or(p50_ns),
            mean_ns: row.number("mean_ns").unwrap_or(steady_mean_ns),
            steady_mean_ns,
            steady_stddev_ns: row.number("steady_stddev_ns").unwrap_or(0.0),
            drift_ns: row.number("drift_ns").unwrap_or(0.0),
            gpu_busy_ns: row.number("gpu_busy_ns").unwrap_or(0.0),
        };
        (found.steady_steps > 0 && found.p50_ns > 0.0).then_some(found)
    }

    /// Whether outliers add a tenth or more to the mean step.
    pub fn is_held_up(&self) -> bool {
        self.mean_ns >= self.steady_mean_ns * 1.1
    }

    fn describe(&self) -> String {
        let steps = counted(self.steps, "step", "steps");
        format!(
            "{steps} of {} (found by {})",
            duration(self.p50_ns),
            self.found_by
        )
    }
}

/// Runs may differ in length, and their steps in any way, since that is what is being judged. But
/// where the same launches were cut into fewer and larger steps, one run's step is several of the
/// other's, as a request is several tokens.
fn are_different_loops(loops: &Sides<MainLoop>, surveys: Sides<&Report>) -> bool {
    if are_alike(loops.map(|found| found.steps as f64)) {
        return false;
    }
    let has_same_launches = are_alike(surveys.map(|survey| kernel_sum(survey, "calls")));
    let has_same_step_work = are_alike(loops.map(|found| found.gpu_busy_ns));
    let names = surveys.map(|survey| kernel_names(survey));
    let shares_no_kernel = !names.before.is_empty() && names.before.is_disjoint(&names.after);
    shares_no_kernel || (has_same_launches && !has_same_step_work)
}

fn are_alike(values: Sides<f64>) -> bool {
    is_like(values.before, values.after)
}

fn is_like(one: f64, other: f64) -> bool {
    one.max(other) <= one.min(other) * ALIKE
}

/// The main loop of the slowest rank, which is the one that a job waits for.
fn slowest_main_loop(survey: &Report) -> Option<MainLoop> {
    let mut slowest = MainLoop::of(survey)?;
    let steps = slowest.steps as f64;
    for row in survey.table(STEP_STATS, "steps")?.named_rows() {
        if row.cell("loop")?.to_string() == "main"
            && let Some(found) = MainLoop::in_row(row)
            && is_like(found.steps as f64, steps)
            && found.mean_ns > slowest.mean_ns
        {
            slowest = found;
        }
    }
    Some(slowest)
}

fn kernel_cells<'a>(survey: &'a Report, column: &str) -> Vec<&'a Cell> {
    if let Some(table) = survey.table(KERNEL_STATS, "kernels")
        && let Some(index) = table.column_index(column)
    {
        return table.rows.iter().map(|row| &row[index]).collect();
    }
    Vec::new()
}

fn kernel_sum(survey: &Report, column: &str) -> f64 {
    let cells = kernel_cells(survey, column);
    cells.into_iter().filter_map(Cell::number).sum()
}

fn kernel_names(survey: &Report) -> HashSet<String> {
    let cells = kernel_cells(survey, "name");
    cells
        .iter()
        .map(|name| lasting_name(&name.to_string()))
        .collect()
}
