//! `--format csv`: one header, and a line for each row of each table, so that any CSV reader takes it.

use crate::text::{escape_where, is_active};
use crate::{Cell, Column, Report, Severity, Table, summary};

/// The leading columns, which say where a line comes from.
const ORIGIN: [&str; 2] = ["plugin", "table"];

pub(crate) fn render(report: &Report) -> String {
    let messages = messages(report);
    let tables: Vec<(&str, &Table)> = (report.plugins.iter())
        .flat_map(|plugin| {
            plugin
                .tables
                .iter()
                .map(|table| (plugin.name.as_str(), table))
        })
        .chain(messages.iter().map(|(plugin, table)| (*plugin, table)))
        .collect();
    let mut names: Vec<&str> = Vec::new();
    for column in tables.iter().flat_map(|(_, table)| &table.columns) {
        if !names.contains(&column.name.as_str()) {
            names.push(&column.name);
        }
    }

    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut write = |record: Vec<String>| {
        writer
            .write_record(record)
            .expect("records are of one length")
    };
    let headings = names.iter().map(|name| {
        if ORIGIN.contains(name) {
            format!("{name}_")
        } else {
            inert(name)
        }
    });
    write(
        ORIGIN
            .map(str::to_owned)
            .into_iter()
            .chain(headings)
            .collect(),
    );
    for (plugin, table) in tables {
        let positions: Vec<Option<usize>> =
            names.iter().map(|name| table.column_index(name)).collect();
        for row in &table.rows {
            let fields = positions
                .iter()
                .map(|position| match position.map(|index| &row[index]) {
                    Some(Cell::Text(text)) => inert(text),
                    Some(number) => number.to_string(),
                    None => String::new(),
                });
            write(
                [inert(plugin), inert(&table.name)]
                    .into_iter()
                    .chain(fields)
                    .collect(),
            );
        }
    }
    String::from_utf8(writer.into_inner().expect("writing to memory succeeds"))
        .expect("every field is UTF-8")
}

/// Findings, failures, warnings about the run and cuhost's cost, as tables named `(findings)`.
fn messages(report: &Report) -> Vec<(&str, Table)> {
    let row = |severity: Severity, code: &str, text: &str| {
        [severity.name(), code, text]
            .map(|field| Cell::Text(field.to_owned()))
            .to_vec()
    };
    let of_plugins = report.plugins.iter().map(|plugin| {
        let failure =
            summary::failure(plugin).map(|text| row(Severity::Error, plugin.status.name(), &text));
        let findings = plugin
            .findings
            .iter()
            .map(|finding| row(finding.severity, &finding.code, &finding.text));
        (
            plugin.name.as_str(),
            failure.into_iter().chain(findings).collect::<Vec<_>>(),
        )
    });
    let warnings = summary::remarks(&report.run)
        .into_iter()
        .filter(|remark| remark.severity != Severity::Info);
    let cost = row(Severity::Info, "cost", &summary::cost(&report.run));
    let of_run = (
        "cuhost",
        warnings
            .map(|remark| row(remark.severity, "run", &remark.text))
            .chain([cost])
            .collect(),
    );
    let columns = ["severity", "code", "text"].map(|name| Column {
        name: name.to_owned(),
        ..Column::default()
    });
    (of_plugins
        .chain([of_run])
        .filter(|(_, rows)| !rows.is_empty()))
    .map(|(name, rows)| {
        (
            name,
            Table {
                name: "(findings)".to_owned(),
                columns: columns.to_vec(),
                rows,
                charts: vec![],
            },
        )
    })
    .collect()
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
