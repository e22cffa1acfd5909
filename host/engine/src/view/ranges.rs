//! Steps that are ranges: numbers each process's, and finds the rows inside the chosen ones.

use std::collections::BTreeMap;

use cuhost_events::kinds::{range, scope};
use cuhost_events::{
    Batch, Col, KindId, Projection, Row, StringCache, StringId, Strings, Subscription, Table,
};
use rustc_hash::FxHashMap;
use wildmatch::WildMatch;

use super::near::NearNames;
use super::period::Period;
use super::steps::{Choice, Tally};

/// How many of a process's steps are remembered one by one. Older ones are judged by their start.
const RECENT_STEPS: usize = 4096;

/// A matching range that is inside no other. These sort by when they began.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StepRange {
    start: u64,
    id: u64,
    process: u64,
}

/// Where a kind that describes ranges has what it takes to tell their steps.
struct RangeColumns {
    kind: KindId,
    id: Col<u64>,
    start: Col<u64>,
    process: Col<u64>,
    name: Col<StringId>,
    /// The scope around the range.
    outer: Col<u32>,
}

const OF_SCOPES: RangeColumns = RangeColumns {
    kind: scope::KIND,
    id: scope::RANGE,
    start: scope::START,
    process: scope::PROCESS,
    name: scope::NAME,
    outer: scope::PARENT,
};

const OF_RANGES: RangeColumns = RangeColumns {
    kind: range::KIND,
    id: range::ID,
    start: range::START,
    process: range::PROCESS,
    name: range::NAME,
    outer: range::SCOPE,
};

#[derive(Default)]
struct Numbering {
    /// Whether each was chosen.
    recent: BTreeMap<StepRange, bool>,
    seen: u64,
    kept: u64,
    first_chosen: Option<StepRange>,
    first_after: Option<StepRange>,
}

impl Numbering {
    fn tally(&self) -> Tally {
        let span = self.first_chosen.map(|first| Period {
            from: first.start,
            to: self.first_after.map(|after| after.start),
        });
        Tally {
            seen: self.seen,
            kept: self.kept,
            span,
        }
    }

    fn is_chosen(&self, step: StepRange) -> bool {
        if let Some(&is_chosen) = self.recent.get(&step) {
            return is_chosen;
        }
        let is_late_enough = self.first_chosen.is_some_and(|first| first <= step);
        is_late_enough && self.first_after.is_none_or(|after| step < after)
    }

    fn is_new(&self, step: StepRange) -> bool {
        let is_full = self.recent.len() == RECENT_STEPS;
        let is_forgotten = is_full && self.recent.keys().next() > Some(&step);
        !is_forgotten && !self.recent.contains_key(&step)
    }

    fn number(&mut self, step: StepRange, choice: &Choice) {
        if !self.is_new(step) {
            return;
        }
        let is_chosen = choice.numbers().contains(&self.seen);
        if is_chosen {
            self.first_chosen.get_or_insert(step);
            self.kept += u64::from(choice.period.contains(step.start));
        } else if self.seen >= choice.numbers().end {
            self.first_after.get_or_insert(step);
        }
        self.seen += 1;
        self.recent.insert(step, is_chosen);
        if self.recent.len() > RECENT_STEPS {
            self.recent.pop_first();
        }
    }
}

pub(super) struct RangeSteps {
    glob: WildMatch,
    matches: StringCache<bool>,
    /// For the case that none matches.
    pub near: NearNames,
    processes: FxHashMap<u64, Numbering>,
}

/// Which of a batch's scopes and ranges lie in chosen steps, as masks.
pub(super) struct InRanges {
    scopes: Vec<u8>,
    ranges: Vec<u8>,
}

impl RangeSteps {
    pub fn new(glob: &str) -> Self {
        RangeSteps {
            glob: WildMatch::new(glob),
            matches: StringCache::default(),
            near: NearNames::to_glob(glob),
            processes: FxHashMap::default(),
        }
    }

    /// Range rows show the steps in which nothing was launched.
    pub fn needs(subscription: &mut Subscription, projection: &mut Projection) {
        projection.add_scope_links();
        subscription.add(range::KIND, &[]);
        for column in [
            range::ID.id,
            range::NAME.id,
            range::START.id,
            range::PROCESS.id,
        ] {
            projection.add(column);
        }
    }

    pub fn select(&mut self, batch: &Batch, choice: &Choice) -> InRanges {
        self.matches.begin_batch(&batch.strings);
        let scopes = self.steps_of_rows(batch, &OF_SCOPES, None);
        let ranges = self.steps_of_rows(batch, &OF_RANGES, Some(&scopes));

        let mut steps: Vec<StepRange> = scopes.iter().chain(&ranges).flatten().copied().collect();
        steps.sort_unstable();
        steps.dedup();
        for step in steps {
            self.processes
                .entry(step.process)
                .or_default()
                .number(step, choice);
        }

        InRanges {
            scopes: self.mask(&scopes),
            ranges: self.mask(&ranges),
        }
    }

    fn mask(&self, steps: &[Option<StepRange>]) -> Vec<u8> {
        let is_chosen = |step: StepRange| self.processes[&step.process].is_chosen(step);
        let keep = |step: &Option<StepRange>| u8::from(step.is_some_and(is_chosen));
        steps.iter().map(keep).collect()
    }

    /// The step that each row is, or is inside. `of_scopes` is `None` for the scopes themselves.
    fn steps_of_rows(
        &mut self,
        batch: &Batch,
        columns: &RangeColumns,
        of_scopes: Option<&[Option<StepRange>]>,
    ) -> Vec<Option<StepRange>> {
        let mut steps = Vec::with_capacity(batch.rows(columns.kind));
        for row in batch.each_row(columns.kind) {
            let outer = row.get(columns.outer);
            let around = outer.and_then(|scope| of_scopes.unwrap_or(&steps)[scope as usize]);
            steps.push(around.or_else(|| self.as_step(row, columns, &batch.strings)));
        }
        steps
    }

    fn as_step(
        &mut self,
        row: Row,
        columns: &RangeColumns,
        strings: &Strings,
    ) -> Option<StepRange> {
        let has_no_steps = self.processes.is_empty();
        let matches = *self.matches.get(strings, row.get(columns.name)?, |name| {
            if has_no_steps {
                self.near.offer(name);
            }
            self.glob.matches(name)
        });
        if !matches {
            return None;
        }
        Some(StepRange {
            start: row.get(columns.start)?,
            id: row.get(columns.id)?,
            process: row.get(columns.process)?,
        })
    }

    /// By process.
    pub fn tallies(&self) -> BTreeMap<u64, Tally> {
        let processes = self.processes.iter();
        processes
            .map(|(&process, numbering)| (process, numbering.tally()))
            .collect()
    }
}

impl InRanges {
    /// `None` for a kind that has no scope.
    pub fn mask(&self, table: &Table) -> Option<Vec<u8>> {
        if table.kind() == range::KIND {
            return Some(self.ranges.clone());
        }
        let scopes = table.column(table.kind().column("scope")?);
        let keep = |row| {
            let scope = scopes.and_then(|data| data.bits(row));
            scope.map_or(0, |scope| self.scopes[scope as usize])
        };
        Some((0..table.rows()).map(keep).collect())
    }
}
