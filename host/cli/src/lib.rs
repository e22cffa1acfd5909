//! The `cuhost` command: flags, files, the terminal and signals, around `cuhost_engine`.
//!
//! It is a library so that the Python package can take the same flags, through [`embed`].

mod args;
mod commands;
mod config;
pub mod embed;
mod exit_status;
mod flags;
mod heap;
#[cfg(capture)]
mod live;
mod log;
mod output;
mod progress;
mod sharing;
mod terminal;
#[cfg(target_os = "linux")]
mod ulimits;

use std::process::ExitCode;

use clap::Parser;

pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    ulimits::adapt();
    let cli = args::Cli::parse();
    log::start();
    match cli.run() {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            output::tell(format_args!("{error:#}"));
            ExitCode::from(exit_status::CUHOST_FAILED)
        }
    }
}
