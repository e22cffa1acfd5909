//! Checks launches, syncs, bytes and kernel times against a TOML file. A check that can't be made fails.

mod check;
mod file;
mod kernels;
mod ranges;

use std::collections::BTreeSet;

use cuhost_sdk::events::{CoverageState, ProcessStatus};
use cuhost_sdk::prelude::*;

use check::Check;
use file::BudgetFile;
use kernels::KernelWatch;
use ranges::RangeWatch;

#[derive(Default)]
struct Budget {
    ranges: Vec<RangeWatch>,
    kernels: Vec<KernelWatch>,
    /// The kinds of event that the checks need.
    kinds: Vec<Kind>,
    /// Why the run's events are not whole.
    gaps: BTreeSet<&'static str>,
    /// How much GPU work could not be tied to its launch.
    unjoined: u64,
}

impl Budget {
    fn need(&mut self, kind: Kind, setup: &mut Setup) {
        if !self.kinds.contains(&kind) {
            self.kinds.push(kind);
            setup.subscribe(kind);
        }
    }

    fn note_gaps(&mut self, batch: &Batch) {
        if batch.losses().len() > 0 {
            self.gaps.insert("events were lost");
        }
        for process in batch.processes() {
            if ![ProcessStatus::RUNNING, ProcessStatus::COMPLETE].contains(&process.status()) {
                self.gaps.insert("a process was not wholly collected");
            }
        }
        for change in batch.coverage() {
            let is_needed = self
                .kinds
                .iter()
                .any(|kind| change.subject() == kind.as_ref());
            if is_needed && change.state() == CoverageState::UNAVAILABLE {
                self.gaps.insert("a kind is unavailable");
            }
        }
        for anomaly in batch.anomalies() {
            if anomaly.name() == "unjoined_work" {
                self.unjoined += anomaly.count();
            }
        }
    }
}

impl Plugin for Budget {
    fn describe(manifest: &mut Manifest) {
        let help = "the budget: [[range]] and [[kernel]] tables, in TOML";
        manifest.file_option("file", help);
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        let file: BudgetFile = toml::from_str(&setup.option::<String>("file")?)?;
        if file.range.is_empty() && file.kernel.is_empty() {
            return Err("the file has no [[range]] or [[kernel]]".into());
        }
        for budget in file.range {
            let watch = RangeWatch::new(budget)?;
            self.need(Kind::Range, setup);
            for limit in &watch.limits {
                self.need(limit.measure.kind(), setup);
            }
            self.ranges.push(watch);
        }
        for budget in file.kernel {
            self.need(Kind::Kernel, setup);
            self.kernels.push(KernelWatch::new(budget));
        }
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.note_gaps(batch);
        for watch in &mut self.ranges {
            watch.read(batch);
        }
        for watch in &mut self.kernels {
            watch.read(batch);
        }
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let mut checks = Vec::new();
        for watch in &self.ranges {
            checks.extend(watch.checks(self.unjoined));
        }
        for watch in &self.kernels {
            checks.extend(watch.checks());
        }

        let table = report.table("checks", Check::columns());
        for check in &checks {
            table.row(check.cells(self.gaps.is_empty()));
        }
        for check in &checks {
            check.report_failure(report);
        }
        for gap in &self.gaps {
            let text = format!("The budget can't be confirmed: {gap}.");
            report.finding(Severity::Error, "incomplete", text);
        }
    }
}

export!(Budget);
