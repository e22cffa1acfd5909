//! The data of a comparison's HTML page.

use std::collections::BTreeMap;

use serde::Serialize;

use super::render::{ALL_ROWS, for_terminal, messages, outcome};
use super::wording::percentage;
use super::{Change, Diff, KERNEL_STATS, STEP_STATS, Sides, StepDiff, TableDiff};
use crate::explain::Breakdown;
use crate::html::{self, Bounded, Message, NamedTable, PageTable, shown};
use crate::sentences::Remark;
use crate::{Cell, Column, Report, Role, Table, Unit, names};

const TITLE: &str = "cuhost diff";

/// An account names this many parts, and sums the rest.
const MOST_PARTS: usize = 8;
/// So it does with a change that is less than this share of the largest.
const SMALLEST_SHARE: f64 = 0.01;
const WIDEST_NAME: usize = 60;

#[derive(Serialize)]
#[serde(tag = "kind", rename = "diff", rename_all = "camelCase")]
struct DiffPage<'a> {
    title: &'static str,
    outcome: &'static str,
    conclusion: String,
    basis: String,
    messages: Bounded<Message>,
    step: Option<&'a StepDiff>,
    step_origin: Option<String>,
    accounts: Vec<Account>,
    /// Groups 0 and 1 have the step times before and after. The comparisons are in group 2.
    tables: Bounded<PageTable>,
}

/// A time that is divided into parts, with the largest change first.
#[derive(Serialize)]
struct Account {
    title: &'static str,
    parts: Vec<PartChange>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PartChange {
    name: String,
    before_ns: f64,
    after_ns: f64,
}

pub(super) fn render(diff: &Diff) -> String {
    let comparisons = Vec::from_iter(diff.tables.iter().flat_map(comparison_tables));
    let mut tables = Vec::new();
    let mut accounts = Vec::new();
    // These are of the first process, and `step` may be of another.
    let runs = diff.runs.as_ref().filter(|_| diff.has_one_kind_of_step());
    if let (Some(step), Some(runs)) = (&diff.step, runs) {
        for (group, run) in [&runs.before, &runs.after].into_iter().enumerate() {
            let times = run.table(STEP_STATS, "step_times");
            tables.extend(times.map(|table| NamedTable { group, table }));
        }
        accounts.extend(step_account(step, runs));
    }
    accounts.extend(kernel_account(diff));
    tables.extend(
        comparisons
            .iter()
            .map(|table| NamedTable { group: 2, table }),
    );

    let message = |(severity, text)| Message::from(Remark { severity, text });
    let data = DiffPage {
        title: TITLE,
        outcome: outcome(diff).0,
        conclusion: shown(&diff.conclusion()),
        basis: diff.basis(),
        messages: Bounded::list(messages(diff).into_iter().map(message)),
        step: diff.step.as_ref(),
        step_origin: diff.step.as_ref().map(|step| shown(&step.origin())),
        accounts,
        tables: html::tables(&tables),
    };
    html::page(TITLE, &for_terminal(diff, &html::FALLBACK_STYLE), &data)
}

/// The mean step, as work by class, idle time by cause, and what the outliers add.
fn step_account(step: &StepDiff, runs: &Sides<Report>) -> Option<Account> {
    let mut parts = BTreeMap::<String, Sides<f64>>::new();
    let before = Breakdown::of(&runs.before)?;
    let after = Breakdown::of(&runs.after)?;
    for (name, ns) in labelled_parts(&before) {
        parts.entry(name).or_default().before = ns;
    }
    for (name, ns) in labelled_parts(&after) {
        parts.entry(name).or_default().after = ns;
    }
    let outliers = Sides {
        before: step.before.mean_ns - step.before.steady_mean_ns,
        after: step.after.mean_ns - step.after.steady_mean_ns,
    };
    if outliers.before.abs().max(outliers.after.abs()) >= 1.0 {
        parts.insert("outliers and pauses".into(), outliers);
    }
    Some(Account::new("The mean step, by what the GPU did", parts))
}

fn labelled_parts(breakdown: &Breakdown) -> Vec<(String, f64)> {
    let mut labelled = Vec::new();
    for (kind, parts) in [("work", &breakdown.work), ("idle", &breakdown.idle)] {
        labelled.extend(
            parts
                .iter()
                .map(|part| (format!("{kind}: {}", part.name), part.ns)),
        );
    }
    labelled
}

fn kernel_account(diff: &Diff) -> Option<Account> {
    let is_kernels = |table: &&TableDiff| table.plugin == KERNEL_STATS && table.name == "kernels";
    let table = diff.tables.iter().find(is_kernels)?;
    let mut parts = BTreeMap::<String, Sides<f64>>::new();
    for change in &table.changes {
        if change.key.is_some() && change.column == "total_ns" {
            let part = parts.entry(table.row_name(change)).or_default();
            part.before += change.before.unwrap_or(0.0);
            part.after += change.after.unwrap_or(0.0);
        }
    }
    let title = if diff.per_step {
        "Each kernel's time in a steady step"
    } else {
        "Each kernel's time in the run"
    };
    (!parts.is_empty()).then(|| Account::new(title, parts))
}

impl Account {
    fn new(title: &'static str, parts: BTreeMap<String, Sides<f64>>) -> Account {
        let size = |ns: &Sides<f64>| (ns.after - ns.before).abs();
        let mut named = Vec::from_iter(parts);
        named.sort_by(|(_, one), (_, other)| size(other).total_cmp(&size(one)));
        let least_ns = named
            .first()
            .map_or(0.0, |(_, ns)| size(ns) * SMALLEST_SHARE);
        let notable = named.partition_point(|(_, ns)| size(ns) >= least_ns);
        let rest = named.split_off(notable.min(MOST_PARTS));

        let whole_names = Vec::from_iter(named.iter().map(|(name, _)| shown(name)));
        let mut parts = Vec::new();
        for (name, (_, ns)) in names::shorten(&whole_names, WIDEST_NAME)
            .into_iter()
            .zip(named)
        {
            parts.push(PartChange {
                name,
                before_ns: ns.before,
                after_ns: ns.after,
            });
        }
        if !rest.is_empty() {
            parts.push(PartChange {
                name: "the rest".into(),
                before_ns: rest.iter().map(|(_, ns)| ns.before).sum(),
                after_ns: rest.iter().map(|(_, ns)| ns.after).sum(),
            });
        }
        Account { title, parts }
    }
}

/// A table for each compared column, since a column of the page has one unit.
fn comparison_tables(diff: &TableDiff) -> Vec<Table> {
    let mut tables: Vec<Table> = Vec::new();
    for change in &diff.changes {
        let name = format!("{}: {}, {}", diff.plugin, diff.name, change.column);
        let position = tables.iter().position(|table| table.name == name);
        let table = match position {
            Some(position) => &mut tables[position],
            None => tables.push_mut(empty_comparison(name, diff, change.unit)),
        };
        table
            .rows
            .push(comparison_row(change, diff.key_names.len().max(1)));
    }
    tables
}

fn empty_comparison(name: String, diff: &TableDiff, unit: Unit) -> Table {
    let column = |name: &str, role, unit| Column {
        name: name.into(),
        role,
        unit,
        ..Column::default()
    };
    let key = |name: &String| column(name, Role::Key, Unit::None);
    let mut columns = Vec::from_iter(diff.key_names.iter().map(key));
    if columns.is_empty() {
        columns.push(key(&"row".into()));
    }
    columns.extend(["before", "after", "difference"].map(|name| column(name, Role::Measure, unit)));
    columns.extend(["change", "verdict"].map(|name| column(name, Role::Label, Unit::None)));
    Table {
        name,
        columns,
        ..Table::default()
    }
}

fn comparison_row(change: &Change, keys: usize) -> Vec<Cell> {
    let all_rows = || vec![Cell::Text(ALL_ROWS.into())];
    let mut row = change.key.clone().unwrap_or_else(all_rows);
    row.resize(keys, Cell::Null);
    let difference = change.after.unwrap_or(0.0) - change.before.unwrap_or(0.0);
    let numbers = [change.before, change.after, Some(difference)];
    row.extend(numbers.map(|number| number.map_or(Cell::Null, Cell::Real)));
    row.push(Cell::Text(percentage(change)));
    row.push(Cell::Text(change.verdict.name().into()));
    row
}
