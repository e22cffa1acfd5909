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
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let complaint = || format!("{} is not JSON; --update replaces it", path.display());
        let text = cuhost_events::decode_text(&bytes).with_context(complaint)?;
        let value = serde_json::from_str(&text).with_context(complaint)?;
        Ok(Some(SavedReport(value)))
    }

    /// Whether this is the report that `expected` describes.
    ///
    /// A filter's tests name a built-in plugin after it, which a later cuhost may give more columns
    /// and tables. Those are no change in the plugin under test, so they do not count.
    pub fn satisfies(&self, expected: &SavedReport) -> bool {
        let mut actual = self.0.clone();
        let plugins = actual["plugins"].as_array_mut().into_iter().flatten();
        for (plugin, expected_plugin) in plugins.zip(items(&expected.0["plugins"])).skip(1) {
            drop_additions(plugin, expected_plugin);
        }
        actual == expected.0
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

/// Removes the tables and columns of `plugin` that `expected` lacks.
fn drop_additions(plugin: &mut Value, expected: &Value) {
    let mut tables = Vec::new();
    for table in items(&plugin["tables"]) {
        let Some(expected_table) = named(&expected["tables"], &table["name"]) else {
            continue;
        };
        let mut columns = Vec::new();
        let mut names = Vec::new();
        for column in items(&table["columns"]) {
            if named(&expected_table["columns"], &column["name"]).is_some() {
                columns.push(column);
                names.extend(column["name"].as_str());
            }
        }
        let rows = pick_keys(&table["rows"], &names);
        tables.push(json!({ "name": table["name"], "columns": columns, "rows": rows }));
    }
    plugin["tables"] = tables.into();
}

fn named<'a>(list: &'a Value, name: &Value) -> Option<&'a Value> {
    items(list).find(|item| item["name"] == *name)
}

fn saved_file(bytes: &[u8]) -> Value {
    match std::str::from_utf8(bytes) {
        Ok(text) if text.len() <= MAX_SAVED_TEXT_BYTES => text.split_inclusive('\n').collect(),
        _ => json!({ "bytes": bytes.len(), "blake3": blake3::hash(bytes).to_string() }),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn map_items(list: &Value, convert: impl Fn(&Value) -> Value) -> Value {
    items(list).map(convert).collect()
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
