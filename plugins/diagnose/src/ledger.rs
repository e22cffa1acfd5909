//! The accounts of a GPU's time: what it was busy with, why it was idle, and what each culprit cost.

use std::collections::BTreeMap;

use cuhost_sdk::Recurring;
use cuhost_threads::Tally;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::doubt::{ByDoubt, Doubt};
use crate::gap::{Blame, Gap, LONG_GAP_NS, Verdict};
use crate::gap_samples::GapSamples;
use crate::groups::GroupKey;
use crate::idle::IdleTime;
use crate::launch_pace::LaunchPace;
use crate::paths::PathId;
use crate::places::CallSite;
use crate::problem::{Culprit, Problem};
use crate::work::{ByClass, Owner, WorkClass};

/// Further owners of busy time are counted without their ranges.
const MAX_OWNERS: usize = 1 << 17;

/// Further culprits are counted without the counters of their ranges, which would make new ones in every step.
const MAX_EXACT_CULPRITS: usize = MAX_CULPRITS * 3 / 4;

/// Further culprits are counted under their problem, without their call.
const MAX_CULPRITS: usize = 4096;

/// How many of the longest gaps are kept.
pub const LONGEST_GAPS: usize = 5;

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
    #[inline(always)]
    pub fn note_gap(&mut self, gap: Gap) {
        if (gap.ns, gap.start) > (self.longest_gap.ns, self.longest_gap.start) {
            self.longest_gap = gap;
        }
    }

    /// A gap can have two blames, which share the part of it that no blind spot could explain. This one takes what it can
    /// of that from `unclaimed_certain_ns`, and the rest of its time is doubtful.
    #[inline(always)]
    fn charge(&mut self, gap: Gap, blame: Blame, unclaimed_certain_ns: &mut ByDoubt<u64>) {
        self.recoverable_ns += blame.recoverable_ns;
        for doubt in Doubt::ALL {
            let certain_ns = blame.recoverable_ns.min(unclaimed_certain_ns[doubt]);
            unclaimed_certain_ns[doubt] -= certain_ns;
            self.doubtful_ns[doubt] += blame.recoverable_ns - certain_ns;
        }
        self.note_gap(gap);
        if blame.culprit.problem.is_counted_by_gaps() {
            self.occurrences += 1;
        }
    }

    /// What is left without the time that a blind spot could explain.
    fn discounted(mut self, doubt: Doubt) -> Cost {
        self.recoverable_ns -= std::mem::take(&mut self.doubtful_ns)[doubt];
        if self.longest_gap.is_mostly_doubtful(doubt) {
            self.longest_gap = Gap::default();
        }
        self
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
    pub idle: IdleTime,
    /// The time before the first work that went into preparing data. It is no part of the span.
    pub prepared_in_lead_in_ns: u64,
    pub launch_pace: LaunchPace,
    stalled_rows: BTreeMap<GroupKey, StalledRows>,
    /// How many kernels, copies, memsets and graph runs have begun.
    pub operations: u64,
    /// How many of those were kernels or graph runs.
    pub kernels: u64,
    pub costs: Recurring<Culprit, Cost, FxBuildHasher>,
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

    pub fn total_busy_ns(&self) -> u64 {
        self.busy_ns.0.iter().sum()
    }

    /// All the time that these accounts cover.
    pub fn span_ns(&self) -> u64 {
        self.total_busy_ns() + self.idle.ns()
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

    /// Charges a gap to the culprits of its verdict.
    #[inline(always)]
    pub fn charge(&mut self, gap: Gap, verdict: &Verdict) {
        // A large copy is counted as it begins, whether or not there is a gap.
        if let Some(culprit) = verdict.blocking_call
            && !culprit.problem.is_large_copy()
        {
            self.cost(culprit).occurrences += 1;
        }
        let mut unclaimed_certain_ns = gap.certain_ns;
        // A loop over the two would copy them through memory for every gap.
        if let Some(blame) = verdict.blame {
            self.cost(blame.culprit)
                .charge(gap, blame, &mut unclaimed_certain_ns);
        }
        if let Some(blame) = verdict.remainder {
            self.cost(blame.culprit)
                .charge(gap, blame, &mut unclaimed_certain_ns);
        }
    }

    /// The samples outside any blocking call are those of the verdict's remainder, if it has one.
    #[inline(never)]
    pub fn charge_samples(&mut self, samples: &GapSamples, verdict: Verdict) {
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

    fn samples_of(&mut self, culprit: Culprit) -> &mut Tally {
        let culprit = self.as_counted(culprit);
        self.samples.entry(culprit).or_default()
    }

    /// Notes the culprits that a verdict blames for much time, in the step or stretch that began at `row_begin`.
    #[inline(never)]
    pub fn note_stalls(&mut self, verdict: Verdict, row_begin: u64) {
        for blame in [verdict.blame, verdict.remainder].into_iter().flatten() {
            if blame.recoverable_ns < LONG_GAP_NS || self.stalled_rows.len() >= MAX_CULPRITS {
                continue;
            }
            let key = GroupKey::of(&blame.culprit);
            let rows = self.stalled_rows.entry(key).or_default();
            if rows.latest != Some(row_begin) {
                rows.latest = Some(row_begin);
                rows.count += 1;
            }
        }
    }

    /// For a problem that has one finding, wherever it occurs.
    pub fn stalled_rows_of(&self, problem: Problem) -> u64 {
        let rows = self.stalled_rows.get(&GroupKey::of_problem(problem));
        rows.map_or(0, |rows| rows.count)
    }

    pub fn stalled_rows(&self) -> impl Iterator<Item = (GroupKey, u64)> {
        self.stalled_rows
            .iter()
            .map(|(&key, rows)| (key, rows.count))
    }

    #[inline(always)]
    pub fn cost(&mut self, mut culprit: Culprit) -> &mut Cost {
        if self.costs.len() >= MAX_EXACT_CULPRITS {
            culprit = self.as_counted(culprit);
        }
        self.costs.entry(culprit)
    }

    /// The most exact form of a culprit that has found room among the costs, or still can.
    #[inline(never)]
    fn as_counted(&mut self, mut culprit: Culprit) -> Culprit {
        if self.costs.get_mut(culprit).is_some() {
            return culprit;
        }
        let path = &mut culprit.call.place.path;
        *path = path.map(PathId::general);
        if self.costs.len() >= MAX_CULPRITS && self.costs.get_mut(culprit).is_none() {
            culprit.call = CallSite::default();
        }
        culprit
    }

    /// As [`add_gap`](Self::add_gap), but the gap is made only if it is kept.
    #[inline(always)]
    pub fn add_turnaround(&mut self, ns: u64, gap: impl FnOnce() -> Gap) {
        self.idle.add_turnaround(ns);
        self.keep_if_among_longest(ns, gap);
    }

    #[inline(always)]
    pub fn add_gap(&mut self, gap: Gap) {
        self.idle.add(&gap);
        self.keep_if_among_longest(gap.ns, || gap);
    }

    /// Gives the idle time that a blind spot could explain a reason of its own, and charges no culprit with it.
    pub fn discount(&mut self, doubt: Doubt) {
        self.idle.discount(doubt);
        for gap in &mut self.longest_gaps {
            if gap.is_mostly_doubtful(doubt) {
                gap.reason = doubt.reason();
            }
        }

        for (&culprit, cost) in std::mem::take(&mut self.costs).iter() {
            // A kernel that seems to run alone may have company, and one that seems long may have been interrupted.
            if culprit.problem != Problem::SmallGrid {
                *self.costs.entry(culprit) = cost.discounted(doubt);
            }
        }
    }

    /// Few gaps are kept, so `gap` is seldom called.
    #[inline(always)]
    fn keep_if_among_longest(&mut self, ns: u64, gap: impl FnOnce() -> Gap) {
        let last_place = self.longest_gaps.get(LONGEST_GAPS - 1);
        if last_place.is_none_or(|kept| kept.ns < ns) {
            self.keep_among_longest(gap());
        }
    }

    #[inline(never)]
    fn keep_among_longest(&mut self, gap: Gap) {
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
        self.idle.merge(&other.idle);
        for (&key, rows) in &other.stalled_rows {
            self.stalled_rows.entry(key).or_default().count += rows.count;
        }
        self.launch_pace.merge(&other.launch_pace);
        self.busy_with_slack_ns += other.busy_with_slack_ns;
        self.prepared_in_lead_in_ns += other.prepared_in_lead_in_ns;
        self.steps += other.steps;
        self.operations += other.operations;
        self.kernels += other.kernels;
        for (&culprit, cost) in other.costs.iter() {
            self.cost(culprit).merge(cost);
        }
        for (&culprit, samples) in &other.samples {
            self.samples_of(culprit).merge(samples);
        }
        for &gap in &other.longest_gaps {
            self.keep_if_among_longest(gap.ns, || gap);
        }
    }
}
