//! `cuhost -- COMMAND` and `cuhost listen`: a live run.

mod reports;
mod watch;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::RecvTimeoutError;
use cuhost_capture::{Capture, Request, Target};
use cuhost_engine::{LastReport, LiveRun, Needs, Recorder};
use cuhost_events::{Projection, RunHeader, Subscription};

use crate::exit_status;
use crate::flags::analysis::AnalysisFlags;
use crate::flags::capture::CaptureFlags;
use crate::flags::collect;
use crate::flags::report::ReportFlags;
use crate::output::{self, OutputFile};
use reports::WindowReports;
use watch::{WatchFlags, Watchers};

/// How long plugins may go on after the app before the user is told.
const QUIET_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Also write a recording. Here and in --output, {host}, {rank} and {pid} are filled in
    #[arg(long, value_name = "FILE", help_heading = "Recording")]
    record: Option<PathBuf>,

    /// What to collect beyond the plugins' needs: kinds, api_call=GLOB, default, all or none [default: default]
    #[arg(long, value_name = "LIST", help_heading = "Recording")]
    #[arg(value_delimiter = ',', value_parser = collect::parse)]
    collect: Vec<Subscription>,

    #[command(flatten)]
    report: ReportFlags,

    #[command(flatten)]
    watch: WatchFlags,

    #[command(flatten)]
    analysis: AnalysisFlags,

    #[command(flatten)]
    capture: CaptureFlags,
}

impl Args {
    /// What the plugins need, and what the user wants kept for other plugins later.
    fn to_collect(&self, of_plugins: &Needs) -> Needs {
        let mut needs = of_plugins.clone();
        for more in &self.collect {
            needs.subscription.extend(more);
        }
        if self.record.is_some() {
            needs.projection = Projection::everything();
            if self.collect.is_empty() {
                needs.subscription.extend(&collect::default());
            }
        }
        needs
    }
}

/// `command` is the app and its arguments.
pub fn launch(args: Args, command: &[OsString]) -> Result<u8> {
    let (program, arguments) = command.split_first().context("no command was given")?;
    let target = Target::Command {
        program: program.clone(),
        arguments: arguments.to_vec(),
    };
    run(args, target)
}

pub fn listen(args: Args) -> Result<u8> {
    run(args, Target::Listen)
}

fn run(args: Args, target: Target) -> Result<u8> {
    let mut options = args.analysis.options();
    options.output_dir = output::fill_in(&options.output_dir);
    let prepared = args.analysis.engine()?.prepare_live(&options)?;

    let needs = args.to_collect(prepared.needs());
    let capture = Capture::prepare(Request {
        target,
        options: args.capture.into(),
        collected: needs.subscription,
        projection: needs.projection,
        collector: cuhost_embedded::COLLECTOR,
    })?;

    let format = args.report.format();
    let report_path = args.report.output.as_deref().map(output::fill_in);
    let reports = Arc::new(WindowReports::open(report_path, format)?);
    let recorder = match &args.record {
        Some(template) => Some(open_recording(template, capture.header(), &reports)?),
        None => None,
    };
    let watchers = Watchers::start(&args.watch, format, &prepared.observer())?;
    let mut live = prepared.start(recorder, reports.clone())?;

    let app_status = match capture.run(&mut live) {
        Ok(status) => status as u8,
        Err(error) => {
            live.cancel();
            drop(watchers);
            output::tell(&error);
            return Ok(error.exit_code() as u8);
        }
    };
    let last_report = finish_interruptibly(live);
    // The live view must give the terminal back before the report is printed.
    drop(watchers);
    let all_passed = reports.finish(last_report)?;
    if app_status != exit_status::SUCCESS {
        return Ok(app_status);
    }
    Ok(exit_status::of_check(all_passed))
}

fn open_recording(
    template: &Path,
    header: &RunHeader,
    reports: &Arc<WindowReports>,
) -> Result<Recorder> {
    let file = OutputFile::open(&output::fill_in(template))?;
    let name = file.path().display().to_string();
    Recorder::new(file, name, header.clone(), reports.clone())
}

/// If the plugins take long to catch up, this says so, and lets signals end cuhost again. No app is
/// left to pass them to.
fn finish_interruptibly(live: LiveRun) -> LastReport {
    let (_dropped_when_finished, finished) = crossbeam_channel::bounded::<()>(0);
    thread::spawn(move || {
        if finished.recv_timeout(QUIET_WAIT) != Err(RecvTimeoutError::Timeout) {
            return;
        }
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        output::tell("waiting for plugins to catch up; Ctrl-C ends cuhost with no report");
    });
    live.finish()
}
