//! Turns rows into the two things that the analysis knows: work on a GPU, and what a host thread spent time on.

use cuhost_sdk::GpuWork;
use cuhost_sdk::events::{ApiCall, CopyDirection, Kernel, MemoryCopy, MemoryKind, Range};
use cuhost_sdk::prelude::*;

use crate::history::{Activity, HostSpan};
use crate::places::{CallSite, NameId, Places};
use crate::problem::Problem;
use crate::work::{Work, WorkClass};

/// A smaller copy costs only the wait for it, so it counts as a sync.
const LARGE_COPY_BYTES: u64 = 64 << 10;

/// An allocation from a pool that takes longer than this went to the system.
const POOL_HIT_NS: u64 = 50_000;

/// GPU times are interpolated, so work can seem to begin up to this long before the call that launched it.
const CLOCK_SKEW_NS: u64 = 50_000;

/// The ranges that `--pytorch`, or PyTorch's own profiler, puts around a wait on the host.
const WAITING_RANGES: [(&str, Problem); 7] = [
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

/// Parts of the names of the kernels that NCCL, NVSHMEM, vLLM and DeepEP communicate with.
const COMMUNICATION_MARKS: [&str; 4] = ["nccl", "nvshmem", "cross_device_reduce", "deep_ep::"];

pub enum Event {
    Work(Work),
    Host(HostSpan),
}

#[derive(Default)]
pub struct Input {
    pub places: Places,
    /// The events that have been read, until their turn comes.
    pub waiting: InOrder<Event>,
    pub untimed_work: u64,
    pub saw_calls: bool,
    /// What each name has turned out to mean, so that its text is read only once.
    kernel_classes: ByName<Option<WorkClass>>,
    activities: ByName<Option<Activity>>,
}

impl Input {
    pub fn new() -> Input {
        // These names get the first ids, so that a range's id is enough to find its entry.
        let mut input = Input::default();
        for (name, _) in WAITING_RANGES {
            input.places.ranges.id_of(name);
        }
        input
    }

    pub fn read(&mut self, batch: &Batch) {
        self.places.read_scopes(batch);
        for kernel in batch.kernels() {
            self.read_kernel(kernel);
        }
        for graph in batch.graph_traces() {
            if let Some(mut work) = self.read_work(graph, WorkClass::Compute) {
                work.call.kernel = self.places.kernels.id_of("a graph");
                self.push_work(work);
            }
        }
        for copy in batch.copies() {
            self.read_copy(copy);
        }
        for memset in batch.memsets() {
            if let Some(work) = self.read_work(memset, WorkClass::Copy) {
                self.push_work(work);
            }
        }
        for call in batch.api_calls() {
            self.read_call(call);
        }
        for range in batch.ranges() {
            self.read_range(range);
        }
    }

    fn push_work(&mut self, work: Work) {
        self.waiting.push(work.start, Event::Work(work));
    }

    /// Queues a span a little early, so that a call is always known before the work that it launched.
    fn push_span(&mut self, span: HostSpan) {
        let turn = span.start.saturating_sub(CLOCK_SKEW_NS);
        self.waiting.push(turn, Event::Host(span));
    }

    /// Reads what all kinds of work have in common. Work that has no times is only counted.
    fn read_work<'a>(&mut self, row: impl GpuWork<'a>, class: WorkClass) -> Option<Work> {
        let (Some(start), Some(end)) = (row.start(), row.end()) else {
            self.untimed_work += 1;
            return None;
        };
        let scope = row.scope();
        Some(Work {
            class,
            device: row.device(),
            process: row.process(),
            stream: row.stream(),
            start,
            end: end.max(start),
            launch_time: row.launch_time(),
            launch_thread: row.launch_thread().unwrap_or(0),
            correlation_id: row.correlation_id(),
            call: self.places.call_site(row.launch_call(), scope, row.line()),
            outermost_range: self.places.outermost_range(scope),
            in_graph: row.graph_id().is_some(),
            innermost_path: None,
            blocks: 0,
            bytes: 0,
            blocking: None,
        })
    }

    fn read_kernel(&mut self, kernel: Kernel) {
        let name = kernel.name();
        let known_class = self.kernel_classes.entry(name);
        let class = *known_class.get_or_insert_with(|| class_of_kernel(&name));
        let Some(mut work) = self.read_work(kernel, class) else {
            return;
        };
        work.call.kernel = self.places.kernels.id(name);
        work.innermost_path = self.places.path(kernel.innermost_range());
        work.blocks = kernel
            .grid_x()
            .saturating_mul(kernel.grid_y())
            .saturating_mul(kernel.grid_z());
        self.push_work(work);
    }

    fn read_copy(&mut self, copy: MemoryCopy) {
        let class = if copy.direction() == CopyDirection::PEER_TO_PEER {
            WorkClass::Communication
        } else {
            WorkClass::Copy
        };
        let Some(mut work) = self.read_work(copy, class) else {
            return;
        };
        work.bytes = copy.bytes();
        // No thread waits for one node of a graph.
        if !work.in_graph {
            work.blocking = how_copy_blocks(copy);
        }
        self.push_work(work);
    }

    fn read_call(&mut self, call: ApiCall) {
        self.saw_calls = true;
        let Some(end) = call.end() else {
            return;
        };
        let name = call.name();
        let known_activity = self.activities.entry(name);
        let activity = *known_activity.get_or_insert_with(|| activity_of(&name));

        // A pool is the cure for allocating in a loop, so a call that the pool served is not held against the program.
        let allocates = activity == Activity::Blocked(Problem::AllocationInLoop);
        let is_quick = end.saturating_sub(call.start()) < POOL_HIT_NS;
        if allocates && is_quick && name.ends_with("Async") {
            return;
        }

        let site = self.places.call_site(Some(name), call.scope(), call.line());
        self.push_span(HostSpan {
            process: call.process(),
            thread: call.thread(),
            correlation_id: call.correlation_id(),
            start: call.start(),
            end,
            activity,
            call: site,
        });
    }

    fn read_range(&mut self, range: Range) {
        let name = self.places.ranges.id(range.name());
        let Some(problem) = name.and_then(problem_of_range) else {
            return;
        };
        let outer = self.places.path(range.scope());
        let mut site = CallSite::default();
        site.place.path = self.places.path_inside(outer, name);
        self.push_span(HostSpan {
            process: range.process(),
            thread: range.thread(),
            correlation_id: None,
            start: range.start(),
            end: range.end(),
            activity: Activity::Blocked(problem),
            call: site,
        });
    }
}

fn problem_of_range(name: NameId) -> Option<Problem> {
    let (_, problem) = WAITING_RANGES.get(name.get() as usize - 1)?;
    Some(*problem)
}

fn class_of_kernel(name: &str) -> WorkClass {
    // A compute kernel may take NCCL's types as arguments, so only the function's own name counts.
    let function = name.split(['(', '<']).next().unwrap_or(name);
    if COMMUNICATION_MARKS
        .iter()
        .any(|mark| function.contains(mark))
    {
        WorkClass::Communication
    } else {
        WorkClass::Compute
    }
}

/// How a copy holds up the thread that asked for it, if it does.
fn how_copy_blocks(copy: MemoryCopy) -> Option<Problem> {
    let to_host = copy.direction() == CopyDirection::DEVICE_TO_HOST;
    let from_host = copy.direction() == CopyDirection::HOST_TO_DEVICE;
    if !to_host && !from_host {
        return None;
    }

    let pageable = copy.source_memory() == MemoryKind::PAGEABLE
        || copy.destination_memory() == MemoryKind::PAGEABLE;
    let synchronous = copy
        .launch_call()
        .is_some_and(|function| is_synchronous_copy(&function));
    let large = copy.bytes() >= LARGE_COPY_BYTES;
    if large && pageable {
        Some(Problem::PageableCopy)
    } else if large && synchronous {
        Some(Problem::SynchronousCopy)
    } else if synchronous || (pageable && to_host) {
        // Even an "asynchronous" copy into pageable memory returns only when it is done. `.item()` is one.
        Some(Problem::SyncInLoop)
    } else {
        None
    }
}

fn is_synchronous_copy(function: &str) -> bool {
    function.contains("Memcpy") && !function.contains("Async")
}

fn activity_of(function: &str) -> Activity {
    let has = |parts: &[&str]| parts.iter().any(|part| function.contains(part));
    if has(&["Synchronize"]) {
        Activity::Blocked(Problem::SyncInLoop)
    } else if has(&["StreamWaitEvent"]) {
        Activity::StreamWait
    } else if has(&["Memcpy", "GraphLaunch"]) {
        Activity::Launching
    } else if has(&["cuMem"]) {
        Activity::Blocked(Problem::AllocationInLoop)
    } else if has(&[
        "Module",
        "Library",
        "cuLink",
        "Instantiate",
        "CtxCreate",
        "CtxRetain",
    ]) {
        Activity::Blocked(Problem::ModuleLoadInLoop)
    } else {
        Activity::Launching
    }
}
