//! The last seconds of the run, and their trace.

use std::collections::VecDeque;
use std::rc::Rc;

use cuhost_trace::{Event, Reader, Track, Writer};

use crate::incident::{Incident, Suspect};

/// At high rates this, rather than `keep_ns`, bounds the history.
const MAX_EVENTS: usize = 1 << 18;

#[derive(Default)]
pub struct History {
    pub keep_ns: u64,
    /// In order of arrival.
    events: VecDeque<Event>,
    latest_end: u64,
}

impl History {
    pub fn add(&mut self, event: Event) {
        self.latest_end = self.latest_end.max(event.end);
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }

    /// Whether later events have filled half of the history, and will soon push out what led up to `time`.
    pub fn is_losing(&self, time: u64) -> bool {
        self.events.len() == MAX_EVENTS && self.events[MAX_EVENTS / 2].end > time
    }

    /// Forgets what an alarm at `time` or later would not show.
    pub fn keep_for(&mut self, time: u64) {
        let oldest = self.oldest_shown(time);
        while self.events.front().is_some_and(|event| event.end < oldest) {
            self.events.pop_front();
        }
    }

    /// Writes the time before an incident, with its suspects and the alarm itself on tracks of their own.
    pub fn write(&self, incident: &Incident, reader: &Reader) {
        let alarm = &incident.alarm;
        let oldest = self.oldest_shown(alarm.time);
        let is_shown = |event: &&Event| event.start <= alarm.time && event.end >= oldest;
        let mut events: Vec<&Event> = self.events.iter().filter(is_shown).collect();
        events.sort_by_key(|event| event.end);

        let mut writer = Writer::new(&incident.file);
        for event in events {
            writer.write(event, reader);
        }
        for Suspect { kernel, .. } in &incident.suspects {
            let track = Track::Named("unfinished");
            let name = Rc::clone(&kernel.name);
            let mut launch = Event::instant(Some(kernel.process), track, name, kernel.launch_time);
            launch.range = kernel.range.clone();
            launch.line = kernel.line.clone();
            writer.write(&launch.until(alarm.time, None), reader);
        }
        let name = alarm.trigger.code().into();
        let mark = Event::instant(alarm.process, Track::Named("alarm"), name, alarm.time);
        writer.write(&mark, reader);
        writer.flush();
    }

    /// Counts back from the last event, if that is earlier, so that a long hang leaves what came before it.
    fn oldest_shown(&self, alarm_time: u64) -> u64 {
        self.latest_end.min(alarm_time).saturating_sub(self.keep_ns)
    }
}
