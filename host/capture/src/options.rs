//! What a live run collects, and when.

use std::path::PathBuf;
use std::time::Duration;

use cuhost_wire::{PcSampling, RecordForm, Trigger};
use wildmatch::WildMatch;

use crate::pytorch::PytorchOptions;

#[derive(Clone, Debug, Default)]
pub struct CaptureOptions {
    /// The libcupti to load, in place of a search
    pub cupti: Option<PathBuf>,

    /// Trace each node of a CUDA graph, or each graph as a whole, which is cheaper
    pub graphs: Graphs,

    /// Report a stall, and force unfinished work out of CUPTI, once launched work has not finished for this long
    pub stall_timeout: Option<Duration>,

    /// Don't trace processes whose name or command line matches; repeatable
    pub leave_alone: Vec<String>,

    /// Shared memory for each process's unread events, from 1MiB to 4GiB; past it events are lost and counted
    /// [default: 128MiB]
    pub queue_size: Option<usize>,

    /// Collect nothing until `cuhost ctl start`
    pub paused: bool,

    /// Start collecting after this long, such as 30s
    pub delay: Option<Duration>,

    /// Close each window after this long; the app keeps running
    pub duration: Option<Duration>,

    /// Collect from cudaProfilerStart to cudaProfilerStop (`cuda`), or inside an NVTX range (`nvtx:GLOB`), in all
    /// processes once one begins
    pub capture_range: Option<Trigger>,

    /// Open at most this many windows by --capture-range [default: no limit]
    pub capture_repeat: Option<u32>,

    /// Load CUPTI only as the first window opens, so that the app runs at full speed until then; graphs captured
    /// earlier lose their capture ranges
    pub late_attach: bool,

    /// Run kernels one at a time, so that none slows another; kernels of graphs get no times
    pub serialize_kernels: bool,

    /// Record when each kernel was queued and submitted
    pub queued_times: bool,

    /// Record each kernel's launch attributes
    pub launch_attributes: bool,

    /// Record when the GPU reaches each CUDA event (CUPTI 13.0)
    pub event_times: bool,

    /// Record queries of unfinished events and streams as synchronisations too (CUPTI 12.8)
    pub all_syncs: bool,

    /// Leave the columns that name a synchronisation's event empty, even where they are kept, unless another option needs
    /// CUPTI's records of synchronisations. Those slow every CUDA call
    pub omits_event_ids: bool,

    /// Record the library that made each allocation (CUPTI 12.6)
    pub allocation_source: bool,

    /// Limit `unified_memory` events to these counters [default: all]
    pub unified_memory_counters: Vec<UnifiedMemoryCounter>,

    /// Trace graphs that the GPU itself launches; needs --graphs graph (CUPTI 12.8)
    pub device_graphs: bool,

    /// Time kernels with the GPU's trace hardware (Blackwell, CUPTI 12.8)
    pub hardware_trace: bool,

    /// The form in which CUPTI writes its records
    pub cupti_records: RecordForm,

    /// The clock with which CUPTI stamps its records
    pub cupti_clock: RecordClock,

    /// Keep other profilers out of the app, even where CUPTI allows several
    pub sole_subscriber: bool,

    /// The size of each buffer given to CUPTI, from 4KiB to 256MiB [default: a sixteenth of the queue, up to 4MiB]
    pub buffer_size: Option<usize>,

    /// The time between flushes of CUPTI's finished buffers [default: 100ms]
    pub flush_period: Option<Duration>,

    /// The kernels whose program counters are sampled
    pub pc_sampling: PcSampling,

    /// Read hardware counters for a few launches of the kernels that match this glob
    pub kernel_counters: Option<String>,

    pub pytorch: PytorchOptions,

    /// Without this, `stack_sample` and `launch_stack` have no rows, whoever subscribes to them, except from the probe `stacks`
    pub stacks: Option<StackOptions>,

    /// Refuses the probe `stacks`
    pub no_stack_probe: bool,

    /// Follow cheap signs between windows. It implies `paused` and `late_attach`.
    pub watch: Option<WatchOptions>,
}

#[derive(Clone, Debug, Default)]
pub struct WatchOptions {
    /// Open a window this often. The first opens after `delay`, or else after this long.
    pub every: Option<Duration>,
    /// The glob of the ranges that are the steps, in place of a guess.
    pub step: Option<String>,
    /// Samples of each thread's stack in a second, between windows.
    pub stack_rate: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackOptions {
    /// Samples of each thread in a second.
    pub rate: u32,
    /// Whether the rate falls as launches add up.
    pub thins_out: bool,
    /// Whether every launch carries its stack, and not only some.
    pub of_all_launches: bool,
}

impl Default for StackOptions {
    fn default() -> Self {
        StackOptions {
            rate: cuhost_sampler::DEFAULT_RATE,
            thins_out: false,
            of_all_launches: false,
        }
    }
}

impl StackOptions {
    /// A sample of a running thread can cost it 80 µs in a virtual machine, which a launch-bound loop pays in full.
    /// Such a loop soon has samples enough, while one that waits for its host code launches slowly and keeps its rate.
    pub(crate) fn rate_after(self, launches: u64) -> u32 {
        const LAUNCHES_FOR_A_HALVING: u64 = 25_000;
        const MOST_HALVINGS: u64 = 2;
        if !self.thins_out {
            return self.rate;
        }
        let halvings = MOST_HALVINGS.min(launches / LAUNCHES_FOR_A_HALVING);
        self.rate.div_ceil(1 << halvings)
    }
}

impl CaptureOptions {
    pub(crate) fn queue_bytes(&self) -> usize {
        self.queue_size.unwrap_or(cuhost_wire::DEFAULT_BYTES)
    }

    pub(crate) fn time_between_flushes(&self) -> Duration {
        self.flush_period
            .unwrap_or(cuhost_wire::DEFAULT_FLUSH_PERIOD)
    }

    pub(crate) fn leaves_alone(&self, name: &str, command_line: &str) -> bool {
        self.leave_alone.iter().any(|glob| {
            let glob = WildMatch::new(glob);
            glob.matches(name) || glob.matches(command_line)
        })
    }

    /// The flag by which the user has asked for CUPTI to come late.
    pub(crate) fn late_attach_flag(&self) -> &'static str {
        match self.watch {
            Some(_) => "--watch",
            None => "--late-attach",
        }
    }

    pub(crate) fn time_between_windows(&self) -> Option<Duration> {
        self.watch.as_ref()?.every
    }

    pub(crate) fn watched_stack_rate(&self) -> Option<u32> {
        self.watch.as_ref()?.stack_rate
    }

    /// Whether nothing is collected until something opens a window.
    pub(crate) fn starts_closed(&self) -> bool {
        self.paused || self.delay.is_some() || self.capture_range.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Graphs {
    /// A record for each node.
    #[default]
    Node,
    /// One record for each replay.
    Graph,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RecordClock {
    /// CUPTI's own, which is the wall clock.
    #[default]
    Realtime,
    /// `CLOCK_MONOTONIC`, which never steps.
    Monotonic,
}

/// Numbered as `CUpti_ActivityUnifiedMemoryCounterKind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnifiedMemoryCounter {
    HostToDevice = 1,
    DeviceToHost,
    CpuFaults,
    GpuFaults,
    Thrashing,
    Throttling,
    RemoteMap,
    DeviceToDevice,
}
