//! How a process introduces itself.

use std::fs;

use cuhost_wire::Hello;

const MAX_COMMAND_LINE_BYTES: usize = 4096;

pub fn hello() -> Hello {
    let mut command_line = fs::read("/proc/self/cmdline").unwrap_or_default();
    command_line.truncate(MAX_COMMAND_LINE_BYTES);
    let command_line = String::from_utf8_lossy(&command_line);
    let program = command_line.split('\0').next().unwrap_or_default();
    Hello {
        pid: std::process::id(),
        parent_pid: std::os::unix::process::parent_id(),
        start_ticks: start_ticks().unwrap_or_default(),
        host: cuhost_wire::host_name(),
        rank: cuhost_wire::rank(),
        name: program.rsplit('/').next().unwrap_or_default().to_owned(),
        command_line: command_line.trim_end_matches('\0').replace('\0', " "),
    }
}

/// Field 22 of `stat`. The second field, the name, may hold spaces and parentheses.
fn start_ticks() -> Option<u64> {
    let stat = fs::read("/proc/self/stat").ok()?;
    String::from_utf8_lossy(&stat)
        .rsplit(')')
        .next()?
        .split_whitespace()
        .nth(19)?
        .parse()
        .ok()
}
