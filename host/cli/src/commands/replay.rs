//! `cuhost replay`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cuhost_report::Stream;

use crate::analysis::{self, AnalysisArgs, Windows};
use crate::output::{Destination, OutputArgs};

#[derive(clap::Args)]
pub struct Args {
    /// Recordings, which are merged on one time axis, or a scenario
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Report on this capture window alone, from 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    window: Option<u32>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    analysis: AnalysisArgs,
}

pub fn run(args: Args) -> Result<u8> {
    if let Some(Ok(output)) = args.output.output.as_ref().map(|path| path.canonicalize()) {
        let is_input = args
            .files
            .iter()
            .any(|file| file.canonicalize().is_ok_and(|file| file == output));
        ensure!(
            !is_input,
            "--output would overwrite {}, which is being replayed",
            output.display()
        );
    }
    let report = analysis::replay_windows(
        &args.files,
        &args.analysis,
        args.window.map_or(Windows::Together, Windows::Only),
    )?;
    let mut destination = args
        .output
        .output
        .as_deref()
        .map_or(Ok(Destination::Stream(Stream::Stdout)), Destination::create)?;
    destination.write(&report, args.output.format.into())?;
    Ok(if analysis::has_failure(&report) {
        crate::CHECK_FAILED
    } else {
        0
    })
}
