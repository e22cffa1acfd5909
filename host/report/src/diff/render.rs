//! A comparison for the terminal, for scripts and for a pull request.

use anstyle::AnsiColor;
use serde_json::{Map, Value, json};

use super::{Change, Diff, TableDiff, Verdict};
use crate::grid::{Grid, GridColumn, Priority};
use crate::terminal::Page;
use crate::units::{self, counted};
use crate::{Cell, Severity, Style, Unit, json, markdown, names, plain, sentences, terminal};

/// The conclusion names this many regressions.
const NAMED: usize = 3;
const WIDEST_NAME: usize = 60;
const ALL_ROWS: &str = "(all rows)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiffFormat {
    /// For the terminal: what changed
    #[default]
    Table,
    /// Every comparison, with exact numbers
    Json,
    /// For a pull request
    Markdown,
}

pub fn render(diff: &Diff, format: DiffFormat, style: &Style) -> String {
    match format {
        DiffFormat::Table => for_terminal(diff, style),
        DiffFormat::Json => as_json(diff),
        DiffFormat::Markdown => as_markdown(diff),
    }
}

impl Diff {
    /// One line that names the largest regressions. It is safe for a terminal.
    pub fn conclusion(&self) -> String {
        let regressions: Vec<_> = self.regressions().collect();
        let keys: Vec<String> = regressions
            .iter()
            .take(NAMED)
            .map(|(table, change)| row_name(table, change))
            .collect();
        let keys = names::shorten(
            &keys.iter().map(String::as_str).collect::<Vec<_>>(),
            WIDEST_NAME,
        );
        let mut named: Vec<String> = (keys.iter().zip(&regressions))
            .map(|(key, (_, change))| {
                format!("{key} {} {}", plain(&change.column), percentage(change))
            })
            .collect();
        named.extend(
            (regressions.len() > NAMED).then(|| format!("and {} more", regressions.len() - NAMED)),
        );
        let threshold = self.options.threshold();
        let count = counted(regressions.len() as u64, "regression", "regressions");
        match (regressions.is_empty(), self.problems.is_empty()) {
            (true, true) => format!("nothing got worse by more than {threshold}"),
            (true, false) => "the data is incomplete, so a regression could be hidden".to_owned(),
            (false, true) => format!("{count} above {threshold}: {}", named.join("; ")),
            (false, false) => format!(
                "incomplete data, and {count} above {threshold}: {}",
                named.join("; ")
            ),
        }
    }

    fn outcome(&self) -> (&'static str, AnsiColor) {
        match self.options.fail_above {
            _ if self.failed() => ("failed", AnsiColor::Red),
            Some(_) => ("passed", AnsiColor::Green),
            None => ("result", AnsiColor::Blue),
        }
    }

    fn basis(&self) -> String {
        let per_step = if self.per_step {
            " Totals are per step."
        } else {
            ""
        };
        format!(
            "Before: {}. After: {}.{per_step}",
            sentences::extent(&self.before),
            sentences::extent(&self.after)
        )
    }
}

fn row_name(table: &TableDiff, change: &Change) -> String {
    match change.key.as_deref() {
        None => plain(&format!("all {}", table.name)).into_owned(),
        Some([]) => plain(&table.name).into_owned(),
        Some(key) => key
            .iter()
            .map(|cell| units::cell(cell, Unit::None))
            .collect::<Vec<_>>()
            .join(" / "),
    }
}

fn percentage(change: &Change) -> String {
    match change.size() {
        None => "-".to_owned(),
        Some(size) if change.unit == Unit::Ratio => format!("{:+.1} pt", size * 100.0),
        Some(size) if size.is_infinite() => "from 0".to_owned(),
        Some(size) => format!("{:+.1}%", size * 100.0),
    }
}

/// Whether people are shown the change: it counts, or it gives the table's overall trend.
fn is_notable(table: &TableDiff, change: &Change) -> bool {
    let lacks_sums = || {
        table.changes.len() <= terminal::MAX_ROWS
            && table.changes.iter().all(|other| other.key.is_some())
    };
    change.verdict < Verdict::Minor || change.key.is_none() || lacks_sums()
}

fn grid(table: &TableDiff, max_rows: usize) -> Grid {
    let notable: Vec<&Change> = table
        .changes
        .iter()
        .filter(|change| is_notable(table, change))
        .collect();
    let shown = &notable[..notable.len().min(max_rows)];
    let column = |heading: &str, numeric, priority, text: &dyn Fn(&Change) -> String| GridColumn {
        heading: plain(heading).into_owned(),
        cells: shown.iter().map(|change| text(change)).collect(),
        numeric,
        priority,
    };
    let keys = table.key_names.iter().enumerate().map(|(index, name)| {
        column(name, false, Priority::Key, &|change| match &change.key {
            Some(key) => units::cell(&key[index], Unit::None),
            None if index == 0 => ALL_ROWS.to_owned(),
            None => String::new(),
        })
    });
    let value = |value: Option<f64>, unit| units::cell(&value.map_or(Cell::Null, Cell::Real), unit);
    let measures = [
        column("column", false, Priority::Key, &|change| {
            plain(&change.column).into_owned()
        }),
        column("before", true, Priority::Normal, &|change| {
            value(change.before, change.unit)
        }),
        column("after", true, Priority::Normal, &|change| {
            value(change.after, change.unit)
        }),
        column("change", true, Priority::Key, &percentage),
        column("verdict", true, Priority::Key, &|change| {
            change.verdict.name().to_owned()
        }),
    ];
    Grid {
        columns: keys.chain(measures).collect(),
        more_rows: notable.len() - shown.len(),
        hidden: Vec::new(),
    }
}

/// Counts the comparisons that `grid` leaves out.
fn the_rest(diff: &Diff, table: &TableDiff) -> Option<String> {
    let count = |verdict| {
        table
            .changes
            .iter()
            .filter(|change| change.verdict == verdict && !is_notable(table, change))
            .count()
    };
    let (unchanged, minor) = (count(Verdict::Unchanged), count(Verdict::Minor));
    let parts = [
        (unchanged > 0).then(|| format!("{unchanged} within {}", diff.options.threshold())),
        (minor > 0).then(|| format!("{minor} too small to judge")),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| format!("other values: {}", parts.join(", ")))
}

fn for_terminal(diff: &Diff, style: &Style) -> String {
    let mut page = Page::new(style);
    page.aside(&diff.basis());
    for table in &diff.tables {
        page.title(&format!("{}: {}", table.plugin, table.name));
        let grid = grid(table, terminal::MAX_ROWS);
        if grid.row_count() > 0 {
            page.grid(grid);
        }
        if let Some(rest) = the_rest(diff, table) {
            page.aside(&rest);
        }
    }
    page.gap();
    for problem in &diff.problems {
        page.message(Severity::Warning, problem);
    }
    let (outcome, color) = diff.outcome();
    page.labelled(outcome, color, &diff.conclusion());
    page.finish()
}

fn as_markdown(diff: &Diff) -> String {
    let conclusion = format!(
        "**{}:** {}",
        diff.outcome().0,
        markdown::prose(&diff.conclusion())
    );
    let mut blocks = vec!["## cuhost diff".to_owned(), conclusion];
    blocks.extend(
        diff.problems
            .iter()
            .map(|problem| markdown::message(Severity::Warning, problem)),
    );
    for table in &diff.tables {
        blocks.push(format!(
            "### {}: {}",
            markdown::prose(&table.plugin),
            markdown::prose(&table.name)
        ));
        blocks.extend(
            Some(grid(table, markdown::MAX_ROWS))
                .filter(|grid| grid.row_count() > 0)
                .map(markdown::grid),
        );
        blocks.extend(the_rest(diff, table));
    }
    blocks.push(diff.basis());
    blocks.join("\n\n") + "\n"
}

fn as_json(diff: &Diff) -> String {
    let table = |table: &TableDiff| {
        let key = |key: &Vec<Cell>| {
            Map::from_iter(
                table
                    .key_names
                    .iter()
                    .cloned()
                    .zip(key.iter().map(|cell| json!(cell))),
            )
        };
        let changes = table.changes.iter().map(|change| {
            json!({
                "key": change.key.as_ref().map(key),
                "column": change.column,
                "unit": change.unit,
                "before": change.before,
                "after": change.after,
                "change": change.size().map(Value::from),
                "verdict": change.verdict.name(),
            })
        });
        json!({"plugin": table.plugin, "name": table.name, "changes": Vec::from_iter(changes)})
    };
    json::render(&json!({
        "failed": diff.failed(),
        "fail_above": diff.options.fail_above.map(|percent| percent.fraction()),
        "ignore_below": diff.options.ignore_below.fraction(),
        "per_step": diff.per_step,
        "regressions": diff.regressions().count(),
        "problems": diff.problems,
        "before": diff.before,
        "after": diff.after,
        "tables": Vec::from_iter(diff.tables.iter().map(table)),
    }))
}
