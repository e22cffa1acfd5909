//! The form in which `cuhost plugin test` saves a report.
//!
//! It has what the plugins gave, without backtraces or versions. Its keys are fixed, so that a
//! saved report still matches when a later cuhost adds to `--format json`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cuhost_report::{Format, Report, Style};
use serde_json::{Map, Value, json};

/// A larger output file is saved as its size and hash.
const MAX_SAVED_TEXT_BYTES: usize = 16 << 10;

#[derive(PartialEq)]
pub struct SavedReport(Value);

impl SavedReport {
    /// `output_dir` is where the plugins wrote their files.
    pub fn of(report: &Report, output_dir: &Path) -> Result<SavedReport> {
        let text = cuhost_report::render(report, Format::Json, &Style::default());
        let whole: Value = serde_json::from_str(&text)?;
        let plugins = map_items(&whole["plugins"], saved_plugin);

        let mut paths: Vec<&PathBuf> = report
            .plugins
            .iter()
            .flat_map(|plugin| &plugin.files)
            .collect();
        paths.sort();
        let mut files = Map::new();
        for path in paths {
            let name = path.strip_prefix(output_dir)?.display().to_string();
            files.insert(name, saved_file(&fs::read(path)?));
        }
        Ok(SavedReport(json!({ "plugins": plugins, "files": files })))
    }

    /// Gives `None` where there is no such file.
    pub fn read(path: &Path) -> Result<Option<SavedReport>> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("{} is not JSON; --update replaces it", path.display()))?;
        Ok(Some(SavedReport(value)))
    }

    /// Indented JSON with each row on one line, which makes for short diffs.
    pub fn to_text(&self) -> String {
        lay_out(&self.0, "") + "\n"
    }
}

fn saved_plugin(plugin: &Value) -> Value {
    json!({
        "name": plugin["name"],
        "status": plugin["status"],
        "tables": map_items(&plugin["tables"], saved_table),
        "findings": map_items(&plugin["findings"], saved_finding),
    })
}

fn saved_table(table: &Value) -> Value {
    json!({
        "name": table["name"],
        "columns": pick_keys(&table["columns"], &["name", "role", "unit", "worse"]),
        "rows": table["rows"],
    })
}

fn saved_finding(finding: &Value) -> Value {
    let mut saved = json!({
        "severity": finding["severity"],
        "code": finding["code"],
        "text": finding["text"],
        "evidence": pick_keys(&finding["evidence"], &["name", "value", "unit"]),
    });
    // A plugin from before savings states none, so its saved reports still match.
    if !finding["saving_ns"].is_null() {
        saved["saving_ns"] = finding["saving_ns"].clone();
    }
    saved
}

fn saved_file(bytes: &[u8]) -> Value {
    match std::str::from_utf8(bytes) {
        Ok(text) if text.len() <= MAX_SAVED_TEXT_BYTES => text.split_inclusive('\n').collect(),
        _ => json!({ "bytes": bytes.len(), "blake3": blake3::hash(bytes).to_string() }),
    }
}

fn map_items(list: &Value, convert: impl Fn(&Value) -> Value) -> Value {
    list.as_array().into_iter().flatten().map(convert).collect()
}

/// A list of objects, each with only these keys.
fn pick_keys(list: &Value, keys: &[&str]) -> Value {
    map_items(list, |item| {
        keys.iter().map(|&key| (key, item[key].clone())).collect()
    })
}

fn lay_out(value: &Value, indent: &str) -> String {
    let inner = format!("{indent}  ");
    let on_lines = |items: Vec<String>| {
        let items = items.join(&format!(",\n{inner}"));
        format!("\n{inner}{items}\n{indent}")
    };
    match value {
        Value::Array(items) if !items.is_empty() => {
            let items = items.iter().map(|item| lay_out(item, &inner));
            format!("[{}]", on_lines(items.collect()))
        }
        Value::Object(fields) => {
            let mut items = Vec::new();
            for (key, item) in fields {
                items.push(format!("{}: {}", json!(key), lay_out(item, &inner)));
            }
            let is_nested = fields
                .values()
                .any(|item| item.is_array() || item.is_object());
            let body = if is_nested {
                on_lines(items)
            } else {
                items.join(", ")
            };
            format!("{{{body}}}")
        }
        _ => value.to_string(),
    }
}
