//! Gives each window of a watched run a folder, with its explanation, its recording and its plugins' files.
//!
//! No failure here ends the run. A report that can't be written goes to stderr.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use cuhost_engine::{LiveListener, Recorder, WindowFiles};
use cuhost_events::RunHeader;
use cuhost_report::explain::Subject;
use cuhost_report::{Format, Report, Style};

use super::rotation::{FolderName, Retention};
use crate::flags::report::ReportFlags;
use crate::flags::watch::WatchFlags;
use crate::heap;
use crate::output::{self, Destination};
use crate::terminal::Stream;

const RECORDING: &str = "events.cuhost";
/// A link to the folder of the window that closed last.
const LATEST: &str = "latest";

/// How many recordings of the greatest size fit in `--keep-size`.
const RECORDINGS_THAT_FIT: u64 = 4;

pub struct WindowFolders {
    parent: PathBuf,
    retention: Retention,
    header: RunHeader,
    format: Format,
    no_source: bool,
    /// What is explained where a window has no recording.
    command: Subject,
    /// By window: those that have no report yet, and the last that has.
    folders: Mutex<BTreeMap<u32, PathBuf>>,
}

impl WindowFolders {
    pub fn new(
        output_dir: &Path,
        flags: &WatchFlags,
        report: &ReportFlags,
        header: &RunHeader,
        command: Subject,
    ) -> WindowFolders {
        let parent = output_dir.join("windows");
        // The first window may be days away, and the user is here now.
        if let Err(error) = fs::create_dir_all(&parent) {
            output::tell(format_args!(
                "cannot create {}: {error}. Reports will go to stderr; see --output-dir",
                parent.display()
            ));
        }
        WindowFolders {
            parent,
            retention: Retention {
                windows: flags.keep_windows as usize,
                bytes: flags.keep_size,
            },
            header: header.clone(),
            format: report.format(),
            no_source: report.no_source,
            command,
            folders: Mutex::default(),
        }
    }

    fn folders(&self) -> MutexGuard<'_, BTreeMap<u32, PathBuf>> {
        self.folders.lock().expect("no holder panics")
    }

    fn folder_of(&self, report: &Report) -> Option<PathBuf> {
        self.folders().get(&report.run.window?).cloned()
    }

    fn start_recording(&self, folder: &Path) -> Result<Recorder> {
        let path = folder.join(RECORDING);
        let name = path.display().to_string();
        let file = fs::create_dir_all(folder)
            .and_then(|()| File::create_new(&path))
            .with_context(|| format!("cannot create {name}"))?;
        let limit = self.retention.bytes / RECORDINGS_THAT_FIT;
        let limited = LimitedFile {
            file,
            limit,
            written: 0,
        };
        Recorder::new(limited, name, self.header.clone(), Arc::new(Warnings))
    }

    /// Gives the report's path.
    fn write_report(&self, report: &Report) -> Result<PathBuf> {
        let folder = self.folder_of(report).context("it has no folder")?;
        let path = folder.join("report").with_extension(extension(self.format));
        let text = cuhost_report::render(report, self.format, &Style::default());
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        if let Err(error) = self.link_as_latest(&folder) {
            tracing::debug!(%error, "cannot link the latest window");
        }
        Ok(path)
    }

    /// The link is replaced in one step, so that a reader always finds one.
    fn link_as_latest(&self, folder: &Path) -> io::Result<()> {
        let new_link = folder.join(LATEST);
        std::os::unix::fs::symlink(folder.file_name().unwrap_or_default(), &new_link)?;
        fs::rename(new_link, self.parent.join(LATEST))
    }

    fn remove_old_windows(&self, newest: u32) {
        let mut folders = self.folders();
        folders.retain(|&window, _| window >= newest);
        let spared = Vec::from_iter(folders.values().cloned());
        drop(folders);

        let outcome = self.retention.enforce(&self.parent, &spared);
        if let Err(error) = outcome
            && self.parent.is_dir()
        {
            let parent = self.parent.display();
            self.warn(&format!("cannot remove old windows in {parent}: {error}"));
        }
    }
}

impl LiveListener for WindowFolders {
    fn window_opened(&self, window: u32) -> Option<WindowFiles> {
        let folder = self.parent.join(FolderName::now(window).to_string());
        self.folders().insert(window, folder.clone());
        let recorder = self.start_recording(&folder);
        if let Err(error) = &recorder {
            self.warn(&format!("window {window} is not recorded: {error:#}"));
        }
        Some(WindowFiles {
            folder,
            recorder: recorder.ok(),
        })
    }

    fn window_closed(&self, report: &Report) {
        let window = report.run.window.unwrap_or(1);
        let report = self.present(report.clone());
        // This comes first, so that a full disk has room for the report.
        self.remove_old_windows(window);
        match self.write_report(&report) {
            Ok(path) => output::tell(format_args!("window {window}: {}", path.display())),
            Err(error) => {
                self.warn(&format!("window {window}: {error:#}"));
                // With stderr gone too, there is nobody left to tell.
                let _ = Destination::Stream(Stream::Stderr).write_report(&report, Format::Table);
            }
        }
        self.remove_old_windows(window);
        heap::release_free_pages();
    }

    fn present(&self, mut report: Report) -> Report {
        if self.no_source {
            report.remove_source();
        }
        let recording = self.folder_of(&report).map(|folder| folder.join(RECORDING));
        match recording.filter(|path| path.is_file()) {
            Some(path) => report.explained(&Subject::Files(vec![path.display().to_string()])),
            None => report.explained(&self.command),
        }
    }

    fn warn(&self, message: &str) {
        output::tell(message);
    }
}

/// A recorder's listener, which hears of no window.
struct Warnings;

impl LiveListener for Warnings {
    fn window_closed(&self, _: &Report) {}

    fn warn(&self, message: &str) {
        output::tell(message);
    }
}

fn extension(format: Format) -> &'static str {
    match format {
        Format::Table => "txt",
        Format::Json | Format::Brief => "json",
        Format::Csv => "csv",
        Format::Markdown => "md",
        Format::Html => "html",
    }
}

struct LimitedFile {
    file: File,
    limit: u64,
    written: u64,
}

impl Write for LimitedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.written + bytes.len() as u64 > self.limit {
            let limit = ByteSize(self.limit);
            let reason = format!("it has reached {limit}, a quarter of --keep-size");
            return Err(io::Error::other(reason));
        }
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
