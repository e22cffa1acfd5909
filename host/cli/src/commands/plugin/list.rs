//! `cuhost plugin list`.

use anyhow::Result;

use crate::flags::limits::LimitFlags;
use crate::{exit_status, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    limits: LimitFlags,
}

pub fn run(args: Args) -> Result<u8> {
    let catalog = args.limits.catalog();
    let compiler = catalog.compiler()?;
    let scratch = tempfile::tempdir()?;
    let names = catalog.list();
    let width = names
        .iter()
        .map(|name| name.chars().count())
        .max()
        .unwrap_or(0);

    let mut lines = Vec::new();
    for name in &names {
        let about = match super::inspect::describe(&compiler, name, scratch.path()) {
            Ok((_, plugin)) => plugin.manifest().about.clone(),
            Err(error) => format!("{error:#}"),
        };
        lines.push(format!("{name:width$}  {about}"));
    }
    output::print_lines(lines)?;
    Ok(exit_status::SUCCESS)
}
