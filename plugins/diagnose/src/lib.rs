//! Splits each GPU's time into compute, copies, communication and idle, gives every idle interval one cause,
//! and ranks what the user could change by the time that it would win.

mod findings;
mod gpu;
mod host;
mod input;
mod ledger;
mod places;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use cuhost_sdk::BLOCKING_CALLS;
use cuhost_sdk::prelude::*;

use findings::Findings;
use gpu::Gpu;
use host::Host;
use input::{Input, Item};
use ledger::{Cause, Ledger};
use tables::Accounts;

#[derive(Default)]
pub struct Diagnose {
    min_share: f64,
    input: Input,
    gpus: BTreeMap<u64, Gpu>,
    hosts: BTreeMap<u64, Host>,
    names: Gpus,
    lost: u64,
}

impl Diagnose {
    fn sweep(&mut self, watermark: u64) {
        for item in self.input.order.release(watermark) {
            match item {
                Item::Host(span) => self.hosts.entry(span.process).or_default().add(span),
                Item::Work(work) => {
                    self.gpus
                        .entry(work.device)
                        .or_default()
                        .add(&work, self.hosts.entry(work.process).or_default());
                }
            }
        }
    }

    /// The time until the next capture window is not idle: nothing is known about it.
    fn close(&mut self) {
        self.sweep(u64::MAX);
        self.gpus.values_mut().for_each(Gpu::close);
        self.hosts.clear();
    }

    fn add_caveats(&self, report: &mut Report, steady: &Ledger) {
        let mut note = |code, text: &str| _ = report.finding(Severity::Info, code, text);
        if self
            .gpus
            .values()
            .all(|gpu| gpu.phases.current.operations == 0)
        {
            note("no_work", "No timed kernel, copy or memset has been seen.");
        } else if steady.span() == 0 {
            note(
                "no_steady_state",
                "No kernel has repeated enough to form a loop, so all time counts as start-up.",
            );
        } else if self.input.calls == 0 {
            note(
                "no_calls",
                "No sync, allocation or module load was seen. If none was collected, they read as launches.",
            );
        }
        let unknown = steady.idle_ns[Cause::Unknown as usize];
        if unknown > steady.span() / 10 {
            let text = "Work was queued, or its launch was not seen, yet the GPU ran none of it. An untraced process, \
                        a host function or a wait on memory may have held it.";
            report
                .finding(Severity::Info, "unexplained_idle", text)
                .evidence("total_ns", unknown, Unit::Nanoseconds);
        }
        let late_ns: u64 = self.gpus.values().map(|gpu| gpu.late_ns).sum();
        if self.lost + self.input.untimed > 0 || late_ns > steady.span() / 100 {
            report
                .finding(
                    Severity::Info,
                    "incomplete",
                    "Some work was lost, untimed or late, so idle time may be overstated.",
                )
                .evidence("lost", self.lost, Unit::Count)
                .evidence("untimed", self.input.untimed, Unit::Count)
                .evidence("late_ns", late_ns, Unit::Nanoseconds);
        }
    }
}

impl Plugin for Diagnose {
    fn describe(manifest: &mut Manifest) {
        manifest.option(
            "min_percent",
            Some("5"),
            "the share of steady-state time that a problem must cost to be a warning",
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        self.min_share = setup.option::<f64>("min_percent")? / 100.0;
        if !(0.0..=1.0).contains(&self.min_share) {
            return Err("--opt min_percent takes a number from 0 to 100".into());
        }
        self.input = Input::new();
        setup
            .subscribe(Kind::Kernel)
            .subscribe_functions(Kind::ApiCall, BLOCKING_CALLS, false);
        for kind in [Kind::Copy, Kind::Memset, Kind::GraphTrace, Kind::Range] {
            setup.subscribe_optional(kind);
        }
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.names.learn(batch);
        for device in batch.devices() {
            self.gpus.entry(device.id()).or_default().multiprocessors =
                device.multiprocessors().unwrap_or(0);
        }
        self.lost = batch
            .losses()
            .fold(self.lost, |lost, loss| lost.saturating_add(loss.count()));
        self.input.read(batch);
        if batch.windows().any(|window| !window.open()) {
            self.close();
        } else {
            self.sweep(batch.watermark());
        }
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.close();
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let used = self
            .gpus
            .iter()
            .filter(|(_, gpu)| gpu.phases.current.operations > 0);
        let mut gpus = Vec::from_iter(used.map(|(id, gpu)| {
            let [number, model, uuid] = self.names.cells(Some(*id));
            Accounts {
                number,
                labels: [model, uuid],
                gpu,
                phases: gpu.phases.split(),
            }
        }));
        gpus.sort_by_key(|accounts| accounts.number.number().map(|number| number as u64));
        let places = &self.input.places;
        tables::add_time(report, &gpus);
        tables::add_idle(report, &gpus);
        tables::add_ranges(report, &gpus, places);
        tables::add_gaps(report, &gpus, places);

        let mut steady = Ledger::default();
        gpus.iter().for_each(|gpu| steady.add(&gpu.phases[1]));
        let multiprocessors = gpus
            .iter()
            .map(|accounts| accounts.gpu.multiprocessors)
            .max()
            .unwrap_or(0);
        Findings {
            places,
            steady: &steady,
            multiprocessors,
            min_share: self.min_share,
        }
        .add_to(report);
        self.add_caveats(report, &steady);
    }
}

export!(Diagnose);
