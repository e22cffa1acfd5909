//! Says why each GPU was idle, and ranks what the user could change by the time that it would win.
//!
//! # Busy and idle time
//!
//! The plugin goes through each GPU's kernels, copies and memsets in order of start. Every nanosecond is counted once:
//! as compute if any kernel ran, else as communication, else as a copy, and as *idle* if nothing ran. An unbroken
//! stretch of idle time is a *gap*. See [`gpu`].
//!
//! # Causes
//!
//! Each gap ends when some work starts, so the question is why that work did not start sooner. If the host launched it
//! late, the cause is whatever the host was doing instead: waiting in a sync, allocating, loading data, or just
//! launching too slowly. If it was already queued, something on the GPU's side held it back. Each gap gets exactly one
//! [`Cause`](problem::Cause), which is `unknown` where the events don't tell. The rules are in [`blame`].
//!
//! # Problems and recoverable time
//!
//! A cause says where time went. A [`Problem`](problem::Problem) is something that the user can change, and is tied to
//! the call in their program that has it. Its *recoverable time* is how much shorter the run would be without it:
//!
//! - For a call that blocks the host, it is the idle time during the call.
//! - A call that waits for the GPU also costs time *after* it returns. A host that is never made to wait runs ahead of
//!   the GPU, and its queue of launches keeps the GPU busy through any slow patch. After a wait that queue is empty, so
//!   the next slow patch shows as gaps. Those gaps are charged to the wait, up to the time that it lasted.
//! - Busy time can be recoverable too: a blocking copy could overlap with kernels, and a kernel with a small grid leaves
//!   most of the GPU unused.
//!
//! It is an upper bound. A finding's *saving* is what the usual cure would take off each step: see [`savings`]. Each
//! nanosecond is charged to one problem at most, so savings can be added up.
//!
//! # Phases
//!
//! Every program allocates, loads and compiles as it starts, and that is no fault. So each phase of the run has its own
//! [`accounts`], and findings come from the steady steps, with the exceptions in [`selection`]. [`step_parts`] and
//! [`step_modules`] divide the mean steady step. For an HTML page, [`timeline`] keeps a few steps whole.
//!
//! # Functions
//!
//! Where the run has stack samples, those that fall in a gap are charged to its culprits, and [`host_code`] names the
//! function that has most of them. They never decide whether there is a finding, or what it would save.
//!
//! # What the events can't tell
//!
//! Where the run has a blind spot, no finding rests on idle time that it could explain: see [`doubt`]. A process's
//! [`settings`] can change a problem's name or its remedy.

mod accounts;
mod blame;
mod books;
mod by_id;
mod caveats;
mod copy_out;
mod doubt;
mod findings;
mod gap;
mod gap_samples;
mod gpu;
mod groups;
mod history;
mod host_code;
mod idle;
mod input;
mod launch_pace;
mod ledger;
mod module_path;
mod partition;
mod paths;
mod pauses;
mod places;
mod problem;
mod range_meaning;
mod range_runs;
mod ranks;
mod recompiles;
mod rows;
mod running;
mod savings;
mod selection;
mod settings;
mod slow_start;
mod step_count;
mod step_modules;
mod step_parts;
mod steps;
mod stretches;
mod summary;
mod survey;
mod tables;
#[cfg(test)]
mod tests;
mod timeline;
mod waiting;
mod whereabouts;
mod wording;
mod work;

use std::collections::BTreeMap;

use cuhost_sdk::BLOCKING_CALLS;
use cuhost_sdk::prelude::*;

use books::Books;
use caveats::Caveats;
use doubt::BlindSpots;
use findings::Findings;
use gpu::Gpu;
use input::Input;
use ranks::Laggard;
use settings::Settings;
use step_parts::StepTime;
use summary::{GpuSummary, Together};
use timeline::{Shown, Timeline};

#[derive(Default)]
pub struct Diagnose {
    /// The share of steady-state time from which a problem is a warning.
    min_share: f64,
    input: Input,
    books: Books,
    gpu_names: Gpus,
    /// By process id.
    ranks: BTreeMap<u64, u32>,
    settings: Settings,
    blind_spots: BlindSpots,
    lost_events: u64,
    open_windows: u64,
    has_finished: bool,
}

impl Diagnose {
    /// The files of a merge close their windows one by one, and a `window` row doesn't say which file it is from.
    fn closes_last_window(&mut self, batch: &Batch) -> bool {
        let mut closes_last = false;
        for window in batch.windows() {
            if window.open() {
                self.open_windows += 1;
            } else {
                self.open_windows = self.open_windows.saturating_sub(1);
                closes_last |= self.open_windows == 0;
            }
        }
        closes_last
    }

    fn close(&mut self) {
        let waiting = &mut self.input.waiting;
        waiting.release_all(|events| self.books.add(events, &self.settings));
        self.books.close();
    }

    /// The GPUs that have done any work, in the order of their numbers.
    fn summaries(&self) -> Vec<GpuSummary<'_>> {
        let mut summaries = Vec::new();
        let mut gpus = Vec::from_iter(self.books.gpus.iter());
        gpus.sort_by_key(|&(id, _)| id);
        for (id, gpu) in gpus {
            if gpu.processes.is_empty() {
                continue;
            }
            let [number, model, uuid] = self.gpu_names.cells(Some(id));
            let mut phases = gpu.accounts.phases();
            if let Some(doubt) = self.blind_spots.doubt_about(&gpu.processes) {
                phases.discount(doubt);
            }
            summaries.push(GpuSummary {
                number,
                model,
                uuid,
                host: self.gpu_names.host(id),
                gpu,
                rank: self.rank_of(gpu),
                phases,
            });
        }
        summaries.sort_by_key(|summary| summary.number.number().map(|number| number as u64));
        summaries
    }

    /// The rank that uses a GPU, if only one does.
    fn rank_of(&self, gpu: &Gpu) -> Option<u32> {
        let mut ranks = gpu
            .processes
            .iter()
            .filter_map(|process| self.ranks.get(process));
        let first = ranks.next()?;
        ranks.all(|rank| rank == first).then_some(*first)
    }

    /// Adds the tables that divide one GPU's step.
    fn add_step_tables(&self, report: &mut Report, summary: &GpuSummary) {
        let time = StepTime {
            ledger: summary.judged_time(),
            steps: summary.phases.steady.steps.max(1),
            rank: summary.rank,
        };
        step_parts::add_table(report, &time, &self.input.places);
        step_modules::add_table(report, &time, &self.input.places);

        // This is too large to build for each of the reports that the host saves on the way.
        if self.has_finished
            && let Some(timeline) = &self.books.timeline
        {
            let shown = Shown {
                processes: &summary.gpu.processes,
                ranks: &self.ranks,
                places: &self.input.places,
                blind_spots: &self.blind_spots,
            };
            timeline.report(report, &shown);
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
        manifest.option(
            "for_page",
            Some("false"),
            "also give a timeline of a typical step and the worst ones, as an HTML page needs",
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        self.min_share = setup.option::<f64>("min_percent")? / 100.0;
        if !(0.0..=1.0).contains(&self.min_share) {
            return Err("--opt min_percent takes a number from 0 to 100".into());
        }
        if setup.option("for_page")? {
            self.books.timeline = Some(Timeline::default());
            self.input.is_for_page = true;
        } else {
            setup.limit_columns(Kind::Kernel, &input::KERNEL_COLUMNS);
        }
        self.input.reads_classes = setup.has_label(Kind::Kernel, cuhost_sdk::CLASS_LABEL);

        setup.subscribe(Kind::Kernel);
        setup.subscribe_functions(Kind::ApiCall, BLOCKING_CALLS, false);
        for kind in [
            Kind::Copy,
            Kind::Memset,
            Kind::GraphTrace,
            Kind::Range,
            Kind::Step,
            Kind::GreenContext,
            Kind::StackSample,
        ] {
            setup.subscribe_optional(kind);
        }
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.gpu_names.learn(batch);
        self.settings.learn(batch);
        self.blind_spots.learn(batch);
        self.books.pauses.learn(batch);
        for process in batch.processes() {
            if let Some(rank) = process.rank() {
                self.ranks.insert(process.id(), rank);
            }
        }
        for device in batch.devices() {
            let gpu = self.books.gpus.entry(device.id());
            gpu.multiprocessors = device.multiprocessors().unwrap_or(0);
        }
        for loss in batch.losses() {
            self.lost_events = self.lost_events.saturating_add(loss.count());
        }
        self.input.read(batch);
        if let Some(timeline) = &mut self.books.timeline {
            timeline.read(batch);
        }
        self.books.threads.learn(batch);

        if self.closes_last_window(batch) {
            self.close();
        } else {
            let waiting = &mut self.input.waiting;
            waiting.release(batch.watermark(), |events| {
                self.books.add(events, &self.settings)
            });
        }
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.close();
        if let Some(timeline) = &mut self.books.timeline {
            timeline.finish();
        }
        self.has_finished = true;
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let summaries = self.summaries();
        let places = &self.input.places;
        tables::add_time(report, &summaries);
        tables::add_idle(report, &summaries);
        tables::add_ranges(report, &self.books.range_runs, places);
        tables::add_longest_gaps(report, &summaries, places);

        let together = Together::of(&summaries);
        let judged = summary::judge(&summaries, &together, places, self.min_share);
        let selected = selection::rank(judged);
        let slow_rank = Laggard::slow(&summaries, self.min_share);

        let with_own_problem = selected.iter().find_map(|selected| selected.gpu);
        let divided = slow_rank
            .as_ref()
            .map(|slow_rank| slow_rank.summary)
            .or_else(|| summary::least_waiting(&summaries))
            .or(with_own_problem.map(|index| &summaries[index]))
            .or_else(|| summary::busiest(&summaries));
        if let Some(summary) = divided {
            self.add_step_tables(report, summary);
        }
        ranks::add_table(report, &summaries);

        let findings = Findings {
            places,
            steady: &together.phases.steady,
            gpus: &summaries,
            settings: &self.settings,
            stacks: &self.books.threads.stacks,
            recompiles: &self.input.recompiles,
            selected: &selected,
        };
        if let Some(slow_rank) = slow_rank {
            slow_rank.add_as_slow(report);
        } else if with_own_problem.is_none()
            && let Some(idle_rank) = Laggard::idle(&summaries, self.min_share)
        {
            idle_rank.add_as_idle(report);
        }
        for selected in &selected {
            findings.add(report, selected);
        }

        let caveats = Caveats {
            steady: &together.phases.steady,
            saw_work: !summaries.is_empty(),
            saw_calls: self.input.saw_calls,
            lost_events: self.lost_events,
            crowded_out: self.input.waiting.crowded_out + self.books.crowded_gaps,
            untimed_work: self.input.untimed_work,
            late_ns: self.books.gpus.iter().map(|(_, gpu)| gpu.late_ns).sum(),
        };
        caveats.add_to(report);
    }
}

export!(Diagnose);
