//! Compares one table in two runs, a column at a time.

use super::pairing::{Pair, VARIANT, pair_rows};
use super::{Change, DiffOptions, KERNEL_STATS, Sides, TableDiff, Verdict};
use crate::{Cell, Column, Role, Table, Unit, Worse};

/// The typical time of a short kernel moves by several percent between runs, which is well under this.
const JITTER_NS: f64 = 500.0;

/// In any plugin's table, this column counts the row's events that have no times.
const UNTIMED: &str = "untimed";
/// In kernel_stats's table, a row's time with and without what it shares with other kernels.
const SUMMED_TIME: &str = "total_ns";
const EXPOSED_TIME: &str = "exposed_ns";
/// Kernels overlap, for our purposes, where that hides at least this part of their time.
const LEAST_OVERLAP: f64 = 0.01;

/// One run's version of a table. The run may lack the table, or some of its columns.
#[derive(Clone, Copy)]
pub(super) struct RunTable<'a> {
    pub table: Option<&'a Table>,
    /// What totals are divided by: the run's steps, or 1.
    pub steps: f64,
}

impl RunTable<'_> {
    fn rows(&self) -> &[Vec<Cell>] {
        self.table.map_or(&[], |table| &table.rows)
    }

    fn cell(&self, row: usize, column: &Column) -> Option<&Cell> {
        let index = self.table?.column_index(&column.name)?;
        Some(&self.rows()[row][index])
    }

    fn keys(&self, columns: &[&Column]) -> Vec<Vec<Cell>> {
        let mut keys = Vec::new();
        for row in 0..self.rows().len() {
            let cells = columns.iter().map(|column| self.cell(row, column));
            keys.push(
                cells
                    .map(|cell| cell.cloned().unwrap_or(Cell::Null))
                    .collect(),
            );
        }
        keys
    }

    fn value(&self, row: usize, column: &Column) -> Option<f64> {
        let value = self.cell(row, column)?.number()?;
        if column.role == Role::Total {
            return Some(value / self.steps);
        }
        Some(value)
    }

    fn sum(&self, column: &Column) -> f64 {
        let mut sum = 0.0;
        for row in 0..self.rows().len() {
            sum += self.cell(row, column).and_then(Cell::number).unwrap_or(0.0);
        }
        sum / self.steps
    }
}

/// What a change is about.
#[derive(Clone, Copy)]
enum Subject {
    Row(Pair),
    AllRows,
}

/// A change, and its row's part of the table. The sum of all rows has no such part.
struct WeighedChange {
    change: Change,
    weight: Option<f64>,
}

struct Comparison<'a> {
    /// Whichever run's table supplies the columns.
    layout: &'a Table,
    tables: Sides<RunTable<'a>>,
    keys: Sides<Vec<Vec<Cell>>>,
    pairs: Vec<Pair>,
    /// This is set only where overlap is to count once.
    exposed_time: Option<&'a Column>,
    options: &'a DiffOptions,
}

pub(super) fn compare(
    plugin: &str,
    layout: &Table,
    tables: Sides<RunTable>,
    options: &DiffOptions,
) -> TableDiff {
    let positions = layout.key_columns().into_iter();
    let key_columns: Vec<&Column> = positions.map(|index| &layout.columns[index]).collect();
    let keys = tables.map(|table| table.keys(&key_columns));
    let variant = key_columns.iter().position(|key| key.name == VARIANT);
    // Columns that the user names are compared just as they are.
    let counts_overlap_once = plugin == KERNEL_STATS && options.columns.is_empty();
    let comparison = Comparison {
        layout,
        tables,
        pairs: pair_rows(&keys, variant),
        keys,
        exposed_time: layout.column(EXPOSED_TIME).filter(|_| counts_overlap_once),
        options,
    };

    let mut changes = Vec::new();
    for column in &layout.columns {
        if comparison.exposed_time == Some(column) {
            changes.extend(comparison.busy_time(column));
        } else if let Some(worse) = options.direction(plugin, &layout.name, column) {
            changes.extend(comparison.rows(column, worse));
            changes.extend(comparison.sum(column, worse));
        }
    }
    // Within each verdict, the heaviest rows come first and the sums last.
    changes.sort_by(|one, other| {
        let by_verdict = one.change.verdict.cmp(&other.change.verdict);
        let weight = |change: &WeighedChange| change.weight.unwrap_or(-1.0);
        by_verdict.then(weight(other).total_cmp(&weight(one)))
    });
    TableDiff {
        plugin: plugin.to_owned(),
        name: layout.name.clone(),
        key_names: key_columns.iter().map(|key| key.name.clone()).collect(),
        changes: changes.into_iter().map(|weighed| weighed.change).collect(),
    }
}

impl Comparison<'_> {
    fn rows(&self, column: &Column, worse: Worse) -> Vec<WeighedChange> {
        let weights = self.weights(column);
        let mut changes = Vec::new();
        for (&pair, weight) in self.pairs.iter().zip(weights) {
            let mut change = self.judge(Subject::Row(pair), column, worse);
            if change.before.is_none() && change.after.is_none() {
                continue;
            }
            // A row with untimed work may be far heavier than it looks.
            let can_be_minor = !matches!(change.verdict, Verdict::Unchanged | Verdict::Unknown);
            let is_light = weight < self.options.ignore_below.fraction();
            if can_be_minor && (is_light || is_jitter(column, &change)) {
                change.verdict = Verdict::Minor;
            }
            // One name's regression would be lost among the others.
            let matters = weight > 0.0 && !is_light;
            if change.is_of_many_names() && matters && change.verdict != Verdict::Regressed {
                change.verdict = Verdict::Unknown;
            }
            let weight = Some(weight);
            changes.push(WeighedChange { change, weight });
        }
        changes
    }

    /// The sum catches new rows, and many small regressions.
    fn sum(&self, column: &Column, worse: Worse) -> Option<WeighedChange> {
        let would_repeat_a_row = match self.pairs[..] {
            [] => true,
            [only] => only.before.is_some() && only.after.is_some(),
            _ => false,
        };
        if column.role != Role::Total || would_repeat_a_row {
            return None;
        }
        Some(self.weightless_sum(column, worse))
    }

    /// How long the GPU was busy with kernels, which shows where overlap was lost. It is not judged
    /// by row, because how kernels split the time that they share changes from run to run.
    fn busy_time(&self, exposed_time: &Column) -> Option<WeighedChange> {
        let exposure = self.exposure(Subject::AllRows)?;
        let has_overlap = exposure.before.min(exposure.after) < 1.0 - LEAST_OVERLAP;
        has_overlap.then(|| self.weightless_sum(exposed_time, Worse::Higher))
    }

    fn weightless_sum(&self, column: &Column, worse: Worse) -> WeighedChange {
        WeighedChange {
            change: self.judge(Subject::AllRows, column, worse),
            weight: None,
        }
    }

    fn judge(&self, subject: Subject, column: &Column, worse: Worse) -> Change {
        let Sides { before, after } = self.values(subject, column);
        let keys = self.keys_of(subject);
        let mut change = Change {
            key: keys.after.or(keys.before).cloned(),
            key_before: None,
            column: column.name.clone(),
            unit: column.unit,
            before,
            after,
            verdict: Verdict::Unchanged,
        };
        if keys.before != change.key.as_ref() {
            change.key_before = keys.before.cloned();
        }

        let is_time = column.unit == Unit::Nanoseconds;
        change.verdict = match change.size() {
            _ if is_time && self.has_untimed_work(subject) => Verdict::Unknown,
            None if before.is_none() => Verdict::Added,
            None => Verdict::Removed,
            Some(size) => Verdict::of_size(size, worse, self.options.threshold().fraction()),
        };
        let may_be_overlap = is_time && self.exposed_time != Some(column);
        if change.verdict == Verdict::Regressed
            && may_be_overlap
            && self.is_overlap(subject, &change)
        {
            change.verdict = Verdict::Overlapped;
        }
        change
    }

    fn keys_of(&self, subject: Subject) -> Sides<Option<&Vec<Cell>>> {
        match subject {
            Subject::AllRows => Sides::default(),
            Subject::Row(pair) => Sides {
                before: pair.before.map(|row| &self.keys.before[row]),
                after: pair.after.map(|row| &self.keys.after[row]),
            },
        }
    }

    fn values(&self, subject: Subject, column: &Column) -> Sides<Option<f64>> {
        let tables = &self.tables;
        match subject {
            Subject::AllRows => tables.map(|table| Some(table.sum(column))),
            Subject::Row(pair) => Sides {
                before: pair.before.and_then(|row| tables.before.value(row, column)),
                after: pair.after.and_then(|row| tables.after.value(row, column)),
            },
        }
    }

    fn has_untimed_work(&self, subject: Subject) -> bool {
        let Some(untimed) = self.layout.column(UNTIMED) else {
            return false;
        };
        let counts = self.values(subject, untimed);
        counts.before > Some(0.0) || counts.after > Some(0.0)
    }

    /// What part of the subject's time counts once overlap is shared out: 1 where it ran alone.
    fn exposure(&self, subject: Subject) -> Option<Sides<f64>> {
        let exposed = self.values(subject, self.exposed_time?);
        let summed = self.values(subject, self.layout.column(SUMMED_TIME)?);
        let exposure = Sides {
            before: exposed.before? / summed.before?,
            after: exposed.after? / summed.after?,
        };
        (exposure.before.is_finite() && exposure.after.is_finite()).then_some(exposure)
    }

    /// Whether a time that regressed would not have, with overlap counted once. A kernel that is
    /// launched early, or beside others, lasts longer without costing more.
    fn is_overlap(&self, subject: Subject, change: &Change) -> bool {
        let (Some(exposure), Some(size)) = (self.exposure(subject), change.size()) else {
            return false;
        };
        let exposed_size = (1.0 + size) * exposure.after / exposure.before - 1.0;
        exposed_size <= self.options.threshold().fraction() || self.overlap_paid_off()
    }

    /// Whether kernels overlap more than they did, and the GPU is busy for less time. Shared time is
    /// exposed for only one of the kernels that share it, so that one's row would hide the overlap.
    fn overlap_paid_off(&self) -> bool {
        let (Some(exposed_time), Some(exposure)) =
            (self.exposed_time, self.exposure(Subject::AllRows))
        else {
            return false;
        };
        let busy = self.tables.map(|table| table.sum(exposed_time));
        let got_shorter = busy.after < busy.before * (1.0 - self.options.threshold().fraction());
        got_shorter && exposure.after < exposure.before - self.options.threshold().fraction()
    }

    /// How much each pair matters to `column`: its larger part, in either run, of a fitting total.
    fn weights(&self, column: &Column) -> Vec<f64> {
        let Some(total) = weighing_column(self.layout, column) else {
            return vec![1.0; self.pairs.len()];
        };
        let sums = self.tables.map(|table| table.sum(total));
        let mut weights = Vec::new();
        for &pair in &self.pairs {
            let values = self.values(Subject::Row(pair), total);
            let before = values.before.unwrap_or(0.0) / sums.before;
            let after = values.after.unwrap_or(0.0) / sums.after;
            // `max` skips the NaN that an empty side gives.
            weights.push(before.abs().max(after.abs()).max(0.0));
        }
        weights
    }
}

/// The total that says how much a row matters to `column`: itself, else one in its unit, else a time, else any.
fn weighing_column<'a>(table: &'a Table, column: &Column) -> Option<&'a Column> {
    let totals = || {
        table
            .columns
            .iter()
            .filter(|total| total.role == Role::Total)
    };
    totals()
        .find(|total| total.name == column.name)
        .or_else(|| totals().find(|total| total.unit == column.unit))
        .or_else(|| totals().find(|total| total.unit == Unit::Nanoseconds))
        .or_else(|| totals().next())
}

/// Totals are exempt: they average the jitter away, and so still catch a short kernel that slowed.
fn is_jitter(column: &Column, change: &Change) -> bool {
    let (Some(before), Some(after)) = (change.before, change.after) else {
        return false;
    };
    let is_typical_time = column.role == Role::Measure && column.unit == Unit::Nanoseconds;
    is_typical_time && (after - before).abs() < JITTER_NS
}
