//! `cuhost diff`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cuhost_engine::{Engine, Options};
use cuhost_report::Report;
use cuhost_report::diff::{self, Diff, DiffFormat};

use crate::flags::analysis::AnalysisFlags;
use crate::flags::diff::{DiffFlags, DiffFormatFlag};
use crate::output::{self, Destination};
use crate::terminal::Stream;
use crate::{exit_status, progress};

const EXAMPLES: &str = "\
Examples:
  cuhost diff main.cuhost branch.cuhost --fail-above 5%
  cuhost diff main.cuhost branch.cuhost --plugin nvtx_stats --format markdown
  cuhost diff 'main/rank-*.cuhost' 'branch/rank-*.cuhost'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The baseline: a recording, a scenario, or a quoted glob of recordings to merge
    before: PathBuf,

    /// The run to judge, in the same forms
    after: PathBuf,

    #[command(flatten)]
    options: DiffFlags,

    /// The comparison's format
    #[arg(long, value_enum, default_value_t)]
    format: DiffFormatFlag,

    /// Write the comparison to this file [default: stdout]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    analysis: AnalysisFlags,
}

pub fn run(args: Args) -> Result<u8> {
    let before = matching_files(&args.before);
    let after = matching_files(&args.after);
    let output_path = args.output.as_deref();
    output::ensure_not_an_input(output_path, &before, "being compared")?;
    output::ensure_not_an_input(output_path, &after, "being compared")?;
    let mut destination = Destination::open(output_path, Stream::Stdout)?;

    let engine = args.analysis.engine()?;
    let options = args.analysis.options();
    let before = replay(&engine, &before, &options, "before")?;
    let after = replay(&engine, &after, &options, "after")?;
    let diff = Diff::new(&before, &after, &args.options.into());

    let format = DiffFormat::from(args.format);
    destination.write_text(&diff::render(&diff, format, &destination.style()))?;
    // A CI log should say why the step failed, wherever the comparison went.
    let is_in_the_log = output_path.is_none() && format == DiffFormat::Table;
    if diff.failed() && !is_in_the_log {
        output::tell(diff.conclusion());
    }
    Ok(exit_status::of_check(!diff.failed()))
}

/// The matches of a glob; else the path itself, which the replay then opens or reports as missing.
fn matching_files(path: &Path) -> Vec<PathBuf> {
    if !path.exists()
        && let Some(pattern) = path.to_str()
        && let Ok(matches) = glob::glob(pattern)
    {
        let matches: Vec<PathBuf> = matches.flatten().collect();
        if !matches.is_empty() {
            return matches;
        }
    }
    vec![path.to_owned()]
}

/// Each side's plugins write their files to a folder of their own.
fn replay(engine: &Engine, files: &[PathBuf], options: &Options, side: &str) -> Result<Report> {
    let options = Options {
        output_dir: options.output_dir.join(side),
        ..options.clone()
    };
    engine.replay(progress::open(files)?, &options)
}
