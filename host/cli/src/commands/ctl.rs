//! `cuhost ctl`: steers a running cuhost of the same user.

use std::io::Write;

use anyhow::{Context, Result};
use clap::ValueEnum;
use cuhost_capture::control::{self, Action};
use cuhost_report::Stream;

use crate::output::{self, OutputArgs};

#[derive(clap::Args)]
#[command(after_help = "Example:
  cuhost --paused -- python server.py &
  cuhost ctl start
  cuhost ctl stop --format json --output window.json")]
#[command(mut_arg("output", |output| output.help("Write the report to this file [default: stdout]")))]
pub struct Args {
    verb: Verb,

    /// The process id of the cuhost to steer, where several are running
    #[arg(long)]
    pid: Option<u32>,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Verb {
    /// Open a capture window; returns once every process is collecting
    Start,
    /// Close the window and print its report; the app keeps running
    Stop,
    /// Print the report of the open window so far, or of the last one
    Report,
}

pub fn run(args: Args) -> Result<u8> {
    let format = name_of(args.output.format);
    let action = match args.verb {
        Verb::Start => Action::Start,
        Verb::Stop => Action::Stop(format),
        Verb::Report => Action::Report(format),
    };
    // A path that can't be written is refused before the window closes.
    let file = args
        .output
        .output
        .as_deref()
        .filter(|_| action != Action::Start)
        .map(output::create)
        .transpose()?;
    let answer = control::send(args.pid, &action)?;
    match file {
        Some((mut file, path)) => {
            file.write_all(answer.as_bytes())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        None => output::print(Stream::Stdout, &answer)?,
    }
    Ok(0)
}

fn name_of(format: crate::flags::format::FormatFlag) -> String {
    format
        .to_possible_value()
        .expect("no format is hidden")
        .get_name()
        .into()
}
