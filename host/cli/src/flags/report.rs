//! The flags that say how a report is written, and where.

use std::path::PathBuf;

use cuhost_report::Format;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Report")]
pub struct ReportFlags {
    /// The report's format
    #[arg(long, value_enum, default_value_t)]
    format: FormatFlag,

    /// Write the report to this file [default: stderr for a run, stdout for a replay]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl ReportFlags {
    pub fn format(&self) -> Format {
        self.format.into()
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq)]
enum FormatFlag {
    /// For the terminal: the first rows, in human units
    #[default]
    Table,
    /// Every row, with exact numbers
    Json,
    /// Every row of every table, for spreadsheets and data frames
    Csv,
    /// For a pull request or a wiki
    Markdown,
    /// One self-contained page, with sortable tables and charts
    Html,
}

impl From<FormatFlag> for Format {
    fn from(flag: FormatFlag) -> Self {
        match flag {
            FormatFlag::Table => Format::Table,
            FormatFlag::Json => Format::Json,
            FormatFlag::Csv => Format::Csv,
            FormatFlag::Markdown => Format::Markdown,
            FormatFlag::Html => Format::Html,
        }
    }
}
