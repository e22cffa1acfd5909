//! What a process tells the host about itself.

use std::fs;
use std::path::Path;

use cuhost_launcher::Place;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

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
    /// How much address space it may have, under `ulimit -v`.
    pub address_space_limit: Option<u64>,
}

/// What a process runs, as in [`Hello`]. Both are empty for a process that has ended.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub name: String,
    pub command_line: String,
}

impl Program {
    /// `process` is the process's folder in `/proc`.
    pub fn of(process: &Path) -> Program {
        let mut arguments = fs::read(process.join("cmdline")).unwrap_or_default();
        arguments.truncate(MAX_COMMAND_LINE_BYTES);
        let arguments = String::from_utf8_lossy(&arguments);
        let program = arguments.split('\0').next().unwrap_or_default();
        Program {
            name: program.rsplit('/').next().unwrap_or_default().to_owned(),
            command_line: arguments.trim_end_matches('\0').replace('\0', " "),
        }
    }
}

impl Hello {
    pub fn of_this_process() -> Self {
        const START_TIME_FIELD: usize = 22;
        let process = Path::new("/proc/self");
        let program = Program::of(process);
        Self {
            pid: std::process::id(),
            parent_pid: std::os::unix::process::parent_id(),
            start_ticks: stat_field(process, START_TIME_FIELD).unwrap_or_default(),
            host: host_name(),
            rank: rank(),
            name: program.name,
            command_line: program.command_line,
            address_space_limit: getrlimit(Resource::As).current,
        }
    }
}

/// Returns the rank that torchrun, MPI or Slurm gave this process.
pub fn rank() -> Option<u32> {
    Place::of_this_process().map(|place| place.rank)
}

/// Returns this machine's name.
pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

/// Reads a number from the `stat` file in a process's folder. Fields count from 1, as in proc(5).
pub fn stat_field(process: &Path, field: usize) -> Option<u64> {
    let stat = fs::read(process.join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // Field 2 is the name in parentheses, which may itself hold spaces and parentheses.
    let from_field_3 = stat.rsplit(')').next()?;
    let value = from_field_3.split_whitespace().nth(field.checked_sub(3)?)?;
    value.parse().ok()
}
