//! Where a report goes.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cuhost_report::{Format, Report, Stream, Style};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Report")]
pub struct OutputArgs {
    /// The report's format
    #[arg(long, value_enum, default_value_t)]
    pub format: crate::flags::format::FormatFlag,

    /// Write the report to this file [default: stderr for a run, stdout for a replay]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

pub enum Destination {
    Stream(Stream),
    File(File, PathBuf),
}

impl Destination {
    pub fn create(path: &Path) -> Result<Destination> {
        let (file, used) = create(path)?;
        Ok(Destination::File(file, used))
    }

    /// Writes a report. In a file, it takes the place of an earlier one.
    pub fn write(&mut self, report: &Report, format: Format) -> Result<()> {
        match self {
            Destination::Stream(stream) => print(
                *stream,
                &cuhost_report::render(report, format, &Style::for_stream(*stream)),
            ),
            Destination::File(file, path) => {
                // A pipe has no earlier report to take back.
                if file.stream_position().is_ok_and(|position| position > 0)
                    && !path.starts_with("/dev")
                {
                    file.set_len(0).and_then(|()| file.rewind())?;
                }
                let text = cuhost_report::render(report, format, &Style::default());
                file.write_all(text.as_bytes())
                    .with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}

/// Creates `path` and its folder, or a file beside it where another cuhost is writing that one.
pub fn create(path: &Path) -> Result<(File, PathBuf)> {
    let created = path
        .parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .and_then(|()| cuhost_recording::create_unique(path));
    let (file, used) = created.with_context(|| format!("cannot create {}", path.display()))?;
    if used != path {
        crate::complain(format_args!(
            "{} is in use; writing {}",
            path.display(),
            used.display()
        ));
    }
    Ok((file, used))
}

/// A reader that stops early, such as `head`, is no error.
pub fn print(stream: Stream, text: &str) -> Result<()> {
    let written = match stream {
        Stream::Stdout => io::stdout().write_all(text.as_bytes()),
        Stream::Stderr => io::stderr().write_all(text.as_bytes()),
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot print")
        }
        _ => Ok(()),
    }
}
