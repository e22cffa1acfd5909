//! Tells what is wrong with a kernel, by its counters where it has them, and else by its samples.
//!
//! Each test needs both the symptom and a sign that it costs time. The thresholds lie between the
//! planted kernels of `examples/planted/kernels.cu` and `textbook.cu`, and the healthy ones beside them.

mod coalescing;
mod doubles;

use cuhost_sdk::events::GpuOperation as Op;
use cuhost_sdk::prelude::*;

use crate::bound::{self, Bound, DOUBLES, SATURATED, SHARED};
use crate::counters::{Counters, metric};
use crate::occupancy::{Limit, WARP_THREADS};
use crate::samples::{KernelSamples, Tally};
use crate::subject::Subject;

/// No cure is taken to save more of a kernel's time than this.
const MOST_SAVED: f64 = 0.9;
/// The share of a peak that a healthy kernel reaches.
const ACHIEVABLE: f64 = 0.85;
/// A kernel that issues this often is not held up by memory.
const BUSY_ISSUING: f64 = 0.5;

const LOCAL: [Op; 2] = [Op::LOCAL_LOAD, Op::LOCAL_STORE];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ContendedAtomics,
    Spills,
    AccidentalFp64,
    BankConflicts,
    UncoalescedLoads,
    UncoalescedStores,
    Divergence,
    LowOccupancy,
}

pub struct Fact {
    pub name: &'static str,
    pub value: f64,
    pub unit: Unit,
}

pub struct Problem {
    pub kind: Kind,
    /// The share of the kernel's time that the cure would save.
    pub saved_share: f64,
    pub facts: Vec<Fact>,
}

impl Kind {
    /// How much a line is to blame. Where a unit's queue is full, warps wait at whichever instruction
    /// next needs that unit. The line to blame is then the one that uses it most, not the one that waits most.
    pub fn blame(self, line: &Tally) -> f64 {
        match self {
            Kind::ContendedAtomics => line.spent_on(&[Op::GLOBAL_ATOMIC, Op::SHARED_ATOMIC]),
            Kind::UncoalescedLoads => line.spent_on(&[Op::GLOBAL_LOAD]),
            Kind::UncoalescedStores => line.spent_on(&[Op::GLOBAL_STORE]),
            Kind::Spills => line.issues_of(&LOCAL),
            Kind::AccidentalFp64 => line.issues_of(&DOUBLES),
            Kind::BankConflicts => line.issues_of(&SHARED),
            Kind::Divergence | Kind::LowOccupancy => 0.0,
        }
    }

    /// What bounds a kernel that has it, where that says more than the busiest unit does.
    pub fn bound(self) -> Option<&'static str> {
        match self {
            Kind::ContendedAtomics => Some("atomics"),
            Kind::Spills => Some("local memory"),
            Kind::UncoalescedLoads | Kind::UncoalescedStores => Some("memory (uncoalesced)"),
            Kind::LowOccupancy => Some("latency (low occupancy)"),
            Kind::AccidentalFp64 => Some("FP64"),
            Kind::BankConflicts | Kind::Divergence => None,
        }
    }

    fn saving(self, share: f64) -> Problem {
        Problem {
            kind: self,
            saved_share: share.clamp(0.0, MOST_SAVED),
            facts: Vec::new(),
        }
    }
}

impl Problem {
    /// A kernel gets one at most. The earlier ones can cause the symptoms of the later.
    pub fn of(subject: &Subject) -> Option<Problem> {
        let found = match (subject.counters, subject.sound_samples()) {
            (Some(counters), _) => by_counters(subject, counters),
            (None, Some(samples)) if samples.has_operations() => by_samples(subject, samples),
            _ => None,
        };
        found.or_else(|| low_occupancy(subject))
    }

    fn with(mut self, name: &'static str, value: f64, unit: Unit) -> Problem {
        self.facts.push(Fact { name, value, unit });
        self
    }
}

fn by_counters(subject: &Subject, counters: &Counters) -> Option<Problem> {
    let issue = counters.share(metric::ISSUE)?;
    // What would be left if only the instructions had to be issued.
    let headroom = 1.0 - issue / ACHIEVABLE;
    let share = |metric| counters.share(metric).unwrap_or(0.0);

    let busiest_slice = share(metric::BUSIEST_ATOMICS);
    let imbalance = busiest_slice / share(metric::MEAN_ATOMICS);
    if busiest_slice >= 0.2 && imbalance >= 8.0 && issue < BUSY_ISSUING {
        let problem = Kind::ContendedAtomics.saving(headroom);
        return Some(problem.with("busiest_l2_slice_over_mean", imbalance, Unit::None));
    }

    let local_loads = counters.get(metric::LOCAL_LOADS).unwrap_or(0.0);
    let local_share = local_loads / (local_loads + counters.get(metric::LOADS).unwrap_or(0.0));
    if local_share >= 0.4 && issue < BUSY_ISSUING {
        let problem = Kind::Spills.saving(local_share.min(headroom));
        return Some(problem.with("loads_from_local_memory", local_share, Unit::Ratio));
    }

    if let Some(problem) = doubles::by_counters(subject, counters, headroom) {
        return Some(problem);
    }

    let wasted = counters.ratio(metric::CONFLICTS, metric::SHARED_TURNS);
    if let Some(wasted) = wasted.filter(|&wasted| wasted >= 0.4 && share(metric::L1) >= 0.5) {
        let problem = Kind::BankConflicts.saving(wasted.min(headroom));
        let ways = 1.0 / (1.0 - wasted).max(1.0 / WARP_THREADS as f64);
        return Some(problem.with("turns_per_access", ways, Unit::None));
    }

    if issue < BUSY_ISSUING {
        return coalescing::by_counters(subject, counters, headroom);
    }

    let active = counters.get(metric::ACTIVE_THREADS)?;
    let threads = subject
        .shape
        .map_or(WARP_THREADS, |shape| shape.demand.threads);
    let active_share = active / threads.min(WARP_THREADS) as f64;
    let problem = Kind::Divergence.saving(1.0 - active_share);
    (active_share <= 0.5).then(|| problem.with("active_threads_per_warp", active, Unit::None))
}

fn by_samples(subject: &Subject, samples: &KernelSamples) -> Option<Problem> {
    let headroom = 1.0 - samples.issue_share() / ACHIEVABLE;
    let spent_on = |kind: Kind, operations: &[Op], least: f64| {
        let share = samples.all.share_on(operations);
        let problem = kind.saving(share.min(headroom));
        (share >= least).then(|| problem.with("share_of_samples", share, Unit::Ratio))
    };

    // Scattered atomics take a few thousand cycles in global memory, and some tens in shared.
    for (atomics, contended_cycles) in [
        ([Op::GLOBAL_ATOMIC], 10_000.0),
        ([Op::SHARED_ATOMIC], 500.0),
    ] {
        if let Some(problem) = spent_on(Kind::ContendedAtomics, &atomics, 0.3)
            && samples.cycles_for_each(&atomics) >= contended_cycles
        {
            // Loads queue behind the atomics, so their waits go too.
            let saved_share = headroom.min(MOST_SAVED);
            return Some(Problem {
                saved_share,
                ..problem
            });
        }
    }
    if let Some(problem) = spent_on(Kind::Spills, &LOCAL, 0.2) {
        return Some(problem);
    }
    if let Some(problem) = doubles::by_samples(subject, samples) {
        return Some(problem);
    }
    // Warps queue for shared memory, although it does few accesses.
    let cycles_for_a_turn = 1.0 / bound::turns_per_cycle(samples, &SHARED);
    if let Some(problem) = spent_on(Kind::BankConflicts, &SHARED, 0.3)
        && samples.cycles_for_each(&SHARED) >= 100.0
        && cycles_for_a_turn >= 3.0
    {
        let ways = cycles_for_a_turn.min(WARP_THREADS as f64);
        return Some(problem.with("turns_per_access", ways, Unit::None));
    }
    coalescing::by_samples(subject, samples)
}

fn low_occupancy(subject: &Subject) -> Option<Problem> {
    /// With no measurement, only this few warps are sure to be too few: one for each scheduler.
    const SURELY_TOO_FEW_WARPS: u64 = 4;

    // With one wave the grid is the limit, which `diagnose` reports.
    let occupancy = subject.occupancy?;
    if occupancy.share > 0.25 || occupancy.waves <= 1.0 || occupancy.limit == Limit::Nothing {
        return None;
    }
    // More warps help up to about half of the most.
    let by_warps = 1.0 - 2.0 * occupancy.share;
    let saved_share = match Bound::of(subject) {
        Some(bound) if bound.name.ends_with("latency") && !uses_tensor_cores(subject) => {
            by_warps.min(1.0 - bound.share? / SATURATED)
        }
        None if subject.is_own && occupancy.warps <= SURELY_TOO_FEW_WARPS => by_warps,
        _ => return None,
    };
    let problem = Kind::LowOccupancy.saving(saved_share);
    let problem = problem.with("occupancy", occupancy.share, Unit::Ratio);
    Some(problem.with("warps_per_sm", occupancy.warps as f64, Unit::Count))
}

/// Such kernels trade warps for large tiles on purpose.
fn uses_tensor_cores(subject: &Subject) -> bool {
    let busy = subject
        .counters
        .and_then(|counters| counters.share(metric::TENSOR));
    let issued = subject
        .samples
        .map(|samples| samples.issued(&[Op::TENSOR]).samples);
    busy.is_some_and(|share| share >= 0.05) || issued.is_some_and(|samples| samples > 0.0)
}
