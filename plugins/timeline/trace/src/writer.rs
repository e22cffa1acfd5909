//! Streams events to a file as Perfetto packets.

use std::rc::Rc;

use cuhost_sdk::OutputFile;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::lanes::Lane;
use crate::proto::*;
use crate::{Event, Reader, Shape, Size, Track};

/// A slice that fits none of this many lanes is shown as an instant, with its duration as an argument.
const MAX_LANES: usize = 256;
/// Past these, what has been written is forgotten, and written again where it is needed.
const MAX_TRACKS: usize = 1 << 14;
const MAX_STRINGS: usize = 1 << 14;
const MAX_FLOWS: usize = 1 << 14;
const PACKETS_PER_WRITE: usize = 4096;
/// Linux's largest pid. Perfetto merges processes that share a pid, so a second one is moved up by this much.
const PID_STEP: u32 = 1 << 22;

#[derive(Default)]
struct Strings(FxHashMap<Rc<str>, u64>);

impl Strings {
    fn intern(&mut self, text: &str, news: &mut Vec<Interned>) -> u64 {
        if let Some(&iid) = self.0.get(text) {
            return iid;
        }
        let iid = self.0.len() as u64 + 1;
        self.0.insert(text.into(), iid);
        news.push(Interned {
            iid,
            text: text.into(),
        });
        iid
    }
}

/// Each with the uuid of its track.
type Lanes = Vec<(u64, Lane)>;

struct WrittenProcess {
    uuid: u64,
    pid: u32,
}

pub struct Writer {
    file: OutputFile,
    pub bytes: u64,
    pub events: u64,
    /// Slices that went to a lane other than their track's first.
    pub overflowed: u64,
    trace: Trace,
    event_names: Strings,
    argument_names: Strings,
    argument_values: Strings,
    uuids: u64,
    processes: FxHashMap<u64, WrittenProcess>,
    pids: FxHashSet<u32>,
    tracks: FxHashMap<(Option<u64>, Track), Lanes>,
    /// The launches that have their arrow. A graph gets one, to its first node.
    flows: FxHashSet<u64>,
}

impl Writer {
    pub fn new(file: &str) -> Writer {
        let mut writer = Writer {
            file: OutputFile::new(file),
            bytes: 0,
            events: 0,
            overflowed: 0,
            trace: Trace::default(),
            event_names: Strings::default(),
            argument_names: Strings::default(),
            argument_values: Strings::default(),
            uuids: 0,
            processes: FxHashMap::default(),
            pids: FxHashSet::default(),
            tracks: FxHashMap::default(),
            flows: FxHashSet::default(),
        };
        writer.clear_strings();
        writer
    }

    /// Events may come in any order, but use the fewest lanes in order of their ends.
    pub fn write(&mut self, event: &Event, reader: &Reader) {
        self.events += 1;
        self.forget_old();
        let flow = self.write_launch(event, reader);
        let mut track = self.first_lane(event.process, &event.track, reader);
        let mut numbers = Vec::new();
        let event_type = match event.shape {
            Shape::Value(value) => {
                let double_counter_value = Some(value);
                let sample = TrackEvent {
                    event_type: COUNTER,
                    track_uuid: track,
                    double_counter_value,
                    ..default()
                };
                return self.push_event(event.start, sample, None);
            }
            Shape::Instant => INSTANT,
            Shape::Slice { depth } => match self.free_lane(event, depth, reader) {
                Some(lane) => {
                    self.overflowed += u64::from(lane != track);
                    track = lane;
                    SLICE_BEGIN
                }
                None => {
                    numbers.push(("duration_ns", event.end - event.start));
                    INSTANT
                }
            },
        };

        let shape = |[x, y, z]: [u32; 3]| Some(Rc::from(format!("{x}x{y}x{z}")));
        let mut texts = vec![("range", event.range.clone()), ("line", event.line.clone())];
        match event.size {
            Size::None => {}
            Size::Kernel { grid, block } => {
                texts.extend([("grid", shape(grid)), ("block", shape(block))])
            }
            Size::Bytes(bytes) => numbers.push(("bytes", bytes)),
            Size::Error(code) => numbers.push(("error", code.into())),
        }
        let mut news = InternedData::default();
        let mut debug_annotations = Vec::new();
        for (name, text) in texts
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?)))
        {
            debug_annotations.push(DebugAnnotation {
                name_iid: self
                    .argument_names
                    .intern(name, &mut news.debug_annotation_names),
                string_value_iid: Some(
                    self.argument_values
                        .intern(&text, &mut news.debug_annotation_string_values),
                ),
                uint_value: None,
            });
        }
        for (name, number) in numbers {
            let name_iid = self
                .argument_names
                .intern(name, &mut news.debug_annotation_names);
            debug_annotations.push(DebugAnnotation {
                name_iid,
                uint_value: Some(number),
                string_value_iid: None,
            });
        }
        let name_iid = self.event_names.intern(&event.name, &mut news.event_names);
        let begin = TrackEvent {
            event_type,
            track_uuid: track,
            name_iid,
            debug_annotations,
            terminating_flow_ids: flow,
            ..default()
        };
        self.push_event(event.start, begin, Some(news));
        if event_type == SLICE_BEGIN {
            self.push_event(
                event.end,
                TrackEvent {
                    event_type: SLICE_END,
                    track_uuid: track,
                    ..default()
                },
                None,
            );
        }
    }

    /// After this the file is a whole trace.
    pub fn flush(&mut self) {
        if !self.trace.packet.is_empty() {
            let bytes = self.trace.encode_to_vec();
            self.trace.packet.clear();
            self.bytes += bytes.len() as u64;
            self.file.append(bytes);
        }
    }

    fn forget_old(&mut self) {
        if self.event_names.0.len() + self.argument_values.0.len() > MAX_STRINGS {
            self.clear_strings();
        }
        if self.tracks.len() > MAX_TRACKS {
            self.tracks.clear();
        }
        if self.flows.len() > MAX_FLOWS {
            self.flows.clear();
        }
    }

    fn clear_strings(&mut self) {
        (self.event_names, self.argument_names, self.argument_values) = default();
        self.push(TracePacket {
            sequence_flags: INCREMENTAL_STATE_CLEARED,
            ..default()
        });
    }

    /// Marks the launch on its thread, and returns the id of the arrow that leaves it.
    fn write_launch(&mut self, event: &Event, reader: &Reader) -> Option<u64> {
        let launch = event
            .launch
            .as_ref()
            .filter(|launch| self.flows.insert(launch.id))?;
        let track_uuid = self.first_lane(event.process, &Track::Calls(launch.thread), reader);
        let mut news = InternedData::default();
        let name_iid = self.event_names.intern(&launch.call, &mut news.event_names);
        let flow = Some(self.events);
        let instant = TrackEvent {
            event_type: INSTANT,
            track_uuid,
            name_iid,
            flow_ids: flow,
            ..default()
        };
        // The GPU's clock is interpolated, and Perfetto drops an arrow that points backwards.
        self.push_event(launch.time.min(event.start), instant, Some(news));
        flow
    }

    fn first_lane(&mut self, process: Option<u64>, track: &Track, reader: &Reader) -> u64 {
        let key = (process, track.clone());
        if let Some(lanes) = self.tracks.get(&key) {
            return lanes[0].0;
        }
        let uuid = self.describe(process, track, 0, reader);
        self.tracks.insert(key, vec![(uuid, Lane::default())]);
        uuid
    }

    fn free_lane(&mut self, event: &Event, depth: Option<u32>, reader: &Reader) -> Option<u64> {
        let key = (event.process, event.track.clone());
        loop {
            let lanes = self.tracks.get_mut(&key)?;
            let free = lanes
                .iter_mut()
                .find_map(|(uuid, lane)| lane.take(event.start, event.end, depth).then_some(*uuid));
            let count = lanes.len();
            if free.is_some() || count == MAX_LANES {
                return free;
            }
            let uuid = self.describe(event.process, &event.track, count, reader);
            self.tracks.get_mut(&key)?.push((uuid, Lane::default()));
        }
    }

    fn describe(
        &mut self,
        process: Option<u64>,
        track: &Track,
        lane: usize,
        reader: &Reader,
    ) -> u64 {
        let owner = process.map(|process| self.describe_process(process, reader));
        let mut descriptor = TrackDescriptor {
            parent_uuid: owner.map(|(uuid, _)| uuid),
            ..default()
        };
        descriptor.name = match track {
            &Track::Thread(tid) if lane == 0 => {
                let name =
                    process.and_then(|process| reader.thread_names.get(&(process, tid.into())));
                let pid = owner.map_or(0, |(_, pid)| pid);
                descriptor.thread = Some(ThreadDescriptor {
                    pid: pid as i32,
                    tid: tid.wrapping_add(pid - pid % PID_STEP) as i32,
                    thread_name: name.map(|name| name.to_string()).unwrap_or_default(),
                });
                return self.push_track(descriptor);
            }
            Track::Thread(_) => "ranges".into(),
            Track::Domain(_, domain) => domain.to_string(),
            Track::Calls(_) => "CUDA calls".into(),
            Track::Stream { id, device, number } => match reader.stream_names.get(id) {
                Some(name) => format!("GPU {device} stream {number}: {name}"),
                None => format!("GPU {device} stream {number}"),
            },
            Track::Named(name) => name.to_string(),
            Track::Counter(name) => {
                descriptor.counter = Some(CounterDescriptor {});
                name.to_string()
            }
        };
        if let &(Track::Thread(tid) | Track::Domain(tid, _) | Track::Calls(tid)) = track {
            descriptor.parent_uuid = Some(self.first_lane(process, &Track::Thread(tid), reader));
        }
        if lane > 0 {
            descriptor.name += &format!(" (lane {})", lane + 1);
        }
        self.push_track(descriptor)
    }

    /// Returns the process's track, and its pid in the trace.
    fn describe_process(&mut self, id: u64, reader: &Reader) -> (u64, u32) {
        if !self.processes.contains_key(&id) {
            let (mut pid, label) = reader
                .processes
                .get(&id)
                .map_or((1, ""), |known| (known.pid, known.label.as_str()));
            while !self.pids.insert(pid) {
                // The extra one at a wrap keeps the search going past 512 processes with one pid.
                pid = pid
                    .checked_add(PID_STEP)
                    .filter(|pid| *pid <= i32::MAX as u32)
                    .unwrap_or(pid % PID_STEP + 1);
            }
            let process = Some(ProcessDescriptor {
                pid: pid as i32,
                process_name: label.into(),
            });
            let uuid = self.push_track(TrackDescriptor {
                process,
                ..default()
            });
            self.processes.insert(id, WrittenProcess { uuid, pid });
        }
        (self.processes[&id].uuid, self.processes[&id].pid)
    }

    fn push_track(&mut self, descriptor: TrackDescriptor) -> u64 {
        self.uuids += 1;
        let track_descriptor = Some(Box::new(TrackDescriptor {
            uuid: self.uuids,
            ..descriptor
        }));
        self.push(TracePacket {
            track_descriptor,
            ..default()
        });
        self.uuids
    }

    fn push_event(&mut self, time: u64, event: TrackEvent, news: Option<InternedData>) {
        self.push(TracePacket {
            timestamp: Some(time),
            track_event: Some(event),
            sequence_flags: if news.is_some() {
                NEEDS_INCREMENTAL_STATE
            } else {
                0
            },
            interned_data: news.filter(|news| news.encoded_len() > 0).map(Box::new),
            ..default()
        });
    }

    fn push(&mut self, packet: TracePacket) {
        self.trace.packet.push(TracePacket {
            trusted_packet_sequence_id: 1,
            ..packet
        });
        if self.trace.packet.len() == PACKETS_PER_WRITE {
            self.flush();
        }
    }
}

fn default<T: Default>() -> T {
    T::default()
}
