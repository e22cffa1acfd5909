//! What a process tells the host about itself.

use std::{env, fs};

use serde::{Deserialize, Serialize};

/// These are in order of preference, since torchrun may run under MPI or Slurm, and MPI under
/// Slurm.
const RANK_VARIABLES: [&str; 6] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "SLURM_PROCID",
];

const MAX_COMMAND_LINE_BYTES: usize = 4096;

/// A process introducing itself. It does so again after `exec`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// The process's id as it sees it, which is also its main thread's id.
    pub pid: u32,
    pub parent_pid: u32,
    /// Its start time in clock ticks since boot, or 0 without `/proc`. This survives `exec`, and
    /// tells the process from a later one with the same id.
    pub start_ticks: u64,
    pub host: String,
    /// The rank that torchrun, MPI or Slurm gave it.
    pub rank: Option<u32>,
    /// The program's file name.
    pub name: String,
    /// The start of its command line, for choosing processes to leave alone. It is never recorded.
    pub command_line: String,
}

impl Hello {
    pub fn of_this_process() -> Self {
        let mut arguments = fs::read("/proc/self/cmdline").unwrap_or_default();
        arguments.truncate(MAX_COMMAND_LINE_BYTES);
        let arguments = String::from_utf8_lossy(&arguments);
        let program = arguments.split('\0').next().unwrap_or_default();
        Self {
            pid: std::process::id(),
            parent_pid: std::os::unix::process::parent_id(),
            start_ticks: start_ticks().unwrap_or_default(),
            host: host_name(),
            rank: rank(),
            name: program.rsplit('/').next().unwrap_or_default().to_owned(),
            command_line: arguments.trim_end_matches('\0').replace('\0', " "),
        }
    }
}

/// Returns the rank that torchrun, MPI or Slurm gave this process.
pub fn rank() -> Option<u32> {
    RANK_VARIABLES
        .iter()
        .find_map(|name| env::var(name).ok()?.parse().ok())
}

/// Returns this machine's name.
pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

/// Reads field 22 of `/proc/self/stat`.
fn start_ticks() -> Option<u64> {
    let stat = fs::read("/proc/self/stat").ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // Field 2 is the name in parentheses, which may itself hold spaces and parentheses.
    let from_field_3 = stat.rsplit(')').next()?;
    from_field_3.split_whitespace().nth(22 - 3)?.parse().ok()
}
