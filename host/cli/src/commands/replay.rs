//! `cuhost replay`.

use std::path::PathBuf;

use anyhow::Result;
use cuhost_engine::Options;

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
    let output_path = args.report.output.as_deref();
    output::ensure_not_an_input(output_path, &args.files, "replayed")?;
    let sources = progress::open(&args.files)?;
    let mut destination = Destination::open(output_path, Stream::Stdout)?;

    let options = Options {
        window: args.window,
        ..args.analysis.options()
    };
    let report = args.analysis.engine()?.replay(sources, &options)?;

    destination.write_report(&report, args.report.format())?;
    Ok(exit_status::of_check(exit_status::passes(&report)))
}
