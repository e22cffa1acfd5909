//! What one plugin may use.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

use crate::failure::refusal;

/// Each limit holds for every plugin by itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    /// Its memories and tables together.
    pub max_memory: ByteSize,
    /// The time that one call into it may take.
    pub max_call_time: Duration,
    /// The size of its `.wasm` file.
    pub max_plugin_size: ByteSize,
    /// The text that it logs or prints.
    pub max_log: ByteSize,
    /// The size of one report.
    pub max_report: ByteSize,
    /// Its output files together.
    pub max_output: ByteSize,
    /// The host resources that it holds at once, such as open files.
    pub max_handles: usize,
    /// The events that wait in memory while it is slow.
    pub max_queue: ByteSize,
    /// The events that wait on disk, compressed, once the queue is full. Later ones are dropped and counted.
    pub max_spool: ByteSize,
    /// Where those events wait. `None` stands for the temporary folder.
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
        let Some(left) = self.left.checked_sub(bytes as u64) else {
            let Allowance { limit, what, .. } = self;
            return Err(refusal(format!("it passed the limit of {limit} on {what}")));
        };
        self.left = left;
        Ok(())
    }

    pub fn spent(&self) -> u64 {
        self.limit.as_u64() - self.left
    }
}
