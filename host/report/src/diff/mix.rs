//! Tells a kernel that does more from one that only seems to, because other steps were counted.
//!
//! Steps may differ in their work, as a server's do, and which of them are outliers changes from run to run. That moves a
//! kernel's total for each steady step. It does not move its total for each step with the outliers included.

use super::change::relative_change;
use super::{Change, KERNEL_STATS, STEP_STATS, Sides, TableDiff, Verdict};
use crate::{Cell, NamedRow, Report, Role};

/// Marks as noisy each total of the steady steps that regressed only because of which steps those were.
pub(super) fn excuse(table: &mut TableDiff, surveys: Sides<&Report>, threshold: f64) {
    for change in &mut table.changes {
        if change.verdict == Verdict::Regressed
            && let Some(size) = size_with_outliers(change, &table.key_names, surveys)
            && size <= threshold
        {
            change.verdict = Verdict::Noisy;
        }
    }
    table.changes.sort_by_key(|change| change.verdict);
}

fn size_with_outliers(
    change: &Change,
    key_names: &[String],
    surveys: Sides<&Report>,
) -> Option<f64> {
    // The sum of all rows has no key, and so matches every row.
    let key_after = change.key.as_deref().unwrap_or_default();
    let key_before = change.key_before.as_deref().unwrap_or(key_after);
    let before = total_for_each_step(surveys.before, key_names, key_before, &change.column)?;
    let after = total_for_each_step(surveys.after, key_names, key_after, &change.column)?;
    Some(relative_change(before, after))
}

/// Gives `None` unless the column is a total, and the survey has rows with this key.
fn total_for_each_step(
    survey: &Report,
    key_names: &[String],
    key: &[Cell],
    column: &str,
) -> Option<f64> {
    let kernels = survey.table(KERNEL_STATS, "kernels")?;
    if kernels.column(column)?.role != Role::Total {
        return None;
    }
    let has_key = |row: &NamedRow| {
        let mut cells = key_names.iter().zip(key);
        cells.all(|(name, cell)| *cell == Cell::Null || row.cell(name) == Some(cell))
    };
    let rows = kernels.named_rows().filter(is_in_loop).filter(has_key);
    let total: f64 = rows.filter_map(|row| row.number(column)).sum();

    let phases = survey.table(STEP_STATS, "phases")?.named_rows();
    let steps: f64 = phases
        .filter(is_in_loop)
        .filter_map(|row| row.number("steps"))
        .sum();
    (total > 0.0 && steps > 0.0).then_some(total / steps)
}

fn is_in_loop(row: &NamedRow) -> bool {
    matches!(row.cell("phase"), Some(Cell::Text(phase)) if phase == "steady" || phase == "outlier")
}
