//! The accounts of a GPU's time: what it was busy with, why it was idle, and what each culprit cost.

use rustc_hash::FxHashMap;

use crate::places::CallSite;
use crate::problem::{Cause, Culprit};
use crate::work::{ByClass, WorkClass};

/// Further culprits are counted under their problem, without their call.
const MAX_CULPRITS: usize = 4096;

/// How many of the longest gaps are kept.
pub const LONGEST_GAPS: usize = 5;

/// An unbroken stretch of idle time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gap {
    pub start: u64,
    pub ns: u64,
    pub cause: Cause,
    /// The calls on either side of it. The code between them is where to look.
    pub before: CallSite,
    pub after: CallSite,
}

/// What a culprit has cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub recoverable_ns: u64,
    pub occurrences: u64,
    /// How much a blocking copy has moved.
    pub bytes: u64,
    /// The largest grid that a kernel with small grids has had.
    pub most_blocks: u32,
    pub longest_gap: Gap,
}

impl Cost {
    /// Keeps the gap if it is the longest. Of two that are equally long, the later is kept.
    pub fn note_gap(&mut self, gap: Gap) {
        if (gap.ns, gap.start) > (self.longest_gap.ns, self.longest_gap.start) {
            self.longest_gap = gap;
        }
    }

    pub fn merge(&mut self, other: &Cost) {
        self.recoverable_ns += other.recoverable_ns;
        self.occurrences += other.occurrences;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.most_blocks = self.most_blocks.max(other.most_blocks);
        self.note_gap(other.longest_gap);
    }
}

/// The gaps that have one cause.
#[derive(Clone, Copy, Default)]
pub struct IdleTotal {
    pub gaps: u64,
    pub ns: u64,
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub busy_ns: ByClass,
    idle_by_cause: [IdleTotal; Cause::ALL.len()],
    /// How many kernels, copies, memsets and graph runs have begun.
    pub operations: u64,
    /// How many of those were kernels or graph runs.
    pub kernels: u64,
    pub costs: FxHashMap<Culprit, Cost>,
    /// The longest comes first.
    pub longest_gaps: Vec<Gap>,
}

impl Ledger {
    pub fn idle(&self, cause: Cause) -> IdleTotal {
        self.idle_by_cause[cause as usize]
    }

    pub fn idle_ns(&self) -> u64 {
        self.idle_by_cause.iter().map(|idle| idle.ns).sum()
    }

    /// All the time that these accounts cover.
    pub fn span_ns(&self) -> u64 {
        self.busy_ns.0.iter().sum::<u64>() + self.idle_ns()
    }

    pub fn cost(&mut self, mut culprit: Culprit) -> &mut Cost {
        if self.costs.len() >= MAX_CULPRITS && !self.costs.contains_key(&culprit) {
            culprit.call = CallSite::default();
        }
        self.costs.entry(culprit).or_default()
    }

    pub fn add_gap(&mut self, gap: Gap) {
        let idle = &mut self.idle_by_cause[gap.cause as usize];
        idle.gaps += 1;
        idle.ns += gap.ns;
        self.keep_if_among_longest(gap);
    }

    fn keep_if_among_longest(&mut self, gap: Gap) {
        let last_place = self.longest_gaps.get(LONGEST_GAPS - 1);
        if last_place.is_some_and(|kept| kept.ns >= gap.ns) {
            return;
        }
        let place = self.longest_gaps.partition_point(|kept| kept.ns >= gap.ns);
        self.longest_gaps.insert(place, gap);
        self.longest_gaps.truncate(LONGEST_GAPS);
    }

    pub fn merge(&mut self, other: &Ledger) {
        for class in WorkClass::BY_PRIORITY {
            self.busy_ns[class] += other.busy_ns[class];
        }
        for (idle, more) in self.idle_by_cause.iter_mut().zip(other.idle_by_cause) {
            idle.gaps += more.gaps;
            idle.ns += more.ns;
        }
        self.operations += other.operations;
        self.kernels += other.kernels;
        for (&culprit, cost) in &other.costs {
            self.cost(culprit).merge(cost);
        }
        for &gap in &other.longest_gaps {
            self.keep_if_among_longest(gap);
        }
    }
}
