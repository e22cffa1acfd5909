//! Watches the events for what raises an alarm.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use cuhost_sdk::events::{ApiCall, AppExit, Process, ProcessStatus, Range};
use cuhost_sdk::prelude::*;
use cuhost_sdk::{Glob, Globs, OTHER_NAMES};

use crate::alarm::{Alarm, FailedCall, SlowRange, Trigger};

/// A range is judged once it has run this often.
const RUNS_TO_LEARN: u64 = 20;

/// Success, the driver shutting down, a probe for a symbol, and "not ready": programs meet these as a matter of course.
const HARMLESS_RESULTS: [u32; 4] = [0, 4, 500, 600];

#[derive(Default)]
pub struct Triggers {
    /// With none, outermost ranges are watched.
    watched_ranges: Globs,
    slowness: Slowness,
    range_names: Names,
    /// The durations of each watched range's earlier runs, by the number of its name.
    earlier_runs: HashMap<usize, Durations>,
    /// How many runs came under names past the limit.
    unjudged_runs: u64,
    /// By process and code. A fault comes back from every later call of its process, and is raised once.
    errors_raised: HashSet<(u64, u32)>,
    deaths_raised: HashSet<u64>,
}

/// What makes a run of a range slow.
#[derive(Clone, Copy, Default)]
struct Slowness {
    factor: f64,
    min_excess: Duration,
}

impl Triggers {
    pub fn describe(manifest: &mut Manifest) {
        manifest.option(
            "range",
            None,
            "a glob of ranges to watch for slow runs; repeatable [default: the outermost]",
        );
        manifest.option(
            "factor",
            Some("3"),
            "a run is slow at this many times the range's 90th percentile",
        );
        manifest.option(
            "min_excess",
            Some("10ms"),
            "and at least this much over its median",
        );
    }

    pub fn new(setup: &Setup) -> Result<Triggers> {
        let factor: f64 = setup.option("factor")?;
        if factor.is_nan() || factor < 1.0 {
            return Err("--opt factor takes a number of at least 1".into());
        }
        let min_excess = setup.option::<humantime::Duration>("min_excess")?.into();
        Ok(Triggers {
            watched_ranges: Globs::new(setup.values("range"), Glob::new),
            slowness: Slowness { factor, min_excess },
            ..Triggers::default()
        })
    }

    pub fn read(&mut self, batch: &Batch) -> Vec<Alarm> {
        let mut alarms = Vec::new();
        for range in batch.ranges() {
            alarms.extend(self.judge_range(range));
        }
        for call in batch.api_calls() {
            alarms.extend(self.judge_call(call));
        }
        for stall in batch.stalls() {
            alarms.push(Alarm {
                trigger: Trigger::Stall,
                process: Some(stall.process()),
                time: stall.time(),
            });
        }
        for process in batch.processes() {
            alarms.extend(self.judge_process(process));
        }
        alarms
    }

    /// Says which ranges were not watched, although the user may think so.
    pub fn report_unwatched(&self, report: &mut Report) {
        self.watched_ranges.report_misses(report, "range");
        if self.unjudged_runs > 0 {
            let text = "There are too many names of ranges to keep apart, so the later ones are not watched for \
                        slow runs. Join them with --range-name, or choose some with --opt range.";
            let finding = report.finding(Severity::Info, "too_many_names", text);
            finding.evidence("runs", self.unjudged_runs, Unit::Count);
        }
    }

    fn judge_range(&mut self, range: Range) -> Option<Alarm> {
        let is_watched = if self.watched_ranges.is_empty() {
            range.scope().is_none()
        } else {
            self.watched_ranges.matches(range.name())
        };
        if !is_watched || range.unfinished() {
            return None;
        }
        let name = self.range_names.number(range.name());
        if self.range_names.text(name) == OTHER_NAMES {
            self.unjudged_runs += 1;
            return None;
        }

        let ns = range.duration();
        let earlier = self.earlier_runs.entry(name).or_default();
        let exceeded_median = self.slowness.exceeded_median(ns, earlier);
        earlier.add(ns);
        let slow = SlowRange {
            median_ns: exceeded_median?,
            name: range.name().to_string(),
            ns,
        };
        Some(Alarm {
            trigger: Trigger::SlowRange(slow),
            process: Some(range.process()),
            time: range.end(),
        })
    }

    fn judge_call(&mut self, call: ApiCall) -> Option<Alarm> {
        let error = call
            .result()
            .filter(|result| !HARMLESS_RESULTS.contains(result))?;
        let is_new = self.errors_raised.insert((call.process(), error));
        if !is_new {
            return None;
        }
        let failed = FailedCall {
            function: call.name().to_string(),
            error,
            line: call.line().map(|line| line.to_string()),
        };
        Some(Alarm {
            trigger: Trigger::of_call(failed),
            process: Some(call.process()),
            time: call.end().unwrap_or(call.start()),
        })
    }

    fn judge_process(&mut self, process: Process) -> Option<Alarm> {
        if process.status() != ProcessStatus::PARTIAL {
            return None;
        }
        let time = process.end()?;
        let is_new = self.deaths_raised.insert(process.id());
        if !is_new {
            return None;
        }
        let reason = match process.reason() {
            Some(reason) => reason.to_string(),
            None => "it ended without a flush".into(),
        };
        Some(Alarm {
            trigger: Trigger::Death { reason },
            process: Some(process.id()),
            time,
        })
    }
}

impl Slowness {
    /// The median of the earlier runs, if a run of `ns` is slow beside them.
    fn exceeded_median(self, ns: u64, earlier: &Durations) -> Option<u64> {
        let is_far_above =
            |usual: u64| Duration::from_nanos(ns.saturating_sub(usual)) >= self.min_excess;
        // Quantiles are costly, and the minimum clears nearly every run without them.
        if earlier.count() < RUNS_TO_LEARN || !is_far_above(earlier.min()?) {
            return None;
        }
        let median_ns = earlier.quantile(0.5)?;
        let is_rare = ns as f64 > self.factor * earlier.quantile(0.9)? as f64;
        (is_rare && is_far_above(median_ns)).then_some(median_ns)
    }
}

/// The alarm for an app that ended with a status other than 0.
pub fn failed_exit(exit: AppExit) -> Option<Alarm> {
    let reason = match (exit.code(), exit.signal()) {
        (0, _) => return None,
        (_, Some(signal)) => format!("it was ended by signal {signal}"),
        (code, None) => format!("it exited with status {code}"),
    };
    Some(Alarm {
        trigger: Trigger::Death { reason },
        process: None,
        time: exit.time(),
    })
}
