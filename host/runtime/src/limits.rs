//! What one plugin may use.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    /// Memory
    pub max_memory: ByteSize,

    /// Time in one call
    pub max_call_time: Duration,

    /// Size of the .wasm file
    pub max_plugin_size: ByteSize,

    /// Text logged or printed
    pub max_log: ByteSize,

    /// Size of a report
    pub max_report: ByteSize,

    /// Output files, together
    pub max_output: ByteSize,

    /// Host resources held at once, such as open files
    pub max_handles: usize,

    /// Events that wait in memory for a slow plugin
    pub max_queue: ByteSize,

    /// Events that wait on disk, compressed, once that queue is full; later ones are dropped and counted
    pub max_spool: ByteSize,

    /// Where those events wait [default: the temporary folder]
    pub spool_dir: Option<PathBuf>,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            max_memory: ByteSize::gib(1),
            max_call_time: Duration::from_secs(10),
            max_plugin_size: ByteSize::mib(64),
            max_log: ByteSize::mib(1),
            max_report: ByteSize::mib(64),
            max_output: ByteSize::gib(8),
            max_handles: 256,
            max_queue: ByteSize::mib(16),
            max_spool: ByteSize::gib(4),
            spool_dir: None,
        }
    }
}

/// Counts bytes against a limit.
pub(crate) struct Allowance {
    left: u64,
    limit: ByteSize,
    what: &'static str,
}

impl Allowance {
    /// `what` names the thing limited and its flag, if any.
    pub fn new(limit: ByteSize, what: &'static str) -> Self {
        Allowance {
            left: limit.as_u64(),
            limit,
            what,
        }
    }

    pub fn spend(&mut self, bytes: usize) -> wasmtime::Result<()> {
        let left = self.left.checked_sub(bytes as u64);
        self.left = left.ok_or_else(|| {
            wasmtime::format_err!("it passed the limit of {} on {}", self.limit, self.what)
        })?;
        Ok(())
    }

    pub fn spent(&self) -> u64 {
        self.limit.as_u64() - self.left
    }
}
