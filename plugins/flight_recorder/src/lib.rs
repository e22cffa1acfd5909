//! Keeps the last seconds of a run, and writes them out as a Perfetto trace when something goes wrong.

mod alarm;
mod history;
mod incident;
mod triggers;
mod unfinished;

use std::collections::BTreeMap;

use cuhost_sdk::prelude::*;
use cuhost_trace::Reader;

use alarm::{Alarm, Trigger};
use history::History;
use incident::{Incident, Suspect};
use triggers::Triggers;
use unfinished::Unfinished;

#[derive(Default)]
pub struct FlightRecorder {
    prefix: String,
    max_files: u64,
    reader: Reader,
    history: History,
    triggers: Triggers,
    unfinished: Unfinished,
    /// Alarms whose GPU records may still be on their way.
    waiting: Vec<Alarm>,
    /// How many alarms of each code there have been, written or not.
    raised: BTreeMap<&'static str, u64>,
    incidents: Vec<Incident>,
    /// It is raised at the end, unless another alarm explains it.
    failed_exit: Option<Alarm>,
}

impl FlightRecorder {
    fn raise(&mut self, alarm: Alarm) {
        let raised = self.raised.entry(alarm.trigger.code()).or_default();
        *raised += 1;
        if *raised <= self.max_files {
            self.waiting.push(alarm);
        }
    }

    /// Writes the traces of the alarms that the watermark has passed.
    fn write_due(&mut self, watermark: u64) {
        // A stall comes with its records, and can't wait: the app may never go on.
        let is_due =
            |alarm: &mut Alarm| alarm.time <= watermark || matches!(alarm.trigger, Trigger::Stall);
        for alarm in self.waiting.extract_if(.., is_due) {
            let number = self.incidents.len() + 1;
            let file = format!("{}-{number}-{}.pftrace", self.prefix, alarm.trigger.code());
            let pid = alarm.process.and_then(|process| self.reader.pid(process));
            let incident = Incident::new(alarm, pid, file, &self.unfinished);
            self.history.write(&incident, &self.reader);
            log(incident.text());
            self.incidents.push(incident);
        }
    }

    /// The time of the earliest alarm that has not been written, or the end of time if there is none.
    fn earliest_waiting(&self) -> u64 {
        let times = self.waiting.iter().map(|alarm| alarm.time);
        times.min().unwrap_or(u64::MAX)
    }

    fn report_alarms(&self, report: &mut Report) {
        let columns = [
            Column::key("alarm"),
            Column::count("count"),
            Column::count("files"),
        ];
        let table = report.table("alarms", columns);
        for (&code, &count) in &self.raised {
            let has_code = |incident: &&Incident| incident.alarm.trigger.code() == code;
            let files = self.incidents.iter().filter(has_code).count();
            table.row(cells![code, count, files]);
        }
    }

    fn report_suspects(&self, report: &mut Report) {
        if self
            .incidents
            .iter()
            .all(|incident| incident.suspects.is_empty())
        {
            return;
        }
        let columns = [
            Column::key("file"),
            Column::key("kernel"),
            Column::key("range"),
            Column::key("line"),
            Column::count("launches"),
            Column::label("launch_time_ns")
                .unit(Unit::Nanoseconds)
                .detail(),
        ];
        let table = report.table("unfinished", columns);
        for incident in &self.incidents {
            for Suspect { kernel, launches } in &incident.suspects {
                table.row(cells![
                    &incident.file,
                    &*kernel.name,
                    kernel.range.as_deref(),
                    kernel.line.as_deref(),
                    *launches,
                    kernel.launch_time,
                ]);
            }
        }
    }
}

impl Plugin for FlightRecorder {
    fn describe(manifest: &mut Manifest) {
        manifest.option("keep", Some("5s"), "how much history to keep");
        manifest.option(
            "max_files",
            Some("5"),
            "how many traces to write for each kind of alarm",
        );
        manifest.option("prefix", Some("flight"), "how the traces' names begin");
        manifest.option(
            "functions",
            None,
            "API calls to watch for errors beyond the blocking ones: globs, joined by commas",
        );
        Triggers::describe(manifest);
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        let keep: humantime::Duration = setup.option("keep")?;
        self.history.keep_ns = keep.as_nanos().try_into().unwrap_or(u64::MAX);
        self.max_files = setup.option("max_files")?;
        self.prefix = cuhost_trace::file_name_option(setup, "prefix")?;
        self.triggers = Triggers::new(setup)?;
        self.reader.subscribe(setup);
        setup.subscribe_optional(Kind::Launch);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.reader.read(batch, |event| self.history.add(event));
        self.unfinished.read(batch, &mut self.reader);
        for alarm in self.triggers.read(batch) {
            self.raise(alarm);
        }
        for alarm in batch.app_exits().filter_map(triggers::failed_exit) {
            self.failed_exit = Some(alarm);
        }

        // A busy process would push the moment out of the history before the watermark reached it.
        if self.history.is_losing(self.earliest_waiting()) {
            self.write_due(u64::MAX);
        } else {
            self.write_due(batch.watermark());
        }
        self.history.keep_for(self.earliest_waiting());
        Ok(())
    }

    fn finish(&mut self) -> Result {
        let is_explained = self.raised.contains_key("death") || self.raised.contains_key("fault");
        let failed_exit = self.failed_exit.take();
        if !is_explained && let Some(alarm) = failed_exit {
            self.raise(alarm);
        }
        self.write_due(u64::MAX);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        self.report_alarms(report);
        self.report_suspects(report);
        for incident in &self.incidents {
            incident.add_finding(report);
        }
        self.triggers.report_unwatched(report);
        self.reader.functions.report_misses(report, "call");
    }
}

export!(FlightRecorder);
