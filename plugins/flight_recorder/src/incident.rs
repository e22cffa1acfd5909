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
}

/// The unfinished launches of one kernel from one place.
pub struct Suspect {
    pub kernel: UnfinishedKernel,
    pub launches: u64,
}

impl Incident {
    pub fn new(alarm: Alarm, pid: Option<u32>, file: String, unfinished: &Unfinished) -> Incident {
        let mut kernels = unfinished.at(alarm.process, alarm.time);
        match alarm.trigger {
            // A record without times shows that the kernel was on the GPU's queue; a bare launch may have failed.
            Trigger::Stall => kernels.sort_by_key(|kernel| kernel.stream.is_none()),
            // After a fault the good kernels lose their times too, but those that a sync followed are less likely.
            Trigger::Fault(..) | Trigger::Death { .. } => {
                kernels.reverse();
                kernels.sort_by_key(|kernel| unfinished.was_followed_by_sync(kernel));
            }
            Trigger::SlowRange(_) | Trigger::Error(_) => kernels.clear(),
        }
        Incident {
            alarm,
            pid,
            file,
            suspects: gather(kernels),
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
                format!("{}, {meaning}.{}", describe_call(call), self.blame(call))
            }
            Trigger::Stall => {
                let oldest = self.name_suspects("Its oldest unfinished kernel is", 1);
                format!("{process} stalled.{oldest}")
            }
            Trigger::Death { reason } => {
                let newest =
                    self.name_suspects("Not known to have finished, newest first:", NAMED_IN_TEXT);
                format!("{process} died: {reason}.{newest}")
            }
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
            Trigger::Stall => {
                if let Some(Suspect { kernel, .. }) = self.suspects.first() {
                    finding.evidence("kernel", &*kernel.name, Unit::None);
                    finding.evidence("range", kernel.range.as_deref(), Unit::None);
                    finding.evidence("line", kernel.line.as_deref(), Unit::None);
                }
            }
            Trigger::Death { .. } => {}
        }
    }

    /// Says what is known of a fault's cause.
    ///
    /// The host runs ahead of the GPU, so the newest kernels are no likelier than the rest. Suspects are therefore
    /// named all together or not at all.
    fn blame(&self, call: &FailedCall) -> String {
        if self.suspects.len() == 1 {
            return self.name_suspects("The only unfinished kernel is", 1);
        }
        let rerun = format!("find the kernel and its line with `{RERUN}`");
        let is_launch = CallCategory::of(&call.function) == CallCategory::Launch;
        // A graph's launch stands for many kernels, whether or not it blocks.
        let launches_one_kernel = is_launch && !call.function.contains("Graph");
        if launches_one_kernel && !self.suspects.is_empty() {
            let newest = self.name_suspects("If CUDA_LAUNCH_BLOCKING=1 was set, the cause is", 1);
            return format!("{newest} If not, {rerun}.");
        }
        let suspects = if self.suspects.len() <= NAMED_IN_TEXT {
            self.name_suspects("It came from one of these:", NAMED_IN_TEXT)
        } else {
            " Any kernel that was still queued may have caused it.".into()
        };
        format!("{suspects} CUDA reports a fault late, so {rerun}.")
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
