//! The accounts of a GPU's time: what it was busy with, why it was idle, and what each culprit cost.

use std::collections::BTreeMap;

use cuhost_sdk::Recurring;
use cuhost_threads::Tally;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::doubt::{ByDoubt, Doubt};
use crate::gap::{LONG_GAP_NS, Verdict};
use crate::gap_samples::GapSamples;
use crate::groups::GroupKey;
use crate::launch_pace::LaunchPace;
use crate::places::CallSite;
use crate::problem::{Cause, Culprit, Problem, Reason};
use crate::work::{ByClass, Owner, WorkClass};

/// Further owners of busy time are counted without their ranges.
const MAX_OWNERS: usize = 1 << 17;

/// Further culprits are counted under their problem, without their call.
const MAX_CULPRITS: usize = 4096;

/// How many of the longest gaps are kept.
pub const LONGEST_GAPS: usize = 5;

/// An unbroken stretch of idle time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gap {
    pub start: u64,
    pub ns: u64,
    pub reason: Reason,
    /// How much of it no blind spot of each sort could explain.
    pub certain_ns: ByDoubt<u64>,
    /// The calls on either side of it. The code between them is where to look.
    pub before: CallSite,
    pub after: CallSite,
}

impl Gap {
    pub fn is_mostly_doubtful(&self, doubt: Doubt) -> bool {
        self.certain_ns[doubt] < self.ns / 2
    }
}

/// What a culprit has cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub recoverable_ns: u64,
    /// How much of that rests on idle time which a blind spot could explain.
    doubtful_ns: ByDoubt<u64>,
    pub occurrences: u64,
    /// How much a blocking copy has moved.
    pub bytes: u64,
    /// The largest grid that a kernel with small grids has had.
    pub most_blocks: u32,
    /// How many SMs that kernel could have used.
    pub multiprocessors: u32,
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
        for doubt in Doubt::ALL {
            self.doubtful_ns[doubt] += other.doubtful_ns[doubt];
        }
        self.occurrences += other.occurrences;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.most_blocks = self.most_blocks.max(other.most_blocks);
        self.multiprocessors = self.multiprocessors.max(other.multiprocessors);
        self.note_gap(other.longest_gap);
    }
}

/// The gaps that have one cause.
#[derive(Clone, Copy, Default)]
pub struct IdleTotal {
    pub gaps: u64,
    pub ns: u64,
}

impl IdleTotal {
    fn merge(&mut self, other: IdleTotal) {
        self.gaps += other.gaps;
        self.ns += other.ns;
    }
}

/// The steps, or stretches between steps, in which one finding's culprits caused a long gap.
#[derive(Clone, Copy, Default)]
struct StalledRows {
    count: u64,
    /// When the latest began.
    latest: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Ledger {
    /// How many steps of the main loop these accounts cover.
    pub steps: u64,
    pub busy_ns: ByClass,
    /// The same time, by what ran and where.
    pub busy_by_owner: Recurring<Owner, u64, FxBuildHasher>,
    /// The busy time after which the GPU waited for a host that had not waited for it.
    pub busy_with_slack_ns: u64,
    /// Nearly all gaps are turnarounds, so those are counted apart, where it takes no search.
    turnarounds: IdleTotal,
    other_idle: BTreeMap<Reason, IdleTotal>,
    /// The part of that which a blind spot could explain. A gap is counted there if most of it could be.
    doubtful_idle: BTreeMap<Reason, ByDoubt<IdleTotal>>,
    /// The time before the first work that went into preparing data. It is no part of the span.
    pub prepared_in_lead_in_ns: u64,
    pub launch_pace: LaunchPace,
    stalled_rows: BTreeMap<GroupKey, StalledRows>,
    /// How many kernels, copies, memsets and graph runs have begun.
    pub operations: u64,
    /// How many of those were kernels or graph runs.
    pub kernels: u64,
    pub costs: FxHashMap<Culprit, Cost>,
    /// The stack samples that fell in each culprit's gaps.
    pub samples: FxHashMap<Culprit, Tally>,
    /// The longest comes first.
    pub longest_gaps: Vec<Gap>,
}

impl Ledger {
    pub fn sum<'a>(ledgers: impl IntoIterator<Item = &'a Ledger>) -> Ledger {
        let mut sum = Ledger::default();
        for ledger in ledgers {
            sum.merge(ledger);
        }
        sum
    }

    /// The idle time for each reason that has had a gap, in the order of the reasons.
    pub fn idle_by_reason(&self) -> BTreeMap<Reason, IdleTotal> {
        let mut by_reason = self.other_idle.clone();
        if self.turnarounds.gaps > 0 {
            by_reason.insert(Reason::Turnaround, self.turnarounds);
        }
        by_reason
    }

    pub fn idle(&self, cause: Cause) -> IdleTotal {
        let mut total = IdleTotal::default();
        for (reason, idle) in self.idle_by_reason() {
            if reason.cause() == cause {
                total.merge(idle);
            }
        }
        total
    }

    pub fn idle_ns(&self) -> u64 {
        let other_ns: u64 = self.other_idle.values().map(|idle| idle.ns).sum();
        self.turnarounds.ns + other_ns
    }

    pub fn total_busy_ns(&self) -> u64 {
        self.busy_ns.0.iter().sum()
    }

    /// All the time that these accounts cover.
    pub fn span_ns(&self) -> u64 {
        self.total_busy_ns() + self.idle_ns()
    }

    #[inline(always)]
    pub fn add_busy(&mut self, class: WorkClass, owner: Owner, ns: u64) {
        self.busy_ns[class] += ns;
        self.add_to_owner(owner, ns);
    }

    #[inline(always)]
    fn add_to_owner(&mut self, owner: Owner, ns: u64) {
        match self.busy_by_owner.get_mut(owner) {
            Some(total_ns) => *total_ns += ns,
            None => self.add_new_owner(owner, ns),
        }
    }

    #[cold]
    fn add_new_owner(&mut self, mut owner: Owner, ns: u64) {
        if self.busy_by_owner.len() >= MAX_OWNERS {
            owner.path = None;
        }
        *self.busy_by_owner.entry(owner) += ns;
    }

    /// Charges a gap to the culprits of its verdict. `row_begin` identifies the step or stretch that it is in, if any.
    pub fn charge(&mut self, gap: Gap, verdict: &Verdict, row_begin: Option<u64>) {
        // A large copy is counted as it begins, whether or not there is a gap.
        if let Some(culprit) = verdict.blocking_call
            && !culprit.problem.is_large_copy()
        {
            self.cost(culprit).occurrences += 1;
        }
        let mut unclaimed_certain_ns = gap.certain_ns;
        for blame in [verdict.blame, verdict.remainder].into_iter().flatten() {
            let cost = self.cost(blame.culprit);
            cost.recoverable_ns += blame.recoverable_ns;
            for doubt in Doubt::ALL {
                let certain_ns = blame.recoverable_ns.min(unclaimed_certain_ns[doubt]);
                unclaimed_certain_ns[doubt] -= certain_ns;
                cost.doubtful_ns[doubt] += blame.recoverable_ns - certain_ns;
            }
            cost.note_gap(gap);
            if blame.culprit.problem.is_counted_by_gaps() {
                cost.occurrences += 1;
            }
            if let Some(row_begin) = row_begin
                && blame.recoverable_ns >= LONG_GAP_NS
            {
                self.note_stall(&blame.culprit, row_begin);
            }
        }
    }

    /// The samples outside any blocking call are those of the verdict's remainder, if it has one.
    pub fn charge_samples(&mut self, samples: &GapSamples, verdict: &Verdict) {
        let parts = [
            (&samples.in_calls, verdict.blame),
            (&samples.outside_calls, verdict.remainder.or(verdict.blame)),
        ];
        for (hits, blame) in parts {
            let Some(blame) = blame else {
                continue;
            };
            for hit in hits {
                self.samples_of(blame.culprit).add(hit.sighting, hit.ns);
            }
        }
    }

    /// A culprit that found no room among the costs is counted without its call here too.
    fn samples_of(&mut self, mut culprit: Culprit) -> &mut Tally {
        if !self.costs.contains_key(&culprit) {
            culprit.call = CallSite::default();
        }
        self.samples.entry(culprit).or_default()
    }

    /// Notes that a culprit caused a long gap in the row that began at `row_begin`.
    fn note_stall(&mut self, culprit: &Culprit, row_begin: u64) {
        if self.stalled_rows.len() >= MAX_CULPRITS {
            return;
        }
        let rows = self.stalled_rows.entry(GroupKey::of(culprit)).or_default();
        if rows.latest != Some(row_begin) {
            rows.latest = Some(row_begin);
            rows.count += 1;
        }
    }

    pub fn stalled_rows(&self, key: &GroupKey) -> u64 {
        self.stalled_rows.get(key).map_or(0, |rows| rows.count)
    }

    pub fn cost(&mut self, mut culprit: Culprit) -> &mut Cost {
        if self.costs.len() >= MAX_CULPRITS && !self.costs.contains_key(&culprit) {
            culprit.call = CallSite::default();
        }
        self.costs.entry(culprit).or_default()
    }

    /// As [`add_gap`](Self::add_gap), but short enough to lie inside the loop over all work. Few turnarounds are kept,
    /// so `gap` is seldom called.
    #[inline(always)]
    pub fn add_turnaround(&mut self, ns: u64, gap: impl FnOnce() -> Gap) {
        self.turnarounds.merge(IdleTotal { gaps: 1, ns });
        if self.is_among_longest(ns) {
            self.keep_if_among_longest(gap());
        }
    }

    #[inline(never)]
    pub fn add_gap(&mut self, gap: Gap) {
        // No blind spot explains a turnaround.
        if gap.reason == Reason::Turnaround {
            return self.add_turnaround(gap.ns, || gap);
        }
        let idle = self.other_idle.entry(gap.reason).or_default();
        idle.merge(IdleTotal {
            gaps: 1,
            ns: gap.ns,
        });
        let doubtful = self.doubtful_idle.entry(gap.reason).or_default();
        for doubt in Doubt::ALL {
            doubtful[doubt].merge(IdleTotal {
                gaps: gap.is_mostly_doubtful(doubt).into(),
                ns: gap.ns - gap.certain_ns[doubt],
            });
        }
        self.keep_if_among_longest(gap);
    }

    /// Gives the idle time that a blind spot could explain a reason of its own, and charges no culprit with it.
    pub fn discount(&mut self, doubt: Doubt) {
        for (reason, doubtful) in std::mem::take(&mut self.doubtful_idle) {
            let doubtful = doubtful[doubt];
            let idle = self.other_idle.entry(reason).or_default();
            idle.gaps -= doubtful.gaps;
            idle.ns -= doubtful.ns;
            self.other_idle
                .entry(doubt.reason())
                .or_default()
                .merge(doubtful);
        }
        for gap in &mut self.longest_gaps {
            if gap.is_mostly_doubtful(doubt) {
                gap.reason = doubt.reason();
            }
        }

        // A kernel that seems to run alone may have company, and one that seems long may have been interrupted.
        self.costs
            .retain(|culprit, _| culprit.problem != Problem::SmallGrid);
        for cost in self.costs.values_mut() {
            cost.recoverable_ns -= std::mem::take(&mut cost.doubtful_ns)[doubt];
            if cost.longest_gap.is_mostly_doubtful(doubt) {
                cost.longest_gap = Gap::default();
            }
        }
    }

    pub fn idle_ns_for(&self, reason: Reason) -> u64 {
        match reason {
            Reason::Turnaround => self.turnarounds.ns,
            _ => self.other_idle.get(&reason).map_or(0, |idle| idle.ns),
        }
    }

    fn is_among_longest(&self, ns: u64) -> bool {
        let last_place = self.longest_gaps.get(LONGEST_GAPS - 1);
        last_place.is_none_or(|kept| kept.ns < ns)
    }

    #[inline(never)]
    fn keep_if_among_longest(&mut self, gap: Gap) {
        if !self.is_among_longest(gap.ns) {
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
        for (&owner, &ns) in other.busy_by_owner.iter() {
            self.add_to_owner(owner, ns);
        }
        self.turnarounds.merge(other.turnarounds);
        for (&reason, &idle) in &other.other_idle {
            self.other_idle.entry(reason).or_default().merge(idle);
        }
        for (&reason, doubtful) in &other.doubtful_idle {
            let sum = self.doubtful_idle.entry(reason).or_default();
            for doubt in Doubt::ALL {
                sum[doubt].merge(doubtful[doubt]);
            }
        }
        for (&key, rows) in &other.stalled_rows {
            self.stalled_rows.entry(key).or_default().count += rows.count;
        }
        self.launch_pace.merge(&other.launch_pace);
        self.busy_with_slack_ns += other.busy_with_slack_ns;
        self.prepared_in_lead_in_ns += other.prepared_in_lead_in_ns;
        self.steps += other.steps;
        self.operations += other.operations;
        self.kernels += other.kernels;
        for (&culprit, cost) in &other.costs {
            self.cost(culprit).merge(cost);
        }
        for (&culprit, samples) in &other.samples {
            self.samples_of(culprit).merge(samples);
        }
        for &gap in &other.longest_gaps {
            self.keep_if_among_longest(gap);
        }
    }
}
