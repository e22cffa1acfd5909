//! `cuhost export`.

use std::path::PathBuf;

use anyhow::Result;
use cuhost_engine::{Engine, Options};
use cuhost_report::sentences;

use crate::flags::limits::LimitFlags;
use crate::flags::plugins::PluginFlags;
use crate::flags::report::Strictness;
use crate::flags::view::ViewFlags;
use crate::{exit_status, output, progress};

#[derive(clap::Args)]
#[command(after_help = "Example:
  cuhost export rank-*.cuhost --output job
  duckdb -c \"SELECT rank, name, sum(duration) FROM 'job/kernel/*/*.parquet' GROUP BY ALL\"")]
#[command(mut_arg("plugin", |plugin| plugin.help("A plugin that gives labels, which become columns, or a filter; repeatable")))]
pub struct Args {
    /// Recordings, other tools' traces or folders of them, which are merged on one time axis, or a scenario
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// A new or empty folder, which gets KIND/rank=N/part-M.parquet
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,

    #[command(flatten)]
    strictness: Strictness,

    #[command(flatten)]
    plugins: PluginFlags,

    #[command(flatten)]
    view: ViewFlags,

    #[command(flatten)]
    limits: LimitFlags,
}

pub fn run(args: Args) -> Result<u8> {
    crate::heap::keep_much_spare();
    let sources = progress::open(&args.files)?;
    let options = Options {
        view: args.view.into(),
        ..Options::default()
    };
    let catalog = args.limits.catalog();
    let engine = Engine::new(&catalog, &args.plugins.with_pins(None, &catalog)?)?;
    let exported = engine.export(sources, &options, &args.output)?;
    for remark in sentences::remarks(&exported.run) {
        output::tell(&remark.text);
    }

    let mut lines = vec![format!("{:>12}  dataset", "rows")];
    for (kind, rows) in &exported.rows {
        let dataset = args.output.join(kind.name());
        lines.push(format!("{rows:>12}  {}", dataset.display()));
    }
    output::print_lines(lines)?;
    Ok(exit_status::of_check(
        args.strictness.accepts(&exported.run),
    ))
}
