//! Takes a live run's batches to the recording and the plugins, and reports on each capture window as it closes.

use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use cuhost_events::kinds::{context, coverage, device, process, resource_name, stream};
use cuhost_events::{Batch, KindId, PendingReport, Sink};
use cuhost_report::{Format, Stream, Style};
use cuhost_runtime::{Outcome, Pace, Pipeline, Plugin, Viewer};

use super::recorder::Recorder;
use super::watch::Watchers;
use crate::analysis::{Intake, Plugins, has_failure};
use crate::output::{Destination, OutputArgs};

/// Rows that come once, and that the plugins of a later window still need.
const STANDING_KINDS: [KindId; 6] = [
    process::KIND,
    coverage::KIND,
    device::KIND,
    context::KIND,
    stream::KIND,
    resource_name::KIND,
];
const MAX_STANDING_BYTES: usize = 16 << 20;

/// How long plugins may go on after the app before the user is told.
const QUIET_WAIT: Duration = Duration::from_secs(3);

pub struct Session {
    plugins: Plugins,
    intake: Intake,
    recorder: Option<Recorder>,
    watchers: Watchers,
    output: OutputArgs,
    output_dir: PathBuf,
    /// The open window's plugins, and where its report will go.
    open: Option<(Pipeline, Destination)>,
    viewer: Viewer,
    /// Reports on the windows that have closed, without holding up the next one.
    closed: Option<JoinHandle<Closed>>,
    standing: Vec<Batch>,
    standing_bytes: usize,
}

/// The last window that closed.
struct Closed {
    outcomes: Vec<Outcome>,
    destination: Destination,
    /// Whether a plugin or a check failed, in this window or an earlier one.
    failed: bool,
}

impl Session {
    pub fn new(
        plugins: Plugins,
        started: Vec<Plugin>,
        intake: Intake,
        recorder: Option<Recorder>,
        watchers: Watchers,
        output: OutputArgs,
        output_dir: PathBuf,
    ) -> Result<Session> {
        let destination = output
            .output
            .as_deref()
            .map_or(Ok(Destination::Stream(Stream::Stderr)), Destination::create)?;
        let pipeline = Pipeline::new(started, Pace::Live)?;
        let (viewer, open, standing) =
            (pipeline.viewer(), Some((pipeline, destination)), Vec::new());
        Ok(Session {
            plugins,
            intake,
            recorder,
            watchers,
            output,
            output_dir,
            open,
            viewer,
            closed: None,
            standing,
            standing_bytes: 0,
        })
    }

    /// Starts the plugins anew. Their files, and the report, get the window's number in their paths.
    fn open_window(&mut self) -> Result<()> {
        let tag = format!("window{}", self.intake.windows);
        let destination = match &self.output.output {
            Some(path) => Destination::create(
                &path
                    .with_extension(&tag)
                    .with_added_extension(path.extension().unwrap_or_default()),
            )?,
            None => Destination::Stream(Stream::Stderr),
        };
        let pipeline = Pipeline::new(self.plugins.start(self.output_dir.join(tag))?, Pace::Live)?;
        self.standing.iter().for_each(|batch| pipeline.push(batch));
        self.viewer = pipeline.viewer();
        self.open = Some((pipeline, destination));
        Ok(())
    }

    fn close_window(&mut self) {
        let Some((pipeline, mut destination)) = self.open.take() else {
            return;
        };
        let (earlier, summary, format) = (
            self.closed.take(),
            self.intake.summary.clone(),
            Format::from(self.output.format),
        );
        self.closed = Some(thread::spawn(move || {
            let outcomes = pipeline.finish();
            let failed_earlier = earlier.is_some_and(|earlier| join(earlier).failed);
            let report = summary.report(outcomes.clone());
            destination
                .write(&report, format)
                .unwrap_or_else(|error| crate::complain(format_args!("{error:#}")));
            Closed {
                outcomes,
                destination,
                failed: failed_earlier || has_failure(&report),
            }
        }));
    }

    fn keep_standing_rows(&mut self, batch: &Batch) {
        if self.standing_bytes < MAX_STANDING_BYTES
            && STANDING_KINDS.iter().any(|&kind| batch.rows(kind) > 0)
        {
            let mut rows = batch.clone();
            rows.retain(|kind| STANDING_KINDS.contains(&kind));
            self.standing_bytes += rows.byte_size();
            self.standing.push(rows);
        }
    }

    /// Writes the last report. Gives whether a plugin or a check failed.
    pub fn finish(self) -> Result<bool> {
        let Session {
            mut intake,
            recorder,
            watchers,
            output,
            open,
            closed,
            ..
        } = self;
        match recorder.map(Recorder::finish) {
            Some(Ok(bytes)) => intake.summary.recording_bytes = Some(bytes),
            Some(Err(message)) => intake.summary.note(message),
            None => {}
        }
        intake.end();
        let (open, closed) = interruptibly(|| {
            (
                open.map(|(pipeline, destination)| (pipeline.finish(), destination)),
                closed.map(join),
            )
        });
        drop(watchers);
        let failed_earlier = closed.as_ref().is_some_and(|closed| closed.failed);
        let is_new = open.is_some();
        let (outcomes, mut destination) = open
            .or(closed.map(|c| (c.outcomes, c.destination)))
            .expect("a window is open or closed");
        let mut report = intake.summary.report(outcomes);
        let failed = failed_earlier || has_failure(&report);
        // A closed window's file is brought up to date. On a stream, only bad news is worth adding.
        if !is_new && matches!(destination, Destination::Stream(_)) {
            if report.run.complete || Format::from(output.format) != Format::Table {
                return Ok(failed);
            }
            report.plugins.clear();
        }
        destination.write(&report, output.format.into())?;
        Ok(failed)
    }
}

/// Runs `wait`. If that takes long, says why, and lets signals end cuhost again: no app is left to pass them to.
fn interruptibly<T>(wait: impl FnOnce() -> T) -> T {
    let (_done, waiting) = crossbeam_channel::bounded::<()>(0);
    thread::spawn(move || {
        if waiting
            .recv_timeout(QUIET_WAIT)
            .is_err_and(|error| error.is_timeout())
        {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
                // SAFETY: the default action runs no code of ours.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            crate::complain("waiting for plugins to catch up; Ctrl-C ends cuhost with no report");
        }
    });
    wait()
}

fn join(closed: JoinHandle<Closed>) -> Closed {
    closed.join().expect("reporting does not panic")
}

impl Sink for Session {
    fn batch(&mut self, batch: Batch) {
        self.recorder
            .iter()
            .for_each(|recorder| recorder.record(&batch));
        let admitted = self.intake.admit(batch);
        if admitted.opens_window && self.open.is_none() {
            self.open_window().unwrap_or_else(|error| {
                crate::complain(format_args!("no report for this window: {error:#}"))
            });
        }
        self.open
            .iter()
            .for_each(|(pipeline, _)| pipeline.push(&admitted.batch));
        self.keep_standing_rows(&admitted.batch);
        if self.watchers.any() {
            self.watchers.update(&self.intake.summary, &self.viewer);
        }
        if admitted.closes_window {
            self.close_window();
        }
    }

    fn request_report(&mut self, format: &str) -> PendingReport {
        let outcomes = match self.closed.take_if(|_| self.open.is_none()).map(join) {
            Some(closed) => {
                let outcomes = closed.outcomes.clone();
                self.closed = Some(thread::spawn(|| closed));
                outcomes
            }
            None => self.viewer.snapshot(),
        };
        let format = crate::flags::format::named(format);
        let report = self.intake.summary.report(outcomes);
        Box::new(move || cuhost_report::render(&report, format, &Style::default()))
    }
}
