//! The accounts of all GPUs, and what explaining their gaps needs to remember.

use cuhost_threads::Threads;

use crate::blame::GapExplainer;
use crate::by_id::ById;
use crate::gpu::Gpu;
use crate::history::HostSpan;
use crate::input::Event;
use crate::pauses::Pauses;
use crate::range_runs::RangeRuns;
use crate::settings::Settings;
use crate::steps::StepRow;
use crate::timeline::Timeline;
use crate::work::Work;

#[derive(Default)]
pub struct Books {
    /// By device id.
    pub gpus: ById<u64, Gpu>,
    /// By process id.
    explainers: ById<u64, GapExplainer>,
    pub pauses: Pauses,
    pub range_runs: RangeRuns,
    /// How many gaps were explained from only some of their calls.
    pub crowded_gaps: u64,
    /// Only for an HTML page.
    pub timeline: Option<Timeline>,
    pub threads: Threads,
}

impl Books {
    /// The events of each GPU and each process must come in order.
    #[inline(always)]
    pub fn add(&mut self, event: &Event, settings: &Settings) {
        match event {
            Event::Work(work) => self.add_work(work, settings),
            Event::Host(span) => self.add_span(span),
            Event::Step(row) => self.add_step(row),
        }
    }

    #[inline(always)]
    fn add_work(&mut self, work: &Work, settings: &Settings) {
        let explainer = self.explainers.entry(work.origin.process);
        let gpu = self.gpus.entry(work.origin.device);
        explainer.launches_block = settings.blocks_launches(work.origin.process);
        if self.pauses.take_before(work) {
            gpu.skip_to(work.start);
        }
        let time = gpu.add(work, explainer, self.timeline.as_mut(), &self.threads);
        self.range_runs.add(work, time);
        self.crowded_gaps += std::mem::take(&mut explainer.crowded_gaps);
    }

    #[inline(never)]
    fn add_span(&mut self, span: &HostSpan) {
        let processes = self.explainers.len();
        let explainer = self.explainers.entry(span.process);
        explainer.history.add(*span, processes);
    }

    #[inline(never)]
    fn add_step(&mut self, row: &StepRow) {
        self.explainers.entry(row.process).steps.add(*row);
    }

    /// Ends the accounts. The time until the next capture window is not idle: nothing is known about it.
    pub fn close(&mut self) {
        for gpu in self.gpus.values_mut() {
            gpu.close();
        }
        self.explainers.clear();
    }
}
