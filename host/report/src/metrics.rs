//! `--metrics-listen`: every plugin's numbers for Prometheus, in a bounded number of series.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread::{self, JoinHandle};

use anyhow::anyhow;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use tiny_http::{Header, Response, Server};

use crate::{Column, Report, Role, Severity, Status, Table, Unit, names, plain, units};

/// The rows of one table that ever get series of their own.
const MAX_ROWS: usize = 200;
/// The series that tables ever get, all plugins together.
const MAX_SERIES: usize = 10_000;
const WIDEST_LABEL: usize = 160;
/// Every label of the series that sums the rows without their own.
const OTHER: &str = "(other)";
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(String, String)>;

/// Serves `/metrics` until it is dropped.
pub struct MetricsServer {
    server: Arc<Server>,
    thread: Option<JoinHandle<()>>,
}

impl MetricsServer {
    /// Calls `report` once for each scrape.
    pub fn start(
        address: SocketAddr,
        report: impl Fn() -> Report + Send + 'static,
    ) -> anyhow::Result<MetricsServer> {
        let server = Server::http(address)
            .map_err(|error| anyhow!("cannot serve metrics on {address}: {error}"))?;
        let server = Arc::new(server);
        let requests = Arc::clone(&server);
        let thread = thread::Builder::new()
            .name("metrics".to_owned())
            .spawn(move || {
                let mut exporter = Exporter::default();
                for request in requests.incoming_requests() {
                    let response = if request.url().split('?').next() == Some("/metrics") {
                        let content_type = Header::from_bytes("Content-Type", CONTENT_TYPE)
                            .expect("the header is ASCII");
                        Response::from_string(exporter.scrape(&report())).with_header(content_type)
                    } else {
                        Response::from_string("cuhost serves /metrics\n").with_status_code(404)
                    };
                    // A client that stops reading must hold up neither other scrapes nor the end of the run.
                    thread::spawn(move || request.respond(response));
                }
            })?;
        Ok(MetricsServer {
            server,
            thread: Some(thread),
        })
    }

    /// Where it listens, which tells the port when 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.server
            .server_addr()
            .to_ip()
            .expect("the server listens on TCP")
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        self.server.unblock();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Remembers which rows have series, so that Prometheus sees a bounded set over the whole run.
#[derive(Default)]
struct Exporter {
    rows: HashMap<String, HashSet<Labels>>,
    series: HashSet<(String, Labels)>,
}

/// The values of one scrape, by metric name. A counter's name ends in `_total`.
#[derive(Default)]
struct Samples(BTreeMap<String, (String, BTreeMap<Labels, f64>)>);

impl Samples {
    /// Counters with the same labels add up; of gauges, the first stands.
    fn add(&mut self, name: &str, help: &str, labels: Labels, value: f64) {
        let (_, values) = self
            .0
            .entry(name.to_owned())
            .or_insert_with(|| (help.to_owned(), BTreeMap::new()));
        let increase = if name.ends_with("_total") { value } else { 0.0 };
        values
            .entry(labels)
            .and_modify(|sum| *sum += increase)
            .or_insert(value);
    }

    fn encode(self) -> String {
        let mut registry = Registry::with_prefix("cuhost");
        for (name, (help, values)) in self.0 {
            if let Some(name) = name.strip_suffix("_total") {
                let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
                for (labels, value) in values {
                    family.get_or_create(&labels).inc_by(value);
                }
                registry.register(name, help, family);
            } else {
                let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
                for (labels, value) in values {
                    family.get_or_create(&labels).set(value);
                }
                registry.register(name, help, family);
            }
        }
        let mut text = String::new();
        encode(&mut text, &registry).expect("writing to memory succeeds");
        text
    }
}

fn label(name: &str, value: &str) -> (String, String) {
    (name.to_owned(), names::tagged(&plain(value), WIDEST_LABEL))
}

impl Exporter {
    fn scrape(&mut self, report: &Report) -> String {
        let mut samples = Samples::default();
        let run = &report.run;
        samples.add(
            "lost_events_total",
            "Events that were lost",
            vec![],
            run.lost_events as f64,
        );
        samples.add(
            "run_seconds",
            "The time that the report covers",
            vec![],
            run.duration_ns as f64 / 1e9,
        );
        for (kind, count) in &run.events {
            samples.add(
                "events_total",
                "Events before any filter",
                vec![label("kind", kind)],
                *count as f64,
            );
        }
        for status in ["running", "complete", "partial", "not_collected"] {
            let count = run
                .processes
                .iter()
                .filter(|process| process.status == status)
                .count();
            samples.add(
                "processes",
                "Processes of the app",
                vec![label("status", status)],
                count as f64,
            );
        }
        for (index, plugin) in report.plugins.iter().enumerate() {
            let name = match report.plugins[..index]
                .iter()
                .filter(|earlier| earlier.name == plugin.name)
                .count()
            {
                0 => plugin.name.clone(),
                earlier => format!("{}_{}", plugin.name, earlier + 1),
            };
            let up = f64::from(matches!(plugin.status, Status::Ok | Status::CheckFailed));
            samples.add(
                "plugin_up",
                "1 while the plugin gets every event",
                vec![label("plugin", &name)],
                up,
            );
            for severity in [Severity::Info, Severity::Warning, Severity::Error] {
                let count = plugin
                    .findings
                    .iter()
                    .filter(|finding| finding.severity == severity)
                    .count();
                let labels = vec![label("plugin", &name), label("severity", severity.name())];
                samples.add(
                    "findings",
                    "The plugin's current findings",
                    labels,
                    count as f64,
                );
            }
            let mut folded = 0;
            for table in &plugin.tables {
                folded += self.add_table(
                    &mut samples,
                    &identifier(&format!("{name}_{}", table.name)),
                    table,
                );
            }
            samples.add(
                "folded_rows",
                "Rows that lack series of their own",
                vec![label("plugin", &name)],
                folded as f64,
            );
        }
        samples.encode()
    }

    /// Returns how many rows went past a limit.
    fn add_table(&mut self, samples: &mut Samples, prefix: &str, table: &Table) -> usize {
        let keys = table.key_columns();
        let label_names = label_names(table, &keys);
        let metrics: Vec<_> = (table
            .columns
            .iter()
            .enumerate()
            .filter(|(_, column)| column.role.is_number()))
        .map(|(index, column)| {
            (
                index,
                column,
                metric_name(prefix, column),
                format!("The column {}", identifier(&column.name)),
            )
        })
        .collect();
        let mut folded = 0;
        for (position, row) in table.rows.iter().enumerate() {
            let values: Vec<String> = match keys.as_slice() {
                [] => vec![position.to_string()],
                keys => keys.iter().map(|&key| row[key].to_string()).collect(),
            };
            let labels: Labels = label_names
                .iter()
                .zip(&values)
                .map(|(name, value)| label(name, value))
                .collect();
            let has_series = self.series.len() < MAX_SERIES || self.rows.contains_key(prefix);
            let own = has_series
                && admit(
                    self.rows.entry(prefix.to_owned()).or_default(),
                    &labels,
                    MAX_ROWS,
                );
            let mut whole = own;
            for (index, column, name, help) in &metrics {
                let Some(value) = row[*index]
                    .number()
                    .filter(|_| own || column.role == Role::Total)
                else {
                    continue;
                };
                let labels = if own {
                    labels.clone()
                } else {
                    label_names.iter().map(|name| label(name, OTHER)).collect()
                };
                let series = (name.clone(), labels);
                if admit(&mut self.series, &series, MAX_SERIES) {
                    let scale = if column.unit == Unit::Nanoseconds {
                        1e9
                    } else {
                        1.0
                    };
                    samples.add(name, help, series.1, value / scale);
                } else {
                    whole = false;
                }
            }
            folded += usize::from(!whole);
        }
        folded
    }
}

fn admit<T: Clone + Eq + std::hash::Hash>(known: &mut HashSet<T>, item: &T, limit: usize) -> bool {
    known.contains(item) || (known.len() < limit && known.insert(item.clone()))
}

/// Valid and distinct label names. Rows of a table with no keys are numbered.
fn label_names(table: &Table, keys: &[usize]) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for &key in keys {
        let mut name = identifier(&table.columns[key].name);
        if !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            name.insert_str(0, "key_");
        }
        while names.contains(&name) {
            name.push('_');
        }
        names.push(name);
    }
    if names.is_empty() {
        vec!["row".to_owned()]
    } else {
        names
    }
}

/// In Prometheus's base units: `total_ns` becomes `PREFIX_seconds_total`, and `p99_ns` `PREFIX_p99_seconds`.
fn metric_name(prefix: &str, column: &Column) -> String {
    let unit = match column.unit {
        Unit::Nanoseconds => "seconds",
        Unit::Bytes => "bytes",
        Unit::BytesPerSecond => "bytes_per_second",
        Unit::Ratio => "ratio",
        Unit::None | Unit::Count => "",
    };
    let stem = identifier(units::without_unit(&column.name, column.unit));
    let is_counter = column.role == Role::Total;
    let stem = if stem == unit || (is_counter && stem == "total") {
        ""
    } else {
        &stem
    };
    let parts = [prefix, stem, unit, if is_counter { "total" } else { "" }];
    let name = parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("_");
    if !is_counter && name.ends_with("_total") {
        name + "_value"
    } else {
        name
    }
}

fn identifier(text: &str) -> String {
    text.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}
