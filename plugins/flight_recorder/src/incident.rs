//! An alarm with its suspects, in words.

use std::time::Duration;

use cuhost_sdk::prelude::*;
use cuhost_sdk::short_kernel_name;

use crate::alarm::{Alarm, FailedCall, Trigger};
use crate::unfinished::{Unfinished, UnfinishedKernel};

const MAX_SUSPECTS: usize = 20;
const NAMED_IN_TEXT: usize = 3;

/// A longer name is shortened in a sentence. The table has it whole.
const LONGEST_NAME_IN_TEXT: usize = 80;

/// With blocking launches, a fault is returned by the launch that caused it.
const RERUN: &str = "CUDA_LAUNCH_BLOCKING=1 cuhost --plugin flight_recorder \
                     --opt functions='cuLaunch*' --python-lines -- COMMAND";

pub struct Incident {
    pub alarm: Alarm,
    pub pid: Option<u32>,
    /// The name of its trace.
    pub file: String,
    /// The likeliest first.
    pub suspects: Vec<Suspect>,
    /// How many unfinished launches did not fit in `suspects`.
    unlisted: u64,
    /// Whether every suspect was launched with `CUDA_LAUNCH_BLOCKING=1`.
    is_blocking: bool,
}

/// The unfinished launches of one kernel from one place.
pub struct Suspect {
    pub kernel: UnfinishedKernel,
    pub launches: u64,
}

impl Incident {
    pub fn new(alarm: Alarm, pid: Option<u32>, file: String, unfinished: &Unfinished) -> Incident {
        let mut kernels = unfinished.at(alarm.process, alarm.time);
        let is_blocking = kernels
            .iter()
            .all(|kernel| unfinished.is_blocking(kernel.process));
        if is_blocking && matches!(alarm.trigger, Trigger::Fault(..)) {
            drop_refused_launches(&mut kernels);
        }
        match alarm.trigger {
            // A record without times shows that the kernel was on the GPU's queue; a bare launch may have failed.
            Trigger::Stall => kernels.sort_by_key(|kernel| kernel.stream.is_none()),
            // All that was queued behind the cause is unfinished too, so the oldest come first. Good kernels before it
            // can lose their times as well, but those that a sync followed are less likely.
            Trigger::Fault(..) => {
                kernels.sort_by_key(|kernel| unfinished.was_followed_by_sync(kernel))
            }
            Trigger::Death { .. } => {
                kernels.reverse();
                kernels.sort_by_key(|kernel| unfinished.was_followed_by_sync(kernel));
            }
            Trigger::SlowRange(_) | Trigger::Error(_) => kernels.clear(),
        }

        let launches = kernels.len() as u64;
        let suspects = gather(kernels);
        let listed: u64 = suspects.iter().map(|suspect| suspect.launches).sum();
        Incident {
            alarm,
            pid,
            file,
            suspects,
            unlisted: launches - listed,
            is_blocking,
        }
    }

    pub fn text(&self) -> String {
        let process = match self.pid {
            Some(pid) => format!("Process {pid}"),
            None => "The app".into(),
        };
        let what = match &self.alarm.trigger {
            Trigger::SlowRange(range) => {
                let took = Duration::from_nanos(range.ns);
                let median = Duration::from_nanos(range.median_ns);
                format!(
                    "`{}` took {took:.1?}, against a median of {median:.1?}.",
                    range.name
                )
            }
            Trigger::Error(call) => format!("{}.", describe_call(call)),
            Trigger::Fault(call, meaning) => {
                format!("{}, {meaning}.{}", describe_call(call), self.blame())
            }
            Trigger::Stall => {
                let oldest = self.name_suspects("Its oldest unfinished kernel is", 1);
                format!("{process} stalled.{oldest}")
            }
            Trigger::Death { reason } => format!("{process} died: {reason}.{}", self.last_work()),
        };
        let file = &self.file;
        format!("{what} The time before it is in the output folder, as {file}.")
    }

    pub fn add_finding(&self, report: &mut Report) {
        let finding = report.finding(Severity::Warning, self.alarm.trigger.code(), self.text());
        finding.evidence("time_ns", self.alarm.time, Unit::Nanoseconds);
        finding.evidence("file", &self.file, Unit::None);
        match &self.alarm.trigger {
            Trigger::SlowRange(range) => {
                finding.evidence("range", &range.name, Unit::None);
                finding.evidence("duration_ns", range.ns, Unit::Nanoseconds);
                finding.evidence("median_ns", range.median_ns, Unit::Nanoseconds);
            }
            Trigger::Fault(call, _) | Trigger::Error(call) => {
                finding.evidence("call", &call.function, Unit::None);
                finding.evidence("error", call.error, Unit::None);
            }
            Trigger::Stall | Trigger::Death { .. } => {}
        }
        if let Some(kernel) = self.culprit() {
            finding.evidence("kernel", &*kernel.name, Unit::None);
            finding.evidence("range", kernel.range.as_deref(), Unit::None);
            finding.evidence("line", kernel.line.as_deref(), Unit::None);
        }
        if self.unlisted > 0 {
            finding.evidence("launches_not_listed", self.unlisted, Unit::Count);
        }
    }

    /// The one kernel that a stall or a fault comes down to, if there is one.
    fn culprit(&self) -> Option<&UnfinishedKernel> {
        let is_known = match self.alarm.trigger {
            Trigger::Stall => true,
            Trigger::Fault(..) => self.suspects.len() == 1,
            _ => false,
        };
        let first = self.suspects.first().filter(|_| is_known)?;
        Some(&first.kernel)
    }

    /// Says what is known of a fault's cause.
    ///
    /// The host runs ahead of the GPU, so most unfinished kernels never ran. Suspects are therefore named all together
    /// or not at all.
    fn blame(&self) -> String {
        if self.suspects.len() == 1 {
            let opening = if self.is_blocking {
                "Launches were blocking, so the cause is"
            } else {
                "The only unfinished kernel is"
            };
            return self.name_suspects(opening, 1);
        }
        let suspects = if self.suspects.len() <= NAMED_IN_TEXT {
            self.name_suspects("It came from one of these:", NAMED_IN_TEXT)
        } else {
            " Any kernel that was still queued may have caused it.".into()
        };
        let has_graph = self
            .suspects
            .iter()
            .any(|suspect| suspect.kernel.is_in_graph);
        let proviso = if has_graph {
            "turn CUDA graphs off, and "
        } else {
            ""
        };
        format!(
            "{suspects} CUDA reports a fault late, so {proviso}find the kernel and its line with `{RERUN}`."
        )
    }

    /// Says what a process was doing when it died.
    ///
    /// Where records came without times, it may have ended on a fault that a call that is not watched reported.
    fn last_work(&self) -> String {
        let has_untimed = self
            .suspects
            .iter()
            .any(|suspect| suspect.kernel.stream.is_some());
        if !has_untimed {
            return self.name_suspects("Not known to have finished, newest first:", NAMED_IN_TEXT);
        }
        if self.is_blocking && self.suspects.len() == 1 {
            return self.name_suspects(
                "Launches were blocking, and the one that did not finish is",
                1,
            );
        }
        let suspects = if self.suspects.len() <= NAMED_IN_TEXT {
            self.name_suspects("Not known to have finished, newest first:", NAMED_IN_TEXT)
        } else {
            " Its last kernels have no times.".into()
        };
        format!("{suspects} If a kernel faulted, find it and its line with `{RERUN}`.")
    }

    /// A sentence that names the first suspects, with a space before it, or nothing if there are none.
    fn name_suspects(&self, opening: &str, count: usize) -> String {
        if self.suspects.is_empty() {
            return String::new();
        }
        let first = self.suspects.iter().take(count);
        let names: Vec<String> = first
            .map(|suspect| describe_kernel(&suspect.kernel))
            .collect();
        format!(" {opening} {}.", names.join("; "))
    }
}

/// An app that ignores a fault goes on launching. The driver refuses those launches, so they never get a record.
fn drop_refused_launches(kernels: &mut Vec<UnfinishedKernel>) {
    let has_record = |kernel: &UnfinishedKernel| kernel.stream.is_some();
    if kernels.iter().any(has_record) {
        kernels.retain(has_record);
    }
}

/// Counts together the launches that have the same name and place.
fn gather(kernels: Vec<UnfinishedKernel>) -> Vec<Suspect> {
    let mut suspects: Vec<Suspect> = Vec::new();
    for kernel in kernels {
        let is_same = |Suspect { kernel: other, .. }: &Suspect| {
            other.name == kernel.name && other.range == kernel.range && other.line == kernel.line
        };
        if let Some(known) = suspects.iter().position(is_same) {
            suspects[known].launches += 1;
        } else if suspects.len() < MAX_SUSPECTS {
            suspects.push(Suspect {
                kernel,
                launches: 1,
            });
        }
    }
    suspects
}

fn describe_call(call: &FailedCall) -> String {
    let FailedCall {
        function,
        error,
        line,
    } = call;
    match line {
        Some(line) => format!("{function} at {line} returned error {error}"),
        None => format!("{function} returned error {error}"),
    }
}

fn describe_kernel(kernel: &UnfinishedKernel) -> String {
    let mut text = if kernel.name.len() > LONGEST_NAME_IN_TEXT {
        format!("`{}`", short_kernel_name(&kernel.name))
    } else {
        format!("`{}`", kernel.name)
    };
    if let Some(range) = &kernel.range {
        text += &format!(" in `{range}`");
    }
    if let Some(line) = &kernel.line {
        text += &format!(" at {line}");
    }
    text
}
