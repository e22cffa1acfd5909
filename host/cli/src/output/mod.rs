//! All that cuhost writes for the user: messages, reports and files.

mod content;
mod destination;
mod file;
mod paths;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use cuhost_report::plain;
use cuhost_runtime::LogLine;

use crate::terminal::Stream;

pub use content::Content;
pub use destination::Destination;
pub use file::OutputFile;
pub use paths::ensure_not_an_input;
#[cfg(capture)]
pub use paths::{fill_in, with_tag};

/// Tells the user something on stderr. The text may come from a file or a plugin.
pub fn tell(message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(plain).collect();
    // With stderr gone, there is nobody left to tell.
    let _ = print(Stream::Stderr, &format!("cuhost: {}\n", lines.join("\n")));
}

/// The line goes out in one write, so that the app's output can't split it. A closed stderr is no
/// reason to stop a plugin.
pub fn print_log_line(line: LogLine) {
    let _ = print(Stream::Stderr, &format!("{line}\n"));
}

/// A reader that stops early, such as `head`, is no error.
pub fn print(stream: Stream, text: &str) -> Result<()> {
    let written = match stream {
        Stream::Stdout => io::stdout().write_all(text.as_bytes()),
        Stream::Stderr => io::stderr().write_all(text.as_bytes()),
    };
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print"),
    }
}

/// Prints lines that may hold a plugin's or a file's text.
pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let mut text = String::new();
    for line in lines {
        text += &plain(line.as_ref());
        text.push('\n');
    }
    print(Stream::Stdout, &text)
}
