//! `cuhost -- COMMAND` and `cuhost listen`: a live run.

mod collect;
mod recorder;
mod session;
mod watch;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cuhost_capture::{Capture, Request};
use cuhost_events::{Projection, Subscription};

use crate::analysis::{AnalysisArgs, Intake, Plugins, Windows};
use crate::output::OutputArgs;
use recorder::Recorder;
use session::Session;
use watch::{WatchArgs, Watchers};

const COLLECTOR: &[u8] = include_bytes!(env!("CUHOST_COLLECTOR"));

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Also write a recording. Here and in --output, {host}, {rank} and {pid} are filled in
    #[arg(long, value_name = "FILE", help_heading = "Recording")]
    record: Option<PathBuf>,

    /// What to collect beyond the plugins' needs: kinds, api_call=GLOB, default, all or none [default: default]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = collect::parse, help_heading = "Recording")]
    collect: Vec<Subscription>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    watch: WatchArgs,

    #[command(flatten)]
    analysis: AnalysisArgs,

    #[command(flatten)]
    capture: crate::flags::capture::CaptureFlags,
}

pub fn run(mut args: Args, command: Vec<OsString>) -> Result<u8> {
    let host = cuhost_wire::host_name();
    let expand = |path: &Path| {
        cuhost_recording::expand_path(path, &host, cuhost_wire::rank(), std::process::id())
    };
    args.output.output = args.output.output.as_deref().map(expand);
    args.analysis.output_dir = expand(&args.analysis.output_dir);

    if command
        .first()
        .is_some_and(|program| which::which(program).is_err())
    {
        // The launch will fail and say why. A mistyped command should not cost the user an earlier run's files.
        (args.record, args.output.output) = (None, None);
    }

    let plugins = Plugins::compile(&args.analysis)?;
    let started = plugins.start(args.analysis.output_dir.clone())?;
    let intake = Intake::new(&args.analysis, &started, Windows::EachApart)?;

    let mut collected = intake.subscription.clone();
    let by_default = (args.record.is_some() && args.collect.is_empty()).then(collect::default);
    args.collect
        .iter()
        .chain(&by_default)
        .for_each(|more| collected.extend(more));
    let projection = if args.record.is_some() {
        Projection::everything()
    } else {
        intake.projection.clone()
    };
    let capture = Capture::prepare(Request {
        command,
        options: args.capture.into(),
        collected,
        projection,
        collector: COLLECTOR,
    })?;

    let watchers = Watchers::start(&args.watch, args.output.format.into(), &intake.summary)?;
    let recorder = args
        .record
        .map(|path| Recorder::start(&expand(&path), capture.header()))
        .transpose()?;
    let mut session = Session::new(
        plugins,
        started,
        intake,
        recorder,
        watchers,
        args.output,
        args.analysis.output_dir,
    )?;
    match capture.run(&mut session) {
        Ok(app_status) => {
            let failed = session.finish()?;
            Ok(if app_status == 0 && failed {
                crate::CHECK_FAILED
            } else {
                app_status as u8
            })
        }
        Err(error) => {
            drop(session);
            crate::complain(&error);
            Ok(error.exit_code() as u8)
        }
    }
}
