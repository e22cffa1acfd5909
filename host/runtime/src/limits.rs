//! What one plugin may use.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Limits on each plugin")]
pub struct Limits {
    /// Memory
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "1GiB",
        hide_short_help = true
    )]
    pub max_memory: ByteSize,

    /// Time in one call
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration, hide_short_help = true)]
    pub max_call_time: Duration,

    /// Size of the .wasm file
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "64MiB",
        hide_short_help = true
    )]
    pub max_plugin_size: ByteSize,

    /// Text logged or printed
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "1MiB",
        hide_short_help = true
    )]
    pub max_log: ByteSize,

    /// Size of a report
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "64MiB",
        hide_short_help = true
    )]
    pub max_report: ByteSize,

    /// Output files, together
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "8GiB",
        hide_short_help = true
    )]
    pub max_output: ByteSize,

    /// Host resources held at once, such as open files
    #[arg(
        long,
        value_name = "COUNT",
        default_value_t = 256,
        hide_short_help = true
    )]
    pub max_handles: usize,

    /// Events that wait in memory for a slow plugin
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "16MiB",
        hide_short_help = true
    )]
    pub max_queue: ByteSize,

    /// Events that wait on disk, compressed, once that queue is full; later ones are dropped and counted
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "4GiB",
        hide_short_help = true
    )]
    pub max_spool: ByteSize,

    /// Where those events wait [default: the temporary folder]
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    pub spool_dir: Option<PathBuf>,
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
