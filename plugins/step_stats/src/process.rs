//! What one process's `step` rows add up to.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};

use cuhost_sdk::events::{Phase, Step};
use cuhost_sdk::prelude::*;

use crate::cycle::Cycle;
use crate::drift::Drift;

pub const MAX_OUTLIERS: usize = 10;
/// A process that runs for days may go through any number of loops.
pub const MAX_LOOPS: usize = 32;

/// The turns of one loop.
#[derive(Clone, Default)]
pub struct Turns {
    pub count: u64,
    pub steady: Durations,
    drift: Drift,
    pub cycle: Cycle,
    /// Turns of unusual length, and interludes.
    pub outliers: u64,
    pub outlier_turns: u64,
    pub outlier_ns: u64,
}

impl Turns {
    fn add_steady(&mut self, ns: u64) {
        self.steady.add(ns);
        self.drift.add(ns);
        self.cycle.add(ns);
    }

    pub fn drift_ns(&self) -> Option<f64> {
        Some(self.drift.stddev_ns(self.steady.stddev()?))
    }

    /// The time for each turn after warm-up, with whatever held the loop up.
    pub fn mean_ns(&self) -> Option<f64> {
        let turns = self.steady.count() + self.outlier_turns;
        let total_ns = self.steady.total().saturating_add(self.outlier_ns);
        (turns > 0).then(|| total_ns as f64 / turns as f64)
    }
}

/// The turn of an outer loop that is under way.
#[derive(Clone, Copy)]
struct OuterTurn {
    number: u64,
    began: u64,
    latest_end: u64,
    has_warm_up: bool,
}

#[derive(Default)]
pub struct Loop {
    pub found_by: String,
    pub turns: Turns,
    pub total_ns: u64,
    /// Whether it has been the main loop.
    is_numbered: bool,
    outer: Turns,
    outer_turn: Option<OuterTurn>,
}

impl Loop {
    fn importance(&self) -> impl Ord + use<> {
        (self.is_numbered, self.turns.steady.total())
    }

    /// The turns of the loop around it, if it has one.
    pub fn outer_turns(&self) -> Option<Turns> {
        let mut outer = self.outer.clone();
        let last = self.outer_turn?;
        add_outer_turn(&mut outer, last, last.latest_end);
        (outer.count > 1).then_some(outer)
    }

    /// Returns whether the turn counts as steady.
    fn add(&mut self, turn: Step) -> bool {
        let is_steady = match turn.number() {
            Some(_) => turn.phase() == Phase::STEADY,
            // A lesser loop's phase tells only where it lies in the run.
            None => self.turns.count > 0,
        };
        if is_steady {
            self.turns.add_steady(turn.duration());
        } else if turn.number().is_some() && turn.phase() == Phase::OUTLIER {
            self.turns.outlier_turns += 1;
        }
        self.turns.count += 1;
        self.total_ns = self.total_ns.saturating_add(turn.duration());
        self.is_numbered |= turn.number().is_some();
        if let Some(number) = turn.outer_number() {
            self.follow_outer_loop(number, turn);
        }
        is_steady
    }

    fn follow_outer_loop(&mut self, number: u64, turn: Step) {
        let began = turn.finished().saturating_sub(turn.duration());
        if let Some(ended) = self.outer_turn.take_if(|outer| outer.number != number) {
            add_outer_turn(&mut self.outer, ended, began);
        }
        let new = OuterTurn {
            number,
            began,
            latest_end: began,
            has_warm_up: false,
        };
        let outer = self.outer_turn.get_or_insert(new);
        outer.latest_end = turn.finished();
        outer.has_warm_up |= [Phase::START_UP, Phase::COMPILATION].contains(&turn.phase());
    }
}

fn add_outer_turn(turns: &mut Turns, turn: OuterTurn, end: u64) {
    turns.count += 1;
    if !turn.has_warm_up {
        turns.add_steady(end.saturating_sub(turn.began));
    }
}

#[derive(Clone, Copy, Default)]
pub struct PhaseTotals {
    pub stretches: u64,
    pub steps: u64,
    pub total_ns: u64,
}

impl AddAssign for PhaseTotals {
    fn add_assign(&mut self, other: PhaseTotals) {
        self.stretches += other.stretches;
        self.steps += other.steps;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
    }
}

/// A step of unusual length, or an interlude.
#[derive(Clone, Copy)]
pub struct Outlier {
    pub step: Option<u64>,
    pub after_step: Option<u64>,
    pub phase: Phase,
    pub start: u64,
    pub duration: u64,
}

#[derive(Default)]
pub struct ProcessSteps {
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub loops: BTreeMap<u32, Loop>,
    /// By the phase's number.
    pub phases: BTreeMap<u32, PhaseTotals>,
    /// The longest first.
    pub outliers: Vec<Outlier>,
    /// From its first CUDA call to the end of its last step.
    pub span: Range<u64>,
    latest_step: Option<u64>,
    /// The loop of that step.
    running: Option<u32>,
    is_warm: bool,
}

impl ProcessSteps {
    /// The loop whose steady steps have taken the most time, and its number.
    pub fn main_loop(&self) -> Option<(u32, &Loop)> {
        let loops = self.loops.iter().map(|(&number, found)| (number, found));
        loops.max_by_key(|(_, found)| found.importance())
    }

    /// Returns the number of the loop, where the row is one of its steady turns.
    pub fn add(&mut self, row: Step) -> Option<u32> {
        if self.phases.is_empty() {
            self.span.start = row.start();
        }
        if row.number().is_some() {
            self.span.end = row.finished();
        }
        *self.phases.entry(row.phase().0).or_default() += PhaseTotals {
            stretches: 1,
            steps: u64::from(row.number().is_some()),
            total_ns: row.duration(),
        };

        let steady_in = self.add_turn(row);
        self.is_warm |= row.phase() == Phase::STEADY;
        let recompiles = self.is_warm && row.phase() == Phase::COMPILATION;
        if row.phase() == Phase::OUTLIER || recompiles {
            self.add_outlier(row);
        }
        steady_in
    }

    fn add_turn(&mut self, row: Step) -> Option<u32> {
        let number = row.loop_number()?;
        if row.number().is_some() {
            self.latest_step = row.number();
            self.running = Some(number);
        }
        if self.loops.len() >= MAX_LOOPS && !self.loops.contains_key(&number) {
            let (&least, _) = self
                .loops
                .iter()
                .min_by_key(|(_, found)| found.importance())?;
            self.loops.remove(&least);
        }
        let turning = self.loops.entry(number).or_insert_with(|| Loop {
            found_by: row
                .found_by()
                .map(|text| text.to_string())
                .unwrap_or_default(),
            ..Loop::default()
        });
        let is_steady = turning.add(row);
        is_steady.then_some(number)
    }

    fn add_outlier(&mut self, row: Step) {
        let held_up = self.running.and_then(|number| self.loops.get_mut(&number));
        if let Some(held_up) = held_up.filter(|_| row.phase() == Phase::OUTLIER) {
            held_up.turns.outliers += 1;
            held_up.turns.outlier_ns = held_up.turns.outlier_ns.saturating_add(row.duration());
        }

        let place = self
            .outliers
            .partition_point(|longer| longer.duration >= row.duration());
        let outlier = Outlier {
            step: row.number(),
            after_step: self.latest_step.filter(|_| row.number().is_none()),
            phase: row.phase(),
            start: row.start(),
            duration: row.duration(),
        };
        self.outliers.insert(place, outlier);
        self.outliers.truncate(MAX_OUTLIERS);
    }
}
