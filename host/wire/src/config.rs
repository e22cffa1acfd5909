//! What the two sides tell each other when a process joins.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::SOCKET_VARIABLE;

/// The time between unforced flushes, unless the user chooses another.
pub const DEFAULT_FLUSH_PERIOD: Duration = Duration::from_millis(100);

/// The variables that make a process load `collector` and join the host at `socket`.
pub fn environment(collector: &Path, socket: &OsStr) -> [(&'static str, OsString); 3] {
    [
        ("CUDA_INJECTION64_PATH", collector.into()),
        ("NVTX_INJECTION64_PATH", collector.into()),
        (SOCKET_VARIABLE, socket.into()),
    ]
}

/// In order of preference: torchrun may run under MPI or Slurm, and MPI under Slurm.
const RANK_VARIABLES: [&str; 6] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "SLURM_PROCID",
];

/// The rank that torchrun, MPI or Slurm gave this process.
pub fn rank() -> Option<u32> {
    RANK_VARIABLES
        .iter()
        .find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// A process introducing itself. It does so again after `exec`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// The process's id as it sees it, which is also its main thread's id.
    pub pid: u32,
    pub parent_pid: u32,
    /// Its start time in clock ticks since boot; 0 without `/proc`.
    pub start_ticks: u64,
    pub host: String,
    /// The rank that torchrun, MPI or Slurm gave it.
    pub rank: Option<u32>,
    /// The program's file name.
    pub name: String,
    /// The start of its command line, for choosing processes to leave alone. Never recorded.
    pub command_line: String,
}

/// What a process collects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// The libcupti to load, in place of a search.
    pub cupti: Option<PathBuf>,
    /// `CUpti_ActivityKind` numbers. The collector adds the kinds that these depend on, and makes
    /// FUNCTION, MODULE and DEVICE_ATTRIBUTE records itself.
    pub activities: Vec<u32>,
    pub switches: Switches,
    /// Globs that limit DRIVER and RUNTIME activity to some functions; empty for all.
    pub api_activity_functions: Vec<String>,
    /// Send a `Launch` for each call that gives work. Allocating and synchronising calls are
    /// added where their activity kinds are collected.
    pub launches: bool,
    /// Put the kernel's name in each `Launch`.
    pub launch_symbols: bool,
    /// Send NVTX ranges, marks and names. They are sent outside a window too, to keep scopes right.
    pub nvtx: bool,
    /// Decode NVTX payloads into fields.
    pub nvtx_payloads: bool,
    /// Send `GraphNode`, inside and outside windows.
    pub graph_nodes: bool,
    /// The driver, runtime and NVTX functions that get `ApiEnter` and `ApiExit`.
    pub api_calls: FunctionFilter,
    pub resource_callbacks: bool,
    pub sync_callbacks: bool,
    /// Add the Python `file:line` to launches and calls.
    pub python_lines: bool,
    /// What opens and closes windows from inside the app.
    pub trigger: Option<Trigger>,
    /// Leave CUPTI alone until a window opens.
    pub late_attach: bool,
    /// The size of each buffer given to CUPTI.
    pub buffer_bytes: usize,
    /// The time between unforced flushes.
    pub flush_period_ms: Option<u64>,
}

/// Globs over function names without their version and per-thread suffixes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FunctionFilter {
    pub functions: Vec<String>,
    /// The functions whose parameters are captured too.
    pub parameters: Vec<String>,
}

/// CUPTI's opt-in behaviours. One that is refused is reported by its field name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Switches {
    pub latency_timestamps: bool,
    pub launch_attributes: bool,
    pub event_device_timestamps: bool,
    pub all_sync_records: bool,
    pub allocation_source: bool,
    pub device_graphs: bool,
    pub hardware_trace: bool,
    /// `CUpti_ActivityUnifiedMemoryCounterKind` numbers; empty for all.
    pub unified_memory_counters: Vec<u32>,
}

/// Calls in the app that open and close a window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trigger {
    /// `cudaProfilerStart` and `cudaProfilerStop`, or the driver's pair.
    ProfilerApi,
    /// An NVTX range whose text matches this glob.
    Range(String),
}
