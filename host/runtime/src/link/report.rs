//! The `report` and `output` interfaces.

use cuhost_report::Cell;
use wasmtime::Result;

use super::{Interface, functions};

fn real(value: f64) -> Cell {
    if value.is_finite() {
        Cell::Real(value)
    } else {
        Cell::Null
    }
}

/// Evidence always arrives as a real number. A whole one is kept as an integer, so that a count reads as one.
fn evidence_number(value: f64, unit: &str) -> Cell {
    let is_whole = value.fract() == 0.0 && value.abs() < i64::MAX as f64;
    if is_whole && unit != "ratio" {
        Cell::Integer(value as i128)
    } else {
        real(value)
    }
}

pub(super) fn define_report(interface: &mut Interface) -> Result<()> {
    functions! { interface;
        "begin-table" |state, name: String| state.draft()?.begin_table(name);
        "add-column" |state, name: String, attributes: Vec<(String, String)>| {
            state.draft()?.add_column(name, &attributes)
        };
        "push-text" |state, value: String| state.draft()?.push(Cell::Text(value));
        "push-unsigned" |state, value: u64| state.draft()?.push(Cell::Integer(value.into()));
        "push-signed" |state, value: i64| state.draft()?.push(Cell::Integer(value.into()));
        "push-real" |state, value: f64| state.draft()?.push(real(value));
        "push-null" |state| state.draft()?.push(Cell::Null);
        "add-chart" |state, style: String, x: String, y: Vec<String>| {
            state.draft()?.add_chart(&style, x, y)
        };
        "begin-finding" |state, severity: String, code: String, text: String| {
            state.draft()?.begin_finding(&severity, code, text)
        };
        "add-evidence-text" |state, name: String, value: String| {
            state.draft()?.add_evidence(name, Cell::Text(value), "")
        };
        "add-evidence-number" |state, name: String, value: f64, unit: String| {
            state.draft()?.add_evidence(name, evidence_number(value, &unit), &unit)
        };
        "set-saving" |state, ns: u64| state.draft()?.set_saving(ns);
    }
}

pub(super) fn define_output(interface: &mut Interface) -> Result<()> {
    functions! { interface;
        "log" |state, message: String| state.log.message(&message);
        "write-file" |state, name: String, bytes: Vec<u8>| state.files.append(&name, &bytes);
    }
}
