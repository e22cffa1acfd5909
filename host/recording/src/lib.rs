//! The recording format: [`Writer`] and [`Reader`] for any stream, and [`RecordingFile`] as a source.

mod file;
mod format;

pub use file::RecordingFile;
pub use format::{MAGIC, ReadError, Reader, Writer};

/// Whether a file that begins with `head` is a recording, of any format version.
pub fn is_recording(head: &[u8]) -> bool {
    head.starts_with(&MAGIC[..])
}
