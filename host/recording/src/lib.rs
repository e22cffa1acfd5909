//! The recording format: [`Writer`] and [`Reader`] for any stream, and [`RecordingFile`] as a source.

mod file;
mod format;

pub use file::RecordingFile;
pub use format::{MAGIC, ReadError, Reader, Writer};
