//! The flags of `cuhost diff` that decide what counts as a regression.

use cuhost_report::diff::{DiffFormat, DiffOptions, Percent};

#[derive(Clone, Debug, clap::Args)]
pub struct DiffFlags {
    /// Exit with status 3 if anything got worse by more than this, such as 5%, or if the data is incomplete
    #[arg(long, value_name = "PERCENT")]
    fail_above: Option<Percent>,

    /// Don't judge a row that is less than this part of its table in both runs; the table's sum still counts it
    #[arg(long, value_name = "PERCENT", default_value = "1%")]
    ignore_below: Percent,

    /// Compare these columns, as NAME or PLUGIN.TABLE.NAME [default: those that say which way is worse]
    #[arg(long = "column", value_name = "GLOB")]
    columns: Vec<String>,
}

impl From<DiffFlags> for DiffOptions {
    fn from(flags: DiffFlags) -> Self {
        DiffOptions {
            fail_above: flags.fail_above,
            ignore_below: flags.ignore_below,
            columns: flags.columns,
        }
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq)]
pub enum DiffFormatFlag {
    /// For the terminal: what changed
    #[default]
    Table,
    /// Every comparison, with exact numbers
    Json,
    /// For a pull request
    Markdown,
}

impl From<DiffFormatFlag> for DiffFormat {
    fn from(flag: DiffFormatFlag) -> Self {
        match flag {
            DiffFormatFlag::Table => DiffFormat::Table,
            DiffFormatFlag::Json => DiffFormat::Json,
            DiffFormatFlag::Markdown => DiffFormat::Markdown,
        }
    }
}
