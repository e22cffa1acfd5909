//! Opens files of events as sources, whatever their format.
//!
//! A file's format is told by its content, never by its name. Each format that is not a recording
//! has a folder here, and gives a [`Source`] like any other.

mod scenario;

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cuhost_events::{Source, id};
use cuhost_recording::RecordingFile;
use rustc_hash::FxHashSet;

pub use scenario::{Recorded, Scenario, ScenarioError};

/// Files past this many are opened again for each batch, to stay under any limit on descriptors.
const FILES_HELD_OPEN: usize = 16;

/// Opens files that are to be merged, and reads their headers.
pub fn open(paths: &[impl AsRef<Path>]) -> Result<Vec<Box<dyn Source>>> {
    ensure!(
        paths.len() <= id::MAX_SOURCES,
        "{} files are more than the {} that merge",
        paths.len(),
        id::MAX_SOURCES
    );
    let mut seen = FxHashSet::<PathBuf>::default();
    let mut sources = Vec::new();
    for path in paths {
        let path = path.as_ref();
        // A pipe has no canonical path.
        let canonical = path.canonicalize().unwrap_or_else(|_| path.into());
        let is_new = seen.insert(canonical);
        ensure!(
            is_new,
            "{} is given twice, which would count its events twice",
            path.display()
        );
        let hold_open = sources.len() < FILES_HELD_OPEN;
        let source = open_one(path, hold_open).with_context(|| path.display().to_string())?;
        sources.push(source);
    }
    Ok(sources)
}

fn open_one(path: &Path, hold_open: bool) -> Result<Box<dyn Source>> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;

    // A pipe can't be rewound, so the bytes that tell the format are put back in front of it.
    let mut head = Vec::new();
    let head_bytes = cuhost_recording::MAGIC.len() as u64;
    (&mut file).take(head_bytes).read_to_end(&mut head)?;
    ensure!(!head.is_empty(), "the file is empty");
    let is_recording = head == cuhost_recording::MAGIC;
    let input = Cursor::new(head).chain(file);
    tracing::debug!(?path, bytes = metadata.len(), is_recording, "opening");

    if !is_recording {
        return Ok(Box::new(scenario::ScenarioFile::read(path, input)?));
    }
    let mut recording = RecordingFile::new(path.display().to_string(), input, metadata.len())?;
    if !hold_open && metadata.is_file() {
        recording.close_between_batches(path);
    }
    Ok(Box::new(recording))
}
