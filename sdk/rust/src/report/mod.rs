//! Tables and findings. A plugin gives the data, and the host renders it.

mod cell;
mod column;
mod table;

pub use cell::Cell;
pub use column::{Column, Unit};
pub use table::{ChartStyle, Table};

/// What [`Plugin::report`](crate::Plugin::report) fills in.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    pub tables: Vec<Table>,
    pub findings: Vec<Finding>,
}

impl Report {
    /// Adds a table with no rows yet.
    pub fn table(&mut self, name: &str, columns: impl IntoIterator<Item = Column>) -> &mut Table {
        self.tables.push_mut(Table {
            name: name.into(),
            columns: columns.into_iter().collect(),
            rows: Vec::new(),
            charts: Vec::new(),
        })
    }

    /// Adds a finding. Give the most important first. `code` is a short name for scripts to match.
    pub fn finding(
        &mut self,
        severity: Severity,
        code: &str,
        text: impl Into<String>,
    ) -> &mut Finding {
        self.findings.push_mut(Finding {
            severity,
            code: code.into(),
            text: text.into(),
            evidence: Vec::new(),
            saving_ns: None,
        })
    }
}

/// Something that the user should know or change.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    pub severity: Severity,
    pub code: String,
    pub text: String,
    /// The name, value and unit of each fact that backs it.
    pub evidence: Vec<(String, Cell, Unit)>,
    /// What [`Finding::saving`] stated.
    pub saving_ns: Option<u64>,
}

impl Finding {
    /// Adds a number or text that backs the finding. A null is left out of the report.
    pub fn evidence(&mut self, name: &str, value: impl Into<Cell>, unit: Unit) -> &mut Self {
        self.evidence.push((name.into(), value.into(), unit));
        self
    }

    /// States how many nanoseconds each steady step would save, if the finding were acted on. The
    /// findings of all plugins are ranked by it. cuhost 0.1.0 shows the finding without it.
    ///
    /// ```
    /// # use cuhost_sdk::prelude::*;
    /// # let mut report = Report::default();
    /// report
    ///     .finding(Severity::Warning, "sync", "The GPU waits for `loss.item()`.")
    ///     .saving(1_200_000)
    ///     .evidence("calls", 200, Unit::Count);
    /// assert_eq!(report.findings[0].saving_ns, Some(1_200_000));
    /// ```
    pub fn saving(&mut self, ns: u64) -> &mut Self {
        self.saving_ns = Some(ns);
        self
    }
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    Info,
    Warning,
    /// A check has failed, and cuhost exits with 3.
    Error,
}
