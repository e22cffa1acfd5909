//! Checks launches, syncs, bytes and kernel times against a TOML file. A check that can't be made fails.

mod check;
mod file;
mod gaps;
mod kernels;
mod measure;
mod ranges;
mod runs;

use cuhost_sdk::prelude::*;

use check::Check;
use file::BudgetFile;
use gaps::Gaps;
use kernels::KernelWatch;
use ranges::RangeWatch;

#[derive(Default)]
struct Budget {
    ranges: Vec<RangeWatch>,
    kernels: Vec<KernelWatch>,
    gaps: Gaps,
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
            self.gaps.need(Kind::Range, setup);
            for limit in &watch.limits {
                self.gaps.need(limit.measure.kind(), setup);
            }
            self.ranges.push(watch);
        }
        for budget in file.kernel {
            self.gaps.need(Kind::Kernel, setup);
            self.kernels.push(KernelWatch::new(budget));
        }
        // From these, cuhost can tell that work ran unseen.
        for kind in [
            Kind::Launch,
            Kind::Kernel,
            Kind::Copy,
            Kind::Memset,
            Kind::GraphTrace,
        ] {
            setup.subscribe_optional(kind);
        }
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.gaps.read(batch);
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
            checks.extend(watch.checks());
            check::report_unmatched(&watch.glob, "range", report);
        }
        for watch in &self.kernels {
            checks.extend(watch.checks());
            check::report_unmatched(&watch.glob, "kernel", report);
        }
        let mut gaps = self.gaps.list();
        gaps.retain(|gap| {
            checks
                .iter()
                .any(|check| gap.hides.contains(&check.measure))
        });

        let table = report.table("checks", Check::columns());
        for check in &checks {
            let is_hidden = gaps.iter().any(|gap| gap.hides.contains(&check.measure));
            table.row(check.cells(is_hidden));
        }
        for check in &checks {
            check.report_failure(report);
        }
        for gap in &gaps {
            let text = format!("The budget can't be confirmed: {}.", gap.reason);
            report.finding(Severity::Error, "incomplete", text);
        }
    }
}

export!(Budget);
