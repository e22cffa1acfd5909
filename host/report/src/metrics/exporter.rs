//! Turns a report into Prometheus's series, of which there is a bounded number over the whole run.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::naming::{Labels, identifier, label, label_names, metric_name};
use super::samples::Samples;
use crate::{
    Cell, PluginReport, ProcessStatus, Report, Role, RunSummary, Severity, Status, Table, Unit,
};

/// How many rows of one table ever get series of their own.
const MAX_ROWS: usize = 200;
/// How many series the tables of all plugins together ever get.
const MAX_SERIES: usize = 10_000;
/// The value of every label of the series that sums the rows without series of their own.
const OTHER: &str = "(other)";
/// The columns of a table that describes GPUs.
const GPU_COLUMNS: [&str; 4] = ["device", "host", "uuid", "model"];

/// Remembers which rows and series it has let in. Prometheus keeps every series that it has ever
/// seen, so a limit for each scrape would not be enough.
#[derive(Default)]
pub(super) struct Exporter {
    rows_by_table: HashMap<String, HashSet<Labels>>,
    series: HashSet<Series>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Series {
    metric: String,
    labels: Labels,
}

/// A column of numbers, as a metric.
struct ColumnMetric {
    index: usize,
    name: String,
    help: String,
    /// Only totals can be summed over several rows.
    is_total: bool,
    /// What a value is divided by to be in Prometheus's base unit.
    divisor: f64,
}

impl Exporter {
    pub fn scrape(&mut self, report: &Report) -> String {
        let mut samples = Samples::default();
        add_run(&mut samples, &report.run);

        let mut copies: HashMap<&str, usize> = HashMap::new();
        for plugin in &report.plugins {
            let copy = copies.entry(&plugin.name).or_default();
            *copy += 1;
            let name = match *copy {
                1 => plugin.name.clone(),
                later => format!("{}_{later}", plugin.name),
            };
            self.add_plugin(&mut samples, &name, plugin);
        }
        samples.encode()
    }

    fn add_plugin(&mut self, samples: &mut Samples, name: &str, plugin: &PluginReport) {
        let is_up = matches!(plugin.status, Status::Ok | Status::CheckFailed);
        let help = "1 while the plugin gets every event";
        samples.add("plugin_up", help, vec![label("plugin", name)], is_up.into());

        for severity in [Severity::Info, Severity::Warning, Severity::Error] {
            let findings = plugin.findings.iter();
            let count = findings
                .filter(|finding| finding.severity == severity)
                .count();
            let labels = vec![label("plugin", name), label("severity", severity.name())];
            let help = "The plugin's current findings";
            samples.add("findings", help, labels, count as f64);
        }

        let mut folded_rows = 0;
        for table in &plugin.tables {
            let prefix = identifier(&format!("{name}_{}", table.name));
            folded_rows += self.add_table(samples, &prefix, table);
            self.add_gpus(samples, table);
        }
        let labels = vec![label("plugin", name)];
        let help = "Rows that lack series of their own";
        samples.add("folded_rows", help, labels, folded_rows as f64);
    }

    /// A table knows a GPU by a number that holds only within its report. This says which GPU that is.
    fn add_gpus(&mut self, samples: &mut Samples, table: &Table) {
        const METRIC: &str = "gpu_info";
        for row in table.named_rows() {
            let known = |name| {
                let cell = row.cell(name).filter(|cell| **cell != Cell::Null)?;
                Some(label(name, &cell.to_string()))
            };
            let Some(labels) = GPU_COLUMNS.into_iter().map(known).collect() else {
                continue;
            };
            let series = Series {
                metric: METRIC.into(),
                labels,
            };
            let fits = admit(&mut self.series, &series, MAX_SERIES);
            if fits {
                let help = "The machine and the GPU that the label device stands for";
                samples.add(METRIC, help, series.labels, 1.0);
            }
        }
    }

    /// Returns how many rows went past a limit.
    fn add_table(&mut self, samples: &mut Samples, prefix: &str, table: &Table) -> usize {
        let keys = table.key_columns();
        let names = label_names(table);
        let metrics = column_metrics(prefix, table);
        let other: Labels = names.iter().map(|name| label(name, OTHER)).collect();

        let mut folded_rows = 0;
        for (position, row) in table.rows.iter().enumerate() {
            let mut labels = Labels::new();
            for (name, &key) in names.iter().zip(&keys) {
                labels.push(label(name, &row[key].to_string()));
            }
            if keys.is_empty() {
                labels.push(label(&names[0], &position.to_string()));
            }

            let has_own_series = self.admit_row(prefix, &labels);
            if has_own_series {
                let all_fit = self.add_row(samples, row, &labels, metrics.iter());
                folded_rows += usize::from(!all_fit);
            } else {
                let totals = metrics.iter().filter(|metric| metric.is_total);
                self.add_row(samples, row, &other, totals);
                folded_rows += 1;
            }
        }
        folded_rows
    }

    fn admit_row(&mut self, prefix: &str, labels: &Labels) -> bool {
        // Once the series are used up, a plugin must not be able to fill memory with new tables.
        let is_new_table = !self.rows_by_table.contains_key(prefix);
        if is_new_table && self.series.len() >= MAX_SERIES {
            return false;
        }
        let rows = self.rows_by_table.entry(prefix.to_owned()).or_default();
        admit(rows, labels, MAX_ROWS)
    }

    /// Returns whether there was room for all of the row's series.
    fn add_row<'a>(
        &mut self,
        samples: &mut Samples,
        row: &[Cell],
        labels: &Labels,
        metrics: impl Iterator<Item = &'a ColumnMetric>,
    ) -> bool {
        let mut all_fit = true;
        for metric in metrics {
            let Some(value) = row[metric.index].number() else {
                continue;
            };
            let series = Series {
                metric: metric.name.clone(),
                labels: labels.clone(),
            };
            let fits = admit(&mut self.series, &series, MAX_SERIES);
            if fits {
                let value = value / metric.divisor;
                samples.add(&metric.name, &metric.help, series.labels, value);
            }
            all_fit &= fits;
        }
        all_fit
    }
}

fn add_run(samples: &mut Samples, run: &RunSummary) {
    let lost = run.lost_events as f64;
    samples.add("lost_events_total", "Events that were lost", vec![], lost);

    let help = "1 while no event is known to be lost, unseen, untimed or unjoined";
    samples.add("complete", help, vec![], run.complete.into());
    for spot in &run.blind_spots {
        let help = "1 for each thing that could not be seen, timed, joined or kept apart";
        samples.add("blind_spot", help, vec![label("code", &spot.code)], 1.0);
    }

    let seconds = run.duration_ns as f64 / 1e9;
    let help = "The time that the report covers";
    samples.add("run_seconds", help, vec![], seconds);

    for (kind, &count) in &run.events {
        let labels = vec![label("kind", kind)];
        let help = "Events before any filter";
        samples.add("events_total", help, labels, count as f64);
    }
    for status in ProcessStatus::ALL {
        let processes = run.processes.iter();
        let count = processes.filter(|process| process.status == status).count();
        let labels = vec![label("status", status.name())];
        samples.add("processes", "Processes of the app", labels, count as f64);
    }
}

fn column_metrics(prefix: &str, table: &Table) -> Vec<ColumnMetric> {
    let mut metrics = Vec::new();
    for (index, column) in table.columns.iter().enumerate() {
        if !column.role.is_number() {
            continue;
        }
        let is_time = column.unit == Unit::Nanoseconds;
        metrics.push(ColumnMetric {
            index,
            name: metric_name(prefix, column),
            help: format!("The column {}", identifier(&column.name)),
            is_total: column.role == Role::Total,
            divisor: if is_time { 1e9 } else { 1.0 },
        });
    }
    metrics
}

/// Adds `item` to `known` if there is room. Returns whether it is in there now.
fn admit<T: Clone + Eq + Hash>(known: &mut HashSet<T>, item: &T, limit: usize) -> bool {
    if known.contains(item) {
        return true;
    }
    let has_room = known.len() < limit;
    if has_room {
        known.insert(item.clone());
    }
    has_room
}
