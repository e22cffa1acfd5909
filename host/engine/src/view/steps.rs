//! Numbers each process's steps, and finds the rows that belong to the chosen ones.

use std::collections::BTreeMap;

use cuhost_events::kinds::{range, scope};
use cuhost_events::{Batch, Projection, StringCache, Subscription, Table};
use rustc_hash::FxHashMap;
use wildmatch::WildMatch;

use super::Period;

/// How many of a process's steps are remembered one by one. Older ones are judged by their start.
const RECENT_STEPS: usize = 4096;

/// A matching range that is inside no other. Steps sort by when they began.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    start: u64,
    range: u64,
    process: u64,
}

#[derive(Default)]
struct Process {
    recent: BTreeMap<Step, bool>,
    seen: u64,
    kept: u64,
    first_chosen: Option<Step>,
    first_after: Option<Step>,
}

impl Process {
    fn is_chosen(&self, step: Step) -> bool {
        let by_start = || {
            self.first_chosen.is_some_and(|first| first <= step)
                && self.first_after.is_none_or(|after| step < after)
        };
        self.recent.get(&step).copied().unwrap_or_else(by_start)
    }

    fn is_new(&self, step: Step) -> bool {
        let is_forgotten =
            self.recent.len() == RECENT_STEPS && self.recent.keys().next() > Some(&step);
        !is_forgotten && !self.recent.contains_key(&step)
    }
}

pub struct Steps {
    glob: WildMatch,
    matches: StringCache<bool>,
    skip: u64,
    limit: Option<u64>,
    period: Period,
    processes: FxHashMap<u64, Process>,
}

/// Which of a batch's scopes and ranges lie in chosen steps.
pub struct InSteps {
    scopes: Vec<u8>,
    ranges: Vec<u8>,
    /// From the first chosen step to the one after the last, for kinds that have no scope.
    span: Option<Period>,
}

impl Steps {
    pub fn new(glob: &str, skip: u64, limit: Option<u64>, period: Period) -> Self {
        let (glob, matches, processes) = (
            WildMatch::new(glob),
            StringCache::default(),
            FxHashMap::default(),
        );
        Steps {
            glob,
            matches,
            skip,
            limit,
            period,
            processes,
        }
    }

    /// Counts steps from the first again.
    pub fn restart(&mut self) {
        self.processes.clear();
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

    pub fn select(&mut self, batch: &Batch) -> InSteps {
        self.matches.begin_batch(&batch.strings);
        let mut step_of = |table: &Table, row, [id, start, process]: [_; 3], name| {
            let name = table.get(name, row)?;
            self.matches
                .get(&batch.strings, name, |name| self.glob.matches(name))
                .then_some(())?;
            Some(Step {
                start: table.get(start, row)?,
                range: table.get(id, row)?,
                process: table.get(process, row)?,
            })
        };
        let mut scopes: Vec<Option<Step>> = Vec::new();
        if let Some(table) = batch.table(scope::KIND) {
            for row in 0..table.rows() {
                let outer = table
                    .get(scope::PARENT, row)
                    .and_then(|parent| scopes[parent as usize]);
                scopes.push(outer.or_else(|| {
                    step_of(
                        table,
                        row,
                        [scope::RANGE, scope::START, scope::PROCESS],
                        scope::NAME,
                    )
                }));
            }
        }
        let mut ranges: Vec<Option<Step>> = Vec::new();
        if let Some(table) = batch.table(range::KIND) {
            for row in 0..table.rows() {
                let outer = table
                    .get(range::SCOPE, row)
                    .and_then(|around| scopes[around as usize]);
                ranges.push(outer.or_else(|| {
                    step_of(
                        table,
                        row,
                        [range::ID, range::START, range::PROCESS],
                        range::NAME,
                    )
                }));
            }
        }

        let mut steps: Vec<Step> = scopes.iter().chain(&ranges).flatten().copied().collect();
        steps.sort_unstable();
        steps.dedup();
        steps.into_iter().for_each(|step| self.number(step));
        let chosen = |step: &Option<Step>| {
            u8::from(step.is_some_and(|step| self.processes[&step.process].is_chosen(step)))
        };
        InSteps {
            scopes: scopes.iter().map(chosen).collect(),
            ranges: ranges.iter().map(chosen).collect(),
            span: self.span(),
        }
    }

    fn number(&mut self, step: Step) {
        let process = self.processes.entry(step.process).or_default();
        if !process.is_new(step) {
            return;
        }
        let place = process.seen.checked_sub(self.skip);
        let chosen = place.is_some_and(|place| self.limit.is_none_or(|limit| place < limit));
        process.seen += 1;
        if chosen {
            process.first_chosen.get_or_insert(step);
            process.kept += u64::from(self.period.contains(step.start));
        } else if place.is_some() {
            process.first_after.get_or_insert(step);
        }
        process.recent.insert(step, chosen);
        if process.recent.len() > RECENT_STEPS {
            process.recent.pop_first();
        }
    }

    fn span(&self) -> Option<Period> {
        let from = self
            .processes
            .values()
            .filter_map(|process| process.first_chosen)
            .min()?
            .start;
        let to = self
            .processes
            .values()
            .try_fold(0, |to, process| Some(process.first_after?.start.max(to)));
        Some(Period { from, to })
    }

    pub fn kept(&self) -> u64 {
        self.processes
            .values()
            .map(|process| process.kept)
            .max()
            .unwrap_or(0)
    }

    pub fn shortfall(&self) -> Option<String> {
        let (glob, kept) = (&self.glob, self.kept());
        (kept < self.limit.unwrap_or(1)).then(|| match self.processes.values().map(|process| process.seen).max() {
            None => format!("no range matches --step '{glob}'; --plugin nvtx_stats without --step lists the names"),
            Some(seen) => format!("--step '{glob}' kept {kept} of the {seen} steps that it found"),
        })
    }
}

impl InSteps {
    pub fn mask(&self, table: &Table) -> Vec<u8> {
        if table.kind() == range::KIND {
            return self.ranges.clone();
        }
        let Some(column) = table.kind().column("scope") else {
            let mut mask = vec![self.span.is_some().into(); table.rows()];
            self.span.unwrap_or(Period::ALL).restrict(table, &mut mask);
            return mask;
        };
        let scopes = table.column(column);
        let keep = |row| {
            scopes
                .and_then(|data| data.bits(row))
                .map_or(0, |scope| self.scopes[scope as usize])
        };
        (0..table.rows()).map(keep).collect()
    }
}
