//! The `cuhost` binary.

mod analysis;
mod args;
mod catalog;
mod commands;
mod config;
mod flags;
mod output;
mod plugin_args;
mod summary;

use std::process::ExitCode;

use clap::Parser;

/// The exit status where a plugin failed, or one of its checks did.
pub const CHECK_FAILED: u8 = 3;

/// The exit status where cuhost itself fails.
pub const CUHOST_FAILED: u8 = 125;

fn main() -> ExitCode {
    ExitCode::from(args::Cli::parse().run().unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        CUHOST_FAILED
    }))
}

/// Tells the user something on stderr. The text may come from a file or a plugin.
pub fn complain(message: impl std::fmt::Display) {
    let lines: Vec<_> = message
        .to_string()
        .lines()
        .map(|line| cuhost_report::plain(line).into_owned())
        .collect();
    let _ = std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("cuhost: {}\n", lines.join("\n")).as_bytes(),
    );
}
