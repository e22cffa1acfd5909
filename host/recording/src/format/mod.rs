//! The recording format, which docs/reference/recording-format.md specifies. Every later
//! version must read it.
//!
//! From the outside in: a file is a series of checksummed [`frame`]s. The first holds the
//! [`header`], and each later one a batch, which is its new [`text`] and then each [`table`]. A table
//! stores each [`column`] apart, in compressed [`block`]s, so a reader skips those that nobody wants.

mod block;
mod coding;
mod column;
mod frame;
mod header;
mod reader;
mod references;
mod table;
mod text;
mod varint;
mod writer;

use std::io;

pub use reader::Reader;
pub(crate) use reader::{Decoder, Scratch};
pub use writer::Writer;

/// The bytes that every recording starts with.
pub const MAGIC: [u8; 8] = *b"\x89CUHOST\n";
const VERSION: u32 = 1;

// These limits keep a file's claims from exhausting memory. The writer observes them too.
const MAX_FRAME_BYTES: usize = 256 << 20;
const MAX_HEADER_BYTES: usize = 4 << 20;
const MAX_TABLE_ROWS: usize = 1 << 20;
const MAX_TABLE_COLUMNS: usize = 4096;
const MAX_BATCH_VALUES: usize = 1 << 24;
const MAX_BATCH_TEXT_BYTES: usize = 128 << 20;
const MAX_STABLE_TEXT_BYTES: usize = 64 << 20;

/// Why a recording could not be read to its end.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("not a cuhost recording")]
    NotARecording,
    #[error(
        "written in format {0}, and this cuhost reads format {VERSION}; install a newer cuhost"
    )]
    NewerFormat(u32),
    #[error("cut off after byte {offset}")]
    CutOff { offset: u64 },
    #[error("damaged after byte {offset}: {cause}")]
    Damaged { offset: u64, cause: &'static str },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What is wrong with a frame's contents.
#[derive(Debug)]
struct Malformed(&'static str);

impl Malformed {
    /// The error for a frame that starts at byte `offset`.
    fn at(self, offset: u64) -> ReadError {
        let cause = self.0;
        ReadError::Damaged { offset, cause }
    }
}

type Parsed<T> = Result<T, Malformed>;

fn require(condition: bool, otherwise: &'static str) -> Parsed<()> {
    if condition {
        Ok(())
    } else {
        Err(Malformed(otherwise))
    }
}

fn too_large(what: &str) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidInput,
        format!("a batch holds more {what} than a recording allows"),
    )
}
