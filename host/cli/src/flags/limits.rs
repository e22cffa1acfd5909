//! The flags that limit each plugin.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use cuhost_engine::{Catalog, Limits};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Limits on each plugin")]
pub struct LimitFlags {
    /// Memory
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "1GiB",
        hide_short_help = true
    )]
    max_memory: ByteSize,

    /// Time in one call
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration, hide_short_help = true)]
    max_call_time: Duration,

    /// Size of the .wasm file
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "64MiB",
        hide_short_help = true
    )]
    max_plugin_size: ByteSize,

    /// Text logged or printed
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "1MiB",
        hide_short_help = true
    )]
    max_log: ByteSize,

    /// Size of a report
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "64MiB",
        hide_short_help = true
    )]
    max_report: ByteSize,

    /// Output files, together
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "8GiB",
        hide_short_help = true
    )]
    max_output: ByteSize,

    /// Host resources held at once, such as open files
    #[arg(
        long,
        value_name = "COUNT",
        default_value_t = 256,
        hide_short_help = true
    )]
    max_handles: usize,

    /// Events that wait in memory for a slow plugin
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "16MiB",
        hide_short_help = true
    )]
    max_queue: ByteSize,

    /// Events that wait on disk, compressed, once that queue is full; later ones are dropped and counted
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "4GiB",
        hide_short_help = true
    )]
    max_spool: ByteSize,

    /// Where those events wait [default: the temporary folder]
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    spool_dir: Option<PathBuf>,
}

impl LimitFlags {
    /// Where plugins come from, under these limits.
    pub fn catalog(&self) -> Catalog {
        Catalog {
            limits: self.clone().into(),
            on_compile: crate::progress::compiling,
            on_log: Arc::new(crate::output::print_log_line),
            ..Catalog::default()
        }
    }
}

impl From<LimitFlags> for Limits {
    fn from(flags: LimitFlags) -> Self {
        Limits {
            max_memory: flags.max_memory,
            max_call_time: flags.max_call_time,
            max_plugin_size: flags.max_plugin_size,
            max_log: flags.max_log,
            max_report: flags.max_report,
            max_output: flags.max_output,
            max_handles: flags.max_handles,
            max_queue: flags.max_queue,
            max_spool: flags.max_spool,
            spool_dir: flags.spool_dir,
        }
    }
}

#[test]
fn the_defaults_in_the_help_are_the_librarys() {
    use clap::{Args, Command, FromArgMatches};

    let matches = LimitFlags::augment_args(Command::new("cuhost")).get_matches_from(["cuhost"]);
    let flags = LimitFlags::from_arg_matches(&matches).unwrap();
    assert_eq!(Limits::from(flags), Limits::default());
}
