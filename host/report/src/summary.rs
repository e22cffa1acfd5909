//! The sentences about a run that every format shares. They are not yet escaped.

use std::collections::BTreeMap;

use crate::units::{self, bytes, counted, duration};
use crate::{Finding, PluginReport, ProcessSummary, RunSummary, Severity, Status};

/// Processes with one status and reason share a sentence, which names this many.
const NAMED_PROCESSES: usize = 4;

pub(crate) struct Remark {
    pub severity: Severity,
    pub text: String,
}

/// What a reader must know before trusting the tables.
pub(crate) fn remarks(run: &RunSummary) -> Vec<Remark> {
    let mut warnings = Vec::new();
    let running = run
        .processes
        .iter()
        .any(|process| process.status == "running");
    if run.lost_events > 0 {
        warnings.push(format!("the report is incomplete: {}", losses(run)));
    } else if !run.complete && !running {
        warnings.push("the report is incomplete".to_owned());
    }
    warnings.extend(troubled_processes(run));
    let anomalies: Vec<String> = (run.anomalies.iter().filter(|(_, count)| **count > 0))
        .map(|(name, count)| counted(*count, name, name).replace('_', " "))
        .collect();
    let anomalies = (!anomalies.is_empty()).then(|| format!("anomalies: {}", anomalies.join(", ")));
    let notes = run.notes.iter().cloned().chain(anomalies);
    (warnings.into_iter().map(|text| Remark {
        severity: Severity::Warning,
        text,
    }))
    .chain(notes.map(|text| Remark {
        severity: Severity::Info,
        text,
    }))
    .collect()
}

fn losses(run: &RunSummary) -> String {
    let total = counted(run.lost_events, "event was lost", "events were lost");
    let parts: Vec<String> = (run.losses.iter())
        .map(|loss| {
            let kind = loss.kind.as_deref().unwrap_or("of any kind");
            format!("{}: {}", counted(loss.count, kind, kind), loss.cause)
        })
        .collect();
    if parts.is_empty() {
        total
    } else {
        format!("{total} ({})", parts.join("; "))
    }
}

fn troubled_processes(run: &RunSummary) -> Vec<String> {
    let several_hosts = run
        .processes
        .iter()
        .any(|process| process.host != run.processes[0].host);
    let describe = |process: &&ProcessSummary| {
        let rank = process
            .rank
            .map(|rank| format!(", rank {rank}"))
            .unwrap_or_default();
        let host = if several_hosts {
            format!(" on {}", process.host)
        } else {
            String::new()
        };
        format!("{} (pid {}{rank}{host})", process.name, process.pid)
    };
    let mut groups: BTreeMap<_, Vec<&ProcessSummary>> = BTreeMap::new();
    for process in run
        .processes
        .iter()
        .filter(|process| !matches!(process.status.as_str(), "complete" | "running"))
    {
        groups
            .entry((&process.status, &process.reason))
            .or_default()
            .push(process);
    }
    (groups.into_iter())
        .map(|((status, reason), processes)| {
            let named: Vec<String> = processes
                .iter()
                .take(NAMED_PROCESSES)
                .map(describe)
                .collect();
            let more = match processes.len() - named.len() {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            let verb = if processes.len() == 1 { "is" } else { "are" };
            let reason = reason
                .as_ref()
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default();
            format!(
                "{}{more} {verb} {}{reason}",
                named.join(", "),
                status.replace('_', " ")
            )
        })
        .collect()
}

/// What the report covers: `2.31 s, 4 processes, 20 steps, exit status 1`.
pub(crate) fn extent(run: &RunSummary) -> String {
    let parts = [
        run.window.map(|window| format!("window {window}")),
        Some(duration(run.duration_ns as f64)),
        Some(counted(run.processes.len() as u64, "process", "processes")),
        run.steps.map(|steps| counted(steps, "step", "steps")),
        run.exit_code
            .filter(|&code| code != 0)
            .map(|code| format!("exit status {code}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// What cuhost handled and spent: `302,500 events, 0 lost; kernel_stats 4.1 ms`.
pub(crate) fn cost(run: &RunSummary) -> String {
    let events = format!(
        "{}, {}",
        counted(run.cost.events, "event", "events"),
        counted(run.lost_events, "lost", "lost")
    );
    let plugins: Vec<String> = (run.cost.plugins.iter())
        .map(|plugin| match plugin.spooled_bytes {
            0 => format!("{} {}", plugin.name, duration(plugin.time_ns as f64)),
            spooled => format!(
                "{} {} ({} spooled)",
                plugin.name,
                duration(plugin.time_ns as f64),
                bytes(spooled)
            ),
        })
        .collect();
    let plugins = (!plugins.is_empty()).then(|| plugins.join(", "));
    let recorded = run
        .cost
        .recording_bytes
        .map(|size| format!("{} recorded", bytes(size)));
    [Some(events), plugins, recorded]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("; ")
}

/// Why a plugin's tables are cut short, with any backtrace on the following lines.
pub(crate) fn failure(plugin: &PluginReport) -> Option<String> {
    let what = match plugin.status {
        Status::Ok | Status::CheckFailed => return None,
        Status::Failed if plugin.tables.is_empty() => "failed",
        Status::Failed => "failed, so its tables are the last good ones",
        Status::FilterFailed => "saw only part of the run",
    };
    let why = plugin
        .error
        .as_ref()
        .map(|error| format!(": {error}"))
        .unwrap_or_default();
    Some(format!("{} {} {what}{why}", plugin.name, plugin.version))
}

/// A finding's evidence as names and values in human units.
pub(crate) fn evidence(finding: &Finding) -> impl Iterator<Item = (String, String)> {
    finding.evidence.iter().map(|evidence| {
        (
            units::without_unit(&evidence.name, evidence.unit).replace('_', " "),
            units::cell(&evidence.value, evidence.unit),
        )
    })
}
