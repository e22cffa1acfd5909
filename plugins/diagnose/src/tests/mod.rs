//! What the tests share.

mod accounting;
mod causes;
mod program;
mod with_steps;

use cuhost_sdk::Finding;
use cuhost_sdk::prelude::*;

fn warnings(report: &Report) -> Vec<&str> {
    let warnings = report
        .findings
        .iter()
        .filter(|finding| finding.severity == Severity::Warning);
    warnings.map(|finding| finding.code.as_str()).collect()
}

fn evidence<'a>(finding: &'a Finding, name: &str) -> &'a Cell {
    let found = finding.evidence.iter().find(|(known, ..)| known == name);
    let (_, value, _) = found.unwrap();
    value
}

/// The sum of a column.
fn total(report: &Report, table: &str, column: &str) -> f64 {
    let table = report.tables.iter().find(|t| t.name == table).unwrap();
    (0..table.rows.len())
        .map(|row| table.cell(row, column).number().unwrap())
        .sum()
}
