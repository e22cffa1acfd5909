//! One line of the doctor's answer.

use std::fmt;

use cuhost_report::plain;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Check {
    subject: String,
    pub status: Status,
    pub detail: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Tracing works, but something else won't.
    Warning,
    Problem,
}

impl Check {
    pub fn ok(subject: &str, detail: impl ToString) -> Check {
        Check {
            subject: subject.into(),
            status: Status::Ok,
            detail: detail.to_string(),
            fix: None,
        }
    }

    pub fn warning(subject: &str, detail: impl ToString) -> Check {
        Check {
            status: Status::Warning,
            ..Check::ok(subject, detail)
        }
    }

    pub fn problem(subject: &str, detail: impl ToString) -> Check {
        Check {
            status: Status::Problem,
            ..Check::ok(subject, detail)
        }
    }

    pub fn with_fix(self, fix: impl ToString) -> Check {
        Check {
            fix: Some(fix.to_string()),
            ..self
        }
    }

    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }
}

impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Problem => "problem",
        };
        writeln!(out, "{status:9}{:12}{}", self.subject, plain(&self.detail))?;
        if let Some(fix) = &self.fix {
            writeln!(out, "{:21}fix: {}", "", plain(fix))?;
        }
        Ok(())
    }
}
