//! The flags of `doctor` and `metrics`, which both ask a libcupti about the machine.

use std::path::PathBuf;

use anyhow::Result;
use cuhost_cupti::Search;
use serde_json::Value;

use crate::output::print;
use crate::terminal::Stream;

#[derive(clap::Args)]
pub struct CuptiFlags {
    /// The libcupti to load, in place of a search
    #[arg(long, value_name = "PATH", env = "CUHOST_CUPTI")]
    cupti: Option<PathBuf>,

    /// The output's format
    #[arg(long, value_enum, default_value_t)]
    format: AnswerFormat,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum AnswerFormat {
    #[default]
    Table,
    Json,
}

impl CuptiFlags {
    pub fn search(&self) -> Search {
        Search {
            explicit: self.cupti.clone(),
            cuhost: std::env::current_exe().ok(),
        }
    }

    /// Prints the form of the answer that the user asked for.
    pub fn print(&self, table: &str, json: &Value) -> Result<()> {
        match self.format {
            AnswerFormat::Table => print(Stream::Stdout, table),
            AnswerFormat::Json => print(Stream::Stdout, &format!("{json:#}\n")),
        }
    }
}
