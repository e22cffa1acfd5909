//! Messages and output files.

use std::fmt::Display;
use std::io::{self, Write};

use crate::host;

/// Writes a line to cuhost's stderr, under the plugin's name.
pub fn log(message: impl Display) {
    host::log(&message.to_string());
}

/// A file in cuhost's output folder, made by the first write. Each write is a call to the host,
/// so wrap it in a [`BufWriter`](io::BufWriter) for small ones, and flush that in `finish`.
#[derive(Clone, Debug)]
pub struct OutputFile(String);

impl OutputFile {
    /// `name` has no folder part.
    pub fn new(name: impl Into<String>) -> Self {
        OutputFile(name.into())
    }

    pub fn append(&self, bytes: impl AsRef<[u8]>) {
        host::write_file(&self.0, bytes.as_ref());
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
