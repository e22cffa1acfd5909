//! One limit, what was seen against it, and the verdict.

use cuhost_sdk::Glob;
use cuhost_sdk::prelude::*;

use crate::measure::Measure;

pub struct Check {
    /// Such as `range step` or `kernel gemm`.
    pub subject: String,
    pub measure: Measure,
    pub limit: u64,
    /// There is none where nothing had the name, or nothing could be timed.
    pub worst: Option<u64>,
    /// Why the truth may be worse than that, if the reason concerns this check alone.
    pub doubt: Option<String>,
}

impl Check {
    fn is_over(&self) -> bool {
        self.worst.is_some_and(|worst| worst > self.limit)
    }

    pub fn columns() -> [Column; 5] {
        [
            Column::key("name"),
            Column::key("measure"),
            Column::measure("limit", Unit::Count),
            Column::measure("worst", Unit::Count).higher_is_worse(),
            Column::label("result"),
        ]
    }

    /// What is over its limit stays so whatever the run lacks, but only what was wholly seen can be within one.
    pub fn cells(&self, is_hidden_by_a_gap: bool) -> [Cell; 5] {
        let result = if self.is_over() {
            "over"
        } else if self.worst.is_none() || self.doubt.is_some() || is_hidden_by_a_gap {
            "unknown"
        } else {
            "ok"
        };
        let measure = self.measure.name();
        cells![&self.subject, measure, self.limit, self.worst, result]
    }

    /// Adds an error if the check is over its limit, or has a doubt of its own.
    pub fn report_failure(&self, report: &mut Report) {
        let subject = &self.subject;
        let measure = self.measure.name();
        if self.is_over() {
            let text = format!("The {subject} is over its budget of {measure}.");
            report
                .finding(Severity::Error, "over_budget", text)
                .evidence("worst", self.worst, self.measure.unit())
                .evidence("limit", self.limit, self.measure.unit());
        } else if let Some(doubt) = &self.doubt {
            let text = format!("The {measure} of the {subject} can't be confirmed: {doubt}.");
            report.finding(Severity::Error, "incomplete", text);
        }
    }
}

/// Adds an error if a rule's name has matched nothing, since a misspelt rule would otherwise pass for ever.
pub fn report_unmatched(glob: &Glob, noun: &str, report: &mut Report) {
    if !glob.has_matched() {
        let name = glob.text();
        let sentence = format!("No {noun} `{name}` ran, so its budget can't be checked.");
        glob.report_miss(report, Severity::Error, &sentence);
    }
}
