//! Turns rows into what the analysis knows: work on a GPU, what a host thread spent time on, and steps.

use std::rc::Rc;

use cuhost_sdk::events::{
    self, ApiCall, CopyDirection, Kernel, MemoryCopy, MemoryKind, Range, Step,
};
use cuhost_sdk::prelude::*;
use cuhost_sdk::{CLASS_LABEL, CallCategory, GpuWork, KernelClass, Rows};

use rustc_hash::FxHashMap;

use crate::gap::LONG_GAP_NS;
use crate::history::{Activity, HostSpan};
use crate::partition::{Partition, Partitions};
use crate::paths::PathId;
use crate::places::{CallSite, NameId, Places};
use crate::problem::Problem;
use crate::range_meaning::{RangeMeaning, RangeMeanings};
use crate::recompiles::Recompiles;
use crate::rows::{KernelColumns, OwnValues};
use crate::steps::{Phase, StepRow};
use crate::waiting::Waiting;
use crate::work::{Origin, Work, WorkClass, WorkSort};

/// A smaller copy costs only the wait for it, so it counts as a sync.
const LARGE_COPY_BYTES: u64 = 64 << 10;

/// An allocation from a pool that takes longer than this went to the system.
const POOL_HIT_NS: u64 = 50_000;

/// GPU times are interpolated, so work can seem to begin up to this long before the call that launched it.
const CLOCK_SKEW_NS: u64 = 50_000;

/// What is read of a kernel, unless a page needs more.
pub const KERNEL_COLUMNS: [&str; 20] = [
    "name",
    "grid_x",
    "grid_y",
    "grid_z",
    "process",
    "device",
    "context",
    "stream",
    "start",
    "end",
    "correlation_id",
    "launch_call",
    "launch_thread",
    "launch_time",
    "line",
    "scope",
    "capture_scope",
    "graph_id",
    "step",
    "phase",
];

pub enum Event {
    Work(Work),
    Host(HostSpan),
    Step(StepRow),
}

impl Event {
    pub fn process(&self) -> u64 {
        match self {
            Event::Work(work) => work.origin.process,
            Event::Host(span) => span.process,
            Event::Step(row) => row.process,
        }
    }
}

/// What a CUDA function does.
#[derive(Clone, Copy)]
struct Function {
    activity: Activity,
    loads_code: bool,
}

/// What a kernel's name stands for.
#[derive(Clone, Copy)]
struct KernelName {
    id: Option<NameId>,
    class: WorkClass,
}

/// What is read once for each stretch of rows that have it in common.
struct Common {
    origin: Rc<Origin>,
    function: Option<NameId>,
    in_graph: bool,
    /// The ranges around the launching call.
    launched_in: Option<PathId>,
    /// The same, except in a graph that was captured in some ranges.
    closest: Option<PathId>,
}

#[derive(Default)]
pub struct Input {
    pub places: Places,
    /// The events that have been read, until their turn comes.
    pub waiting: Waiting,
    pub untimed_work: u64,
    pub saw_calls: bool,
    /// Whether an earlier plugin gives kernels their classes. Otherwise their names tell.
    pub reads_classes: bool,
    pub is_for_page: bool,
    pub recompiles: Recompiles,
    /// That of the latest work, which the next is likely to share.
    latest_origin: Option<Rc<Origin>>,
    /// By process id: when its first steady step began.
    loop_starts: FxHashMap<u64, u64>,
    partitions: Partitions,
    /// What each name has turned out to mean, so that its text is read only once.
    kernel_names: ByName<Option<KernelName>>,
    functions: ByName<Option<Function>>,
    range_meanings: RangeMeanings,
}

impl Input {
    pub fn read(&mut self, batch: &Batch) {
        self.places.begin_batch(batch);
        self.partitions.learn(batch);
        for step in batch.steps() {
            self.read_step(step);
        }
        self.read_kernels(batch);
        for graph in batch.graph_traces() {
            if let Some(mut work) = self.read_single(graph, None) {
                work.class = WorkClass::Compute;
                work.call.kernel = self.places.kernels.id_of("a graph");
                work.sort = WorkSort::Kernel;
                self.push_work(work);
            }
        }
        for copy in batch.copies() {
            self.read_copy(copy);
        }
        for memset in batch.memsets() {
            if let Some(work) = self.read_single(memset, memset.capture_scope()) {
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

    fn read_step(&mut self, step: Step) {
        if step.phase() == events::Phase::STEADY {
            self.loop_starts
                .entry(step.process())
                .or_insert(step.start());
        }
        let phase = self.phase_at(step.phase(), step.process(), step.start());
        let row = StepRow::new(step, phase);
        self.waiting.push(row.begin, Event::Step(row));
    }

    #[inline(always)]
    fn phase_at(&self, label: events::Phase, process: u64, time: u64) -> Phase {
        // Only for compilation does it matter whether the loop has begun.
        let loop_start = || self.loop_starts.get(&process);
        let is_in_loop =
            label == events::Phase::COMPILATION && loop_start().is_some_and(|&start| start <= time);
        Phase::of(label, is_in_loop)
    }

    #[inline(always)]
    fn push_work(&mut self, work: Work) {
        self.waiting.push(work.start, Event::Work(work));
    }

    /// Queues a span a little early, so that a call is always known before the work that it launched.
    fn push_span(&mut self, span: HostSpan) {
        let turn = span.start.saturating_sub(CLOCK_SKEW_NS);
        self.waiting.push(turn, Event::Host(span));
    }

    /// Reads a copy, memset or graph run. Work that has no times is only counted.
    fn read_single<'a>(
        &mut self,
        row: impl GpuWork<'a>,
        capture_scope: Option<Scope<'a>>,
    ) -> Option<Work> {
        let Some(own) = OwnValues::of(row, self.is_for_page) else {
            self.untimed_work += 1;
            return None;
        };
        let mut common = self.read_common(row, Partition::Whole);
        self.read_ranges(row.scope(), capture_scope, &mut common);
        Some(self.make_work(own, &common))
    }

    /// Leaves the ranges to [`Self::read_ranges`]. [`Self::find_changes`] must compare each column that this reads.
    #[inline(never)]
    fn read_common<'a>(&mut self, row: impl GpuWork<'a>, partition: Partition) -> Common {
        let process = row.process();
        let launched = row.launch_time().or(row.start()).unwrap_or(0);
        let phase = row
            .phase()
            .map(|label| self.phase_at(label, process, launched));
        let device_index = if self.is_for_page {
            row.device_index()
        } else {
            0
        };
        // The latest range is the likeliest, and with it the origin may be shared.
        let latest = self.latest_origin.as_ref();
        let origin = Origin {
            process,
            launch_thread: row.launch_thread().unwrap_or(0),
            outermost_range: latest.and_then(|latest| latest.outermost_range),
            step: row.step(),
            phase,
            device: row.device(),
            device_index,
            partition,
        };
        let function = row.launch_call();
        Common {
            origin: self.share(origin),
            function: function.and_then(|name| self.places.functions_and_lines.id(name)),
            in_graph: row.graph_id().is_some(),
            launched_in: None,
            closest: None,
        }
    }

    #[inline(always)]
    fn read_ranges(
        &mut self,
        scope: Option<Scope>,
        capture_scope: Option<Scope>,
        common: &mut Common,
    ) {
        // Compilers make thousands of ranges as a run starts. No finding needs them, and they would crowd out the rest.
        let outermost_range = if common.origin.phase.is_some_and(Phase::is_before_loop) {
            self.places.outermost_before_loop(scope)
        } else {
            let captured_in = capture_scope.map(|scope| self.places.path(Some(scope)));
            let launched_in = self.places.resolve(scope);
            common.launched_in = launched_in.path;
            common.closest = captured_in.unwrap_or(launched_in.path);
            launched_in.outermost
        };
        if outermost_range != common.origin.outermost_range {
            common.origin = self.share(Origin {
                outermost_range,
                ..*common.origin
            });
        }
    }

    /// The result is a copy on the GPU until the caller says otherwise.
    #[inline(always)]
    fn make_work(&mut self, own: OwnValues, common: &Common) -> Work {
        let mut call = self.places.call_site(None, None, own.line);
        call.function = common.function;
        call.place.path = common.launched_in;
        Work {
            origin: common.origin.clone(),
            class: WorkClass::Copy,
            sort: WorkSort::DeviceCopy,
            stream: own.stream,
            stream_number: own.stream_number,
            start: own.start,
            end: own.end.max(own.start),
            has_launch: own.launch_time.is_some(),
            launched_at: own.launch_time.unwrap_or(0),
            correlation_id: own.correlation_id,
            call,
            path: common.closest,
            in_graph: common.in_graph,
            size: 0,
            blocking: None,
        }
    }

    #[inline(never)]
    fn share(&mut self, origin: Origin) -> Rc<Origin> {
        match &self.latest_origin {
            Some(latest) if **latest == origin => latest.clone(),
            _ => self.latest_origin.insert(Rc::new(origin)).clone(),
        }
    }

    /// In a function of its own, the loop keeps more in registers.
    #[inline(never)]
    fn read_kernels(&mut self, batch: &Batch) {
        let kernels = batch.kernels();
        if kernels.len() == 0 {
            return;
        }
        let names = self.read_kernel_names(batch);
        let columns = KernelColumns::of(batch, self.is_for_page);
        let changes = self.find_changes(&kernels);
        let scope_changes = find_scope_changes(&kernels, changes.clone());

        let mut latest_common = None;
        for kernel in kernels {
            let row = kernel.row();
            let Some(own) = columns.own_values(row) else {
                self.untimed_work += 1;
                // The next row's marks compare it with this one, which has not been read.
                latest_common = None;
                continue;
            };
            let common = match &mut latest_common {
                Some(common) if !scope_changes[row] => common,
                _ => self.update_common(kernel, changes[row], &mut latest_common),
            };
            let mut work = self.make_work(own, common);
            work.class = names[row].class;
            work.call.kernel = names[row].id;
            work.sort = WorkSort::Kernel;
            work.size = columns.blocks(row).into();
            self.push_work(work);
        }
    }

    /// Reads a kernel's ranges, and the rest too where that `has_changed`.
    #[inline(never)]
    fn update_common<'a>(
        &mut self,
        kernel: Kernel,
        has_changed: bool,
        latest: &'a mut Option<Common>,
    ) -> &'a mut Common {
        if has_changed {
            *latest = None;
        }
        let common =
            latest.get_or_insert_with(|| self.read_common(kernel, self.partitions.of(kernel)));
        self.read_ranges(kernel.scope(), kernel.capture_scope(), common);
        common
    }

    /// In a pass of its own, the look-ups don't hold up the rest of each row.
    #[inline(never)]
    fn read_kernel_names(&mut self, batch: &Batch) -> Vec<KernelName> {
        let classes = self
            .reads_classes
            .then(|| batch.label(Kind::Kernel, CLASS_LABEL));
        let ids: &[u32] = batch.kernels().columns().name();
        let mut names = Vec::with_capacity(ids.len());
        for (row, &id) in ids.iter().enumerate() {
            let name = batch.text(id);
            let known = self.kernel_names.entry(name);
            names.push(*known.get_or_insert_with(|| {
                let given = classes.as_ref().and_then(|classes| classes.text(row));
                let class = work_class(self.places.learn_class(name, given));
                let id = self.places.kernels.id(name);
                KernelName { id, class }
            }));
        }
        names
    }

    /// For each kernel, whether its [`Common`] may differ from that of the row before.
    #[inline(never)]
    fn find_changes(&self, kernels: &Rows<Kernel>) -> Vec<bool> {
        let columns = kernels.columns();
        // A compilation's phase depends on its time too.
        if columns.phase().contains(&events::Phase::COMPILATION.0) {
            return vec![true; kernels.len()];
        }
        let mut changes = vec![false; kernels.len()];
        columns.process().mark_changes(&mut changes);
        columns.device().mark_changes(&mut changes);
        columns.launch_thread().mark_changes(&mut changes);
        columns.launch_call().mark_changes(&mut changes);
        columns.graph_id().mark_changes(&mut changes);
        columns.step().mark_changes(&mut changes);
        columns.phase().mark_changes(&mut changes);
        if self.is_for_page {
            columns.device_index().mark_changes(&mut changes);
        }
        if !self.partitions.is_empty() {
            columns.context().mark_changes(&mut changes);
        }
        changes
    }

    fn read_copy(&mut self, copy: MemoryCopy) {
        let Some(mut work) = self.read_single(copy, copy.capture_scope()) else {
            return;
        };
        work.sort = match copy.direction() {
            CopyDirection::PEER_TO_PEER => WorkSort::PeerCopy,
            CopyDirection::HOST_TO_DEVICE => WorkSort::FromHost,
            CopyDirection::DEVICE_TO_HOST => WorkSort::ToHost,
            _ => WorkSort::DeviceCopy,
        };
        if work.sort == WorkSort::PeerCopy {
            work.class = WorkClass::Communication;
        }
        work.size = copy.bytes();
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
        let known = self.functions.entry(name);
        let Function {
            activity,
            loads_code,
        } = *known.get_or_insert_with(|| function_named(&name));

        // A pool is the cure for allocating in a loop, so a call that the pool served is not held against the program.
        let allocates = activity == Activity::Blocked(Problem::AllocationInLoop);
        let is_quick = end.saturating_sub(call.start()) < POOL_HIT_NS;
        if allocates && is_quick && name.ends_with("Async") {
            return;
        }

        let scope = if self.is_before_loop(call.phase(), call.process(), call.start()) {
            None
        } else {
            call.scope()
        };
        let site = self.places.call_site(Some(name), scope, call.line());
        self.push_span(HostSpan {
            process: call.process(),
            thread: call.thread(),
            correlation_id: call.correlation_id(),
            start: call.start(),
            end,
            activity,
            loads_code,
            call: site,
        });
    }

    fn is_before_loop(&self, label: Option<events::Phase>, process: u64, time: u64) -> bool {
        label.is_some_and(|label| self.phase_at(label, process, time).is_before_loop())
    }

    fn read_range(&mut self, range: Range) {
        let is_long = range.end().saturating_sub(range.start()) >= LONG_GAP_NS / 2;
        let meaning = self.range_meanings.of(range.name());
        let activity = match meaning {
            RangeMeaning::Waits(problem) => Activity::Blocked(problem),
            RangeMeaning::Recompiles => {
                self.recompiles.note(range);
                Activity::Launching
            }
            RangeMeaning::Nothing if is_long => Activity::InRange,
            RangeMeaning::Nothing | RangeMeaning::Compiles => return,
        };
        let outer = self.places.path(range.scope());
        let mut site = CallSite::default();
        site.place.path = self.places.path_inside(outer, range.name());
        self.push_span(HostSpan {
            process: range.process(),
            thread: range.thread(),
            correlation_id: None,
            start: range.start(),
            end: range.end(),
            activity,
            loads_code: matches!(meaning, RangeMeaning::Recompiles),
            call: site,
        });
    }
}

/// Adds to `changes` the kernels whose ranges may differ from those of the row before.
fn find_scope_changes(kernels: &Rows<Kernel>, mut changes: Vec<bool>) -> Vec<bool> {
    let columns = kernels.columns();
    columns.scope().mark_changes(&mut changes);
    columns.capture_scope().mark_changes(&mut changes);
    changes
}

fn work_class(kernel_class: &str) -> WorkClass {
    if kernel_class == KernelClass::Communication.name() {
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

fn function_named(name: &str) -> Function {
    let category = CallCategory::of(name);
    let activity = match category {
        CallCategory::Sync => Activity::Blocked(Problem::SyncInLoop),
        CallCategory::StreamWait => Activity::StreamWait,
        CallCategory::Allocation => Activity::Blocked(Problem::AllocationInLoop),
        CallCategory::ModuleLoad | CallCategory::GraphBuild | CallCategory::Context => {
            Activity::Blocked(Problem::ModuleLoadInLoop)
        }
        _ => Activity::Launching,
    };
    let is_lookup = name.contains("Get");
    Function {
        activity,
        loads_code: category == CallCategory::ModuleLoad && !is_lookup,
    }
}
