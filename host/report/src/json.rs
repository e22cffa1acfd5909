//! `--format json`: every row, with exact numbers and whole names. Keys are only ever added.

use serde_json::{Map, Number, Value, json};

use crate::text::is_active;
use crate::{
    Cell, Chart, ChartStyle, Column, Cost, Finding, PluginReport, Report, Role, RunSummary, Table,
    Unit, Worse,
};

pub(crate) fn render(report: &Report) -> String {
    text(&json!({"run": run(&report.run), "plugins": list(&report.plugins, plugin)}))
}

/// JSON leaves some characters that terminals act on unescaped; this escapes them too.
pub(crate) fn text(value: &Value) -> String {
    let mut out = String::new();
    for character in format!("{value:#}\n").chars() {
        if character != '\n' && is_active(character) {
            out.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            out.push(character);
        }
    }
    out
}

pub(crate) fn list<T>(items: &[T], convert: impl Fn(&T) -> Value) -> Value {
    items.iter().map(convert).collect()
}

pub(crate) fn run(run: &RunSummary) -> Value {
    json!({
        "exit_code": run.exit_code,
        "complete": run.complete,
        "lost_events": run.lost_events,
        "duration_ns": run.duration_ns,
        "window": run.window,
        "steps": run.steps,
        "processes": list(&run.processes, |process| json!({
            "pid": process.pid,
            "host": process.host,
            "rank": process.rank,
            "name": process.name,
            "status": process.status,
            "reason": process.reason,
        })),
        "events": run.events,
        "losses": list(&run.losses, |loss| json!({"kind": loss.kind, "cause": loss.cause, "count": loss.count})),
        "anomalies": run.anomalies,
        "notes": run.notes,
        "cost": cost(&run.cost),
    })
}

fn cost(cost: &Cost) -> Value {
    json!({
        "events": cost.events,
        "wall_ns": cost.wall_ns,
        "peak_memory_bytes": cost.peak_memory_bytes,
        "recording_bytes": cost.recording_bytes,
        "plugins": list(&cost.plugins, |plugin| json!({
            "name": plugin.name,
            "events": plugin.events,
            "time_ns": plugin.time_ns,
            "memory_bytes": plugin.memory_bytes,
            "spooled_bytes": plugin.spooled_bytes,
        })),
    })
}

fn plugin(plugin: &PluginReport) -> Value {
    json!({
        "name": plugin.name,
        "version": plugin.version,
        "status": plugin.status.name(),
        "error": plugin.error,
        "findings": list(&plugin.findings, finding),
        "tables": list(&plugin.tables, table),
        "files": list(&plugin.files, |path| path.to_string_lossy().into()),
    })
}

fn finding(finding: &Finding) -> Value {
    json!({
        "severity": finding.severity.name(),
        "code": finding.code,
        "text": finding.text,
        "evidence": list(&finding.evidence, |evidence| json!({
            "name": evidence.name,
            "value": cell(&evidence.value),
            "unit": unit(evidence.unit),
        })),
    })
}

fn table(table: &Table) -> Value {
    let row = |cells: &Vec<Cell>| {
        let fields = table
            .columns
            .iter()
            .zip(cells)
            .map(|(column, value)| (column.name.clone(), cell(value)));
        Value::Object(fields.collect::<Map<_, _>>())
    };
    json!({
        "name": table.name,
        "columns": list(&table.columns, column),
        "charts": list(&table.charts, chart),
        "rows": list(&table.rows, row),
    })
}

fn column(column: &Column) -> Value {
    let role = match column.role {
        Role::Key => "key",
        Role::Total => "total",
        Role::Measure => "measure",
        Role::Label => "label",
    };
    let worse = column.worse.map(|worse| {
        if worse == Worse::Higher {
            "higher"
        } else {
            "lower"
        }
    });
    json!({"name": column.name, "role": role, "unit": unit(column.unit), "worse": worse})
}

fn chart(chart: &Chart) -> Value {
    json!({"style": if chart.style == ChartStyle::Bar { "bar" } else { "line" }, "x": chart.x, "y": chart.y})
}

pub(crate) fn unit(unit: Unit) -> Option<&'static str> {
    match unit {
        Unit::None => None,
        Unit::Count => Some("count"),
        Unit::Nanoseconds => Some("ns"),
        Unit::Bytes => Some("bytes"),
        Unit::BytesPerSecond => Some("bytes/s"),
        Unit::Ratio => Some("ratio"),
    }
}

pub(crate) fn cell(cell: &Cell) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Integer(value) => {
            Number::from_i128(*value).map_or_else(|| json!(*value as f64), Value::Number)
        }
        Cell::Real(value) => json!(value),
        Cell::Text(text) => json!(text),
    }
}
