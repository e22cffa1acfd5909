//! Tells whether a file is one that cuhost wrote, and may therefore replace.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Enough for the start of any report, and for the whole of one that is told by its last line.
const MOST_BYTES_READ: u64 = 4 << 20;

/// What is being written.
#[derive(Clone, Copy)]
pub enum Content {
    Recording,
    /// A report or a comparison, in any format.
    Report,
}

impl Content {
    /// Refuses a regular file that has something else in it, as after `--record script.py`.
    pub(super) fn ensure_may_replace(self, path: &Path) -> Result<()> {
        let head = read_head(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (is_alike, name) = match self {
            Content::Recording => (cuhost_recording::is_recording(&head), "recording"),
            Content::Report => (
                cuhost_report::is_report(&String::from_utf8_lossy(&head)),
                "report",
            ),
        };
        ensure!(
            head.is_empty() || is_alike,
            "{} exists and is not a cuhost {name}, so it is left as it is; remove it, or name another file",
            path.display()
        );
        Ok(())
    }
}

fn read_head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path)?
        .take(MOST_BYTES_READ)
        .read_to_end(&mut head)?;
    Ok(head)
}
