//! Counts what each run of a range holds, and keeps the worst.

use std::collections::{HashMap, VecDeque};

use cuhost_sdk::events::{SyncType, Synchronization};
use cuhost_sdk::prelude::*;
use wildmatch::WildMatch;

use crate::check::{Check, Seen};
use crate::file::RangeBudget;

/// Counts are kept for this many of the latest runs; work comes long before that many more have begun.
const MAX_RUNS: usize = 1 << 18;

/// What a `[[range]]` table can limit.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Launches,
    Kernels,
    Syncs,
    Bytes,
}

/// A count for each [`Measure`].
type Counts = [u64; 4];

impl Measure {
    /// The kind of event that it counts.
    pub fn kind(self) -> Kind {
        match self {
            Measure::Launches => Kind::Launch,
            Measure::Kernels => Kind::Kernel,
            Measure::Syncs => Kind::Synchronization,
            Measure::Bytes => Kind::Copy,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Measure::Launches => "launches",
            Measure::Kernels => "kernels",
            Measure::Syncs => "syncs",
            Measure::Bytes => "bytes",
        }
    }

    fn unit(self) -> Unit {
        match self {
            Measure::Bytes => Unit::Bytes,
            _ => Unit::Count,
        }
    }
}

pub struct Limit {
    pub measure: Measure,
    most: u64,
}

pub struct RangeWatch {
    name: String,
    glob: WildMatch,
    pub limits: Vec<Limit>,
    has_run: bool,
    worst: Counts,
    /// By the id of one run of the range.
    counts: HashMap<u64, Counts>,
    oldest_first: VecDeque<u64>,
}

impl RangeWatch {
    pub fn new(budget: RangeBudget) -> Result<Self> {
        let given = [
            (Measure::Launches, budget.launches),
            (Measure::Kernels, budget.kernels),
            (Measure::Syncs, budget.syncs),
            (Measure::Bytes, budget.bytes),
        ];
        let mut limits = Vec::new();
        for (measure, most) in given {
            if let Some(most) = most {
                limits.push(Limit { measure, most });
            }
        }
        let name = budget.name;
        if limits.is_empty() {
            let advice = "give launches, kernels, syncs or bytes";
            return Err(format!("the range `{name}` has no limit: {advice}").into());
        }
        Ok(RangeWatch {
            glob: WildMatch::new(&name),
            name,
            limits,
            has_run: false,
            worst: Counts::default(),
            counts: HashMap::new(),
            oldest_first: VecDeque::new(),
        })
    }

    pub fn read(&mut self, batch: &Batch) {
        self.has_run |= batch.ranges().any(|range| self.glob.matches(&range.name()));
        let runs_by_scope = self.runs_by_scope(batch);
        let runs_around = |scope: Option<Scope>| match scope {
            Some(scope) => runs_by_scope[scope.row()].as_slice(),
            None => &[],
        };

        for launch in batch.launches() {
            // A launch that a graph captures gives the GPU no work until the graph is replayed.
            if !launch.captured() {
                self.add(runs_around(launch.scope()), Measure::Launches, 1);
            }
        }
        for kernel in batch.kernels() {
            self.add(runs_around(kernel.scope()), Measure::Kernels, 1);
        }
        for copy in batch.copies() {
            self.add(runs_around(copy.scope()), Measure::Bytes, copy.bytes());
        }
        for sync in batch.synchronizations() {
            let count = u64::from(blocks_the_host(sync));
            self.add(runs_around(sync.scope()), Measure::Syncs, count);
        }
    }

    /// One check for each limit. `unjoined` counts the GPU work whose launch, and so whose range, is unknown.
    pub fn checks(&self, unjoined: u64) -> Vec<Check> {
        let mut checks = Vec::new();
        for &Limit { measure, most } in &self.limits {
            let worst = self.worst[measure as usize];
            let counts_gpu_work = matches!(measure, Measure::Kernels | Measure::Bytes);
            let seen = if !self.has_run {
                Seen::Nothing
            } else if counts_gpu_work && unjoined > 0 {
                Seen::Partly {
                    worst: Some(worst),
                    reason: format!("the range is unknown for {unjoined} kernels or copies"),
                }
            } else {
                Seen::Worst(worst)
            };
            checks.push(Check {
                subject: format!("range {}", self.name),
                measure: measure.name(),
                unit: measure.unit(),
                limit: most,
                seen,
            });
        }
        checks
    }

    /// For each scope of the batch, the ids of the matching runs that it is in.
    fn runs_by_scope(&self, batch: &Batch) -> Vec<Vec<u64>> {
        let mut runs_by_scope: Vec<Vec<u64>> = Vec::new();
        for scope in batch.scopes() {
            let mut runs = match scope.parent() {
                Some(parent) => runs_by_scope[parent.row()].clone(),
                None => Vec::new(),
            };
            if self.glob.matches(&scope.name()) {
                runs.push(scope.range());
            }
            runs_by_scope.push(runs);
        }
        runs_by_scope
    }

    fn add(&mut self, runs: &[u64], measure: Measure, amount: u64) {
        for &run in runs {
            self.has_run = true;
            let count = &mut self.counts_of(run)[measure as usize];
            *count += amount;
            let count = *count;
            let worst = &mut self.worst[measure as usize];
            *worst = count.max(*worst);
        }
    }

    fn counts_of(&mut self, run: u64) -> &mut Counts {
        if self.oldest_first.len() > MAX_RUNS {
            let oldest = self.oldest_first.pop_front();
            self.counts.remove(&oldest.expect("the queue is not empty"));
        }
        self.counts.entry(run).or_insert_with(|| {
            self.oldest_first.push_back(run);
            Counts::default()
        })
    }
}

/// CUPTI also reports a query, and a wait of one stream for another, as a synchronisation.
fn blocks_the_host(sync: Synchronization) -> bool {
    let is_query = sync
        .launch_call()
        .is_some_and(|call| CallCategory::of(&call) == CallCategory::Query);
    sync.sync_type() != SyncType::STREAM_WAIT_EVENT && !is_query
}
