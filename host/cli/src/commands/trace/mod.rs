//! `cuhost -- COMMAND`, `cuhost --pid` and `cuhost listen`: a live run.

mod observers;
mod reports;
mod request;
mod rotation;
mod window_folders;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::RecvTimeoutError;
use cuhost_capture::{Capture, Loading, Request, RunningProcess, Target};
use cuhost_engine::{Engine, LastReport, LiveListener, LiveRun, Options, Recorder};
use cuhost_events::Subscription;
use cuhost_report::explain::Subject;

use crate::flags::analysis::AnalysisFlags;
use crate::flags::attach::AttachFlags;
use crate::flags::capture::CaptureFlags;
use crate::flags::collect;
use crate::flags::report::ReportFlags;
use crate::flags::watch::WatchFlags;
use crate::output::{self, Content, OutputFile};
use crate::{exit_status, heap};
use observers::{ObserverFlags, Observers};
use reports::WindowReports;
use window_folders::WindowFolders;

/// How long plugins may go on after the app before the user is told.
const QUIET_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    report: ReportFlags,

    #[command(flatten)]
    analysis: AnalysisFlags,

    #[command(flatten)]
    live: LiveFlags,
}

/// The flags that make sense only while an app runs.
#[derive(clap::Args)]
#[group(skip)]
pub struct LiveFlags {
    /// Also write a recording. Here and in --output, {host}, {rank} and {pid} are filled in
    #[arg(long, value_name = "FILE", help_heading = "Recording")]
    pub record: Option<PathBuf>,

    /// What to collect beyond the plugins' needs: kinds, api_call=GLOB, default, all or none [default: default]
    #[arg(long, value_name = "LIST", help_heading = "Recording")]
    #[arg(value_delimiter = ',', value_parser = collect::parse)]
    collect: Vec<Subscription>,

    #[command(flatten)]
    observers: ObserverFlags,

    #[command(flatten)]
    pub watch: WatchFlags,

    #[command(flatten)]
    capture: CaptureFlags,
}

/// One live run, as the command line describes it.
pub struct Job {
    pub engine: Engine,
    pub options: Options,
    pub target: Target,
    pub live: LiveFlags,
    pub report: ReportFlags,
    /// Whether the command is `cuhost explain`.
    pub explains: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Tables,
    Explanation,
    /// Each window is explained in a folder of its own, and the run's own report is on its signs.
    Watching,
}

impl Job {
    fn purpose(&self) -> Purpose {
        if self.live.watch.watch {
            Purpose::Watching
        } else if self.explains {
            Purpose::Explanation
        } else {
            Purpose::Tables
        }
    }
}

impl Args {
    fn job(self, target: Target) -> Result<Job> {
        let is_watched = self.live.watch.watch;
        let engine = if is_watched {
            self.analysis.explaining_engine(is_watched)?
        } else {
            self.analysis
                .engine_with(&self.live.capture.implied_plugins())?
        };
        Ok(Job {
            engine,
            options: self.analysis.options(),
            target,
            live: self.live,
            report: self.report,
            explains: false,
        })
    }
}

impl LiveFlags {
    /// The flags that can be given on the command line alone. The others may stand in the
    /// environment, and must not stop a command that has no use for them. `--record` is not among
    /// them, since it applies to files too.
    pub fn ids() -> Vec<clap::Id> {
        let command = <Self as clap::Args>::augment_args(clap::Command::new("cuhost"));
        let typed = command
            .get_arguments()
            .filter(|flag| flag.get_env().is_none() && flag.get_id() != "record");
        typed.map(|flag| flag.get_id().clone()).collect()
    }
}

/// `command` is the app and its arguments.
pub fn launch(args: Args, command: &[OsString], attach: &AttachFlags) -> Result<u8> {
    run(args.job(target(command, attach)?)?)
}

pub fn listen(args: Args) -> Result<u8> {
    run(args.job(Target::Listen)?)
}

pub fn target(command: &[OsString], attach: &AttachFlags) -> Result<Target> {
    if let Some(pid) = attach.pid {
        let loading = if attach.invited {
            Loading::ByItself
        } else {
            Loading::ByBorrowing
        };
        let stub = cuhost_embedded::STUB;
        return Ok(Target::Process(RunningProcess { pid, stub, loading }));
    }
    let (program, arguments) = command.split_first().context("no command was given")?;
    Ok(Target::Command {
        program: program.clone(),
        arguments: arguments.to_vec(),
    })
}

/// The words of the target's command line.
fn words_of(target: &Target) -> Vec<OsString> {
    match target {
        Target::Command { program, arguments } => {
            [std::slice::from_ref(program), arguments].concat()
        }
        Target::Listen | Target::Process(_) => Vec::new(),
    }
}

pub fn run(mut job: Job) -> Result<u8> {
    let purpose = job.purpose();
    let command = words_of(&job.target);
    let pid = match &job.target {
        Target::Process(process) => Some(process.pid),
        Target::Command { .. } | Target::Listen => None,
    };
    let record_path = job.live.record.as_deref().map(output::fill_in);
    let report_path = job.report.output.as_deref().map(output::fill_in);
    for path in [&record_path, &report_path] {
        output::ensure_not_an_input(path.as_deref(), &command, "part of the command")?;
    }

    job.options.output_dir = output::fill_in(&job.options.output_dir);
    let format = job.report.format();
    job.engine = job.engine.for_format(format);
    let is_watched = purpose == Purpose::Watching;
    let prepared = if is_watched {
        heap::keep_little_spare();
        job.engine.prepare_watched(&job.options)?
    } else {
        job.engine.prepare_live(&job.options)?
    };
    let needs = request::to_collect(&job.live, prepared.needs());
    let mut capture_options =
        request::capture_options(job.live.capture, purpose, &prepared, &job.target);
    if is_watched {
        request::add_watching(
            &mut capture_options,
            &job.live.watch,
            &job.options,
            &prepared,
        );
    }
    let duration = capture_options.duration;
    let capture = Capture::prepare(Request {
        target: job.target,
        options: capture_options,
        collected: needs.subscription,
        projection: needs.projection,
        collector: cuhost_embedded::COLLECTOR,
    })?;

    if let Some(warning) = capture.warning() {
        output::tell(warning);
    }
    if pid.is_some() && duration.is_none() && std::io::stderr().is_terminal() {
        output::tell("attaching. Ctrl-C gives the report, and leaves the process running");
    }

    let recording = match &record_path {
        Some(path) => Some(OutputFile::open(path, Content::Recording)?),
        None => None,
    };
    let subject = subject(recording.as_ref(), &command, pid);
    let explained = (purpose == Purpose::Explanation).then(|| subject.clone());
    let reports = Arc::new(WindowReports::open(report_path, &job.report, explained)?);
    let listener: Arc<dyn LiveListener> = if is_watched {
        Arc::new(WindowFolders::new(
            &job.options.output_dir,
            &job.live.watch,
            &job.report,
            capture.header(),
            subject,
        ))
    } else {
        reports.clone()
    };
    let recorder = match recording {
        Some(file) => {
            let name = file.path().display().to_string();
            Some(Recorder::new(
                file,
                name,
                capture.header().clone(),
                reports.clone(),
            )?)
        }
        None => None,
    };
    let observers = Observers::start(
        &job.live.observers,
        format,
        &prepared.observer(),
        is_watched,
    )?;
    let mut live = prepared.start(recorder, listener)?;

    let app_status = match capture.run(&mut live) {
        Ok(status) => status as u8,
        Err(error) => {
            live.cancel();
            drop(observers);
            output::tell(&error);
            return Ok(error.exit_code() as u8);
        }
    };
    let last_report = finish_interruptibly(live);
    // The live view must give the terminal back before the report is printed.
    drop(observers);
    exit_code(purpose, app_status, reports.finish(last_report))
}

/// `outcome` says whether all checks passed, or why the report could not be given.
fn exit_code(purpose: Purpose, app_status: u8, outcome: Result<bool>) -> Result<u8> {
    if purpose == Purpose::Watching {
        // A scheduler must not take a job for failed because its profiler did.
        if let Err(error) = outcome {
            output::tell(format_args!("{error:#}"));
        }
        return Ok(app_status);
    }
    let all_passed = outcome?;
    if app_status != exit_status::SUCCESS {
        return Ok(app_status);
    }
    Ok(exit_status::of_check(all_passed))
}

/// What a further command would look at: the recording, if one is kept.
fn subject(recording: Option<&OutputFile>, command: &[OsString], pid: Option<u32>) -> Subject {
    match (recording, pid) {
        (Some(file), _) if file.is_regular() => {
            Subject::Files(vec![file.path().display().to_string()])
        }
        (_, Some(pid)) => Subject::Process(pid),
        _ => Subject::Command(
            command
                .iter()
                .map(|word| word.display().to_string())
                .collect(),
        ),
    }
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
