//! Gathers the culprits that one change would cure, and finds the place where most of their cost falls.

use std::collections::BTreeMap;

use cuhost_threads::Tally;

use crate::host_code::SharedCause;
use crate::ledger::{Cost, Ledger};
use crate::paths::PathId;
use crate::places::{CallSite, NameId, Place, Places};
use crate::problem::{Culprit, Problem};

/// A range or line that holds this share of a finding is named without saying how much it holds.
const NEARLY_ALL: f64 = 0.8;

/// Culprits that have the same key would be cured by one change, so they share a finding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey {
    pub problem: Problem,
    kernel: Option<NameId>,
    place: Place,
    /// What samples have shown to be behind the gaps before several places.
    shared_cause: Option<SharedCause>,
}

impl GroupKey {
    /// The key of a problem that has one finding, wherever it occurs.
    pub fn of_problem(problem: Problem) -> GroupKey {
        GroupKey {
            problem,
            kernel: None,
            place: Place::default(),
            shared_cause: None,
        }
    }

    pub fn of(culprit: &Culprit) -> GroupKey {
        let mut key = GroupKey::of_problem(culprit.problem);
        match culprit.problem {
            // The change is to the kernel, wherever it is launched.
            Problem::SmallGrid => key.kernel = culprit.call.kernel,
            // The change is to one line, whichever ranges it runs in. Without lines, the ranges must tell.
            Problem::SyncInLoop
            | Problem::PageableCopy
            | Problem::SynchronousCopy
            | Problem::StreamDependency
            | Problem::PeriodicStall
            | Problem::HostGap => match culprit.call.place.line {
                Some(line) => key.place.line = Some(line),
                None => key.place.path = culprit.call.place.path.map(PathId::general),
            },
            // The change is to the program as a whole, such as using graphs or a memory pool.
            Problem::GcPause
            | Problem::ModuleLoadInLoop
            | Problem::AllocationInLoop
            | Problem::SlowDataloader
            | Problem::LaunchBound
            | Problem::BlockingLaunches
            | Problem::Recompilation
            | Problem::SlowStart
            | Problem::ShortGraphs => {}
        }
        key
    }

    /// Only a report can tell which numbers have turned out to be counters.
    fn without_counters(mut self, places: &Places) -> GroupKey {
        let path = self.place.path;
        self.place.path = path.map(|path| places.paths.without_counters(path));
        self
    }
}

/// Something with its part of a group's cost.
#[derive(Clone, Copy, Default)]
pub struct Weighted<T> {
    pub value: T,
    pub weight: u64,
}

/// Ranges that differ only by a counter, by their own names.
type RangesByName = BTreeMap<Option<NameId>, Weighted<Option<PathId>>>;

/// The culprits of one finding.
#[derive(Default)]
pub struct Group {
    pub cost: Cost,
    pub samples: Tally,
    /// In how many steps, or stretches between steps, it caused a long gap.
    pub stalled_rows: u64,
    calls: Vec<Weighted<CallSite>>,
    weight: u64,
}

impl Group {
    fn add(&mut self, call: CallSite, cost: &Cost) {
        // Time decides. The rest keeps a call that has cost no time from weighing nothing.
        let weight = cost.recoverable_ns + cost.occurrences + 1;
        self.cost.merge(cost);
        self.weight += weight;
        self.calls.push(Weighted {
            value: call,
            weight,
        });
    }

    pub fn merge(&mut self, other: Group) {
        self.cost.merge(&other.cost);
        self.samples.merge(&other.samples);
        self.stalled_rows = self.stalled_rows.max(other.stalled_rows);
        self.weight += other.weight;
        self.calls.extend(other.calls);
    }

    /// The function, kernel or line under which most of the cost falls.
    pub fn heaviest(&self, name_of: fn(&CallSite) -> Option<NameId>) -> Weighted<Option<NameId>> {
        let mut weights = BTreeMap::new();
        for call in &self.calls {
            *weights.entry(name_of(&call.value)).or_default() += call.weight;
        }
        let mut heaviest = Weighted::default();
        for (value, weight) in weights {
            if weight > heaviest.weight {
                heaviest = Weighted { value, weight };
            }
        }
        heaviest
    }

    pub fn lines(&self) -> impl Iterator<Item = NameId> {
        self.calls.iter().filter_map(|call| call.value.place.line)
    }

    /// The range to name. An outer range always holds the most and says the least, so this is the innermost one that
    /// holds four fifths as much. There is none if that is under a fifth of the whole.
    pub fn main_range(&self, places: &Places) -> Weighted<Option<PathId>> {
        let ranges = self.weighted_ranges(places);
        let most = ranges.iter().map(|range| range.weight).max().unwrap_or(0);
        let is_heavy = |range: &Weighted<_>| range.weight >= most - most / 5;
        let innermost = ranges.into_iter().rfind(is_heavy);
        let innermost = innermost.filter(|range| range.weight >= self.weight / 5);
        innermost.unwrap_or_default()
    }

    /// The ranges around the calls, outermost first. Those that differ only by a counter become their pattern, if together
    /// they hold nearly all of the weight and none of them does alone.
    fn weighted_ranges(&self, places: &Places) -> Vec<Weighted<Option<PathId>>> {
        let is_nearly_all = |weight: u64| weight as f64 >= self.weight as f64 * NEARLY_ALL;
        let mut ranges = Vec::new();
        for ((_, pattern), by_name) in self.ranges_by_depth_and_pattern(places) {
            let weight = by_name.values().map(|range| range.weight).sum();
            let has_main_name = by_name.values().any(|range| is_nearly_all(range.weight));
            if is_nearly_all(weight) && !has_main_name {
                let value = Some(pattern);
                ranges.push(Weighted { value, weight });
            } else {
                ranges.extend(by_name.into_values());
            }
        }
        ranges
    }

    fn ranges_by_depth_and_pattern(
        &self,
        places: &Places,
    ) -> BTreeMap<(usize, PathId), RangesByName> {
        let mut ranges = BTreeMap::<_, RangesByName>::new();
        for call in &self.calls {
            let around = Vec::from_iter(places.outwards(call.value.place.path));
            for (depth, path) in around.into_iter().rev().enumerate() {
                if places.wraps_whole_step(path) {
                    continue;
                }
                let pattern = places.paths.without_counters(path);
                let by_name = ranges.entry((depth, pattern)).or_default();
                let range = by_name.entry(places.paths.link(path).name).or_default();
                range.value = Some(path);
                range.weight += call.weight;
            }
        }
        ranges
    }

    /// Such as "40% of it ", for a place that holds only part of the cost.
    pub fn qualifier(&self, weight: u64) -> String {
        qualifier(weight as f64 / self.weight as f64)
    }
}

pub fn qualifier(share: f64) -> String {
    if share >= NEARLY_ALL {
        String::new()
    } else {
        format!("{:.0}% of it ", share * 100.0)
    }
}

pub fn groups_of(ledger: &Ledger, places: &Places) -> BTreeMap<GroupKey, Group> {
    let mut groups = BTreeMap::<GroupKey, Group>::new();
    for (culprit, cost) in ledger.costs.iter() {
        let key = GroupKey::of(culprit).without_counters(places);
        let group = groups.entry(key).or_default();
        group.add(culprit.call, cost);
        if let Some(samples) = ledger.samples.get(culprit) {
            group.samples.merge(samples);
        }
    }
    for (key, rows) in ledger.stalled_rows() {
        if let Some(group) = groups.get_mut(&key.without_counters(places)) {
            // One step may have stalled under several of these keys, so their counts don't add up.
            group.stalled_rows = group.stalled_rows.max(rows);
        }
    }

    // The place of a host's gap is only that of the next call. One function may delay several calls.
    let mut by_cause = BTreeMap::<GroupKey, Group>::new();
    for (mut key, group) in groups {
        if key.problem == Problem::HostGap
            && let Some(cause) = SharedCause::of(&group.samples)
        {
            key = GroupKey::of_problem(key.problem);
            key.shared_cause = Some(cause);
        }
        by_cause.entry(key).or_default().merge(group);
    }
    by_cause
}
