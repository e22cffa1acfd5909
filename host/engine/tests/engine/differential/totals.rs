//! Reads the same totals from a report and from an export.

use std::fs::{self, File};
use std::path::Path;

use cuhost_engine::Report;
use cuhost_report::{Cell, Table};
use parquet::file::reader::SerializedFileReader;
use parquet::record::{Field, Row};

use super::plan::{Group, Sums, Totals};

pub fn of_report(report: &Report) -> Totals {
    let plugin = &report.plugins[0];
    assert_eq!(plugin.error, None);
    let table = &plugin.tables[0];
    let mut totals = Totals::new();
    for row in &table.rows {
        let number = |name| match cell(table, row, name) {
            Cell::Integer(number) => *number as u64,
            _ => 0,
        };
        let text = |name| match cell(table, row, name) {
            Cell::Text(text) => Some(text.clone()),
            _ => None,
        };
        let group = Group {
            rank: number("rank") as u32,
            name: text("name").unwrap(),
            range: text("range"),
        };
        let sums = Sums {
            calls: number("calls"),
            untimed: number("untimed"),
            total_ns: number("total_ns"),
        };
        assert_eq!(totals.insert(group, sums), None);
    }
    totals
}

fn cell<'a>(table: &Table, row: &'a [Cell], name: &str) -> &'a Cell {
    let position = table.columns.iter().position(|column| column.name == name);
    &row[position.unwrap()]
}

pub fn of_export(folder: &Path) -> Totals {
    let mut totals = Totals::new();
    for (partition, row) in dataset(folder, "kernel") {
        let Field::Str(name) = field(&row, "name") else {
            panic!("a kernel has a name");
        };
        let group = Group {
            rank: partition.strip_prefix("rank=").unwrap().parse().unwrap(),
            name: name.clone(),
            range: innermost(&row, "capture_scope").or(innermost(&row, "scope")),
        };
        let duration_ns = number(&row, "duration");
        totals.entry(group).or_default().add_kernel(duration_ns);
    }
    totals
}

pub fn lost_in_export(folder: &Path) -> u64 {
    let losses = dataset(folder, "loss");
    let counts = losses.iter().filter_map(|(_, row)| number(row, "count"));
    counts.sum()
}

/// Each row of a kind, with the name of its partition.
fn dataset(folder: &Path, kind: &str) -> Vec<(String, Row)> {
    let mut rows = Vec::new();
    // A kind with no rows has no folder.
    for partition in fs::read_dir(folder.join(kind)).into_iter().flatten() {
        let partition = partition.unwrap();
        let name = partition.file_name().into_string().unwrap();
        for part in fs::read_dir(partition.path()).unwrap() {
            let file = File::open(part.unwrap().path()).unwrap();
            for row in SerializedFileReader::new(file).unwrap() {
                rows.push((name.clone(), row.unwrap()));
            }
        }
    }
    rows
}

fn field<'a>(row: &'a Row, name: &str) -> &'a Field {
    let mut fields = row.get_column_iter();
    fields.find(|(column, _)| *column == name).unwrap().1
}

fn number(row: &Row, name: &str) -> Option<u64> {
    match field(row, name) {
        Field::Null => None,
        Field::Long(number) => Some(*number as u64),
        Field::ULong(number) => Some(*number),
        other => panic!("{name} holds {other:?}"),
    }
}

fn innermost(row: &Row, name: &str) -> Option<String> {
    let Field::ListInternal(ranges) = field(row, name) else {
        return None;
    };
    match ranges.elements().last()? {
        Field::Str(range) => Some(range.clone()),
        other => panic!("{name} holds {other:?}"),
    }
}
