//! Takes out of each batch the events that a trace shows, and remembers what its tracks are called.

use std::rc::Rc;

use cuhost_sdk::events::{Allocation, CopyDirection, MemoryKind, MemoryOperation};
use cuhost_sdk::prelude::*;
use cuhost_sdk::{BLOCKING_CALLS, Glob, Globs, GpuWork, TextCache};
use rustc_hash::FxHashMap;

use crate::gpu_names::GpuNames;
use crate::labels::{EventLabel, LabelNames};
use crate::{Detail, Event, Origin, Shape, Track};

/// Further threads and streams keep their numbers for names.
const MAX_RESOURCE_NAMES: usize = 1 << 14;

pub(crate) struct ProcessLabel {
    pub pid: u32,
    pub text: String,
    host: String,
}

#[derive(Default)]
pub struct Reader {
    /// GPU work without times, which a trace can't place.
    pub untimed: u64,
    /// The API calls that the user asked for, beyond the blocking ones.
    pub functions: Globs,
    /// By process id.
    pub(crate) processes: FxHashMap<u64, ProcessLabel>,
    /// By process and thread.
    pub(crate) thread_names: FxHashMap<(u64, u64), Rc<str>>,
    /// By stream id.
    pub(crate) stream_names: FxHashMap<u64, Rc<str>>,
    pub(crate) gpu_names: GpuNames,
    /// By process and device. It is negative where memory from before the run's start is released.
    allocated_bytes: FxHashMap<(u64, u64), f64>,
    labels: LabelNames,
    texts: TextCache<Rc<str>>,
    /// Events that share a name's text are quicker to write.
    copy_names: FxHashMap<CopyDirection, Rc<str>>,
    memset_name: Option<Rc<str>>,
}

impl Reader {
    /// Subscribes to all that a trace shows, with the API calls that the option `functions` names.
    pub fn subscribe(&mut self, setup: &mut Setup) {
        let kinds = [
            Kind::Kernel,
            Kind::Copy,
            Kind::Memset,
            Kind::GraphTrace,
            Kind::Range,
            Kind::Mark,
            Kind::Allocation,
            Kind::MetricSample,
            Kind::MetricValue,
        ];
        for kind in kinds {
            setup.subscribe_optional(kind);
            self.labels.learn(setup, kind);
        }
        self.labels.learn(setup, Kind::ApiCall);
        let chosen = setup.list("functions");
        let mut functions = BLOCKING_CALLS.to_vec();
        functions.extend(chosen.iter().map(String::as_str));
        setup.subscribe_functions(Kind::ApiCall, &functions, false);
        self.functions = Globs::new(&chosen, Glob::for_functions);
    }

    /// A string that outlasts its batch.
    #[inline(always)]
    pub fn text(&mut self, text: Text) -> Rc<str> {
        match self.texts.get(text) {
            Some(known) => Rc::clone(known),
            None => self.learn_text(text),
        }
    }

    #[cold]
    fn learn_text(&mut self, text: Text) -> Rc<str> {
        let lasting: Rc<str> = text.as_str().into();
        self.texts.insert(text, Rc::clone(&lasting));
        lasting
    }

    pub fn pid(&self, process: u64) -> Option<u32> {
        self.processes.get(&process).map(|process| process.pid)
    }

    /// Calls `emit` with each event of the batch.
    pub fn read(&mut self, batch: &Batch, mut emit: impl FnMut(Event)) {
        self.learn_names(batch);
        self.read_work(batch, &mut emit);
        self.read_annotations(batch, &mut emit);
        self.read_calls(batch, &mut emit);
        self.read_counters(batch, &mut emit);
    }

    fn learn_names(&mut self, batch: &Batch) {
        for process in batch.processes() {
            let mut text = format!("{} on {}", process.name(), process.host());
            if let Some(rank) = process.rank() {
                text += &format!(", rank {rank}");
            }
            let pid = process.pid();
            let host = process.host().to_string();
            self.processes
                .insert(process.id(), ProcessLabel { pid, text, host });
        }
        for device in batch.devices() {
            let process = self.processes.get(&device.process());
            let host = process.map_or("", |process| &process.host);
            self.gpu_names.learn(device, host);
        }
        for named in batch.resource_names() {
            if self.thread_names.len() + self.stream_names.len() == MAX_RESOURCE_NAMES {
                break;
            }
            let name = self.text(named.name());
            if let Some(stream) = named.stream() {
                self.stream_names.insert(stream, name);
            } else if named.object() == "thread" {
                let thread = (named.process(), named.handle());
                self.thread_names.insert(thread, name);
            }
        }
    }

    fn read_work(&mut self, batch: &Batch, emit: &mut impl FnMut(Event)) {
        let labels = self.labels.read(batch, Kind::Kernel);
        for kernel in batch.kernels() {
            let name = self.text(kernel.name());
            let detail = Detail::Kernel {
                grid: [kernel.grid_x(), kernel.grid_y(), kernel.grid_z()],
                block: [kernel.block_x(), kernel.block_y(), kernel.block_z()],
            };
            self.emit_work(kernel, name, detail, labels.of(kernel.row()), emit);
        }
        let labels = self.labels.read(batch, Kind::Copy);
        for copy in batch.copies() {
            let name = self.copy_name(copy.direction());
            let detail = Detail::Bytes(copy.bytes());
            self.emit_work(copy, name, detail, labels.of(copy.row()), emit);
        }
        let labels = self.labels.read(batch, Kind::Memset);
        for memset in batch.memsets() {
            let detail = Detail::Bytes(memset.bytes());
            let name = Rc::clone(self.memset_name.get_or_insert_with(|| "memset".into()));
            self.emit_work(memset, name, detail, labels.of(memset.row()), emit);
        }
        let labels = self.labels.read(batch, Kind::GraphTrace);
        for graph in batch.graph_traces() {
            let name = format!("graph {}", graph.graph_id());
            self.emit_work(
                graph,
                name.into(),
                Detail::None,
                labels.of(graph.row()),
                emit,
            );
        }
    }

    fn copy_name(&mut self, direction: CopyDirection) -> Rc<str> {
        let make = || format!("copy {direction}").into();
        // A file can hold any number of directions that have no name.
        if direction.name().is_none() {
            return make();
        }
        Rc::clone(self.copy_names.entry(direction).or_insert_with(make))
    }

    #[inline(always)]
    fn emit_work<'a>(
        &mut self,
        work: impl GpuWork<'a>,
        name: Rc<str>,
        detail: Detail,
        labels: Box<[EventLabel]>,
        emit: &mut impl FnMut(Event),
    ) {
        let Some((start, end)) = work.start().zip(work.end()) else {
            self.untimed += 1;
            return;
        };
        let track = Track::Stream {
            id: work.stream(),
            device: work.device_index(),
            number: work.stream_id(),
        };
        emit(Event {
            process: Some(work.process()),
            track,
            name,
            start,
            end: end.max(start),
            shape: Shape::Slice { depth: None },
            detail,
            range: work.scope().map(|scope| self.text(scope.name())),
            line: work.line().map(|line| self.text(line)),
            origin: self.origin(work),
            labels,
        });
    }

    #[inline(always)]
    fn origin<'a>(&mut self, work: impl GpuWork<'a>) -> Option<Origin> {
        Some(Origin {
            launch: work.launch()?,
            thread: work.launch_thread()?,
            time: work.launch_time()?,
            call: self.text(work.launch_call()?),
        })
    }

    fn read_annotations(&mut self, batch: &Batch, emit: &mut impl FnMut(Event)) {
        let labels = self.labels.read(batch, Kind::Range);
        for range in batch.ranges() {
            // A range with no depth may end on another thread, and need not nest.
            let track = match range.depth() {
                Some(_) => self.annotation_track(range.thread(), range.domain()),
                None => Track::Named("start/end ranges"),
            };
            let name = if range.unfinished() {
                format!("{} (unfinished)", range.name()).into()
            } else {
                self.text(range.name())
            };
            let mut begin = Event::instant(Some(range.process()), track, name, range.start());
            begin.labels = labels.of(range.row());
            emit(begin.until(range.end(), range.depth()));
        }
        let labels = self.labels.read(batch, Kind::Mark);
        for mark in batch.marks() {
            let track = self.annotation_track(mark.thread(), mark.domain());
            let name = self.text(mark.name());
            let mut event = Event::instant(Some(mark.process()), track, name, mark.time());
            event.labels = labels.of(mark.row());
            emit(event);
        }
    }

    fn annotation_track(&mut self, thread: u32, domain: Text) -> Track {
        if domain.is_empty() {
            Track::Thread(thread)
        } else {
            Track::Domain(thread, self.text(domain))
        }
    }

    fn read_calls(&mut self, batch: &Batch, emit: &mut impl FnMut(Event)) {
        let labels = self.labels.read(batch, Kind::ApiCall);
        for call in batch.api_calls() {
            self.functions.matches(call.name());
            let track = Track::Calls(call.thread());
            let name = self.text(call.name());
            let mut event = Event::instant(Some(call.process()), track, name, call.start());
            if let Some(end) = call.end() {
                let depth = u32::from(call.nested());
                event = event.until(end, Some(depth));
            }
            if let Some(code @ 1..) = call.result() {
                event.detail = Detail::Error(code);
            }
            event.labels = labels.of(call.row());
            event.line = call.line().map(|line| self.text(line));
            emit(event);
        }
    }

    fn read_counters(&mut self, batch: &Batch, emit: &mut impl FnMut(Event)) {
        let on_host = [MemoryKind::PAGEABLE, MemoryKind::PINNED];
        let is_on_gpu = |row: &Allocation| !on_host.contains(&row.memory());
        let mut allocations: Vec<Allocation> = batch.allocations().filter(is_on_gpu).collect();
        allocations.sort_by_key(|row| row.time());
        for row in allocations {
            let Some(device) = row.device() else {
                continue;
            };
            let total = self
                .allocated_bytes
                .entry((row.process(), device))
                .or_default();
            match row.operation() {
                MemoryOperation::RELEASE => *total -= row.bytes() as f64,
                _ => *total += row.bytes() as f64,
            }
            let total = *total;
            let mut event = counter(device, "allocated bytes", row.time(), total);
            event.process = Some(row.process());
            emit(event);
        }

        for metric in batch.metric_values() {
            let sample = metric.parent();
            emit(counter(
                sample.device(),
                &metric.name(),
                sample.start(),
                metric.value(),
            ));
        }
    }
}

/// A value of one of a GPU's counters.
fn counter(device: u64, name: &str, time: u64, value: f64) -> Event {
    let name: Rc<str> = name.into();
    let track = Track::Counter {
        device,
        name: Rc::clone(&name),
    };
    let mut event = Event::instant(None, track, name, time);
    event.shape = Shape::Value(value);
    event
}
