//! The kernels that were launched and are not known to have finished.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::rc::Rc;

use cuhost_sdk::events::{ApiCall, WorkType};
use cuhost_sdk::prelude::*;
use cuhost_trace::Reader;

/// Past this the earliest launches are forgotten. A driver's queues hold far fewer.
const MAX_KERNELS: usize = 1 << 16;
const MAX_STREAMS_AND_THREADS: usize = 1 << 14;

#[derive(Clone)]
pub struct UnfinishedKernel {
    pub process: u64,
    pub thread: u32,
    pub launch_time: u64,
    pub name: Rc<str>,
    /// The innermost range in which it was captured, or else launched.
    pub range: Option<Rc<str>>,
    pub line: Option<Rc<str>>,
    /// Known once its record has come, without times.
    pub stream: Option<u64>,
    /// Known with the stream.
    device: Option<u64>,
    pub is_in_graph: bool,
}

/// How a kernel is known.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Sighting {
    launch: u64,
    /// A launch that has no record yet has no node. A record outside a graph has node 0.
    node: Option<u64>,
}

#[derive(Default)]
pub struct Unfinished {
    kernels: BTreeMap<Sighting, UnfinishedKernel>,
    /// By stream: when the latest work that finished was launched.
    stream_progress: HashMap<u64, u64>,
    /// By process and device: when the latest successful wait for the whole context began.
    context_syncs: HashMap<(u64, u64), u64>,
    /// By context id.
    context_devices: HashMap<u64, u64>,
    /// By process: the GPUs on which it has a context.
    devices_in_use: HashMap<u64, BTreeSet<u64>>,
    /// By process and thread: when it last waited for the GPU with success. A blocking launch is such a wait.
    thread_syncs: HashMap<(u64, u32), u64>,
    /// The processes in which each launch waits for its kernel.
    blocking: HashSet<u64>,
}

impl Unfinished {
    pub fn read(&mut self, batch: &Batch, reader: &mut Reader) {
        if self.stream_progress.len() + self.thread_syncs.len() > MAX_STREAMS_AND_THREADS {
            self.stream_progress.clear();
            self.thread_syncs.clear();
        }
        for setting in batch.settings() {
            if setting.name() == "CUDA_LAUNCH_BLOCKING" && setting.value() == "1" {
                self.blocking.insert(setting.process());
            }
        }
        for context in batch.contexts() {
            self.context_devices.insert(context.id(), context.device());
            let devices = self.devices_in_use.entry(context.process()).or_default();
            devices.insert(context.device());
        }
        self.read_launches(batch, reader);
        self.read_records(batch, reader);
        self.read_syncs(batch);
        while self.kernels.len() > MAX_KERNELS {
            self.kernels.pop_first();
        }
    }

    /// Those of a process, or of all, that were launched by `time`. Oldest first.
    pub fn at(&self, process: Option<u64>, time: u64) -> Vec<UnfinishedKernel> {
        let mut kernels = Vec::new();
        for kernel in self.kernels.values() {
            let is_in_process = process.is_none_or(|process| process == kernel.process);
            if is_in_process && kernel.launch_time <= time && !self.must_have_finished(kernel) {
                kernels.push(kernel.clone());
            }
        }
        kernels.sort_by_key(|kernel| kernel.launch_time);
        kernels
    }

    /// Whether its thread has since waited for the GPU with success, though perhaps for another stream.
    pub fn was_followed_by_sync(&self, kernel: &UnfinishedKernel) -> bool {
        let sync = self.thread_syncs.get(&(kernel.process, kernel.thread));
        sync.is_some_and(|&time| time > kernel.launch_time)
    }

    /// Whether the process ran with `CUDA_LAUNCH_BLOCKING=1`.
    pub fn is_blocking(&self, process: u64) -> bool {
        self.blocking.contains(&process)
    }

    /// Whether later work of its stream has finished, or a later wait for its whole context, or its own launch.
    fn must_have_finished(&self, kernel: &UnfinishedKernel) -> bool {
        // CUDA promises only that a kernel's launch blocks, and not a graph's.
        let was_waited_for = self.is_blocking(kernel.process) && !kernel.is_in_graph;
        if was_waited_for && self.was_followed_by_sync(kernel) {
            return true;
        }
        let progress = kernel
            .stream
            .and_then(|stream| self.stream_progress.get(&stream));
        progress
            .max(self.latest_context_sync(kernel))
            .is_some_and(|&time| time > kernel.launch_time)
    }

    /// A wait for one GPU says nothing of another. A launch alone doesn't name its GPU, so it needs a wait for each.
    fn latest_context_sync(&self, kernel: &UnfinishedKernel) -> Option<&u64> {
        let sync_of = |&device: &u64| self.context_syncs.get(&(kernel.process, device));
        match &kernel.device {
            Some(device) => sync_of(device),
            None => self
                .devices_in_use
                .get(&kernel.process)?
                .iter()
                .map(sync_of)
                .min()?,
        }
    }

    /// The GPU of a call's context. Without one, it is known only in a process that has a single GPU.
    fn device_of(&self, call: ApiCall) -> Option<u64> {
        let of_context = call
            .context()
            .and_then(|context| self.context_devices.get(&context));
        let in_use = self.devices_in_use.get(&call.process())?;
        of_context
            .or(in_use.first().filter(|_| in_use.len() == 1))
            .copied()
    }

    fn read_launches(&mut self, batch: &Batch, reader: &mut Reader) {
        for launch in batch.launches() {
            let runs_kernels = [WorkType::KERNEL, WorkType::GRAPH].contains(&launch.work());
            if launch.captured() || !runs_kernels {
                continue;
            }
            let kernel = UnfinishedKernel {
                process: launch.process(),
                thread: launch.thread(),
                launch_time: launch.time(),
                name: reader.text(launch.name().unwrap_or(launch.call())),
                range: launch.scope().map(|scope| reader.text(scope.name())),
                line: launch.line().map(|line| reader.text(line)),
                stream: None,
                device: None,
                is_in_graph: launch.work() == WorkType::GRAPH,
            };
            self.kernels
                .insert(Sighting::of_launch(launch.id()), kernel);
        }
    }

    /// A record takes the place of its launch. Only one without times is still unfinished.
    fn read_records(&mut self, batch: &Batch, reader: &mut Reader) {
        for kernel in batch.kernels() {
            let Some((launch, launch_time)) = kernel.launch().zip(kernel.launch_time()) else {
                continue;
            };
            self.kernels.remove(&Sighting::of_launch(launch));
            let thread = kernel.launch_thread().unwrap_or(0);
            if self.is_blocking(kernel.process()) {
                // After a fault no launch reaches the GPU. This one did, so those before it ended well.
                keep_latest(
                    &mut self.thread_syncs,
                    (kernel.process(), thread),
                    launch_time,
                );
            }
            if kernel.end().is_some() {
                keep_latest(&mut self.stream_progress, kernel.stream(), launch_time);
                continue;
            }
            let unfinished = UnfinishedKernel {
                process: kernel.process(),
                thread,
                launch_time,
                name: reader.text(kernel.name()),
                range: kernel
                    .innermost_range()
                    .map(|range| reader.text(range.name())),
                line: kernel.line().map(|line| reader.text(line)),
                stream: Some(kernel.stream()),
                device: Some(kernel.device()),
                is_in_graph: kernel.graph_id().is_some(),
            };
            let node = Some(kernel.graph_node_id().unwrap_or(0));
            self.kernels.insert(Sighting { launch, node }, unfinished);
        }

        // A graph may hold only copies, or be timed as a whole.
        for launch in batch.copies().filter_map(|copy| copy.launch()) {
            self.kernels.remove(&Sighting::of_launch(launch));
        }
        for graph in batch.graph_traces() {
            if let (Some(launch), Some(_)) = (graph.launch(), graph.end()) {
                self.kernels.remove(&Sighting::of_launch(launch));
            }
        }
    }

    fn read_syncs(&mut self, batch: &Batch) {
        for call in batch.api_calls() {
            if call.result() != Some(0) {
                continue;
            }
            let thread = (call.process(), call.thread());
            if CallCategory::of(&call.name()) == CallCategory::Sync {
                keep_latest(&mut self.thread_syncs, thread, call.start());
            }
            if call.name() == "cuCtxSynchronize"
                && let Some(device) = self.device_of(call)
            {
                keep_latest(
                    &mut self.context_syncs,
                    (call.process(), device),
                    call.start(),
                );
            }
            let launches_a_kernel = call.name().starts_with("cuLaunch");
            if launches_a_kernel
                && self.is_blocking(call.process())
                && let Some(end) = call.end()
            {
                keep_latest(&mut self.thread_syncs, thread, end);
            }
        }
    }
}

impl Sighting {
    fn of_launch(launch: u64) -> Sighting {
        Sighting { launch, node: None }
    }
}

fn keep_latest<Key: Eq + Hash>(times: &mut HashMap<Key, u64>, key: Key, time: u64) {
    let latest = times.entry(key).or_default();
    *latest = time.max(*latest);
}
