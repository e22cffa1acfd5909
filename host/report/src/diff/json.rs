//! A comparison as JSON. Scripts depend on these keys, so they are only ever added to.

use serde::Serialize;

use super::{Change, Diff, StepDiff, TableDiff, Verdict};
use crate::json::{self, RowObject};
use crate::{RunSummary, Unit};

#[derive(Serialize)]
struct DiffObject<'a> {
    failed: bool,
    fail_above: Option<f64>,
    ignore_below: f64,
    per_step: bool,
    regressions: usize,
    problems: &'a [String],
    notes: Vec<String>,
    step: &'a Option<StepDiff>,
    before: &'a RunSummary,
    after: &'a RunSummary,
    tables: Vec<TableObject<'a>>,
}

#[derive(Serialize)]
struct TableObject<'a> {
    plugin: &'a str,
    name: &'a str,
    changes: Vec<ChangeObject<'a>>,
}

#[derive(Serialize)]
struct ChangeObject<'a> {
    key: Option<RowObject<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_before: Option<RowObject<'a>>,
    column: &'a str,
    unit: Unit,
    before: Option<f64>,
    after: Option<f64>,
    /// A rise from zero is infinite, which is written as `null`.
    change: Option<f64>,
    verdict: Verdict,
}

pub(super) fn render(diff: &Diff) -> String {
    json::render(&DiffObject {
        failed: diff.failed(),
        fail_above: diff.options.fail_above.map(|percent| percent.fraction()),
        ignore_below: diff.options.ignore_below.fraction(),
        per_step: diff.per_step,
        regressions: diff.regression_count(),
        problems: &diff.problems,
        notes: diff.notes(),
        step: &diff.step,
        before: &diff.before,
        after: &diff.after,
        tables: diff.tables.iter().map(table_object).collect(),
    })
}

fn table_object(table: &TableDiff) -> TableObject<'_> {
    let changes = table.changes.iter();
    TableObject {
        plugin: &table.plugin,
        name: &table.name,
        changes: changes
            .map(|change| change_object(&table.key_names, change))
            .collect(),
    }
}

fn change_object<'a>(names: &'a [String], change: &'a Change) -> ChangeObject<'a> {
    let key_object = |cells| RowObject { names, cells };
    ChangeObject {
        key: change.key.as_deref().map(key_object),
        key_before: change.key_before.as_deref().map(key_object),
        column: &change.column,
        unit: change.unit,
        before: change.before,
        after: change.after,
        change: change.size(),
        verdict: change.verdict,
    }
}
