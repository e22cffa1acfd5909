//! The accounts of all GPUs, and what explaining their gaps needs to remember.

use std::rc::Rc;

use cuhost_threads::Threads;

use crate::blame::GapExplainer;
use crate::by_id::ById;
use crate::gpu::Gpu;
use crate::history::HostSpan;
use crate::input::Event;
use crate::pauses::Pauses;
use crate::range_runs::{Contribution, RangeRuns};
use crate::settings::Settings;
use crate::steps::StepRow;
use crate::timeline::Timeline;
use crate::work::Origin;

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
    pub fn add(&mut self, mut events: &[&Event], settings: &Settings) {
        while let Some(first) = events.first() {
            let mut added = 1;
            match first {
                Event::Work(work) => added = self.add_alike(&work.origin, events, settings),
                Event::Host(span) => self.add_span(span),
                Event::Step(row) => self.add_step(row),
            }
            events = &events[added..];
        }
    }

    /// Adds the work at the start of `events` that shares `origin`, and returns how much that is.
    /// In a function of its own, the loop keeps more in registers.
    #[inline(never)]
    fn add_alike(&mut self, origin: &Rc<Origin>, events: &[&Event], settings: &Settings) -> usize {
        let explainer = self.explainers.entry(origin.process);
        explainer.launches_block = settings.blocks_launches(origin.process);
        let gpu = self.gpus.entry(origin.device);
        let has_pauses = self.pauses.has_any(origin.process);

        let mut time = Contribution::default();
        let mut added = 0;
        while let Some(Event::Work(work)) = events.get(added)
            && Rc::ptr_eq(&work.origin, origin)
        {
            if has_pauses && self.pauses.take_before(work) {
                gpu.skip_to(work.start);
            }
            let has_new_origin = added == 0;
            let timeline = self.timeline.as_mut();
            time += gpu.add(work, has_new_origin, explainer, timeline, &self.threads);
            added += 1;
        }
        self.range_runs.add(origin, time);
        self.crowded_gaps += std::mem::take(&mut explainer.crowded_gaps);
        added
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
