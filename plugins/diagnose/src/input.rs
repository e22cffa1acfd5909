//! Turns rows into the two things that the analysis knows: work on a GPU, and what a host thread spent time on.

use cuhost_sdk::events::{ApiCall, CopyDirection, MemoryKind};
use cuhost_sdk::prelude::*;

use crate::ledger::{Call, Problem};
use crate::places::{Nest, Place, Places, Run};

/// A smaller copy costs only its wait, so it counts as a sync.
const LARGE_COPY_BYTES: u64 = 64 << 10;
/// An allocation from a pool that takes longer than this went to the system.
const POOL_HIT_NS: u64 = 50_000;
/// GPU times are interpolated, so work can seem to begin just before the call that launched it.
const CLOCK_SKEW_NS: u64 = 50_000;

/// The ranges that `--pytorch`, or PyTorch's own profiler, puts around a host-side wait.
const HOST_RANGES: [(&str, Problem); 7] = [
    ("DataLoader.start", Problem::SlowDataloader),
    ("DataLoader.next", Problem::SlowDataloader),
    (
        "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
        Problem::SlowDataloader,
    ),
    (
        "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__",
        Problem::SlowDataloader,
    ),
    ("gc: generation 0", Problem::GcPause),
    ("gc: generation 1", Problem::GcPause),
    ("gc: generation 2", Problem::GcPause),
];

/// Where kinds of work overlap, the time goes to the first of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Compute,
    Communication,
    Copy,
}

pub struct Work {
    pub device: u64,
    pub process: u64,
    pub stream: u64,
    pub start: u64,
    pub end: u64,
    pub launch_time: Option<u64>,
    pub thread: u32,
    pub correlation_id: u32,
    pub class: Class,
    pub call: Call,
    pub run: Run,
    pub in_graph: bool,
    /// Where a graph's kernel was captured.
    pub capture: Nest,
    pub blocks: u32,
    pub bytes: u64,
    /// How a copy holds up the thread that asked for it.
    pub blocking: Option<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Holding(Problem),
    /// Launching a copy or a graph.
    Launching,
    StreamWait,
}

#[derive(Clone, Copy)]
pub struct HostSpan {
    pub process: u64,
    pub thread: u32,
    pub correlation_id: Option<u32>,
    pub start: u64,
    pub end: u64,
    pub activity: Activity,
    pub call: Call,
}

pub enum Item {
    Work(Work),
    Host(HostSpan),
}

#[derive(Default)]
pub struct Input {
    pub places: Places,
    pub order: InOrder<Item>,
    pub untimed: u64,
    pub calls: u64,
    communicates: ByName<Option<bool>>,
    activities: ByName<Option<Activity>>,
}

/// What kernels, copies, memsets and graph runs have in common; `None` where the row has no times.
macro_rules! work {
    ($input:ident, $row:ident, $class:expr) => {
        match $row.start().zip($row.end()) {
            Some((start, end)) => Some(Work {
                device: $row.device(),
                process: $row.process(),
                stream: $row.stream(),
                start,
                end: end.max(start),
                launch_time: $row.launch_time(),
                thread: $row.launch_thread().unwrap_or(0),
                correlation_id: $row.correlation_id(),
                class: $class,
                call: Call {
                    function: $input.places.names.number($row.launch_call()),
                    kernel: 0,
                    place: $input.places.place($row.scope(), $row.line()),
                },
                run: $input.places.run($row.scope()),
                in_graph: Option::<u32>::from($row.graph_id()).is_some(),
                capture: 0,
                blocks: 0,
                bytes: 0,
                blocking: None,
            }),
            None => {
                $input.untimed += 1;
                None
            }
        }
    };
}

impl Input {
    /// Gives the host ranges the first numbers, so that one comparison finds them.
    pub fn new() -> Input {
        let mut input = Input::default();
        for (name, _) in HOST_RANGES {
            input.places.ranges.number_of(name);
        }
        input
    }

    pub fn read(&mut self, batch: &Batch) {
        self.places.read_scopes(batch);
        self.read_kernels(batch);
        self.read_copies(batch);
        batch.api_calls().for_each(|call| self.read_call(call));
        self.read_ranges(batch);
    }

    fn push(&mut self, work: Work) {
        self.order.push(work.start, Item::Work(work));
    }

    fn push_host(&mut self, span: HostSpan) {
        self.order
            .push(span.start.saturating_sub(CLOCK_SKEW_NS), Item::Host(span));
    }

    fn read_kernels(&mut self, batch: &Batch) {
        for kernel in batch.kernels() {
            let name = kernel.name();
            let communicates = *self
                .communicates
                .entry(name)
                .get_or_insert_with(|| is_communication(&name));
            let class = if communicates {
                Class::Communication
            } else {
                Class::Compute
            };
            let Some(mut work) = work!(self, kernel, class) else {
                continue;
            };
            work.call.kernel = self.places.kernels.number(name);
            work.capture = self.places.place(kernel.capture_scope(), None).nest;
            work.blocks = kernel
                .grid_x()
                .saturating_mul(kernel.grid_y())
                .saturating_mul(kernel.grid_z());
            self.push(work);
        }
        for graph in batch.graph_traces() {
            let Some(mut work) = work!(self, graph, Class::Compute) else {
                continue;
            };
            work.call.kernel = self.places.kernels.number_of("a graph");
            self.push(work);
        }
    }

    fn read_copies(&mut self, batch: &Batch) {
        for copy in batch.copies() {
            let between_gpus = copy.direction() == CopyDirection::PEER_TO_PEER;
            let class = if between_gpus {
                Class::Communication
            } else {
                Class::Copy
            };
            let Some(work) = work!(self, copy, class) else {
                continue;
            };
            let to_host = copy.direction() == CopyDirection::DEVICE_TO_HOST;
            let with_host = to_host || copy.direction() == CopyDirection::HOST_TO_DEVICE;
            let pageable =
                [copy.source_memory(), copy.destination_memory()].contains(&MemoryKind::PAGEABLE);
            let synchronous = copy
                .launch_call()
                .is_some_and(|call| is_synchronous_copy(&call));
            let blocking = match copy.bytes() >= LARGE_COPY_BYTES {
                _ if !with_host || work.in_graph => None,
                true if pageable => Some(Problem::PageableCopy),
                true if synchronous => Some(Problem::SynchronousCopy),
                _ => (synchronous || pageable && to_host).then_some(Problem::SyncInLoop),
            };
            self.push(Work {
                bytes: copy.bytes(),
                blocking,
                ..work
            });
        }
        for memset in batch.memsets() {
            if let Some(work) = work!(self, memset, Class::Copy) {
                self.push(work);
            }
        }
    }

    fn read_call(&mut self, call: ApiCall) {
        self.calls += 1;
        let Some(end) = call.end() else { return };
        let name = call.name();
        let activity = *self
            .activities
            .entry(name)
            .get_or_insert_with(|| activity_of(&name));
        let pooled = || name.ends_with("Async") && end.saturating_sub(call.start()) < POOL_HIT_NS;
        if activity == Activity::Holding(Problem::AllocationInLoop) && pooled() {
            return;
        }
        let (function, place) = (
            self.places.names.number(name),
            self.places.place(call.scope(), call.line()),
        );
        self.push_host(HostSpan {
            process: call.process(),
            thread: call.thread(),
            correlation_id: call.correlation_id(),
            start: call.start(),
            end,
            activity,
            call: Call {
                function,
                kernel: 0,
                place,
            },
        });
    }

    fn read_ranges(&mut self, batch: &Batch) {
        for range in batch.ranges() {
            let number = self.places.ranges.number(range.name());
            let Some(&(_, problem)) = HOST_RANGES.get((number as usize).wrapping_sub(1)) else {
                continue;
            };
            let outer = self.places.place(range.scope(), None).nest;
            let place = Place {
                nest: self.places.nest_in(outer, number),
                line: 0,
            };
            self.push_host(HostSpan {
                process: range.process(),
                thread: range.thread(),
                correlation_id: None,
                start: range.start(),
                end: range.end(),
                activity: Activity::Holding(problem),
                call: Call {
                    place,
                    ..Call::default()
                },
            });
        }
    }
}

fn is_communication(kernel: &str) -> bool {
    let function = kernel.split(['(', '<']).next().unwrap_or(kernel);
    ["nccl", "nvshmem", "cross_device_reduce", "deep_ep::"]
        .iter()
        .any(|mark| function.contains(mark))
}

fn is_synchronous_copy(function: &str) -> bool {
    function.contains("Memcpy") && !function.contains("Async")
}

fn activity_of(function: &str) -> Activity {
    let has = |parts: &[&str]| parts.iter().any(|part| function.contains(part));
    if has(&["Synchronize"]) {
        Activity::Holding(Problem::SyncInLoop)
    } else if has(&["StreamWaitEvent"]) {
        Activity::StreamWait
    } else if has(&["Memcpy", "GraphLaunch"]) {
        Activity::Launching
    } else if has(&["cuMem"]) {
        Activity::Holding(Problem::AllocationInLoop)
    } else if has(&[
        "Module",
        "Library",
        "cuLink",
        "Instantiate",
        "CtxCreate",
        "CtxRetain",
    ]) {
        Activity::Holding(Problem::ModuleLoadInLoop)
    } else {
        Activity::Launching
    }
}
