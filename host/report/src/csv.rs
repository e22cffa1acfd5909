//! `--format csv`: one header, and a line for each row of each table, so that any CSV reader takes it.

use crate::text::{escape_where, is_active};
use crate::{Cell, Column, PluginReport, Report, RunSummary, Severity, Table, sentences};

/// The leading columns, which say where a line comes from.
const ORIGIN: [&str; 2] = ["plugin", "table"];

pub(crate) fn render(report: &Report) -> String {
    let mut messages = Vec::new();
    for plugin in &report.plugins {
        messages.push((plugin.name.as_str(), plugin_messages(plugin)));
    }
    messages.push(("cuhost", run_messages(&report.run)));

    let mut tables: Vec<(&str, &Table)> = Vec::new();
    for plugin in &report.plugins {
        for table in &plugin.tables {
            tables.push((&plugin.name, table));
        }
    }
    for (author, table) in &messages {
        tables.push((author, table));
    }

    write(&tables).expect("records are of one length, and go to memory")
}

/// Each table comes with its plugin's name.
fn write(tables: &[(&str, &Table)]) -> anyhow::Result<String> {
    let mut names: Vec<&str> = Vec::new();
    for column in tables.iter().flat_map(|(_, table)| &table.columns) {
        if !names.contains(&column.name.as_str()) {
            names.push(&column.name);
        }
    }

    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut header = Vec::from(ORIGIN.map(str::to_owned));
    header.extend(names.iter().map(|name| heading(name)));
    writer.write_record(header)?;

    for (plugin, table) in tables {
        let positions = Vec::from_iter(names.iter().map(|name| table.column_index(name)));
        for row in &table.rows {
            let mut record = vec![inert(plugin), inert(&table.name)];
            for position in &positions {
                record.push(position.map_or_else(String::new, |index| field(&row[index])));
            }
            writer.write_record(record)?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A plugin's column gives way where it has the name of a leading one.
fn heading(name: &str) -> String {
    if ORIGIN.contains(&name) {
        format!("{name}_")
    } else {
        inert(name)
    }
}

fn field(cell: &Cell) -> String {
    match cell {
        Cell::Text(text) => inert(text),
        number => number.to_string(),
    }
}

/// The plugin's failure, if any, and its findings.
fn plugin_messages(plugin: &PluginReport) -> Table {
    let mut rows = Vec::new();
    if let Some(failure) = sentences::failure(plugin) {
        rows.push(message_row(Severity::Error, plugin.status.name(), &failure));
    }
    for finding in &plugin.findings {
        rows.push(message_row(finding.severity, &finding.code, &finding.text));
    }
    message_table(rows)
}

/// The warnings about the run, and cuhost's cost.
fn run_messages(run: &RunSummary) -> Table {
    let mut rows = Vec::new();
    for remark in sentences::remarks(run) {
        if remark.severity != Severity::Info {
            rows.push(message_row(remark.severity, "run", &remark.text));
        }
    }
    rows.push(message_row(Severity::Info, "cost", &sentences::cost(run)));
    message_table(rows)
}

fn message_row(severity: Severity, code: &str, text: &str) -> Vec<Cell> {
    let fields = [severity.name(), code, text];
    fields.map(|field| Cell::Text(field.to_owned())).into()
}

fn message_table(rows: Vec<Vec<Cell>>) -> Table {
    let columns = ["severity", "code", "text"].map(|name| Column {
        name: name.to_owned(),
        ..Column::default()
    });
    Table {
        name: "(findings)".to_owned(),
        columns: columns.into(),
        rows,
        charts: Vec::new(),
    }
}

/// Text that a spreadsheet won't take for a formula, nor a terminal for a command.
fn inert(text: &str) -> String {
    let text = escape_where(text, |character| {
        is_active(character) && !matches!(character, '\n' | '\t')
    });
    let is_formula = text.starts_with('\t') || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula {
        format!("'{text}")
    } else {
        text.into_owned()
    }
}
