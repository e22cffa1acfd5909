//! `cuhost completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Cli;
use crate::terminal::Stream;
use crate::{exit_status, output};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// The shell to complete for
    shell: Option<Shell>,

    /// Print the man page
    #[arg(long)]
    man: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let mut text = Vec::new();
    match args.shell {
        Some(shell) => clap_complete::generate(shell, &mut Cli::command(), "cuhost", &mut text),
        None => {
            // A man page's summary is one line; the examples go under its description.
            let command = Cli::command()
                .about(env!("CARGO_PKG_DESCRIPTION"))
                .long_about(crate::args::ABOUT);
            clap_mangen::Man::new(command).render(&mut text)?;
        }
    }
    output::print(Stream::Stdout, &String::from_utf8(text)?)?;
    Ok(exit_status::SUCCESS)
}
