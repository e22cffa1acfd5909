//! Imports other tools' traces, several at a time.

use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use anyhow::Result;
use cuhost_events::STABLE_STRING_BYTES;

use crate::input::{Format, Input};
use crate::listing::{Listed, rank_in_name};
use crate::spool::Spool;
use crate::trace::{ImportedFile, Trace};
use crate::{Listener, UnknownFormat, kineto, nsys};

/// Each thread may take about 100 MB.
const MAX_THREADS: usize = 4;

/// The share of an import's time that goes into reading the file. The rest is for sorting and joining.
const READING_SHARE: f64 = 0.7;

/// Imports files one after another, into one temporary file.
pub struct Importer<'l> {
    spool: Option<Spool>,
    /// The files of a merge share this room for text that stays in memory.
    string_room: usize,
    listener: &'l dyn Listener,
}

impl<'l> Importer<'l> {
    pub fn new(file_count: usize, listener: &'l dyn Listener) -> Self {
        Importer {
            spool: None,
            string_room: STABLE_STRING_BYTES / file_count.max(1),
            listener,
        }
    }

    pub fn import(&mut self, path: &Path, input: Input) -> Result<ImportedFile> {
        let mut meter = Meter {
            listener: self.listener,
            file_bytes: input.bytes,
            told_bytes: 0,
        };
        let mut trace = read(path, input, |share| meter.reach(share * READING_SHARE))?;
        if let [only] = &mut trace.processes[..] {
            only.rank = only.rank.or_else(|| rank_in_name(path));
        }
        let spool = match &mut self.spool {
            Some(spool) => spool,
            empty => empty.insert(Spool::new()?),
        };
        let name = path.display().to_string();
        ImportedFile::new(name, trace, spool, self.string_room, |share| {
            meter.reach(READING_SHARE + share * (1.0 - READING_SHARE));
        })
    }
}

fn read(path: &Path, input: Input, mut progress: impl FnMut(f64)) -> Result<Trace> {
    let Input {
        bytes, position, ..
    } = input;
    let share_read = || position.load(Relaxed) as f64 / bytes.max(1) as f64;
    match input.format {
        Format::Sqlite if input.is_plain_file => nsys::read(path, path, None, progress),
        Format::Sqlite => {
            let content = Watched(input.content, || progress(share_read() / 2.0));
            let copy = nsys::file::unpack(content, bytes)?;
            nsys::read(path, copy.file.path(), copy.damage, |share| {
                progress(0.5 + share / 2.0);
            })
        }
        Format::NsysReport => {
            let folder = nsys::file::export(path)?;
            let export = folder.path().join(nsys::file::EXPORT_NAME);
            nsys::read(path, &export, None, progress)
        }
        _ => kineto::read(path, Watched(input.content, || progress(share_read()))),
    }
}

/// Imports the traces among `files`. The result has an entry for each file, with `None` for any
/// other, and for those that were not reached after a failure.
pub fn import_all(files: &[Listed], listener: &dyn Listener) -> Vec<Option<Result<ImportedFile>>> {
    let traces = Vec::from_iter((0..files.len()).filter(|&place| files[place].is_trace()));
    let mut outcomes = Vec::from_iter(files.iter().map(|_| None));
    if traces.is_empty() {
        return outcomes;
    }
    listener.importing(traces.iter().map(|&place| files[place].bytes).sum());

    let next = AtomicUsize::new(0);
    let has_failed = AtomicBool::new(false);
    let work = || {
        let mut importer = Importer::new(traces.len(), listener);
        let mut done = Vec::new();
        while !has_failed.load(Relaxed) {
            let turn = next.fetch_add(1, Relaxed);
            let Some(&place) = traces.get(turn) else {
                break;
            };
            let file = &files[place];
            let outcome =
                Input::open(&file.path).and_then(|input| importer.import(&file.path, input));
            if let Err(error) = &outcome {
                let is_stray = file.is_found && error.is::<UnknownFormat>();
                has_failed.fetch_or(!is_stray, Relaxed);
            }
            done.push((place, outcome));
        }
        done
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let count = cores.min(MAX_THREADS).min(traces.len());
        let workers = Vec::from_iter((0..count).map(|_| scope.spawn(work)));
        for worker in workers {
            for (place, outcome) in worker.join().expect("an import does not panic") {
                outcomes[place] = Some(outcome);
            }
        }
    });

    let imported = outcomes.iter_mut().flatten().flatten();
    ImportedFile::align(&mut Vec::from_iter(imported));
    outcomes
}

/// Tells the listener of one file's progress, in bytes of that file.
struct Meter<'l> {
    listener: &'l dyn Listener,
    file_bytes: u64,
    told_bytes: u64,
}

impl Meter<'_> {
    fn reach(&mut self, share: f64) {
        let bytes = (self.file_bytes as f64 * share.min(1.0)) as u64;
        if bytes > self.told_bytes {
            self.listener.imported(bytes - self.told_bytes);
            self.told_bytes = bytes;
        }
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.reach(1.0);
    }
}

/// Calls a function before each read.
struct Watched<R, F>(R, F);

impl<R: Read, F: FnMut()> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.1)();
        self.0.read(buffer)
    }
}
