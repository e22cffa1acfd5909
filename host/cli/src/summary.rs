//! The `run` part of a report. It follows from the batches alone, so a replay gives the same.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use cuhost_events::enums::{coverage_state, process_status};
use cuhost_events::kinds::{anomaly, app_exit, coverage, loss, notice, process};
use cuhost_events::{Batch, ColumnId, Enumeration, KindId, Projection, Subscription, Table};
use cuhost_report::{Cost, Loss, ProcessSummary, Report, RunSummary};
use cuhost_runtime::Outcome;

/// An app can raise any number of notices; no more notes than this are kept.
const MAX_NOTES: usize = 100;

#[derive(Clone)]
pub struct Summary {
    /// What the plugins use; only that is worth a note where it is unavailable.
    used: (Subscription, Projection),
    began: Instant,
    processes: BTreeMap<u64, ProcessSummary>,
    exit_code: Option<i32>,
    notes: Vec<String>,
    /// Kinds and columns, by the reason that they are unavailable.
    unavailable: BTreeMap<String, BTreeSet<String>>,
    /// These start again with each capture window.
    counts: Counts,
    pub window: Option<u32>,
    pub steps: Option<u64>,
    pub recording_bytes: Option<u64>,
}

#[derive(Clone, Default)]
struct Counts {
    start: u64,
    end: u64,
    events: BTreeMap<KindId, u64>,
    /// By kind and cause.
    losses: BTreeMap<(Option<String>, String), u64>,
    anomalies: BTreeMap<String, u64>,
}

impl Summary {
    pub fn new(subscription: Subscription, projection: Projection) -> Self {
        Summary {
            used: (subscription, projection),
            began: Instant::now(),
            processes: BTreeMap::new(),
            exit_code: None,
            notes: Vec::new(),
            unavailable: BTreeMap::new(),
            counts: Counts::default(),
            window: None,
            steps: None,
            recording_bytes: None,
        }
    }

    pub fn begin_window(&mut self, index: u32, time: u64) {
        if index > 1 {
            self.counts = Counts::default();
        }
        (self.window, self.counts.start) = (Some(index), time);
    }

    pub fn note(&mut self, text: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    /// Counts the events of a batch that the plugins get.
    pub fn count(&mut self, batch: &Batch) {
        self.counts.end = self.counts.end.max(batch.watermark);
        for table in batch.tables().filter(|table| !table.kind().always_passes()) {
            *self.counts.events.entry(table.kind()).or_default() += table.rows() as u64;
        }
    }

    /// Reads the rows that describe the run.
    pub fn observe(&mut self, batch: &Batch) {
        let text = |column, row| batch.text(column, row).map(|text| text.to_string());
        for (table, row) in rows(batch, process::KIND) {
            let status = table
                .get(process::STATUS, row)
                .unwrap_or(process_status::RUNNING);
            let seen = ProcessSummary {
                pid: table.get(process::PID, row).unwrap_or(0),
                host: text(process::HOST, row).unwrap_or_default(),
                rank: table.get(process::RANK, row),
                name: text(process::NAME, row).unwrap_or_default(),
                status: Enumeration::named("ProcessStatus")
                    .and_then(|e| e.name_of(status))
                    .unwrap_or("partial")
                    .into(),
                reason: text(process::REASON, row),
            };
            self.processes
                .insert(table.get(process::ID, row).unwrap_or(0), seen);
        }
        for (table, row) in rows(batch, app_exit::KIND) {
            // Of several ranks, the first that failed speaks for the job.
            let code = table.get(app_exit::CODE, row).map(|code| code as i32);
            self.exit_code = self.exit_code.filter(|&earlier| earlier != 0).or(code);
        }
        for (table, row) in rows(batch, loss::KIND) {
            let key = (
                text(loss::SUBJECT, row),
                text(loss::CAUSE, row).unwrap_or_default(),
            );
            add(
                self.counts.losses.entry(key).or_default(),
                table.get(loss::COUNT, row),
            );
        }
        for (table, row) in rows(batch, anomaly::KIND) {
            let name = text(anomaly::NAME, row).unwrap_or_default();
            add(
                self.counts.anomalies.entry(name).or_default(),
                table.get(anomaly::COUNT, row),
            );
        }
        for (_, row) in rows(batch, notice::KIND) {
            self.note(text(notice::TEXT, row).unwrap_or_default());
        }
        for (table, row) in rows(batch, coverage::KIND) {
            let subject = text(coverage::SUBJECT, row).unwrap_or_default();
            let wanted = table.get(coverage::STATE, row) == Some(coverage_state::UNAVAILABLE)
                && self.uses(&subject);
            if wanted && self.unavailable.len() < MAX_NOTES {
                self.unavailable
                    .entry(text(coverage::REASON, row).unwrap_or_default())
                    .or_default()
                    .insert(subject);
            }
        }
    }

    fn uses(&self, subject: &str) -> bool {
        let (subscription, projection) = &self.used;
        match ColumnId::named(subject) {
            Some(column) => {
                subscription.kinds.contains_key(column.kind.name()) && projection.has(column)
            }
            None => subscription.kinds.contains_key(subject),
        }
    }

    /// No more batches come, so a process that is still running ended early.
    pub fn end(&mut self) {
        for process in self
            .processes
            .values_mut()
            .filter(|process| process.status == "running")
        {
            (process.status, process.reason) = (
                "partial".into(),
                Some("the recording ends before it does".into()),
            );
        }
    }

    pub fn report(&self, outcomes: Vec<Outcome>) -> Report {
        let listed = self.counts.losses.iter();
        let mut losses: Vec<Loss> = listed
            .map(|((kind, cause), &count)| Loss {
                kind: kind.clone(),
                cause: cause.clone(),
                count,
            })
            .collect();
        for Outcome {
            report, dropped, ..
        } in outcomes.iter().filter(|outcome| outcome.dropped > 0)
        {
            losses.push(Loss {
                kind: None,
                cause: format!("the spool of {} was full (--max-spool)", report.name),
                count: *dropped,
            });
        }
        let unavailable = self.unavailable.iter().map(|(reason, subjects)| {
            format!(
                "{} unavailable: {reason}",
                Vec::from_iter(subjects.iter().map(String::as_str)).join(", ")
            )
        });
        let ended_early = self
            .processes
            .values()
            .any(|process| !["running", "complete"].contains(&process.status.as_str()));
        let events = &self.counts.events;
        let run = RunSummary {
            exit_code: self.exit_code,
            complete: losses.is_empty() && !ended_early,
            lost_events: losses
                .iter()
                .fold(0, |total, loss| loss.count.saturating_add(total)),
            duration_ns: self.counts.end.saturating_sub(self.counts.start),
            window: self.window,
            steps: self.steps,
            processes: self.processes.values().cloned().collect(),
            events: events
                .iter()
                .map(|(kind, rows)| (kind.name().into(), *rows))
                .collect(),
            losses,
            anomalies: self.counts.anomalies.clone(),
            notes: self.notes.iter().cloned().chain(unavailable).collect(),
            cost: Cost {
                events: events
                    .iter()
                    .filter(|(kind, _)| kind.parent().is_none())
                    .map(|(_, rows)| rows)
                    .sum(),
                wall_ns: self.began.elapsed().as_nanos() as u64,
                peak_memory_bytes: peak_memory_bytes(),
                recording_bytes: self.recording_bytes,
                plugins: outcomes
                    .iter()
                    .map(|outcome| outcome.cost.clone())
                    .collect(),
            },
        };
        Report {
            run,
            plugins: outcomes.into_iter().map(|outcome| outcome.report).collect(),
        }
    }
}

pub fn rows(batch: &Batch, kind: KindId) -> impl Iterator<Item = (&Table, usize)> {
    batch
        .table(kind)
        .into_iter()
        .flat_map(|table| (0..table.rows()).map(move |row| (table, row)))
}

fn add(total: &mut u64, count: Option<u64>) {
    *total = total.saturating_add(count.unwrap_or(0));
}

/// Known on Linux only.
fn peak_memory_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?
        .trim()
        .strip_suffix(" kB")?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}
