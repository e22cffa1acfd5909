//! Where a report goes.

use std::path::Path;

use anyhow::Result;
use cuhost_report::{Format, Report, Style};

use super::{Content, OutputFile, print};
use crate::terminal::Stream;

pub enum Destination {
    Stream(Stream),
    File(OutputFile),
}

impl Destination {
    /// The file that the user named, or else `stream`.
    pub fn open(path: Option<&Path>, stream: Stream) -> Result<Destination> {
        match path {
            Some(path) => Ok(Destination::File(OutputFile::open(path, Content::Report)?)),
            None => Ok(Destination::Stream(stream)),
        }
    }

    /// Whether what is written can be replaced, as in a regular file and unlike in a pipe.
    #[cfg(capture)]
    pub fn is_replaceable(&self) -> bool {
        matches!(self, Destination::File(file) if file.is_regular())
    }

    pub fn style(&self) -> Style {
        match self {
            Destination::Stream(stream) => stream.style(),
            Destination::File(_) => Style::default(),
        }
    }

    /// In a regular file, the text takes the place of what was there.
    pub fn write_text(&mut self, text: &str) -> Result<()> {
        match self {
            Destination::Stream(stream) => print(*stream, text),
            Destination::File(file) => file.replace(text),
        }
    }

    pub fn write_report(&mut self, report: &Report, format: Format) -> Result<()> {
        let text = cuhost_report::render(report, format, &self.style());
        self.write_text(&text)
    }
}
