//! One module a subcommand, each with its `Args`, and a `run` that gives the exit status.

pub mod completions;
#[cfg(capture)]
pub mod ctl;
pub mod diff;
#[cfg(capture)]
pub mod doctor;
pub mod explain;
pub mod export;
#[cfg(capture)]
pub mod metrics;
pub mod plugin;
pub mod replay;
#[cfg(capture)]
pub mod trace;
