//! What a terminal can show.

use std::env;
use std::io::{self, IsTerminal};

use terminal_size::terminal_size_of;

/// The default suits a file: no limit on width, and no colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub width: Option<u16>,
    pub color: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Style {
    /// Follows the stream's terminal, if it has one, and `COLUMNS`, `NO_COLOR` and `TERM=dumb`.
    pub fn for_stream(stream: Stream) -> Style {
        let (is_terminal, size) = match stream {
            Stream::Stdout => (io::stdout().is_terminal(), terminal_size_of(io::stdout())),
            Stream::Stderr => (io::stderr().is_terminal(), terminal_size_of(io::stderr())),
        };
        let columns = env::var("COLUMNS")
            .ok()
            .and_then(|columns| columns.parse().ok())
            .filter(|&columns| columns > 0);
        let no_color = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Style {
            width: columns.or(size.map(|(width, _)| width.0)),
            color: is_terminal && !no_color && !is_dumb(),
        }
    }
}

pub(crate) fn is_dumb() -> bool {
    env::var_os("TERM").is_some_and(|name| name == "dumb")
}
