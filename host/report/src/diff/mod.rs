//! Compares the tables of two reports, whichever plugins made them.

mod options;
mod render;
mod table;

pub use options::{DiffOptions, Percent};
pub use render::{DiffFormat, render};

use crate::{Cell, PluginReport, Report, RunSummary, Severity, Unit, sentences};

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
    pub tables: Vec<TableDiff>,
}

#[derive(Clone, Debug)]
pub struct TableDiff {
    pub plugin: String,
    pub name: String,
    pub key_names: Vec<String>,
    /// One for each row and compared column, regressions first.
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The row's key cells, or `None` for the sum of all rows.
    pub key: Option<Vec<Cell>>,
    pub column: String,
    pub unit: Unit,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Regressed,
    Improved,
    Added,
    Removed,
    /// It changed, appeared or went, but the row is too small a part of its table, or the time too short, to count.
    Minor,
    Unchanged,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Regressed => "regressed",
            Verdict::Improved => "improved",
            Verdict::Added => "added",
            Verdict::Removed => "removed",
            Verdict::Minor => "minor",
            Verdict::Unchanged => "unchanged",
        }
    }
}

impl Change {
    /// The change as a fraction of the value before: infinite where that was zero. A ratio is a fraction already, so its
    /// change is the plain difference: a share that goes from 2% to 3% has barely moved.
    pub fn size(&self) -> Option<f64> {
        let (before, after) = self.before.zip(self.after)?;
        Some(if before == after || self.unit == Unit::Ratio {
            after - before
        } else {
            (after - before) / before.abs()
        })
    }
}

impl Diff {
    /// Both reports must come from the same list of plugins.
    pub fn new(before: &Report, after: &Report, options: &DiffOptions) -> Diff {
        let steps = before
            .run
            .steps
            .zip(after.run.steps)
            .filter(|&(before, after)| before > 0 && after > 0);
        let divisors = steps.map_or([1.0; 2], |(before, after)| [before as f64, after as f64]);
        let tables: Vec<TableDiff> = (before.plugins.iter().zip(&after.plugins))
            .flat_map(|(before, after)| compare_plugin(before, after, divisors, options))
            .collect();

        let mut problems = [problems_of("BEFORE", before), problems_of("AFTER", after)].concat();
        if let (Some(before), Some(after)) = (before.run.exit_code, after.run.exit_code)
            && before != after
        {
            problems.push(format!(
                "the app's exit status was {before} in BEFORE and {after} in AFTER"
            ));
        }
        problems.extend(unmatched_columns(before, after, options));
        let changes = || tables.iter().flat_map(|table| &table.changes);
        if changes().next().is_none() {
            problems.push(
                "there is nothing to compare: no row has a column that says which way is worse; name one with --column"
                    .to_owned(),
            );
        } else if changes()
            .filter(|change| change.key.is_some())
            .all(|change| change.after.is_none())
        {
            problems.push("AFTER has no rows to compare".to_owned());
        }
        Diff {
            before: before.run.clone(),
            after: after.run.clone(),
            options: options.clone(),
            per_step: steps.is_some(),
            problems,
            plugin_failed: before
                .plugins
                .iter()
                .chain(&after.plugins)
                .any(|plugin| sentences::failure(plugin).is_some()),
            tables,
        }
    }

    pub fn regressions(&self) -> impl Iterator<Item = (&TableDiff, &Change)> {
        (self.tables.iter())
            .flat_map(|table| table.changes.iter().map(move |change| (table, change)))
            .filter(|(_, change)| change.verdict == Verdict::Regressed)
    }

    /// Whether a plugin failed, or `--fail-above` met a regression or incomplete data.
    pub fn failed(&self) -> bool {
        let suspect = !self.problems.is_empty() || self.regressions().next().is_some();
        self.plugin_failed || (self.options.fail_above.is_some() && suspect)
    }
}

fn compare_plugin(
    before: &PluginReport,
    after: &PluginReport,
    steps: [f64; 2],
    options: &DiffOptions,
) -> Vec<TableDiff> {
    let find = |name: &str| {
        [before, after].map(|plugin| plugin.tables.iter().find(|table| table.name == name))
    };
    let only_before = before
        .tables
        .iter()
        .filter(|table| find(&table.name)[1].is_none());
    (after.tables.iter().chain(only_before))
        .map(|layout| table::compare(&after.name, layout, find(&layout.name), steps, options))
        .filter(|table| !table.changes.is_empty())
        .collect()
}

fn problems_of(side: &str, report: &Report) -> Vec<String> {
    let run = &report.run;
    let mut problems: Vec<String> = report
        .plugins
        .iter()
        .filter_map(sentences::failure)
        .collect();
    // Notes hold the reason, such as damage to the file, when the run is incomplete.
    let remarks = sentences::remarks(run)
        .into_iter()
        .filter(|remark| remark.severity != Severity::Info || !run.complete);
    problems.extend(remarks.map(|remark| remark.text));
    if problems.is_empty() && !run.complete {
        problems.push("the report is incomplete".to_owned());
    }
    if run.steps == Some(0) {
        problems.push("--step matched no range".to_owned());
    }
    problems
        .into_iter()
        .map(|problem| format!("{side}: {problem}"))
        .collect()
}

/// A misspelt `--column` must not make a check pass.
fn unmatched_columns(before: &Report, after: &Report, options: &DiffOptions) -> Vec<String> {
    let is_used = |pattern: &str| {
        before.plugins.iter().chain(&after.plugins).any(|plugin| {
            plugin.tables.iter().any(|table| {
                table
                    .columns
                    .iter()
                    .any(|column| options::names_column(pattern, &plugin.name, &table.name, column))
            })
        })
    };
    (options.columns.iter().filter(|pattern| !is_used(pattern)))
        .map(|pattern| format!("--column {pattern} matches no column of numbers"))
        .collect()
}
