//! The kernels that were launched and are not known to have finished.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use cuhost_sdk::events::WorkType;
use cuhost_sdk::prelude::*;
use cuhost_trace::Reader;

/// Past this the earliest launches are forgotten. A driver's queues hold far fewer.
const MAX_KERNELS: usize = 1 << 16;
const MAX_STREAMS_AND_THREADS: usize = 1 << 14;

#[derive(Clone)]
pub struct Kernel {
    pub process: u64,
    pub thread: u32,
    pub launch_time: u64,
    pub name: Rc<str>,
    /// The innermost range in which it was captured, or else launched.
    pub range: Option<Rc<str>>,
    pub line: Option<Rc<str>>,
    /// Known once its record has come, without times.
    pub stream: Option<u64>,
}

#[derive(Default)]
pub struct Unfinished {
    /// By launch and graph node. A launch that has no record yet has no node.
    kernels: BTreeMap<(u64, Option<u64>), Kernel>,
    /// By stream: when the latest work that finished was launched.
    progress: HashMap<u64, u64>,
    /// By process: when the latest successful wait for the whole context began.
    drained: HashMap<u64, u64>,
    /// By process and thread: when its latest successful wait of any kind began.
    synced: HashMap<(u64, u32), u64>,
}

impl Unfinished {
    pub fn read(&mut self, batch: &Batch, reader: &mut Reader) {
        if self.progress.len() + self.synced.len() > MAX_STREAMS_AND_THREADS {
            (self.progress, self.synced) = Default::default();
        }
        self.read_launches(batch, reader);
        self.read_records(batch, reader);
        for call in batch
            .api_calls()
            .filter(|call| call.result() == Some(0) && call.name().ends_with("Synchronize"))
        {
            raise(
                self.synced
                    .entry((call.process(), call.thread()))
                    .or_default(),
                call.start(),
            );
            if call.name() == "cuCtxSynchronize" {
                raise(
                    self.drained.entry(call.process()).or_default(),
                    call.start(),
                );
            }
        }
        while self.kernels.len() > MAX_KERNELS {
            self.kernels.pop_first();
        }
    }

    fn read_launches(&mut self, batch: &Batch, reader: &mut Reader) {
        let runs_kernels = |work| work == WorkType::KERNEL || work == WorkType::GRAPH;
        for launch in batch
            .launches()
            .filter(|launch| !launch.captured() && runs_kernels(launch.work()))
        {
            let kernel = Kernel {
                process: launch.process(),
                thread: launch.thread(),
                launch_time: launch.time(),
                name: reader.text(launch.name().unwrap_or(launch.call())),
                range: launch.scope().map(|scope| reader.text(scope.name())),
                line: launch.line().map(|line| reader.text(line)),
                stream: None,
            };
            self.kernels.insert((launch.id(), None), kernel);
        }
    }

    fn read_records(&mut self, batch: &Batch, reader: &mut Reader) {
        for kernel in batch.kernels() {
            let (Some(launch), Some(launch_time)) = (kernel.launch(), kernel.launch_time()) else {
                continue;
            };
            self.kernels.remove(&(launch, None));
            if kernel.end().is_some() {
                raise(
                    self.progress.entry(kernel.stream()).or_default(),
                    launch_time,
                );
                continue;
            }
            let unfinished = Kernel {
                process: kernel.process(),
                thread: kernel.launch_thread().unwrap_or(0),
                launch_time,
                name: reader.text(kernel.name()),
                range: kernel
                    .innermost_range()
                    .map(|scope| reader.text(scope.name())),
                line: kernel.line().map(|line| reader.text(line)),
                stream: Some(kernel.stream()),
            };
            self.kernels
                .insert((launch, kernel.graph_node_id().or(Some(0))), unfinished);
        }
        let copies = batch.copies().filter_map(|copy| copy.launch());
        let graphs = batch
            .graph_traces()
            .filter(|graph| graph.end().is_some())
            .filter_map(|graph| graph.launch());
        for launch in copies.chain(graphs) {
            self.kernels.remove(&(launch, None));
        }
    }

    /// Those of a process, or of all, that were launched by `time`. Oldest first.
    pub fn at(&self, process: Option<u64>, time: u64) -> Vec<Kernel> {
        let overtaken = |kernel: &Kernel| {
            let progress = kernel.stream.and_then(|stream| self.progress.get(&stream));
            progress
                .max(self.drained.get(&kernel.process))
                .is_some_and(|later| *later > kernel.launch_time)
        };
        let wanted = |kernel: &&Kernel| {
            process.is_none_or(|process| process == kernel.process) && kernel.launch_time <= time
        };
        let mut kernels = Vec::from_iter(
            self.kernels
                .values()
                .filter(wanted)
                .filter(|kernel| !overtaken(kernel))
                .cloned(),
        );
        kernels.sort_by_key(|kernel| kernel.launch_time);
        kernels
    }

    /// Whether its thread has not waited for the GPU with success since launching it.
    pub fn is_unconfirmed(&self, kernel: &Kernel) -> bool {
        self.synced
            .get(&(kernel.process, kernel.thread))
            .is_none_or(|synced| *synced <= kernel.launch_time)
    }
}

fn raise(latest: &mut u64, time: u64) {
    *latest = time.max(*latest);
}
