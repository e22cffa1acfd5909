//! Writes events of any kind as text or JSON Lines. It asks the host for the schema, so it knows no kind itself.

mod rows;

use std::collections::BTreeMap;
use std::io::Write;

use cuhost_sdk::prelude::*;
use cuhost_sdk::schema;
use serde_json::Value;
use wildmatch::WildMatch;

use rows::{Layout, Row};

#[derive(Default)]
struct EventDump {
    /// The kinds to write, each with the kinds of its children.
    kinds: BTreeMap<String, (Layout, Vec<Layout>)>,
    json: bool,
    counts: BTreeMap<String, usize>,
}

impl EventDump {
    fn file(&self) -> OutputFile {
        OutputFile::new(if self.json {
            "events.jsonl"
        } else {
            "events.txt"
        })
    }
}

impl Plugin for EventDump {
    fn describe(manifest: &mut Manifest) {
        manifest.option(
            "kind",
            Some("*"),
            "the kinds to write: names or globs, joined by commas",
        );
        manifest.option("function", None, "limits API calls to these names or globs");
        manifest.option("metric", None, "hardware metrics to sample, every 10 ms");
        manifest.option(
            "format",
            Some("text"),
            "text, to events.txt, or jsonl, to events.jsonl",
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        self.json = match setup.option::<String>("format")?.as_str() {
            "jsonl" => true,
            "text" => false,
            other => return Err(format!("--opt format={other}: choose text or jsonl").into()),
        };
        let layouts: Vec<Layout> = schema::kinds().into_iter().map(Layout::of).collect();
        let (functions, metrics) = (setup.list("function"), setup.list("metric"));
        let mut globs = setup.list("kind");
        if !metrics.is_empty() {
            setup.subscribe_metrics(&metrics, 10_000_000);
            globs.push("metric_sample".into());
        }
        for glob in globs {
            let pattern = WildMatch::new(&glob);
            let mut matching = layouts
                .iter()
                .filter(|layout| pattern.matches(&layout.kind))
                .peekable();
            matching.peek().ok_or_else(|| {
                format!(
                    "no kind matches `{glob}`; the kinds are {}",
                    schema::kinds().join(", ")
                )
            })?;
            for kind in matching.map(|layout| layout.parent().unwrap_or(&layout.kind)) {
                let own = layouts
                    .iter()
                    .find(|layout| layout.kind == kind)
                    .ok_or("a parent is not a kind")?;
                let children: Vec<Layout> = layouts
                    .iter()
                    .filter(|child| child.parent() == Some(kind))
                    .cloned()
                    .collect();
                for layout in children.iter().chain([own]) {
                    let limited = if layout.kind.starts_with("api_") {
                        functions.as_slice()
                    } else {
                        &[]
                    };
                    setup.subscribe_functions(&layout.kind, limited, layout.kind == glob);
                }
                self.kinds.insert(kind.into(), (own.clone(), children));
            }
        }
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        let mut out = Vec::new();
        for kind in batch.kinds() {
            let Some((layout, children)) = self.kinds.get(&kind) else {
                continue;
            };
            let rows = layout.rows_with_children(batch, children);
            *self.counts.entry(kind.clone()).or_default() += rows.len();
            for row in rows {
                if self.json {
                    serde_json::to_writer(
                        &mut out,
                        &Row::from_iter(
                            [("kind".into(), kind.as_str().into())]
                                .into_iter()
                                .chain(row),
                        ),
                    )?;
                } else {
                    write!(out, "{kind}")?;
                    for (name, value) in row.iter().filter(|(_, value)| !is_empty(value)) {
                        write!(out, " {name}={}", for_terminal(value))?;
                    }
                }
                out.push(b'\n');
                if out.len() >= 1 << 20 {
                    self.file().append(std::mem::take(&mut out));
                }
            }
        }
        if !out.is_empty() {
            self.file().append(out);
        }
        Ok(())
    }

    /// The file exists even where there were no events.
    fn finish(&mut self) -> Result {
        self.file().append([]);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let table = report.table("kinds", [Column::key("name"), Column::count("rows")]);
        self.counts
            .iter()
            .for_each(|(kind, rows)| table.row(cells![kind, *rows]));
        table.sort_descending("rows");
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

/// JSON escapes only the first 32 control characters, and terminals obey others too.
fn for_terminal(value: &Value) -> String {
    let mut text = String::new();
    for c in value.to_string().chars() {
        if c.is_control() {
            text += &format!("\\u{:04x}", c as u32)
        } else {
            text.push(c)
        }
    }
    text
}

export!(EventDump);
