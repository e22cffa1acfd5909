//! An alarm with its suspects, in words.

use std::time::Duration;

use cuhost_sdk::prelude::*;

use crate::triggers::{Alarm, Trigger, fault_name};
use crate::unfinished::{Kernel, Unfinished};

const MAX_SUSPECTS: usize = 20;
const NAMED_IN_TEXT: usize = 3;

pub struct Incident {
    pub alarm: Alarm,
    pub pid: Option<u32>,
    pub file: String,
    /// The likeliest first, each with how many launches of it are unfinished.
    pub suspects: Vec<(Kernel, u64)>,
}

impl Incident {
    pub fn new(alarm: Alarm, pid: Option<u32>, file: String, unfinished: &Unfinished) -> Incident {
        let mut kernels = unfinished.at(alarm.process, alarm.time);
        match alarm.trigger.code() {
            // A record without times shows that the kernel was on the GPU's queue; a bare launch may have failed.
            "stall" => kernels.sort_by_key(|kernel| kernel.stream.is_none()),
            // After a fault the good kernels lose their times too, but those that a sync followed are less likely.
            "fault" | "death" => {
                kernels.sort_by_key(|kernel| unfinished.is_unconfirmed(kernel));
                kernels.reverse();
            }
            _ => kernels.clear(),
        }
        let mut suspects: Vec<(Kernel, u64)> = Vec::new();
        for kernel in kernels {
            let same = |other: &Kernel| {
                (&other.name, &other.range, &other.line)
                    == (&kernel.name, &kernel.range, &kernel.line)
            };
            match suspects.iter().position(|(other, _)| same(other)) {
                Some(known) => suspects[known].1 += 1,
                None if suspects.len() < MAX_SUSPECTS => suspects.push((kernel, 1)),
                None => {}
            }
        }
        Incident {
            alarm,
            pid,
            file,
            suspects,
        }
    }

    pub fn text(&self) -> String {
        let process = self
            .pid
            .map_or("The app".into(), |pid| format!("Process {pid}"));
        let named = |count| {
            Vec::from_iter(
                self.suspects
                    .iter()
                    .take(count)
                    .map(|(kernel, _)| describe(kernel)),
            )
            .join("; ")
        };
        let listed = |lead: &str, count| match self.suspects.is_empty() {
            true => String::new(),
            false => format!(" {lead} {}.", named(count)),
        };
        let what = match &self.alarm.trigger {
            Trigger::SlowRange {
                name,
                ns,
                median_ns,
            } => {
                let [took, median] = [*ns, *median_ns].map(Duration::from_nanos);
                format!("`{name}` took {took:.1?}, against a median of {median:.1?}.")
            }
            Trigger::Error { call, code, line } => {
                let at = line
                    .as_ref()
                    .map(|line| format!(" at {line}"))
                    .unwrap_or_default();
                let meaning = fault_name(*code)
                    .map(|name| format!(", {name}"))
                    .unwrap_or_default();
                format!(
                    "{call}{at} returned error {code}{meaning}.{}",
                    listed("Candidates, newest first:", NAMED_IN_TEXT)
                )
            }
            Trigger::Stall => format!(
                "{process} stalled.{}",
                listed("Its oldest unfinished kernel is", 1)
            ),
            Trigger::Death { reason } => {
                format!(
                    "{process} died: {reason}.{}",
                    listed("Not known to have finished, newest first:", NAMED_IN_TEXT)
                )
            }
        };
        format!(
            "{what} The time before it is in the output folder, as {}.",
            self.file
        )
    }

    pub fn add_finding(&self, report: &mut Report) {
        let finding = report.finding(Severity::Warning, self.alarm.trigger.code(), self.text());
        finding
            .evidence("time_ns", self.alarm.time, Unit::Nanoseconds)
            .evidence("file", &self.file, Unit::None);
        match &self.alarm.trigger {
            Trigger::SlowRange {
                name,
                ns,
                median_ns,
            } => {
                finding
                    .evidence("range", name, Unit::None)
                    .evidence("duration_ns", *ns, Unit::Nanoseconds)
                    .evidence("median_ns", *median_ns, Unit::Nanoseconds);
            }
            Trigger::Error { call, code, .. } => {
                finding
                    .evidence("call", call, Unit::None)
                    .evidence("error", *code, Unit::None);
            }
            Trigger::Stall => {
                let oldest = self.suspects.first().map(|(kernel, _)| kernel);
                finding
                    .evidence("kernel", oldest.map(|kernel| &*kernel.name), Unit::None)
                    .evidence(
                        "range",
                        oldest.and_then(|kernel| kernel.range.as_deref()),
                        Unit::None,
                    )
                    .evidence(
                        "line",
                        oldest.and_then(|kernel| kernel.line.as_deref()),
                        Unit::None,
                    );
            }
            Trigger::Death { .. } => {}
        }
    }
}

fn describe(kernel: &Kernel) -> String {
    let mut text = format!("`{}`", kernel.name);
    text.extend(kernel.range.as_ref().map(|range| format!(" in `{range}`")));
    text.extend(kernel.line.as_ref().map(|line| format!(" at {line}")));
    text
}
