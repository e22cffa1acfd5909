//! Compares two runs: first their step times, and then the tables of their reports, whichever
//! plugins made them.

mod change;
mod json;
mod loops;
mod main_loop;
mod mix;
mod options;
mod other_kernels;
mod page;
mod pairing;
mod problems;
mod render;
mod spelling;
mod steps;
mod table;
mod wording;

pub use change::{Change, Sides, Verdict};
pub use loops::Loops;
pub(crate) use main_loop::differing_medians;
pub use main_loop::{MainLoop, STEP_STATS};
pub use options::{DiffOptions, Percent};
pub use render::{DiffFormat, render};
pub use steps::{StepChange, StepDiff};

use crate::{PluginReport, Report, RunSummary, sentences};
use table::RunTable;

/// The plugin whose rows are kernels. Overlap and a faster step bear on its table alone.
pub const KERNEL_STATS: &str = "kernel_stats";

#[derive(Clone, Debug)]
pub struct Diff {
    pub before: RunSummary,
    pub after: RunSummary,
    pub options: DiffOptions,
    /// Whether totals were divided by each run's steps.
    pub per_step: bool,
    /// Why the comparison can't be trusted. Any of these fails a check.
    pub problems: Vec<String>,
    pub plugin_failed: bool,
    /// This is `None` where the runs have no steps that can be compared.
    pub step: Option<StepDiff>,
    /// The loops of each run's processes, of which `step` has one.
    loops: Sides<Vec<MainLoop>>,
    /// Whether the runs were compared whole, because only the second has steady steps.
    gained_steps: bool,
    pub tables: Vec<TableDiff>,
    /// Reports from step_stats and diagnose. An HTML page draws their step times, and sets their steps' parts side by side.
    pub runs: Option<Box<Sides<Report>>>,
}

#[derive(Clone, Debug)]
pub struct TableDiff {
    pub plugin: String,
    pub name: String,
    pub key_names: Vec<String>,
    /// One for each row and compared column, regressions first.
    pub changes: Vec<Change>,
}

impl TableDiff {
    fn with_verdict(&self, verdict: Verdict) -> impl Iterator<Item = &Change> {
        self.changes
            .iter()
            .filter(move |change| change.verdict == verdict)
    }

    fn outweigh_regressions(&mut self) {
        for change in &mut self.changes {
            if change.verdict == Verdict::Regressed {
                change.verdict = Verdict::Outweighed;
            }
        }
        self.changes.sort_by_key(|change| change.verdict);
    }
}

impl Diff {
    /// Compares the tables alone. Both reports must come from the same list of plugins.
    pub fn new(before: &Report, after: &Report, options: &DiffOptions) -> Diff {
        Diff::with_loops(Sides { before, after }, &Loops::Absent, options)
    }

    /// Compares the runs' step times as well.
    pub fn with_loops(reports: Sides<&Report>, loops: &Loops, options: &DiffOptions) -> Diff {
        let steps = reports.map(|report| report.run.steps.unwrap_or(0));
        let per_step = steps.before > 0 && steps.after > 0;
        let divisors = steps.map(|&steps| if per_step { steps as f64 } else { 1.0 });
        let mut tables = Vec::new();
        for (before, after) in reports.before.plugins.iter().zip(&reports.after.plugins) {
            tables.extend(compare_plugin(Sides { before, after }, divisors, options));
        }

        let mut problems = problems::of_reports(reports, options);
        problems.extend(tables.iter().filter_map(problems::unknown_rows));
        let mut step = None;
        let mut comparable = Sides::default();
        match loops {
            Loops::Absent | Loops::OnlyAfter => {}
            Loops::Comparable(loops) => {
                step = StepDiff::of_worst_process(loops, options.threshold().fraction());
                comparable = loops.clone();
            }
            Loops::Incomparable(reason) => problems.push(format!(
                "the step times can't be compared: {reason}. Name the steps with --step, \
                 or compare without them with --whole-run"
            )),
        }
        // A loop of copies, or of whole graphs, has a step time but no kernels.
        if step.is_none() {
            problems.extend(problems::lack_of_rows(&tables));
        }

        let mut plugins = reports.before.plugins.iter().chain(&reports.after.plugins);
        let mut diff = Diff {
            before: reports.before.run.clone(),
            after: reports.after.run.clone(),
            options: options.clone(),
            per_step,
            problems,
            plugin_failed: plugins.any(|plugin| sentences::failure(plugin).is_some()),
            step,
            loops: comparable,
            gained_steps: *loops == Loops::OnlyAfter,
            tables: Vec::new(),
            runs: None,
        };
        for table in tables {
            diff.add_table(table);
        }
        diff
    }

    /// Completes a comparison of the steady steps' kernels with what the rest of the runs shows.
    /// [`Loops::in_surveys`] says what a survey is.
    pub fn widen(&mut self, surveys: Sides<&Report>) {
        for table in &mut self.tables {
            mix::excuse(table, surveys, self.options.threshold().fraction());
        }
        if let Some(table) = other_kernels::compare(surveys, &self.options) {
            self.add_table(table);
        }
    }

    fn add_table(&mut self, mut table: TableDiff) {
        // Totals for whole runs have more in them than the steps, so the steps can't outweigh those.
        let got_faster = self.step.as_ref().is_some_and(StepDiff::got_faster);
        if got_faster && self.per_step && table.plugin == KERNEL_STATS {
            table.outweigh_regressions();
        }
        self.tables.push(table);
    }

    /// Whether a process's steps can stand for those of the others, in both runs.
    fn has_one_kind_of_step(&self) -> bool {
        let medians = self.loops.map(|loops| differing_medians(loops));
        medians.before.is_none() && medians.after.is_none()
    }

    /// The regressions in the tables.
    pub fn regressions(&self) -> impl Iterator<Item = (&TableDiff, &Change)> {
        self.with_verdict(Verdict::Regressed)
    }

    fn with_verdict(&self, verdict: Verdict) -> impl Iterator<Item = (&TableDiff, &Change)> {
        self.tables.iter().flat_map(move |table| {
            let changes = table.with_verdict(verdict);
            changes.map(move |change| (table, change))
        })
    }

    fn slower_step(&self) -> Option<&StepDiff> {
        self.step
            .as_ref()
            .filter(|step| step.verdict == Verdict::Regressed)
    }

    /// The regressions in the tables, and one more for a slower step.
    pub fn regression_count(&self) -> usize {
        self.regressions().count() + usize::from(self.slower_step().is_some())
    }

    /// Whether a plugin failed, or `--fail-above` met a regression or incomplete data.
    pub fn failed(&self) -> bool {
        let is_suspect = !self.problems.is_empty() || self.regression_count() > 0;
        self.plugin_failed || (self.options.fail_above.is_some() && is_suspect)
    }
}

fn compare_plugin(
    plugins: Sides<&PluginReport>,
    steps: Sides<f64>,
    options: &DiffOptions,
) -> Vec<TableDiff> {
    let Sides { before, after } = plugins;
    let only_before = before
        .tables
        .iter()
        .filter(|table| after.table(&table.name).is_none());

    let mut diffs = Vec::new();
    for layout in after.tables.iter().chain(only_before) {
        let tables = Sides {
            before: RunTable {
                table: before.table(&layout.name),
                steps: steps.before,
            },
            after: RunTable {
                table: after.table(&layout.name),
                steps: steps.after,
            },
        };
        diffs.push(table::compare(&after.name, layout, tables, options));
    }
    diffs.retain(|diff| !diff.changes.is_empty());
    diffs
}
