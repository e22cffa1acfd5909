//! Opens one file, unpacks it if need be, and tells its format by its first bytes.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";
const SQLITE: &[u8] = b"SQLite format 3\0";
const NSYS_REPORT: &[u8] = b"NVIDIA Tegra Profiler Report";

/// Enough for every mark above, and for the white space that JSON begins with.
const HEAD_BYTES: u64 = 512;

const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Empty,
    Recording,
    Json,
    Sqlite,
    NsysReport,
    /// A scenario has no mark, so it is among these.
    Other,
}

pub struct Input {
    pub format: Format,
    /// The content, unpacked and from its start.
    pub content: Box<dyn Read + Send>,
    /// The size on disk, or 0 for a pipe.
    pub bytes: u64,
    /// Whether the file can be opened again and read at any place.
    pub is_plain_file: bool,
    /// How much of it has been read from the disk.
    pub position: Position,
}

pub type Position = std::sync::Arc<std::sync::atomic::AtomicU64>;

impl Input {
    pub fn open(path: &Path) -> Result<Input> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let position = Position::default();
        let mut content: Box<dyn Read + Send> = Box::new(Counted {
            file,
            position: position.clone(),
        });

        let mut head = read_head(&mut content)?;
        let is_packed = head.starts_with(GZIP);
        if is_packed {
            let packed = BufReader::with_capacity(READ_BYTES, Cursor::new(head).chain(content));
            content = Box::new(MultiGzDecoder::new(packed));
            head = read_head(&mut content).context("its gzip data is damaged at the start")?;
        }
        Ok(Input {
            format: format_of(&head, path),
            // A pipe can't be rewound, so the bytes that tell the format are put back in front of it.
            content: Box::new(Cursor::new(head).chain(content)),
            bytes: metadata.len(),
            is_plain_file: metadata.is_file() && !is_packed,
            position,
        })
    }
}

fn read_head(content: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    match content.take(HEAD_BYTES).read_to_end(&mut head) {
        // The format's reader tells of a file that is cut off.
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(head),
    }
}

fn format_of(head: &[u8], path: &Path) -> Format {
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head);
    // The report's format is not published, so its mark may change. Its endings are the last resort.
    let is_named_report = path
        .extension()
        .is_some_and(|ending| ending == "nsys-rep" || ending == "qdrep");
    if head.is_empty() && crate::kineto::is_named_as_trace(path) {
        Format::Json
    } else if head.is_empty() {
        Format::Empty
    } else if head.starts_with(&cuhost_recording::MAGIC) {
        Format::Recording
    } else if head.starts_with(SQLITE) {
        Format::Sqlite
    } else if matches!(text.trim_ascii_start().first(), Some(b'{' | b'[')) {
        Format::Json
    } else if head.starts_with(NSYS_REPORT) || is_named_report {
        Format::NsysReport
    } else {
        Format::Other
    }
}

struct Counted {
    file: File,
    position: Position,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.position
            .fetch_add(count as u64, std::sync::atomic::Ordering::Relaxed);
        Ok(count)
    }
}
