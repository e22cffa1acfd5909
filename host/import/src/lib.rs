//! Opens files of events as sources, whatever their format.
//!
//! A file's format is told by its content. Each format that is not a recording has a folder here,
//! and gives a [`Source`] like any other. The readers of other tools' traces share `trace`.

mod importing;
mod input;
mod kineto;
mod listing;
mod nsys;
mod scenario;
mod spool;
mod trace;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cuhost_events::{KindId, Source, id};
use cuhost_recording::RecordingFile;

use importing::Importer;
use input::{Format, Input};
use listing::Listed;
pub use scenario::{Recorded, Scenario, ScenarioError};
pub use spool::{Piece, Spool};

/// Files past this many are opened again for each batch, to stay under any limit on descriptors.
const FILES_HELD_OPEN: usize = 16;

const MAX_UNPACKED_BYTES: u64 = 256 << 30;

const KNOWN_FORMATS: &str = "cuhost reads its own recordings and scenarios, torch.profiler's JSON, and Nsight Systems' \
     SQLite exports and reports";

/// A file of another kind. It says what the file is.
#[derive(Debug, thiserror::Error)]
#[error("not a cuhost recording, nor in another known format: it is {0}. {KNOWN_FORMATS}")]
struct UnknownFormat(String);

/// Hears how opening goes. Its methods may be called from several threads.
pub trait Listener: Sync {
    /// Traces of this size in all are about to be imported, which takes a while.
    fn importing(&self, _total_bytes: u64) {}

    /// This much more of that is done.
    fn imported(&self, _bytes: u64) {}

    /// These files of a folder hold no events, and are left out.
    fn left_out(&self, _paths: &[PathBuf]) {}
}

impl Listener for () {}

/// The name of the anomaly that counts the work of `kind` whose launch lies before a trace's start.
/// Its rows are in the same batches as that work.
pub fn early_work_anomaly(kind: KindId) -> String {
    format!("{}_launches_before_the_trace", kind.name())
}

/// Opens files and folders that are to be merged, and reads their headers. Other tools' traces are
/// read whole, into temporary files.
pub fn open(paths: &[impl AsRef<Path>]) -> Result<Vec<Box<dyn Source>>> {
    open_with(paths, &())
}

/// As [`open`], and tells `listener` how it goes.
pub fn open_with(
    paths: &[impl AsRef<Path>],
    listener: &dyn Listener,
) -> Result<Vec<Box<dyn Source>>> {
    let files = listing::list(paths)?;
    // A folder's other files are known only once they are read, so its own count is tested below.
    let named = files.iter().filter(|file| !file.is_found);
    ensure_mergeable(named.count())?;

    let imports = importing::import_all(&files, listener);
    let mut opened = Opened::default();
    for (file, import) in files.iter().zip(imports) {
        let outcome = match import {
            Some(import) => import.map(|trace| opened.add_trace(file, Box::new(trace))),
            // A later file has failed, and its error is the one to give.
            None if file.is_trace() => Ok(()),
            None => opened.open(file, listener),
        };
        match outcome {
            Err(error) if file.is_found && error.is::<UnknownFormat>() => {
                opened.left_out.push(file.path.clone());
            }
            outcome => outcome.with_context(|| file.path.display().to_string())?,
        }
    }
    opened.check(paths)?;
    if !opened.left_out.is_empty() {
        listener.left_out(&opened.left_out);
    }
    Ok(opened.sources)
}

fn ensure_mergeable(count: usize) -> Result<()> {
    let most = id::MAX_SOURCES;
    ensure!(
        count <= most,
        "{count} files are more than the {most} that merge"
    );
    Ok(())
}

#[derive(Default)]
struct Opened {
    sources: Vec<Box<dyn Source>>,
    left_out: Vec<PathBuf>,
    /// One of each that was found in a folder.
    found_trace: Option<PathBuf>,
    found_recording: Option<PathBuf>,
}

impl Opened {
    fn add_trace(&mut self, file: &Listed, trace: Box<dyn Source>) {
        if file.is_found {
            self.found_trace = Some(file.path.clone());
        }
        self.sources.push(trace);
    }

    /// Opens a recording, a scenario or a pipe.
    fn open(&mut self, file: &Listed, listener: &dyn Listener) -> Result<()> {
        let path = &file.path;
        let input = Input::open(path)?;
        tracing::debug!(?path, bytes = input.bytes, format = ?input.format, "opening");
        let is_named_scenario = path.extension().is_some_and(|ending| ending == "scenario");
        let source: Box<dyn Source> = match input.format {
            Format::Empty | Format::Other if file.is_found && !is_named_scenario => {
                return Err(UnknownFormat("neither JSON nor SQLite".into()).into());
            }
            Format::Empty => bail!("the file is empty"),
            Format::Other => Box::new(scenario::ScenarioFile::read(path, input.content)?),
            Format::Recording => {
                let name = path.display().to_string();
                let mut recording = RecordingFile::new(name, input.content, input.bytes)?;
                if self.sources.len() >= FILES_HELD_OPEN && input.is_plain_file {
                    recording.close_between_batches(path);
                }
                if file.is_found {
                    self.found_recording = Some(path.clone());
                }
                Box::new(recording)
            }
            Format::Json | Format::Sqlite | Format::NsysReport => {
                Box::new(Importer::new(1, listener).import(path, input)?)
            }
        };
        self.sources.push(source);
        Ok(())
    }

    fn check(&self, paths: &[impl AsRef<Path>]) -> Result<()> {
        ensure_mergeable(self.sources.len())?;
        if let (Some(first), true) = (paths.first(), self.sources.is_empty()) {
            let folder = first.as_ref().display();
            bail!("{folder}: the folder has no file in a known format. {KNOWN_FORMATS}");
        }
        // The recording may well be a conversion of the traces beside it.
        if let (Some(trace), Some(recording)) = (&self.found_trace, &self.found_recording) {
            bail!(
                "{} is a recording and {} another tool's trace, so they may hold the same events; \
                 name the files to read",
                recording.display(),
                trace.display()
            );
        }
        Ok(())
    }
}
