//! Reads the main loops of a run's processes from step_stats's table.

use std::collections::HashMap;
use std::iter;

use serde::Serialize;

use crate::units::{counted, duration};
use crate::{NamedRow, Report, Table};

pub const STEP_STATS: &str = "step_stats";

/// Two counts or times are alike where the larger is less than this multiple of the smaller.
const ALIKE: f64 = 1.4;

/// A process is minor if its steps keep the GPU busy for less than this part of what another's do.
const MINOR_SHARE: f64 = 0.1;

/// One process can't speak for another whose median step is this many times as long.
const DIFFERENT_STEPS: f64 = 1.1;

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

impl MainLoop {
    /// Gives `None` where the run has no steady steps.
    pub fn of(report: &Report) -> Option<MainLoop> {
        MainLoop::in_row(report.table(STEP_STATS, "steps")?.named_rows().next()?)
    }

    /// The main loop of each process of the first rank, in the table's order. It leaves out minor ones.
    pub(crate) fn of_each_process(report: &Report) -> Vec<MainLoop> {
        let mut rows = main_rows(report);
        let first_rank = rows.first().and_then(|row| row.rank);
        rows.retain(|row| row.rank == first_rank);
        without_minor(rows.into_iter().map(|row| row.found).collect())
    }

    /// As [`Self::of_each_process`], but each is taken from the rank that is slowest at it, since a job waits for that one.
    pub(super) fn of_slowest_ranks(report: &Report) -> Vec<MainLoop> {
        let mut slowest = Vec::new();
        let mut places = HashMap::new();
        for MainRow { name, found, .. } in main_rows(report) {
            let place = *places.entry(name).or_insert(slowest.len());
            match slowest.get_mut(place) {
                None => slowest.push(found),
                Some(known) if found.holds_up(known) => *known = found,
                Some(_) => {}
            }
        }
        without_minor(slowest)
    }

    /// Whether this is the same loop as another rank's, and slower.
    fn holds_up(&self, other: &MainLoop) -> bool {
        is_like(self.steps as f64, other.steps as f64) && self.mean_ns > other.mean_ns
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

    pub(super) fn describe(&self) -> String {
        let steps = counted(self.steps, "step", "steps");
        format!(
            "{steps} of {} (found by {})",
            duration(self.p50_ns),
            self.found_by
        )
    }
}

struct MainRow {
    /// `main`, or such as `main, process 2` for a further process of the same rank.
    name: String,
    rank: Option<f64>,
    found: MainLoop,
}

impl MainRow {
    /// Gives `None` for a row of another loop, or of one with no steady steps.
    fn read(row: NamedRow) -> Option<MainRow> {
        let name = row.cell("loop")?.to_string();
        if !name.starts_with("main") {
            return None;
        }
        Some(MainRow {
            name,
            rank: row.number("rank"),
            found: MainLoop::in_row(row)?,
        })
    }
}

/// There are none where the first process has no steady steps, since reports go by that one.
fn main_rows(report: &Report) -> Vec<MainRow> {
    let table = report.table(STEP_STATS, "steps").into_iter();
    let mut rows = table.flat_map(Table::named_rows).map(MainRow::read);
    let Some(first) = rows.next().flatten() else {
        return Vec::new();
    };
    iter::once(first).chain(rows.flatten()).collect()
}

/// The first loop stays in any case, since reports go by it.
fn without_minor(loops: Vec<MainLoop>) -> Vec<MainLoop> {
    let busy_ns = |found: &MainLoop| found.gpu_busy_ns * found.steady_steps as f64;
    let least_ns = loops.iter().map(busy_ns).fold(0.0, f64::max) * MINOR_SHARE;
    let mut loops = loops.into_iter();
    let mut kept = Vec::from_iter(loops.next());
    kept.extend(loops.filter(|found| busy_ns(found) >= least_ns));
    kept
}

/// The shortest and the longest median step, if they differ enough to matter.
pub(crate) fn differing_medians(loops: &[MainLoop]) -> Option<[f64; 2]> {
    let medians = || loops.iter().map(|found| found.p50_ns);
    let shortest = medians().reduce(f64::min)?;
    let longest = medians().reduce(f64::max)?;
    (longest >= shortest * DIFFERENT_STEPS).then_some([shortest, longest])
}

pub(super) fn is_like(one: f64, other: f64) -> bool {
    one.max(other) <= one.min(other) * ALIKE
}
