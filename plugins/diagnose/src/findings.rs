//! Turns the culprits of steady state into findings, with one finding for each change that the user could make.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cuhost_sdk::Finding;
use cuhost_sdk::prelude::*;

use crate::blame::LONG_GAP_NS;
use crate::ledger::{Cost, Ledger};
use crate::places::{CallSite, NameId, PathId, Place, Places};
use crate::problem::{Culprit, Problem};
use crate::wording;
use crate::work::WorkClass;

/// Fewer occurrences are not a loop.
const FEWEST_IN_LOOP: u64 = 5;
const MAX_FINDINGS_PER_PROBLEM: usize = 3;

/// A range or line that holds this share of a finding is named without saying how much it holds.
const NEARLY_ALL: f64 = 0.8;

/// Culprits that have the same key would be cured by one change, so they share a finding.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    problem: Problem,
    kernel: Option<NameId>,
    place: Place,
}

impl GroupKey {
    fn of(culprit: &Culprit) -> GroupKey {
        let mut key = GroupKey {
            problem: culprit.problem,
            kernel: None,
            place: Place::default(),
        };
        match culprit.problem {
            // The change is to the kernel, wherever it is launched.
            Problem::SmallGrid => key.kernel = culprit.call.kernel,
            // The change is to one line, whichever ranges it runs in. Without lines, the ranges must tell.
            Problem::SyncInLoop
            | Problem::PageableCopy
            | Problem::SynchronousCopy
            | Problem::StreamDependency
            | Problem::HostGap => match culprit.call.place.line {
                Some(line) => key.place.line = Some(line),
                None => key.place.path = culprit.call.place.path,
            },
            // The change is to the program as a whole, such as using graphs or a memory pool.
            Problem::GcPause
            | Problem::ModuleLoadInLoop
            | Problem::AllocationInLoop
            | Problem::SlowDataloader
            | Problem::LaunchBound
            | Problem::ShortGraphs => {}
        }
        key
    }
}

/// Something with its part of a group's cost.
#[derive(Clone, Copy, Default)]
struct Weighted<T> {
    value: T,
    weight: u64,
}

/// The culprits of one finding.
#[derive(Default)]
struct Group {
    cost: Cost,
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

    /// The function, kernel or line under which most of the cost falls.
    fn heaviest(&self, name_of: fn(&CallSite) -> Option<NameId>) -> Weighted<Option<NameId>> {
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

    /// The range to name. An outer range always holds the most and says the least, so this is the innermost one that
    /// holds four fifths as much. There is none if that is under a fifth of the whole.
    fn main_range(&self, places: &Places) -> Weighted<Option<PathId>> {
        let mut weights = BTreeMap::<PathId, u64>::new();
        for call in &self.calls {
            for path in places.outwards(call.value.place.path) {
                *weights.entry(path).or_default() += call.weight;
            }
        }
        let most = weights.values().copied().max().unwrap_or(0);
        // Inner paths have the larger ids.
        let innermost = weights
            .into_iter()
            .rfind(|&(_, weight)| weight >= most - most / 5);
        match innermost {
            Some((path, weight)) if weight >= self.weight / 5 => Weighted {
                value: Some(path),
                weight,
            },
            _ => Weighted::default(),
        }
    }

    /// Such as "40% of it ", for a place that holds only part of the cost.
    fn qualifier(&self, weight: u64) -> String {
        let share = weight as f64 / self.weight as f64;
        if share >= NEARLY_ALL {
            String::new()
        } else {
            format!("{:.0}% of it ", share * 100.0)
        }
    }
}

pub struct Findings<'a> {
    pub places: &'a Places,
    /// The steady state of all GPUs together.
    pub steady: &'a Ledger,
    pub multiprocessors: u32,
    /// The share of steady-state time from which a problem is a warning.
    pub min_share: f64,
}

impl Findings<'_> {
    /// Adds the findings, with the one that would win the most time first.
    pub fn add_to(&self, report: &mut Report) {
        let mut groups = BTreeMap::<GroupKey, Group>::new();
        for (culprit, cost) in &self.steady.costs {
            let group = groups.entry(GroupKey::of(culprit)).or_default();
            group.add(culprit.call, cost);
        }
        let mut groups = Vec::from_iter(groups);
        groups
            .sort_by_key(|(_, group)| Reverse((group.cost.recoverable_ns, group.cost.occurrences)));

        let mut findings_by_problem = BTreeMap::<Problem, usize>::new();
        for (key, group) in groups {
            let Some(severity) = self.severity(key.problem, &group.cost) else {
                continue;
            };
            let count = findings_by_problem.entry(key.problem).or_default();
            if *count < MAX_FINDINGS_PER_PROBLEM {
                *count += 1;
                self.add_finding(report, severity, key.problem, &group);
            }
        }
    }

    fn share(&self, cost: &Cost) -> f64 {
        cost.recoverable_ns as f64 / self.steady.span_ns().max(1) as f64
    }

    /// Returns none for a problem that is not worth the user's attention.
    fn severity(&self, problem: Problem, cost: &Cost) -> Option<Severity> {
        let is_costly = self.share(cost) >= self.min_share;
        let repeats = cost.occurrences >= FEWEST_IN_LOOP;
        let once_is_enough = matches!(
            problem,
            Problem::HostGap | Problem::GcPause | Problem::SlowDataloader
        );
        if is_costly && (repeats || once_is_enough) {
            Some(Severity::Warning)
        } else if problem == Problem::SyncInLoop && repeats {
            // A sync costs little while the host is the bottleneck, but it bars graphs and bites once that is cured.
            Some(Severity::Info)
        } else {
            None
        }
    }

    fn add_finding(
        &self,
        report: &mut Report,
        severity: Severity,
        problem: Problem,
        group: &Group,
    ) {
        let wording = wording::of(problem);
        let main_range = group.main_range(self.places);
        let main_line = group.heaviest(|call| call.place.line);
        let range = self.places.range_name(main_range.value);
        let line = self.places.functions_and_lines.text(main_line.value);

        let mut text = wording.claim.to_string();
        if let Some(range) = range {
            text += &format!(", {}in `{range}`", group.qualifier(main_range.weight));
        }
        if let Some(line) = line {
            text += &format!(", {}at {line}", group.qualifier(main_line.weight));
        }
        text.push('.');

        let cost = &group.cost;
        let finding = report.finding(severity, wording.code, text);
        finding.evidence("recoverable_ns", cost.recoverable_ns, Unit::Nanoseconds);
        finding.evidence("share", self.share(cost), Unit::Ratio);
        finding.evidence("occurrences", cost.occurrences, Unit::Count);
        finding.evidence("range", range, Unit::None);
        finding.evidence("line", line, Unit::None);
        self.add_evidence_of_problem(finding, problem, group);

        // Launch overhead is spread over many gaps, so its longest one says nothing.
        let gap = &cost.longest_gap;
        if gap.ns >= LONG_GAP_NS && !problem.is_launch_overhead() {
            finding.evidence("longest_gap_ns", gap.ns, Unit::Nanoseconds);
            finding.evidence("before", self.places.describe(&gap.before), Unit::None);
            finding.evidence("after", self.places.describe(&gap.after), Unit::None);
        }
        finding.evidence("remedy", wording.remedy, Unit::None);
    }

    fn add_evidence_of_problem(&self, finding: &mut Finding, problem: Problem, group: &Group) {
        let cost = &group.cost;
        let kernel = group.heaviest(|call| call.kernel).value;
        let kernel = self.places.kernels.text(kernel);
        let function = group.heaviest(|call| call.function).value;
        let function = self.places.functions_and_lines.text(function);

        match problem {
            Problem::SmallGrid => {
                finding.evidence("kernel", kernel, Unit::None);
                finding.evidence("blocks", cost.most_blocks, Unit::Count);
                finding.evidence("multiprocessors", self.multiprocessors, Unit::Count);
            }
            Problem::LaunchBound | Problem::ShortGraphs => {
                let mean_wait_ns = cost.recoverable_ns / cost.occurrences.max(1);
                let compute_ns = self.steady.busy_ns[WorkClass::Compute];
                let mean_kernel_ns = compute_ns / self.steady.kernels.max(1);
                finding.evidence("mean_wait_ns", mean_wait_ns, Unit::Nanoseconds);
                finding.evidence("mean_kernel_ns", mean_kernel_ns, Unit::Nanoseconds);
            }
            Problem::PageableCopy | Problem::SynchronousCopy => {
                finding.evidence("call", function, Unit::None);
                finding.evidence("bytes", cost.bytes, Unit::Bytes);
            }
            Problem::StreamDependency => {
                finding.evidence("kernel", kernel, Unit::None);
            }
            Problem::GcPause
            | Problem::ModuleLoadInLoop
            | Problem::AllocationInLoop
            | Problem::SlowDataloader
            | Problem::SyncInLoop => {
                finding.evidence("call", function, Unit::None);
            }
            Problem::HostGap => {}
        }
    }
}
