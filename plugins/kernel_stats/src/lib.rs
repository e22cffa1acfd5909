//! Calls, total time and quantiles for each kernel, or for any other grouping.

mod grouping;
mod groups;
mod table;
#[cfg(test)]
mod tests;

use cuhost_sdk::prelude::*;
use cuhost_sdk::{ExposedTime, Timed};

use grouping::Grouping;
use groups::Groups;

#[derive(Default)]
pub struct KernelStats {
    groups: Groups,
    /// Its rows are the groups' numbers.
    exposed: ExposedTime,
}

impl KernelStats {
    /// Reads whole columns, which is much quicker than rows. It suits a batch from one GPU with no untimed kernel.
    fn add_plain_batch(&mut self, batch: &Batch, device: u64, numbers: &[usize]) {
        let columns = batch.kernels().columns();
        let times = columns.start().iter().zip(columns.end().iter());
        let kernels = times
            .zip(numbers)
            .map(|((&start, &end), &item)| Timed { start, end, item });
        for kernel in kernels.clone() {
            self.groups.all[kernel.item].add(kernel.end.checked_sub(kernel.start));
        }
        self.exposed.extend(device, kernels);
    }

    fn add_any_batch(&mut self, batch: &Batch, numbers: &[usize]) {
        for (kernel, &item) in batch.kernels().zip(numbers) {
            self.groups.all[item].add(kernel.duration());
            if let Some((start, end)) = kernel.start().zip(kernel.end()) {
                self.exposed
                    .extend(kernel.device(), [Timed { start, end, item }]);
            }
        }
    }
}

/// The GPU of all of the batch's kernels, if they share one and all have times.
fn plain_batch_device(batch: &Batch) -> Option<u64> {
    let columns = batch.kernels().columns();
    let (&first, others) = columns.device().split_first()?;
    let is_one_gpu = others.iter().all(|&device| device == first);
    let is_timed = !columns.start().has_nulls() && !columns.end().has_nulls();
    (is_one_gpu && is_timed).then_some(first)
}

impl Plugin for KernelStats {
    fn describe(manifest: &mut Manifest) {
        let choices = grouping::choices();
        let help = format!("what a row is: any of {choices}, joined by commas");
        manifest.option("group", Some("name"), &help);
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        let grouping = Grouping::parse(&setup.list("group"))?;
        setup.subscribe(Kind::Kernel);
        setup.limit_columns(Kind::Kernel, &["device", "start", "end"]);
        setup.limit_columns(Kind::Kernel, &grouping.sources());
        if grouping.includes_phase() {
            setup.subscribe_optional(Kind::Step);
        }
        self.groups.grouping = grouping;
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        let numbers = self.groups.assign(batch);
        match plain_batch_device(batch) {
            Some(device) => self.add_plain_batch(batch, device, &numbers),
            None => self.add_any_batch(batch, &numbers),
        }
        self.exposed.settle(batch.watermark());
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let exposed = self.exposed.totals();
        table::report(&self.groups, &exposed, report);
        if exposed.estimated() > 0 {
            let text = "Some kernels were reported long after others that they overlap, \
                        so `exposed_ns` is an estimate.";
            let finding = report.finding(Severity::Info, "overlap_estimated", text);
            finding.evidence("kernels", exposed.estimated(), Unit::Count);
        }
    }
}

export!(KernelStats);
