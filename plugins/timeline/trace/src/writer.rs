//! Turns events into Perfetto's slices, instants, counters and arrows.

use crate::launch_set::LaunchSet;
use crate::named::Named;
use crate::packets::Packets;
use crate::proto::{COUNTER, INSTANT, SLICE_BEGIN, TrackEvent};
use crate::tracks::Tracks;
use crate::{Detail, Event, Reader, Shape, Track};

/// Past this, the launches that have their arrow are forgotten.
const MAX_ARROWS: usize = 1 << 14;

pub struct Writer {
    pub events: u64,
    /// Slices that went to a lane other than their track's first.
    pub overflowed: u64,
    tracks: Tracks,
    /// The launches that have their arrow. A graph gets one, to its first node.
    arrows: LaunchSet,
}

impl Writer {
    pub fn new(file: &str) -> Writer {
        Writer {
            events: 0,
            overflowed: 0,
            tracks: Tracks::new(Packets::new(file)),
            arrows: LaunchSet::default(),
        }
    }

    /// The size of the file at the last flush.
    pub fn bytes(&self) -> u64 {
        self.tracks.packets.bytes_written
    }

    /// Events may come in any order, but use the fewest lanes in order of their ends.
    pub fn write(&mut self, event: &Event, reader: &Reader) {
        self.events += 1;
        self.tracks.forget_if_full();
        let arrow = self.write_origin(event, reader);
        let track = self.tracks.number(event.process, &event.track, reader);
        let first_lane = self.tracks.first_lane(track);

        let mut begin = Named {
            event_type: INSTANT,
            lane: first_lane,
            is_launch: false,
            name: &event.name,
            range: event.range.as_ref(),
            line: event.line.as_ref(),
            detail: event.detail,
            labels: &event.labels,
            duration_ns: None,
        };
        match event.shape {
            Shape::Value(value) => {
                let mut sample = TrackEvent::new(COUNTER, first_lane);
                sample.double_counter_value = Some(value);
                self.tracks.packets.push_event(event.start, sample);
                return;
            }
            Shape::Slice { depth } => match self.tracks.place(track, event, depth, reader) {
                Some(lane) => {
                    begin.event_type = SLICE_BEGIN;
                    begin.lane = lane;
                }
                // A slice that fits no lane stays an instant.
                None => begin.duration_ns = Some(event.end - event.start),
            },
            Shape::Instant => {}
        }

        let packets = &mut self.tracks.packets;
        packets.push_named(&begin, event.start, arrow);
        if begin.event_type == SLICE_BEGIN {
            packets.push_end(event.end, begin.lane);
        }
        if begin.lane != first_lane {
            self.overflowed += 1;
        }
    }

    /// After this the file is a whole trace.
    pub fn flush(&mut self) {
        self.tracks.packets.flush();
    }

    /// Marks the event's launch on its thread, and returns the id of the arrow that leaves it.
    fn write_origin(&mut self, event: &Event, reader: &Reader) -> Option<u64> {
        let origin = event.origin.as_ref()?;
        if self.arrows.len() > MAX_ARROWS {
            self.arrows.clear();
        }
        let is_first_work = self.arrows.insert(origin.launch);
        if !is_first_work {
            return None;
        }

        let arrow = Some(self.events);
        let calls = Track::Calls(origin.thread);
        let track = self.tracks.number(event.process, &calls, reader);
        let instant = Named {
            event_type: INSTANT,
            lane: self.tracks.first_lane(track),
            is_launch: true,
            name: &origin.call,
            range: None,
            line: None,
            detail: Detail::None,
            labels: &[],
            duration_ns: None,
        };
        // The GPU's clock is interpolated, and Perfetto drops an arrow that points backwards.
        let time = origin.time.min(event.start);
        self.tracks.packets.push_named(&instant, time, arrow);
        arrow
    }
}
