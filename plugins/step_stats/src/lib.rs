//! The steps of the main loop: how long they take, and where the rest of the run goes.

mod busy;
mod cycle;
mod drift;
mod over_time;
mod process;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use cuhost_sdk::prelude::*;

use busy::BusySteps;
use over_time::OverTime;
use process::{ProcessSteps, Turns};

#[derive(Default)]
struct StepStats {
    processes: BTreeMap<u64, ProcessSteps>,
    busy: BusySteps,
    /// Only for an HTML page.
    over_time: Option<OverTime>,
    has_finished: bool,
}

impl Plugin for StepStats {
    fn describe(manifest: &mut Manifest) {
        manifest.option(
            "for_page",
            Some("false"),
            "also give each step's time, as an HTML page needs",
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        if setup.option("for_page")? {
            self.over_time = Some(OverTime::default());
        }
        setup.subscribe_optional(Kind::Step);
        for kind in [Kind::Kernel, Kind::Copy, Kind::Memset, Kind::GraphTrace] {
            setup.subscribe_optional(kind);
        }
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        for process in batch.processes() {
            let known = self.processes.entry(process.id()).or_default();
            known.rank = process.rank();
            known.pid = Some(process.pid());
        }
        for step in batch.steps() {
            let process = self.processes.entry(step.process()).or_default();
            let measured_in = process.add(step);
            if let Some(loop_number) = measured_in {
                self.busy.add_step(step, loop_number);
            }
            if let Some(over_time) = &mut self.over_time {
                over_time.add(step);
            }
        }
        self.busy.add_work(batch.kernels());
        self.busy.add_work(batch.copies());
        self.busy.add_work(batch.memsets());
        self.busy.add_work(batch.graph_traces());
        self.busy.settle(batch.watermark());
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.has_finished = true;
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let processes = tables::in_order(&self.processes);
        tables::steps(report, &processes, &self.busy.medians());
        tables::phases(report, &processes);
        tables::outliers(report, &processes);
        // These are too large to build for each of the reports that the host saves on the way.
        if self.has_finished
            && let Some(over_time) = &self.over_time
        {
            over_time.report(report, &processes);
        }

        let first_main = processes.first().and_then(|first| first.steps.main_loop());
        if let Some((_, main)) = first_main {
            note_cycle(report, &main.turns);
        }
        if processes.is_empty() {
            let text = if !self.has_finished {
                "No loop has been found yet."
            } else if self.busy.has_work() {
                "This run has no steps: its GPU work does not repeat in a loop."
            } else {
                "This run has no steps, since no GPU work was seen."
            };
            report.finding(Severity::Info, "no_steps", text);
        }
    }
}

fn note_cycle(report: &mut Report, turns: &Turns) -> Option<()> {
    let mean_ns = turns.steady.mean()?;
    let length = turns.cycle.length(mean_ns)?;
    let text = format!(
        "Long and short steps take turns in a cycle of {length}, so the program's own step may be {length} of these. \
         A range named `step` around it settles that."
    );
    let cycle_ns = (mean_ns * length as f64) as u64;
    let finding = report.finding(Severity::Info, "step_cycle", text);
    finding.evidence("steps", length, Unit::Count);
    finding.evidence("cycle_ns", cycle_ns, Unit::Nanoseconds);
    Some(())
}

export!(StepStats);
