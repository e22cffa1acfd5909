//! `cuhost export`.

use std::path::PathBuf;

use anyhow::Result;
use cuhost_report::{Stream, plain};

use crate::analysis::progress_bar;

#[derive(clap::Args)]
#[command(after_help = "Example:
  cuhost export rank-*.cuhost --output job
  duckdb -c \"SELECT rank, name, sum(duration) FROM 'job/kernel/*/*.parquet' GROUP BY ALL\"")]
pub struct Args {
    /// Recordings, which are merged on one time axis, or a scenario
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// A new or empty folder, which gets KIND/rank=N/part-M.parquet
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,

    #[command(flatten)]
    view: crate::flags::view::ViewFlags,
}

pub fn run(args: Args) -> Result<u8> {
    let mut bar = None;
    let exported = cuhost_recording::export(
        &args.files,
        &args.view.into(),
        &args.output,
        |(done, total)| {
            bar.get_or_insert_with(|| progress_bar(total))
                .set_position(done);
        },
    )?;
    drop(bar);
    exported.warnings.iter().for_each(crate::complain);
    let line = |(kind, rows): (&cuhost_events::KindId, &u64)| {
        format!(
            "{rows:>12}  {}\n",
            plain(&args.output.join(kind.name()).to_string_lossy())
        )
    };
    let lines: String = exported.rows.iter().map(line).collect();
    crate::output::print(Stream::Stdout, &format!("{:>12}  dataset\n{lines}", "rows"))?;
    Ok(0)
}
