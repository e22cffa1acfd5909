//! The part of a run that plugins see, with its steps, and the names under which they see its ranges.
//!
//! ```text
//! batch -> new range names -> the step finder, which holds it a while -> finished ranges
//!       -> the chosen steps and times
//! ```

mod finished;
mod job_steps;
mod names;
mod near;
mod outside;
mod period;
mod ranges;
mod steps;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, ensure};
use cuhost_events::kinds::{finished_range, outside_range, range, step};
use cuhost_events::{Batch, Collected, KindId, Projection, Role, Selection, Subscription};
use cuhost_steps::{FinderOptions, StepFinder};

use finished::FinishedRanges;
pub use names::RenameRule;
use names::Renamer;
use period::{Period, time_columns};
use ranges::RangeSteps;
use steps::{Choice, ChosenSteps};

#[derive(Clone, Debug, Default)]
pub struct ViewOptions {
    /// Leaves out events that began before this time in the run.
    pub from: Option<Duration>,
    /// Leaves out events that began at or after this time in the run.
    pub to: Option<Duration>,
    /// Keeps only steps. This is the glob of the ranges that are steps, or `auto` for those that are
    /// found. Of the found ones only the steady are kept, unless `skip` is given.
    pub step: Option<String>,
    /// Leaves out so many of each process's first steps.
    pub skip: Option<u64>,
    /// Keeps only so many steps of each process, after those skipped.
    pub steps: Option<u64>,
    /// New names for ranges. The first rule that matches is used.
    pub range_name: Vec<RenameRule>,
    /// Keeps the counters that PyTorch puts in range names, such as `, seq = 5`.
    pub raw_range_names: bool,
}

/// Applies [`ViewOptions`] to the batches of one run, in order.
///
/// After each [`push`](Self::push), and after [`finish`](Self::finish), call
/// [`next_batch`](Self::next_batch) until it gives `None`.
pub struct View {
    period: Period,
    choice: Option<Choice>,
    /// Whether `step` rows are passed on.
    gives_steps: bool,
    /// Whether the ranges that are left out are passed on as `outside_range` rows.
    gives_outside_ranges: bool,
    renamer: Renamer,
    /// `None` where nobody needs steps, so that no batch is held.
    finder: Option<StepFinder>,
    /// Whether batches must not wait long for their steps.
    is_hurried: bool,
    /// `None` where nobody reads finished ranges.
    finished_ranges: Option<FinishedRanges>,
    /// Whether the batches that the finder holds are the last.
    is_finishing: bool,
    chosen: Option<ChosenSteps>,
    /// The batches that have just come, where there is no finder.
    passing: VecDeque<Batch>,
}

impl View {
    /// `wanted` is what those who get its batches have subscribed to.
    pub fn new(options: &ViewOptions, wanted: &Subscription) -> Result<View> {
        let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let period = Period {
            from: options.from.map_or(0, nanoseconds),
            to: options.to.map(nanoseconds),
        };
        ensure!(
            period.contains(period.from),
            "--to must be later than --from; both count from the run's start"
        );
        let choice = options.step.clone().map(|glob| Choice {
            glob,
            skip: options.skip,
            limit: options.steps,
            period,
        });
        let mut view = View {
            period,
            gives_steps: wanted.has(step::KIND) || choice.as_ref().is_some_and(Choice::is_auto),
            gives_outside_ranges: wanted.has(outside_range::KIND),
            choice,
            renamer: Renamer::new(options.range_name.clone(), !options.raw_range_names),
            finder: None,
            is_hurried: false,
            finished_ranges: wanted
                .has(finished_range::KIND)
                .then(FinishedRanges::default),
            is_finishing: false,
            chosen: None,
            passing: VecDeque::new(),
        };
        view.begin_window();
        Ok(view)
    }

    /// Adds the kinds and columns that the view itself reads.
    pub fn needs(&self, subscription: &mut Subscription, projection: &mut Projection) {
        if self.selects() {
            for column in KindId::all().flat_map(time_columns) {
                projection.add(column);
            }
        }
        if self.selects() && self.gives_outside_ranges {
            outside::add_columns(projection);
        }
        if self.choice.is_some() {
            RangeSteps::needs(subscription, projection);
        }
        if self.finder.is_some() {
            StepFinder::add_columns(projection);
        }
        if self.finished_ranges.is_some() {
            FinishedRanges::needs(subscription, projection);
        }
        self.renamer.needs(projection);
    }

    /// `required`, with the kinds that its derived ones can't do without.
    #[cfg(feature = "plugins")]
    pub(crate) fn with_sources(required: &Subscription) -> Subscription {
        let mut required = required.clone();
        if required.has(finished_range::KIND) {
            FinishedRanges::add_required_kinds(&mut required);
        }
        required
    }

    /// Makes a subscription one that a capture can serve, with the kinds that steps are found from
    /// in place of the steps.
    pub fn ask_of_capture(&self, subscription: &mut Subscription) {
        for kind in KindId::all().filter(|kind| kind.schema().collected == Collected::Derived) {
            subscription.kinds.remove(kind.name());
        }
        if self.finder.is_some() {
            StepFinder::add_kinds(subscription);
        }
    }

    /// Says that the batches have their steps already, so that none are looked for.
    #[cfg(feature = "plugins")]
    pub(crate) fn trust_the_given_steps(&mut self) {
        self.finder = None;
    }

    /// Says that only these columns are read of the batches that it gives, so that it need not hold others.
    #[cfg(feature = "plugins")]
    pub(crate) fn keep_only(&mut self, columns: Projection) {
        let reads_held_batches = self.selects() || self.finished_ranges.is_some();
        if !reads_held_batches && let Some(finder) = &mut self.finder {
            finder.keep_only(columns);
        }
    }

    /// Says that somebody watches the run, so that batches must not wait long for their steps.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
        if let Some(finder) = &mut self.finder {
            finder.hurry();
        }
    }

    /// Each capture window of a live run has its own steps.
    pub fn begin_window(&mut self) {
        self.chosen = self.choice.clone().map(ChosenSteps::new);
        if self.gives_steps || self.choice.is_some() {
            self.finder = Some(StepFinder::new(FinderOptions {
                named: self.choice.as_ref().map(|choice| choice.glob.clone()),
                ..FinderOptions::default()
            }));
        }
        if self.is_hurried {
            self.hurry();
        }
        if let Some(finished) = &mut self.finished_ranges {
            *finished = FinishedRanges::default();
        }
    }

    pub fn push(&mut self, mut batch: Batch) {
        self.renamer.apply(&mut batch);
        match &mut self.finder {
            Some(finder) => finder.push(batch),
            None => self.passing.push_back(batch),
        }
    }

    /// Lets the batches that are held go, for a report that is wanted now.
    pub fn pass_everything_on(&mut self) {
        if let Some(finder) = &mut self.finder {
            finder.pass_everything_on();
        }
    }

    /// Says that the run, the window or one source has ended.
    pub fn finish(&mut self) {
        self.is_finishing = true;
        if let Some(finder) = &mut self.finder {
            finder.finish();
        }
    }

    /// Whether it holds batches back until their steps are known.
    pub fn finds_steps(&self) -> bool {
        self.finder.is_some()
    }

    pub fn next_batch(&mut self) -> Option<Batch> {
        let batch = self.next_with_finished_ranges()?;
        if !self.selects() {
            return Some(batch);
        }
        let mut kept = self.select(&batch);
        if !self.gives_steps {
            kept.retain(|kind| kind != step::KIND);
        }
        Some(kept)
    }

    fn next_with_steps(&mut self) -> Option<Batch> {
        match &mut self.finder {
            Some(finder) => finder.next_batch(),
            None => self.passing.pop_front(),
        }
    }

    /// The `finished_range` rows come in batches of their own, after the batch that completes them.
    fn next_with_finished_ranges(&mut self) -> Option<Batch> {
        let due = self.finished_ranges.as_mut();
        if let Some(batch) = due.and_then(FinishedRanges::next_batch) {
            return Some(batch);
        }
        let next = self.next_with_steps();
        let Some(finished) = &mut self.finished_ranges else {
            return next;
        };
        if let Some(mut batch) = next {
            // A scenario can state such rows, but they would contradict those found here.
            batch.retain(|kind| kind != finished_range::KIND);
            finished.read(&batch);
            return Some(batch);
        }
        if self.is_finishing {
            self.is_finishing = false;
            finished.finish();
        }
        finished.next_batch()
    }

    /// Under `--step`, how many of the job's steps have been kept.
    pub fn steps(&self) -> Option<u64> {
        self.chosen.as_ref().map(ChosenSteps::kept_of_job)
    }

    /// What the user should know of how the options were applied.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.renamer.notes();
        if let Some(chosen) = &self.chosen {
            notes.extend(chosen.notes());
        }
        notes.extend(self.finished_ranges.as_ref().and_then(FinishedRanges::note));
        if self.finder.as_ref().is_some_and(StepFinder::was_crowded) {
            notes.push(
                "So many processes shared the step finder's memory that long steps may have been missed. \
                 Replay fewer at a time, or a file for each without --step, --window or --range-name."
                    .into(),
            );
        }
        notes
    }

    fn selects(&self) -> bool {
        self.period != Period::ALL || self.choice.is_some()
    }

    /// The part of a batch that is in view.
    fn select(&mut self, batch: &Batch) -> Batch {
        let in_steps = match (&mut self.chosen, &self.finder) {
            (Some(chosen), Some(finder)) => Some(chosen.select(batch, finder)),
            _ => None,
        };
        let mut selection = Selection::default();
        let mut range_mask = Vec::new();
        for table in batch
            .tables()
            .filter(|table| table.kind().role() == Role::Event)
        {
            let mut mask = match &in_steps {
                Some(in_steps) => in_steps.mask(table),
                None => vec![1; table.rows()],
            };
            self.period.restrict(table, &mut mask);
            if table.kind() == range::KIND {
                range_mask.clone_from(&mask);
            }
            selection
                .keep_rows(batch, table.kind(), mask)
                .expect("the mask is as long as the table");
        }
        let mut kept = selection.apply(batch);
        if self.gives_outside_ranges {
            outside::add_rows(batch, &range_mask, &mut kept);
        }
        kept
    }
}
