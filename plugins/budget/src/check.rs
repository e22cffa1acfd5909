//! One limit, what was seen against it, and the verdict.

use cuhost_sdk::prelude::*;

pub struct Check {
    /// Such as `range step` or `kernel gemm`.
    pub subject: String,
    pub measure: &'static str,
    pub unit: Unit,
    pub limit: u64,
    pub seen: Seen,
}

pub enum Seen {
    /// Nothing had the name.
    Nothing,
    Worst(u64),
    /// The truth may be worse than what is known.
    Partly {
        worst: Option<u64>,
        reason: String,
    },
}

impl Check {
    fn worst(&self) -> Option<u64> {
        match self.seen {
            Seen::Nothing => None,
            Seen::Worst(worst) => Some(worst),
            Seen::Partly { worst, .. } => worst,
        }
    }

    fn is_over(&self) -> bool {
        self.worst().is_some_and(|worst| worst > self.limit)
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

    /// What is over its limit stays so whatever the run lacks, but only a whole run can be within one.
    pub fn cells(&self, is_run_whole: bool) -> [Cell; 5] {
        let result = match self.seen {
            _ if self.is_over() => "over",
            Seen::Worst(_) if is_run_whole => "ok",
            _ => "unknown",
        };
        cells![
            &self.subject,
            self.measure,
            self.limit,
            self.worst(),
            result
        ]
    }

    /// Adds an error, unless the check passed.
    pub fn report_failure(&self, report: &mut Report) {
        let subject = &self.subject;
        let measure = self.measure;
        match &self.seen {
            _ if self.is_over() => {
                let text = format!("The {subject} is over its budget of {measure}.");
                report
                    .finding(Severity::Error, "over_budget", text)
                    .evidence("worst", self.worst(), self.unit)
                    .evidence("limit", self.limit, self.unit);
            }
            Seen::Nothing => {
                let text = format!("No {subject} ran, so its {measure} can't be checked.");
                report.finding(Severity::Error, "no_match", text);
            }
            Seen::Partly { reason, .. } => {
                let text = format!("The {measure} of the {subject} can't be confirmed: {reason}.");
                report.finding(Severity::Error, "incomplete", text);
            }
            Seen::Worst(_) => {}
        }
    }
}
