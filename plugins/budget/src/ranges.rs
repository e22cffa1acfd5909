//! Counts what each run of a range holds, and keeps the worst.

use std::collections::{HashMap, VecDeque};

use cuhost_sdk::prelude::*;
use wildmatch::WildMatch;

use crate::file::RangeBudget;

/// Counts are kept for this many of the latest runs; work comes long before that many more have begun.
const MAX_RUNS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub enum Measure {
    Launches,
    Kernels,
    Syncs,
    Bytes,
}

type Counts = [u64; 4];

pub struct RangeCheck {
    pub budget: RangeBudget,
    glob: WildMatch,
    pub runs: u64,
    worst: Counts,
    counts: HashMap<u64, Counts>,
    oldest_first: VecDeque<u64>,
    /// For each scope of the current batch, the matching ranges that it is in.
    around: Vec<Vec<u64>>,
}

impl RangeCheck {
    pub fn new(budget: RangeBudget) -> Self {
        let (glob, counts, oldest_first) = (
            WildMatch::new(&budget.name),
            HashMap::new(),
            VecDeque::new(),
        );
        RangeCheck {
            budget,
            glob,
            runs: 0,
            worst: Counts::default(),
            counts,
            oldest_first,
            around: Vec::new(),
        }
    }

    pub fn begin_batch(&mut self, batch: &Batch) {
        self.runs += batch
            .ranges()
            .filter(|range| self.glob.matches(&range.name()))
            .count() as u64;
        self.around.clear();
        for scope in batch.scopes() {
            let mut ranges = scope
                .parent()
                .map_or_else(Vec::new, |parent| self.around[parent.row()].clone());
            ranges.extend(self.glob.matches(&scope.name()).then(|| scope.range()));
            self.around.push(ranges);
        }
    }

    pub fn add(&mut self, scope: Option<Scope>, measure: Measure, amount: u64) {
        for &range in scope.map_or(&[][..], |scope| &self.around[scope.row()]) {
            let counts = self.counts.entry(range).or_insert_with(|| {
                self.oldest_first.push_back(range);
                Counts::default()
            });
            counts[measure as usize] += amount;
            self.worst[measure as usize] =
                self.worst[measure as usize].max(counts[measure as usize]);
            if self.counts.len() > MAX_RUNS {
                self.oldest_first
                    .pop_front()
                    .map(|oldest| self.counts.remove(&oldest));
            }
        }
    }

    pub fn matched(&self) -> bool {
        self.runs > 0 || !self.counts.is_empty()
    }

    /// The name, unit, limit and worst value of each measure that has a limit.
    pub fn results(&self) -> impl Iterator<Item = (&'static str, Unit, u64, u64)> {
        let RangeBudget {
            launches,
            kernels,
            syncs,
            bytes,
            ..
        } = self.budget;
        let limits = [
            ("launches", launches),
            ("kernels", kernels),
            ("syncs", syncs),
            ("bytes", bytes),
        ];
        let unit = |name| {
            if name == "bytes" {
                Unit::Bytes
            } else {
                Unit::Count
            }
        };
        limits
            .into_iter()
            .zip(self.worst)
            .filter_map(move |((name, limit), worst)| Some((name, unit(name), limit?, worst)))
    }
}
