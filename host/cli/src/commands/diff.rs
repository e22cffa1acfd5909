//! `cuhost diff`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cuhost_report::diff::{self, Diff, DiffFormat};
use cuhost_report::{Report, Stream, Style};

use crate::analysis::{self, AnalysisArgs};
use crate::output;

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
    options: crate::flags::diff::DiffFlags,

    /// The comparison's format
    #[arg(long, value_enum, default_value_t)]
    format: crate::flags::diff::DiffFormatFlag,

    /// Write the comparison to this file [default: stdout]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    analysis: AnalysisArgs,
}

pub fn run(args: Args) -> Result<u8> {
    let (before, after) = (files(&args.before), files(&args.after));
    if let Some(Ok(output)) = args.output.as_ref().map(|path| path.canonicalize()) {
        let is_input = before
            .iter()
            .chain(&after)
            .any(|file| file.canonicalize().is_ok_and(|file| file == output));
        ensure!(
            !is_input,
            "--output would overwrite {}, which is being compared",
            output.display()
        );
    }
    let diff = Diff::new(
        &replay(&before, "before", &args)?,
        &replay(&after, "after", &args)?,
        &args.options.clone().into(),
    );

    if let Some(path) = &args.output {
        let (mut file, path) = output::create(path)?;
        let text = diff::render(&diff, DiffFormat::from(args.format), &Style::default());
        file.write_all(text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
    } else {
        output::print(
            Stream::Stdout,
            &diff::render(
                &diff,
                DiffFormat::from(args.format),
                &Style::for_stream(Stream::Stdout),
            ),
        )?;
    }
    // A CI log should say why the step failed, wherever the comparison went.
    if diff.failed()
        && (args.output.is_some() || DiffFormat::from(args.format) != DiffFormat::Table)
    {
        crate::complain(diff.conclusion());
    }
    Ok(if diff.failed() {
        crate::CHECK_FAILED
    } else {
        0
    })
}

/// The matches of a glob; else the path itself, which the replay then opens or reports as missing.
fn files(path: &Path) -> Vec<PathBuf> {
    let pattern = path
        .to_str()
        .filter(|_| !path.exists())
        .and_then(|pattern| glob::glob(pattern).ok());
    let matches: Vec<PathBuf> = pattern.into_iter().flatten().flatten().collect();
    if matches.is_empty() {
        vec![path.to_owned()]
    } else {
        matches
    }
}

/// Each side's plugins write their files to a folder of their own.
fn replay(files: &[PathBuf], side: &str, args: &Args) -> Result<Report> {
    let output_dir = args.analysis.output_dir.join(side);
    analysis::replay(
        files,
        &AnalysisArgs {
            output_dir,
            ..args.analysis.clone()
        },
    )
}
