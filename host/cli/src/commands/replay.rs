//! `cuhost replay`.

use std::path::PathBuf;

use anyhow::Result;
use cuhost_engine::{Options, Report, Source};

use crate::flags::analysis::AnalysisFlags;
use crate::flags::report::ReportFlags;
use crate::output::{self, Destination};
use crate::terminal::Stream;
use crate::{exit_status, progress};

#[derive(clap::Args)]
pub struct Args {
    /// Recordings, which are merged on one time axis, or a scenario
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Report on this capture window alone, from 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    window: Option<u32>,

    #[command(flatten)]
    report: ReportFlags,

    #[command(flatten)]
    analysis: AnalysisFlags,
}

pub fn run(args: Args) -> Result<u8> {
    let options = Options {
        window: args.window,
        ..args.analysis.options()
    };
    report_on(&args.files, &args.report, |sources| {
        args.analysis.engine()?.replay(sources, &options)
    })
}

/// Opens the files and the output, so that a wrong path is refused before plugins are compiled. It
/// then writes the report that `analyse` makes.
pub fn report_on(
    files: &[PathBuf],
    flags: &ReportFlags,
    analyse: impl FnOnce(Vec<Box<dyn Source>>) -> Result<Report>,
) -> Result<u8> {
    let output_path = flags.output.as_deref();
    output::ensure_not_an_input(output_path, files, "being replayed")?;
    let sources = progress::open(files)?;
    let mut destination = Destination::open(output_path, Stream::Stdout)?;

    let report = analyse(sources)?;
    destination.write_report(&report, flags.format())?;
    Ok(exit_status::of_check(exit_status::passes(
        &report,
        flags.strictness,
    )))
}
