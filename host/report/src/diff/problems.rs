//! The reasons why a comparison can't be trusted. A check over such data does not pass.

use std::collections::BTreeSet;

use super::options::names_column;
use super::{DiffOptions, Sides, TableDiff, Verdict};
use crate::units::counted;
use crate::{Report, RunSummary, Severity, sentences};

/// A problem names this many ranks.
const NAMED_RANKS: usize = 8;

/// What is wrong with either report, or with taking the two together.
pub(super) fn of_reports(reports: Sides<&Report>, options: &DiffOptions) -> Vec<String> {
    let mut problems = Vec::new();
    for (side, report) in reports.named() {
        for problem in of_one_report(report) {
            problems.push(format!("{side}: {problem}"));
        }
    }
    let runs = reports.map(|report| &report.run);
    if let (Some(before), Some(after)) = (runs.before.exit_code, runs.after.exit_code)
        && before != after
    {
        problems.push(format!(
            "the app's exit status was {before} in BEFORE and {after} in AFTER"
        ));
    }
    problems.extend(different_processes(runs));
    // A misspelt `--column` must not make a check pass.
    for pattern in &options.columns {
        if !has_column(reports.before, pattern) && !has_column(reports.after, pattern) {
            problems.push(format!("--column {pattern} matches no column of numbers"));
        }
    }
    problems
}

fn of_one_report(report: &Report) -> Vec<String> {
    let run = &report.run;
    let mut problems = Vec::from_iter(report.plugins.iter().filter_map(sentences::failure));
    for remark in sentences::remarks(run) {
        // Where the run is incomplete, the notes hold the reason, such as damage to the file.
        if remark.severity != Severity::Info || !run.complete {
            problems.push(remark.text);
        }
    }
    if problems.is_empty() && !run.complete {
        problems.push("the report is incomplete".to_owned());
    }
    if run.steps == Some(0) {
        problems.push("--step matched no range".to_owned());
    }
    problems
}

/// Totals are summed over processes, so a missing rank would read as an improvement.
fn different_processes(runs: Sides<&RunSummary>) -> Vec<String> {
    let gpu_users =
        runs.map(|run| Vec::from_iter(run.processes.iter().filter(|process| !process.is_helper)));
    let ranks = gpu_users
        .map(|processes| BTreeSet::from_iter(processes.iter().filter_map(|process| process.rank)));
    let mut problems = Vec::new();
    // A run with no ranks may be the same job, started by another launcher.
    if !ranks.before.is_empty() && !ranks.after.is_empty() {
        problems.extend(missing_ranks("AFTER", &ranks.before - &ranks.after));
        problems.extend(missing_ranks("BEFORE", &ranks.after - &ranks.before));
    }
    let Sides { before, after } = gpu_users.map(|processes| processes.len() as u64);
    if problems.is_empty() && after < before {
        let after = counted(after, "process", "processes");
        problems.push(format!(
            "AFTER has {after} on GPUs and BEFORE has {before}, so their totals can't be compared"
        ));
    }
    problems
}

fn missing_ranks(side: &str, missing: BTreeSet<u32>) -> Option<String> {
    let noun = match missing.len() {
        0 => return None,
        1 => "rank",
        _ => "ranks",
    };
    let named = missing.iter().take(NAMED_RANKS).map(u32::to_string);
    let mut ranks = Vec::from_iter(named).join(", ");
    if missing.len() > NAMED_RANKS {
        ranks += &format!(" and {} more", missing.len() - NAMED_RANKS);
    }
    Some(format!(
        "{side} lacks {noun} {ranks}, so the runs' totals can't be compared"
    ))
}

fn has_column(report: &Report, pattern: &str) -> bool {
    for plugin in &report.plugins {
        for table in &plugin.tables {
            let is_named = |column| names_column(pattern, &plugin.name, &table.name, column);
            if table.columns.iter().any(is_named) {
                return true;
            }
        }
    }
    false
}

/// A comparison of nothing would pass every check.
pub(super) fn lack_of_rows(tables: &[TableDiff]) -> Option<String> {
    let changes = || tables.iter().flat_map(|table| &table.changes);
    if changes().next().is_none() {
        let problem = "there is nothing to compare: no row has a column that says which way is worse; \
                       name one with --column";
        return Some(problem.to_owned());
    }
    let after_has_rows = changes().any(|change| change.key.is_some() && change.after.is_some());
    (!after_has_rows).then(|| "AFTER has no rows to compare".to_owned())
}

pub(super) fn unknown_rows(table: &TableDiff) -> Option<String> {
    // The sums come last, so this is a row.
    let first = table.with_verdict(Verdict::Unknown).next()?;
    if first.is_of_many_names() {
        return Some(format!(
            "{}'s table `{}` has too many names to keep apart, so those in {} can't be judged",
            table.plugin,
            table.name,
            table.short_row_name(first)
        ));
    }
    Some(format!(
        "some work in {}'s table `{}` has no times, {} among it, so its time can't be judged",
        table.plugin,
        table.name,
        table.short_row_name(first)
    ))
}
