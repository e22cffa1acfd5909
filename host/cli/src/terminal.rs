//! Finds out what the terminal behind stdout or stderr can show.

use std::env;
use std::io::{self, IsTerminal};

use cuhost_report::Style;
use terminal_size::terminal_size_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// The style that suits the stream's terminal, if it has one. `COLUMNS`, `NO_COLOR` and
    /// `TERM=dumb` are obeyed.
    pub fn style(self) -> Style {
        let no_color = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Style {
            width: columns_from_environment().or(self.width()),
            color: self.understands_escapes() && !no_color,
        }
    }

    /// Whether the stream is a terminal that takes escape sequences for colour and the cursor.
    pub fn understands_escapes(self) -> bool {
        let is_terminal = match self {
            Stream::Stdout => io::stdout().is_terminal(),
            Stream::Stderr => io::stderr().is_terminal(),
        };
        let is_dumb = env::var_os("TERM").is_some_and(|name| name == "dumb");
        is_terminal && !is_dumb
    }

    fn width(self) -> Option<u16> {
        let (width, _height) = match self {
            Stream::Stdout => terminal_size_of(io::stdout())?,
            Stream::Stderr => terminal_size_of(io::stderr())?,
        };
        Some(width.0)
    }
}

fn columns_from_environment() -> Option<u16> {
    let columns = env::var("COLUMNS").ok()?.parse().ok()?;
    (columns > 0).then_some(columns)
}
