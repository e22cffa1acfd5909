//! The exit statuses that are cuhost's own. A live run otherwise ends with its app's.

use cuhost_report::{Report, Status};

use crate::flags::report::Strictness;

pub const SUCCESS: u8 = 0;

/// A plugin failed, or one of its checks did.
pub const CHECK_FAILED: u8 = 3;

/// cuhost itself failed.
pub const CUHOST_FAILED: u8 = 125;

pub fn of_check(passed: bool) -> u8 {
    if passed { SUCCESS } else { CHECK_FAILED }
}

/// Whether every plugin ran to its end and passed its checks, on a run that is whole enough.
pub fn passes(report: &Report, strictness: Strictness) -> bool {
    let mut plugins = report.plugins.iter();
    plugins.all(|plugin| plugin.status == Status::Ok) && strictness.accepts(&report.run)
}
