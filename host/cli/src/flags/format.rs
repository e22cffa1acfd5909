//! The values of `--format`.

use cuhost_report::Format;

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq)]
pub enum FormatFlag {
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

/// The format that `cuhost ctl` sent by name.
#[cfg(capture)]
pub fn named(name: &str) -> Format {
    <FormatFlag as clap::ValueEnum>::from_str(name, true)
        .unwrap_or_default()
        .into()
}
