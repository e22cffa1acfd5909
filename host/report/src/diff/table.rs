//! Pairs the rows of one table in two runs, and judges each pair.

use std::collections::HashMap;

use super::{Change, DiffOptions, TableDiff, Verdict};
use crate::{Cell, Column, Role, Table, Unit, Worse};

/// The typical time of a short kernel moves by several percent between runs, which is well under this.
const JITTER_NS: f64 = 500.0;

/// One run's version of the table, which may lack the table or some columns.
struct Side<'a> {
    table: Option<&'a Table>,
    steps: f64,
}

impl Side<'_> {
    fn rows(&self) -> &[Vec<Cell>] {
        self.table.map_or(&[], |table| &table.rows)
    }

    fn cell(&self, row: usize, column: &Column) -> Option<&Cell> {
        Some(&self.rows()[row][self.table?.column_index(&column.name)?])
    }

    fn value(&self, row: Option<usize>, column: &Column) -> Option<f64> {
        let value = self.cell(row?, column)?.number()?;
        Some(if column.role == Role::Total {
            value / self.steps
        } else {
            value
        })
    }

    fn sum(&self, column: &Column) -> f64 {
        let values = (0..self.rows().len()).filter_map(|row| self.cell(row, column)?.number());
        values.fold(0.0, |sum, value| sum + value) / self.steps
    }
}

/// A key, and its row in each run.
struct Pair {
    key: Vec<Cell>,
    rows: [Option<usize>; 2],
}

/// `layout` is whichever of `tables` supplies the columns.
pub(super) fn compare(
    plugin: &str,
    layout: &Table,
    tables: [Option<&Table>; 2],
    steps: [f64; 2],
    options: &DiffOptions,
) -> TableDiff {
    let sides = [0, 1].map(|side| Side {
        table: tables[side],
        steps: steps[side],
    });
    let keys: Vec<&Column> = layout
        .key_columns()
        .into_iter()
        .map(|index| &layout.columns[index])
        .collect();
    let pairs = pair_rows(&sides, &keys);
    let threshold = options.threshold().fraction();

    let mut changes: Vec<(f64, Change)> = Vec::new();
    for column in &layout.columns {
        let Some(worse) = options.direction(plugin, &layout.name, column) else {
            continue;
        };
        let judged = |key, [before, after]: [Option<f64>; 2]| {
            let (column, unit) = (column.name.clone(), column.unit);
            let change = Change {
                key,
                column,
                unit,
                before,
                after,
                verdict: Verdict::Unchanged,
            };
            Change {
                verdict: judge(&change, worse, threshold),
                ..change
            }
        };
        let weighing = weighing_column(layout, column)
            .map(|total| (total, sides.each_ref().map(|side| side.sum(total))));
        for pair in &pairs {
            let values = [0, 1].map(|side| sides[side].value(pair.rows[side], column));
            if values == [None, None] {
                continue;
            }
            let weight = weighing.map_or(1.0, |(total, sums)| {
                let share = |side: usize| {
                    sides[side].value(pair.rows[side], total).unwrap_or(0.0) / sums[side]
                };
                // `max` skips the NaN that an empty side gives.
                share(0).abs().max(share(1).abs()).max(0.0)
            });
            let mut change = judged(Some(pair.key.clone()), values);
            let is_small = weight < options.ignore_below.fraction() || is_jitter(column, &change);
            if change.verdict != Verdict::Unchanged && is_small {
                change.verdict = Verdict::Minor;
            }
            changes.push((weight, change));
        }
        // The sum catches new rows, and many small regressions. One row on both sides would only repeat itself.
        let is_redundant = pairs.len() <= 1 && pairs.iter().all(|pair| !pair.rows.contains(&None));
        if column.role == Role::Total && !is_redundant {
            changes.push((
                -1.0,
                judged(None, sides.each_ref().map(|side| Some(side.sum(column)))),
            ));
        }
    }
    changes.sort_by(|(a_weight, a), (b_weight, b)| {
        a.verdict.cmp(&b.verdict).then(b_weight.total_cmp(a_weight))
    });
    TableDiff {
        plugin: plugin.to_owned(),
        name: layout.name.clone(),
        key_names: keys.iter().map(|column| column.name.clone()).collect(),
        changes: changes.into_iter().map(|(_, change)| change).collect(),
    }
}

/// Rows with equal keys, as in a table with no key columns, pair up in order.
fn pair_rows(sides: &[Side; 2], keys: &[&Column]) -> Vec<Pair> {
    let mut pairs: Vec<Pair> = Vec::new();
    let mut places: HashMap<(Vec<String>, usize), usize> = HashMap::new();
    for (index, side) in sides.iter().enumerate().rev() {
        let mut occurrences: HashMap<Vec<String>, usize> = HashMap::new();
        for row in 0..side.rows().len() {
            let key: Vec<Cell> = keys
                .iter()
                .map(|column| side.cell(row, column).cloned().unwrap_or(Cell::Null))
                .collect();
            let text: Vec<String> = key.iter().map(Cell::to_string).collect();
            let occurrence = *occurrences
                .entry(text.clone())
                .and_modify(|count| *count += 1)
                .or_default();
            let place = *places.entry((text, occurrence)).or_insert(pairs.len());
            if place == pairs.len() {
                pairs.push(Pair {
                    key,
                    rows: [None; 2],
                });
            }
            pairs[place].rows[index] = Some(row);
        }
    }
    pairs
}

/// The total that says how much a row matters to `column`: itself, else one in its unit, else a time, else any.
fn weighing_column<'a>(table: &'a Table, column: &'a Column) -> Option<&'a Column> {
    let totals = table
        .columns
        .iter()
        .filter(|total| total.role == Role::Total);
    totals.min_by_key(|total| {
        (
            total.name != column.name,
            total.unit != column.unit,
            total.unit != Unit::Nanoseconds,
        )
    })
}

/// Totals are exempt: they average the jitter away, and so still catch a short kernel that slowed.
fn is_jitter(column: &Column, change: &Change) -> bool {
    (column.role, column.unit) == (Role::Measure, Unit::Nanoseconds)
        && change
            .before
            .zip(change.after)
            .is_some_and(|(before, after)| (after - before).abs() < JITTER_NS)
}

fn judge(change: &Change, worse: Worse, threshold: f64) -> Verdict {
    match change.size() {
        None if change.before.is_none() => Verdict::Added,
        None => Verdict::Removed,
        Some(size) if size.abs() <= threshold => Verdict::Unchanged,
        Some(size) if (size > 0.0) == (worse == Worse::Higher) => Verdict::Regressed,
        Some(_) => Verdict::Improved,
    }
}
