//! Keeps the last seconds of a run, and writes them out as a Perfetto trace when something goes wrong.

mod incident;
mod triggers;
mod unfinished;

use std::collections::{BTreeMap, VecDeque};

use cuhost_sdk::prelude::*;
use cuhost_trace::{Event, Reader, Shape, Track, Writer};

use incident::Incident;
use triggers::{Alarm, Trigger, Triggers};
use unfinished::Unfinished;

/// At high rates this, rather than `keep`, bounds the history.
const MAX_EVENTS: usize = 1 << 18;

#[derive(Default)]
pub struct FlightRecorder {
    prefix: String,
    keep_ns: u64,
    max_files: u64,
    reader: Reader,
    triggers: Triggers,
    unfinished: Unfinished,
    /// In order of arrival.
    history: VecDeque<Event>,
    newest: u64,
    /// Alarms whose GPU records may still be on their way.
    waiting: Vec<Alarm>,
    /// How many alarms of each code there have been, written or not.
    raised: BTreeMap<&'static str, u64>,
    incidents: Vec<Incident>,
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

    fn write_due(&mut self, watermark: u64) {
        // A stall comes with its records, and can't wait: the app may never go on.
        let due =
            |alarm: &mut Alarm| alarm.time <= watermark || matches!(alarm.trigger, Trigger::Stall);
        for alarm in Vec::from_iter(self.waiting.extract_if(.., due)) {
            let file = format!(
                "{}-{}-{}.pftrace",
                self.prefix,
                self.incidents.len() + 1,
                alarm.trigger.code()
            );
            let pid = alarm.process.and_then(|process| self.reader.pid(process));
            let incident = Incident::new(alarm, pid, file, &self.unfinished);
            self.write(&incident);
            log(incident.text());
            self.incidents.push(incident);
        }
    }

    fn write(&self, incident: &Incident) {
        let Alarm {
            trigger,
            process,
            time,
        } = &incident.alarm;
        let mut events = Vec::from_iter(self.history.iter().filter(|event| event.start <= *time));
        events.sort_by_key(|event| event.end);
        let oldest = self.newest.min(*time).saturating_sub(self.keep_ns);
        let mut writer = Writer::new(&incident.file);
        events
            .into_iter()
            .filter(|event| event.end >= oldest)
            .for_each(|event| writer.write(event, &self.reader));
        for (kernel, _) in &incident.suspects {
            let (track, shape) = (Track::Named("unfinished"), Shape::Slice { depth: None });
            let event = Event::new(
                Some(kernel.process),
                track,
                kernel.name.clone(),
                kernel.launch_time,
                *time,
                shape,
            );
            writer.write(
                &Event {
                    range: kernel.range.clone(),
                    line: kernel.line.clone(),
                    ..event
                },
                &self.reader,
            );
        }
        let alarm = Event::new(
            *process,
            Track::Named("alarm"),
            trigger.code().into(),
            *time,
            *time,
            Shape::Instant,
        );
        writer.write(&alarm, &self.reader);
        writer.flush();
    }

    /// Measures from the newest event rather than from now, so that a long hang leaves what came before it.
    fn forget_old(&mut self) {
        let needed_until = self
            .waiting
            .iter()
            .map(|alarm| alarm.time)
            .fold(self.newest, u64::min);
        let oldest = needed_until.saturating_sub(self.keep_ns);
        while self
            .history
            .pop_front_if(|event| event.end < oldest)
            .is_some()
        {}
    }
}

impl Plugin for FlightRecorder {
    fn describe(manifest: &mut Manifest) {
        manifest
            .option("keep", Some("5s"), "how much history to keep")
            .option(
                "max_files",
                Some("5"),
                "how many traces to write for each kind of alarm",
            )
            .option("prefix", Some("flight"), "how the traces' names begin")
            .option(
                "functions",
                None,
                "API calls to watch for errors beyond the blocking ones: globs, joined by commas",
            );
        Triggers::describe(manifest);
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        self.keep_ns = setup
            .option::<humantime::Duration>("keep")?
            .as_nanos()
            .try_into()
            .unwrap_or(u64::MAX);
        self.max_files = setup.option("max_files")?;
        self.prefix = setup.option("prefix")?;
        if self.prefix.contains('/') {
            return Err(format!(
                "--opt prefix={} has a folder part; choose the folder with --output-dir",
                self.prefix
            )
            .into());
        }
        self.triggers = Triggers::new(setup)?;
        cuhost_trace::subscribe(setup);
        setup.subscribe_optional(Kind::Launch);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.reader.read(batch, |event| {
            self.newest = self.newest.max(event.end);
            if self.history.len() == MAX_EVENTS {
                self.history.pop_front();
            }
            self.history.push_back(event);
        });
        self.unfinished.read(batch, &mut self.reader);
        self.triggers
            .read(batch)
            .into_iter()
            .for_each(|alarm| self.raise(alarm));
        for exit in batch.app_exits().filter(|exit| exit.code() != 0) {
            let reason = match exit.signal() {
                Some(signal) => format!("it was ended by signal {signal}"),
                None => format!("it exited with status {}", exit.code()),
            };
            self.failed_exit = Some(Alarm {
                trigger: Trigger::Death { reason },
                process: None,
                time: exit.time(),
            });
        }
        // A busy process would push the moment out of the history before the watermark reached it.
        let crowded = self.history.len() == MAX_EVENTS
            && self
                .waiting
                .iter()
                .any(|alarm| self.history[MAX_EVENTS / 2].end > alarm.time);
        self.write_due(if crowded { u64::MAX } else { batch.watermark() });
        self.forget_old();
        Ok(())
    }

    fn finish(&mut self) -> Result {
        let explained = ["death", "fault"]
            .iter()
            .any(|code| self.raised.contains_key(code));
        if let Some(alarm) = self.failed_exit.take().filter(|_| !explained) {
            self.raise(alarm);
        }
        self.write_due(u64::MAX);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let alarms = report.table(
            "alarms",
            [
                Column::key("alarm"),
                Column::count("count"),
                Column::count("files"),
            ],
        );
        for (code, count) in &self.raised {
            let files = self
                .incidents
                .iter()
                .filter(|incident| incident.alarm.trigger.code() == *code)
                .count();
            alarms.row(cells![*code, *count, files]);
        }
        if self
            .incidents
            .iter()
            .any(|incident| !incident.suspects.is_empty())
        {
            let keys = ["file", "kernel", "range", "line"].map(Column::key);
            let rest = [
                Column::count("launches"),
                Column::label("launch_time_ns")
                    .unit(Unit::Nanoseconds)
                    .detail(),
            ];
            let table = report.table("unfinished", keys.into_iter().chain(rest));
            for incident in &self.incidents {
                for (kernel, launches) in &incident.suspects {
                    let (range, line) = (kernel.range.as_deref(), kernel.line.as_deref());
                    table.row(cells![
                        &incident.file,
                        &*kernel.name,
                        range,
                        line,
                        *launches,
                        kernel.launch_time
                    ]);
                }
            }
        }
        self.incidents
            .iter()
            .for_each(|incident| incident.add_finding(report));
    }
}

export!(FlightRecorder);
