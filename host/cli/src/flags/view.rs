//! The flags that choose which events plugins see.

use std::time::Duration;

use cuhost_engine::{RenameRule, ViewOptions};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Choosing events")]
pub struct ViewFlags {
    /// Leave out events that began before this time in the run, such as 2s or 1500ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    from: Option<Duration>,

    /// Leave out events that began at or after this time in the run
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    to: Option<Duration>,

    /// Keep only steps: `auto` for the steady steps that cuhost finds, or the name of the ranges
    /// that are steps. `*` and `?` are wildcards; brackets match themselves
    #[arg(long, value_name = "GLOB")]
    step: Option<String>,

    /// Leave out each process's first N steps, as warm-up. With `auto`, all later steps are kept
    #[arg(long, value_name = "N", requires = "step")]
    skip: Option<u64>,

    /// Keep only M steps of each process, after those skipped
    #[arg(long, value_name = "M", requires = "step", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,

    /// Call every range that REGEX matches NAME, in which ${1} stands for the first group.
    /// Repeatable; the first rule that matches is used
    #[arg(long, value_name = "REGEX=>NAME", value_parser = RenameRule::parse)]
    range_name: Vec<RenameRule>,

    /// Keep the counters that PyTorch puts in range names, such as `, seq = 5`
    #[arg(long)]
    raw_range_names: bool,
}

impl From<ViewFlags> for ViewOptions {
    fn from(flags: ViewFlags) -> Self {
        ViewOptions {
            from: flags.from,
            to: flags.to,
            step: flags.step,
            skip: flags.skip,
            steps: flags.steps,
            range_name: flags.range_name,
            raw_range_names: flags.raw_range_names,
        }
    }
}
