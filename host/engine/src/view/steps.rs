//! Keeps the steps that `--step`, `--skip` and `--steps` choose.
//!
//! A process's steps are either the ranges of that name, or those that the finder has found. They are
//! the found ones under `--step auto`, and where each named range is only a part of one.

use std::collections::BTreeMap;
use std::ops::Range;

use cuhost_events::enums::phase;
use cuhost_events::kinds::step;
use cuhost_events::{Batch, Row, Table};
use cuhost_steps::{NamedRanges, StepFinder};

use super::job_steps::JobSteps;
use super::period::{Period, time_columns};
use super::ranges::{InRanges, RangeSteps};

const AUTO: &str = "auto";

/// Which of each process's steps are wanted.
#[derive(Clone)]
pub(super) struct Choice {
    pub glob: String,
    pub skip: Option<u64>,
    pub limit: Option<u64>,
    pub period: Period,
}

impl Choice {
    pub fn is_auto(&self) -> bool {
        self.glob == AUTO
    }

    /// The numbers of the chosen steps, where their phases don't matter.
    pub fn numbers(&self) -> Range<u64> {
        let first = self.skip.unwrap_or(0);
        first..first.saturating_add(self.limit.unwrap_or(u64::MAX))
    }
}

/// What has been chosen of one process so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub seen: u64,
    pub kept: u64,
    /// From the first chosen step to the end of the last.
    pub span: Option<Period>,
}

/// The choice among one process's found steps.
#[derive(Default)]
struct FoundSteps {
    tally: Tally,
    chosen: u64,
    first_number: u64,
    /// Known once the limit has been reached.
    last_number: Option<u64>,
    wants_steady: bool,
    /// For steps that a named range stands for, how much of them it holds.
    percent_in_range: Option<u64>,
}

impl FoundSteps {
    #[inline]
    fn is_chosen(&self, number: u64, phase: Option<u64>) -> bool {
        let has_phase = !self.wants_steady || phase == Some(phase::STEADY.into());
        has_phase
            && number >= self.first_number
            && self.last_number.is_none_or(|last| number <= last)
    }

    /// Takes the process's next `step` row, and returns whether it is chosen.
    fn take(&mut self, row: Row, choice: &Choice) -> bool {
        let Some(number) = row.get(step::NUMBER) else {
            return false;
        };
        self.tally.seen += 1;
        if !self.is_chosen(number, row.bits(step::PHASE.id)) {
            return false;
        }
        let start = row.get(step::START).unwrap_or(0);
        self.chosen += 1;
        self.tally.kept += u64::from(choice.period.contains(start));
        let span = self.tally.span.get_or_insert(Period {
            from: start,
            to: None,
        });
        if Some(self.chosen) == choice.limit {
            self.last_number = Some(number);
            span.to = row.get(step::FINISHED);
        }
        true
    }
}

pub(super) struct ChosenSteps {
    choice: Choice,
    ranges: RangeSteps,
    /// The processes whose steps are the found ones.
    found: BTreeMap<u64, FoundSteps>,
    job: JobSteps,
}

/// What is chosen in one batch.
pub(super) struct InSteps<'a> {
    steps: &'a ChosenSteps,
    in_ranges: InRanges,
    step_rows: Vec<u8>,
}

impl ChosenSteps {
    pub fn new(choice: Choice) -> Self {
        ChosenSteps {
            ranges: RangeSteps::new(&choice.glob),
            found: BTreeMap::new(),
            job: JobSteps::default(),
            choice,
        }
    }

    /// `batch` is the one that `finder` has just given.
    pub fn select(&mut self, batch: &Batch, finder: &StepFinder) -> InSteps<'_> {
        self.job.learn(batch);
        let mut step_rows = Vec::new();
        for row in batch.each_row(step::KIND) {
            let is_chosen = self.take_step_row(row, finder);
            step_rows.push(u8::from(is_chosen));
        }
        let in_ranges = self.ranges.select(batch, &self.choice);
        InSteps {
            steps: self,
            in_ranges,
            step_rows,
        }
    }

    fn take_step_row(&mut self, row: Row, finder: &StepFinder) -> bool {
        let process = row.get(step::PROCESS).unwrap_or(0);
        let percent_in_range = match finder.named_ranges(process) {
            NamedRanges::NoneSeen if self.choice.is_auto() => None,
            NamedRanges::PartOfEachStep { percent } => Some(percent),
            NamedRanges::NoneSeen | NamedRanges::AsTheyAre => {
                let held = finder.named_ranges_in(process, row.get(step::START).unwrap_or(0));
                let chosen = self.choice.numbers();
                return held.start.max(chosen.start) < held.end.min(chosen.end);
            }
        };
        let found = self.found.entry(process).or_insert_with(|| FoundSteps {
            first_number: self.choice.numbers().start,
            wants_steady: percent_in_range.is_none() && self.choice.skip.is_none(),
            percent_in_range,
            ..FoundSteps::default()
        });
        found.take(row, &self.choice)
    }

    fn tallies_by_process(&self) -> BTreeMap<u64, Tally> {
        let mut by_process = self.ranges.tallies();
        for (&process, found) in &self.found {
            by_process.insert(process, found.tally);
        }
        by_process
    }

    fn tallies(&self) -> impl Iterator<Item = Tally> {
        self.tallies_by_process().into_values()
    }

    pub fn kept_of_job(&self) -> u64 {
        let tallies = self.tallies_by_process().into_iter();
        self.job.count(tallies.map(|(id, tally)| (id, tally.kept)))
    }

    /// How many steps have been kept, in the process that has the most.
    fn kept(&self) -> u64 {
        self.tallies().map(|tally| tally.kept).max().unwrap_or(0)
    }

    /// From the first chosen step of any process, to the end of the last once every process has had it.
    fn span(&self) -> Option<Period> {
        let spans = self.tallies().filter_map(|tally| tally.span);
        let span = spans.reduce(Period::around)?;
        let all_have_begun = self.tallies().all(|tally| tally.span.is_some());
        Some(Period {
            to: span.to.filter(|_| all_have_begun),
            ..span
        })
    }

    /// Says where whole steps were kept in place of ranges, and why fewer were kept than asked for.
    pub fn notes(&self) -> Vec<String> {
        let glob = &self.choice.glob;
        let mut notes = Vec::new();
        if let Some(percent) = self.found.values().find_map(|found| found.percent_in_range) {
            notes.push(format!(
                "--step '{glob}' matches only {percent}% of each training step's kernel time, \
                 so whole steps were kept; --plugin nvtx_filter keeps only a range's own work"
            ));
        }

        if self.kept() < self.choice.limit.unwrap_or(1) {
            notes.push(self.why_too_few());
        }
        notes
    }

    fn why_too_few(&self) -> String {
        let glob = &self.choice.glob;
        if let Some(seen) = self.tallies().map(|tally| tally.seen).max() {
            let kept = self.kept();
            format!("--step '{glob}' kept {kept} of the {seen} steps that it found")
        } else if self.choice.is_auto() {
            "--step auto found no loop, and so kept nothing; leave it out to see the whole run"
                .into()
        } else {
            let advice = self.ranges.near.advice();
            format!("no range matches --step '{glob}'; {advice}; --step auto needs no range")
        }
    }
}

impl InSteps<'_> {
    pub fn mask(&self, table: &Table) -> Vec<u8> {
        if table.kind() == step::KIND {
            return self.step_rows.clone();
        }
        let mut mask = self
            .in_ranges
            .mask(table)
            .unwrap_or_else(|| self.mask_by_time(table));
        if !self.steps.found.is_empty() {
            self.follow_stamps(table, &mut mask);
        }
        mask
    }

    fn mask_by_time(&self, table: &Table) -> Vec<u8> {
        let Some(span) = self.steps.span() else {
            // A row with no time, such as a PC sample, describes the program and not a step.
            let is_timeless = time_columns(table.kind()).next().is_none();
            return vec![is_timeless.into(); table.rows()];
        };
        let mut mask = vec![1; table.rows()];
        span.restrict(table, &mut mask);
        mask
    }

    /// Decides anew on the rows of processes whose steps are the found ones.
    fn follow_stamps(&self, table: &Table, mask: &mut [u8]) {
        let column = |name| table.column(table.kind().column(name)?);
        let (Some(processes), Some(phases), Some(numbers)) =
            (column("process"), column("phase"), column("step"))
        else {
            return;
        };
        let mut latest = None;
        for (row, keep) in mask.iter_mut().enumerate() {
            let process = processes.values.bits(row);
            let found = match latest {
                Some((same, found)) if same == process => found,
                _ => self.steps.found.get(&process),
            };
            latest = Some((process, found));
            if let Some(found) = found {
                let is_chosen = |number| found.is_chosen(number, phases.bits(row));
                *keep = u8::from(numbers.bits(row).is_some_and(is_chosen));
            }
        }
    }
}
