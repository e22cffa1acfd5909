//! What makes the recorder write.

use std::collections::HashSet;
use std::time::Duration;

use cuhost_sdk::events::{ProcessStatus, Range};
use cuhost_sdk::prelude::*;
use wildmatch::WildMatch;

/// A range is judged once it has run this often.
const RUNS_TO_LEARN: u64 = 20;
/// The driver shutting down, a probe for a symbol, and "not ready": programs meet these as a matter of course.
const HARMLESS_ERRORS: [u32; 3] = [4, 500, 600];

pub enum Trigger {
    SlowRange {
        name: String,
        ns: u64,
        median_ns: u64,
    },
    Error {
        call: String,
        code: u32,
        line: Option<String>,
    },
    Stall,
    Death {
        reason: String,
    },
}

impl Trigger {
    pub fn code(&self) -> &'static str {
        match self {
            Trigger::SlowRange { .. } => "slow_range",
            Trigger::Error { code, .. } if fault_name(*code).is_some() => "fault",
            Trigger::Error { .. } => "cuda_error",
            Trigger::Stall => "stall",
            Trigger::Death { .. } => "death",
        }
    }
}

/// The errors that a running kernel causes. The driver and the runtime number them alike.
pub fn fault_name(code: u32) -> Option<&'static str> {
    Some(match code {
        214 => "an uncorrectable ECC error",
        220 => "an uncorrectable NVLink error",
        700 => "an illegal address",
        702 => "a launch timeout",
        710 => "a device-side assert",
        714 => "a stack error",
        715 => "an illegal instruction",
        716 => "a misaligned address",
        717 => "an invalid address space",
        718 => "an invalid program counter",
        719 => "a launch failure",
        _ => return None,
    })
}

pub struct Alarm {
    pub trigger: Trigger,
    pub process: Option<u64>,
    pub time: u64,
}

#[derive(Default)]
pub struct Triggers {
    /// With none, outermost ranges are watched.
    ranges: Vec<WildMatch>,
    factor: f64,
    min_excess: Duration,
    history: ByName<History>,
    /// A fault comes back from every later call of its process.
    errors: HashSet<(u64, u32)>,
    dead: HashSet<u64>,
}

#[derive(Default)]
struct History {
    matches: Option<bool>,
    durations: Durations,
}

impl Triggers {
    pub fn describe(manifest: &mut Manifest) {
        manifest
            .option(
                "range",
                None,
                "a glob of ranges to watch for slow runs; repeatable [default: the outermost]",
            )
            .option(
                "factor",
                Some("3"),
                "a run is slow at this many times the range's 90th percentile",
            )
            .option(
                "min_excess",
                Some("10ms"),
                "and at least this much over its median",
            );
    }

    pub fn new(setup: &Setup) -> Result<Triggers> {
        let factor: f64 = setup.option("factor")?;
        if !(1.0..).contains(&factor) {
            return Err("--opt factor takes a number of at least 1".into());
        }
        let min_excess = setup.option::<humantime::Duration>("min_excess")?.into();
        let ranges = setup
            .values("range")
            .iter()
            .map(|glob| WildMatch::new(glob))
            .collect();
        Ok(Triggers {
            ranges,
            factor,
            min_excess,
            ..Triggers::default()
        })
    }

    pub fn read(&mut self, batch: &Batch) -> Vec<Alarm> {
        let mut alarms = Vec::new();
        let mut raise = |trigger, process, time| {
            alarms.push(Alarm {
                trigger,
                process: Some(process),
                time,
            })
        };
        for range in batch.ranges().filter(|range| !range.unfinished()) {
            if let Some(trigger) = self.judge(range) {
                raise(trigger, range.process(), range.end());
            }
        }
        for call in batch.api_calls() {
            let Some(code) = call
                .result()
                .filter(|code| *code != 0 && !HARMLESS_ERRORS.contains(code))
            else {
                continue;
            };
            if self.errors.insert((call.process(), code)) {
                let line = call.line().map(|line| line.to_string());
                let time = call.end().unwrap_or(call.start());
                raise(
                    Trigger::Error {
                        call: call.name().to_string(),
                        code,
                        line,
                    },
                    call.process(),
                    time,
                );
            }
        }
        batch
            .stalls()
            .for_each(|stall| raise(Trigger::Stall, stall.process(), stall.time()));
        for process in batch
            .processes()
            .filter(|process| process.status() == ProcessStatus::PARTIAL)
        {
            if let Some(end) = process.end().filter(|_| self.dead.insert(process.id())) {
                let reason = process
                    .reason()
                    .map_or("it ended without a flush".into(), |reason| {
                        reason.to_string()
                    });
                raise(Trigger::Death { reason }, process.id(), end);
            }
        }
        alarms
    }

    fn judge(&mut self, range: Range) -> Option<Trigger> {
        if self.ranges.is_empty() && range.scope().is_some() {
            return None;
        }
        let history = self.history.entry(range.name());
        let matches =
            || self.ranges.is_empty() || self.ranges.iter().any(|glob| glob.matches(&range.name()));
        if !*history.matches.get_or_insert_with(matches) {
            return None;
        }
        let (durations, ns) = (&mut history.durations, range.duration());
        let excess = |usual: u64| Duration::from_nanos(ns.saturating_sub(usual));
        let mut trigger = None;
        if durations.count() >= RUNS_TO_LEARN && excess(durations.min()?) >= self.min_excess {
            let median_ns = durations.quantile(0.5)?;
            if ns as f64 > self.factor * durations.quantile(0.9)? as f64
                && excess(median_ns) >= self.min_excess
            {
                trigger = Some(Trigger::SlowRange {
                    name: range.name().to_string(),
                    ns,
                    median_ns,
                });
            }
        }
        durations.add(ns);
        trigger
    }
}
