//! Takes out of each batch the events that a trace shows, and remembers what its tracks are called.

use std::rc::Rc;

use cuhost_sdk::BLOCKING_CALLS;
use cuhost_sdk::events::{MemoryKind, MemoryOperation};
use cuhost_sdk::prelude::*;
use rustc_hash::FxHashMap;

use crate::{Event, Launch, Shape, Size, Track};

/// Further threads and streams keep their numbers for names.
const MAX_RESOURCE_NAMES: usize = 1 << 14;
const FLAT: Shape = Shape::Slice { depth: None };

/// Subscribes to all that a trace shows, with the API calls that the option `functions` names beyond the blocking ones.
pub fn subscribe(setup: &mut Setup) {
    use Kind::*;
    for kind in [
        Kernel,
        Copy,
        Memset,
        GraphTrace,
        Range,
        Mark,
        Allocation,
        MetricSample,
        MetricValue,
    ] {
        setup.subscribe_optional(kind);
    }
    let functions = setup.values("functions").to_owned();
    let more = functions
        .iter()
        .flat_map(|list| list.split(','))
        .map(str::trim);
    setup.subscribe_functions(
        ApiCall,
        &Vec::from_iter(BLOCKING_CALLS.iter().copied().chain(more)),
        false,
    );
}

pub(crate) struct Process {
    pub pid: u32,
    pub label: String,
}

#[derive(Default)]
pub struct Reader {
    /// GPU work without times, which a trace can't place.
    pub untimed: u64,
    pub(crate) processes: FxHashMap<u64, Process>,
    pub(crate) thread_names: FxHashMap<(u64, u64), Rc<str>>,
    pub(crate) stream_names: FxHashMap<u64, Rc<str>>,
    devices: FxHashMap<u64, u32>,
    allocated: FxHashMap<(u64, u64), f64>,
    /// By stable id, of which the host gives out a bounded number.
    texts: FxHashMap<u32, Rc<str>>,
}

/// The event of a kernel, copy, memset or graph run.
macro_rules! work {
    ($reader:ident, $emit:ident, $row:ident, $name:expr, $size:expr) => {
        if let Some((start, end)) = $row.start().zip($row.end()) {
            let track = Track::Stream {
                id: $row.stream(),
                device: $row.device_index(),
                number: $row.stream_id(),
            };
            let launch = || {
                let call = $reader.text($row.launch_call()?);
                Some(Launch {
                    id: $row.launch()?,
                    thread: $row.launch_thread()?,
                    time: $row.launch_time()?,
                    call,
                })
            };
            $emit(Event {
                launch: { launch }(),
                size: $size,
                range: $row.scope().map(|scope| $reader.text(scope.name())),
                line: $row.line().map(|line| $reader.text(line)),
                ..Event::new(Some($row.process()), track, $name, start, end, FLAT)
            });
        } else {
            $reader.untimed += 1;
        }
    };
}

impl Reader {
    /// A string that outlasts its batch.
    pub fn text(&mut self, text: Text) -> Rc<str> {
        match text.stable_id() {
            Some(id) => self
                .texts
                .entry(id)
                .or_insert_with(|| text.as_str().into())
                .clone(),
            None => text.as_str().into(),
        }
    }

    pub fn pid(&self, process: u64) -> Option<u32> {
        self.processes.get(&process).map(|process| process.pid)
    }

    pub fn read(&mut self, batch: &Batch, mut emit: impl FnMut(Event)) {
        self.learn_names(batch);
        self.read_work(batch, &mut emit);
        self.read_threads(batch, &mut emit);
        self.read_counters(batch, &mut emit);
    }

    fn learn_names(&mut self, batch: &Batch) {
        for process in batch.processes() {
            let rank = process
                .rank()
                .map(|rank| format!(", rank {rank}"))
                .unwrap_or_default();
            let label = format!("{} on {}{rank}", process.name(), process.host());
            self.processes.insert(
                process.id(),
                Process {
                    pid: process.pid(),
                    label,
                },
            );
        }
        self.devices
            .extend(batch.devices().map(|device| (device.id(), device.index())));
        for named in batch.resource_names() {
            if self.thread_names.len() + self.stream_names.len() == MAX_RESOURCE_NAMES {
                break;
            }
            let name = self.text(named.name());
            if let Some(stream) = named.stream() {
                self.stream_names.insert(stream, name);
            } else if named.object() == "thread" {
                self.thread_names
                    .insert((named.process(), named.handle()), name);
            }
        }
    }

    fn read_work(&mut self, batch: &Batch, emit: &mut impl FnMut(Event)) {
        for kernel in batch.kernels() {
            let grid = [kernel.grid_x(), kernel.grid_y(), kernel.grid_z()];
            let block = [kernel.block_x(), kernel.block_y(), kernel.block_z()];
            work!(
                self,
                emit,
                kernel,
                self.text(kernel.name()),
                Size::Kernel { grid, block }
            );
        }
        for copy in batch.copies() {
            work!(
                self,
                emit,
                copy,
                format!("copy {}", copy.direction()).into(),
                Size::Bytes(copy.bytes())
            );
        }
        for memset in batch.memsets() {
            work!(
                self,
                emit,
                memset,
                "memset".into(),
                Size::Bytes(memset.bytes())
            );
        }
        for graph in batch.graph_traces() {
            work!(
                self,
                emit,
                graph,
                format!("graph {}", graph.graph_id()).into(),
                Size::None
            );
        }
    }

    fn annotation_track(&mut self, thread: u32, domain: Text) -> Track {
        if domain.is_empty() {
            Track::Thread(thread)
        } else {
            Track::Domain(thread, self.text(domain))
        }
    }

    fn read_threads(&mut self, batch: &Batch, emit: &mut impl FnMut(Event)) {
        for range in batch.ranges() {
            let track = match range.depth() {
                Some(_) => self.annotation_track(range.thread(), range.domain()),
                None => Track::Named("start/end ranges"),
            };
            let name = if range.unfinished() {
                format!("{} (unfinished)", range.name()).into()
            } else {
                self.text(range.name())
            };
            let shape = Shape::Slice {
                depth: range.depth(),
            };
            emit(Event::new(
                Some(range.process()),
                track,
                name,
                range.start(),
                range.end(),
                shape,
            ));
        }
        for mark in batch.marks() {
            let (track, name) = (
                self.annotation_track(mark.thread(), mark.domain()),
                self.text(mark.name()),
            );
            emit(Event::new(
                Some(mark.process()),
                track,
                name,
                mark.time(),
                mark.time(),
                Shape::Instant,
            ));
        }
        for call in batch.api_calls() {
            let (end, shape) = match call.end() {
                Some(end) => (
                    end,
                    Shape::Slice {
                        depth: Some(call.nested().into()),
                    },
                ),
                None => (call.start(), Shape::Instant),
            };
            let (track, name) = (Track::Calls(call.thread()), self.text(call.name()));
            emit(Event {
                size: call
                    .result()
                    .filter(|code| *code != 0)
                    .map_or(Size::None, Size::Error),
                line: call.line().map(|line| self.text(line)),
                ..Event::new(Some(call.process()), track, name, call.start(), end, shape)
            });
        }
    }

    fn counter(
        &self,
        process: Option<u64>,
        device: u64,
        name: &str,
        time: u64,
        value: f64,
    ) -> Event {
        let name: Rc<str> =
            format!("GPU {} {name}", self.devices.get(&device).unwrap_or(&0)).into();
        Event::new(
            process,
            Track::Counter(name.clone()),
            name,
            time,
            time,
            Shape::Value(value),
        )
    }

    fn read_counters(&mut self, batch: &Batch, emit: &mut impl FnMut(Event)) {
        let on_host = [MemoryKind::PAGEABLE, MemoryKind::PINNED];
        let mut allocations = Vec::from_iter(
            batch
                .allocations()
                .filter(|row| !on_host.contains(&row.memory())),
        );
        allocations.sort_by_key(|row| row.time());
        for row in allocations {
            let Some(device) = row.device() else { continue };
            let sign = if row.operation() == MemoryOperation::RELEASE {
                -1.0
            } else {
                1.0
            };
            let total = self.allocated.entry((row.process(), device)).or_default();
            *total += sign * row.bytes() as f64;
            let total = *total;
            emit(self.counter(
                Some(row.process()),
                device,
                "allocated bytes",
                row.time(),
                total,
            ));
        }
        for metric in batch.metric_values() {
            let sample = metric.parent();
            emit(self.counter(
                None,
                sample.device(),
                &metric.name(),
                sample.start(),
                metric.value(),
            ));
        }
    }
}
