//! What the host's step finder says about a process: which step and phase each moment belongs to.

use std::collections::VecDeque;

use cuhost_sdk::events::{self, Step};

/// Work is handled in order of time, so only the latest rows are ever looked up.
const RECENT_ROWS: usize = 16;

/// A part of a run that has a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    StartUp,
    /// Compilation and autotuning before the first steady step. Every compiled program pays this.
    Compilation,
    Steady,
    Outlier,
    /// Compilation after the first steady step.
    Recompilation,
    Teardown,
    /// Steps that cuhost held up to look inside kernels.
    Measuring,
}

impl Phase {
    pub const ALL: [Phase; 7] = [
        Self::StartUp,
        Self::Compilation,
        Self::Steady,
        Self::Outlier,
        Self::Recompilation,
        Self::Teardown,
        Self::Measuring,
    ];

    /// `is_in_loop` says whether a steady step has come before.
    pub fn of(phase: events::Phase, is_in_loop: bool) -> Phase {
        match phase {
            // A step that cuhost has slowed says no more of the program than one that warms up.
            events::Phase::START_UP | events::Phase::SLOWED => Phase::StartUp,
            events::Phase::COMPILATION if is_in_loop => Phase::Recompilation,
            events::Phase::COMPILATION => Phase::Compilation,
            events::Phase::STEADY => Phase::Steady,
            events::Phase::TEARDOWN => Phase::Teardown,
            events::Phase::MEASURING => Phase::Measuring,
            // A phase that is newer than this plugin is at least not steady.
            _ => Phase::Outlier,
        }
    }

    /// Whether it interrupts the steady steps.
    pub fn is_irregular(self) -> bool {
        matches!(self, Phase::Outlier | Phase::Recompilation)
    }

    pub fn is_before_loop(self) -> bool {
        matches!(self, Phase::StartUp | Phase::Compilation)
    }
}

/// A step, or a stretch before, between or after the steps. It lasts until the next row begins.
#[derive(Clone, Copy)]
pub struct StepRow {
    pub process: u64,
    /// When both the host and the GPU were done with the row before.
    pub begin: u64,
    pub ns: u64,
    pub phase: Phase,
    pub loop_number: Option<u32>,
}

impl StepRow {
    pub fn new(step: Step, phase: Phase) -> StepRow {
        StepRow {
            process: step.process(),
            begin: step.finished().saturating_sub(step.duration()),
            ns: step.duration(),
            phase,
            loop_number: step.loop_number(),
        }
    }
}

/// The latest rows of one process.
#[derive(Default)]
pub struct RecentSteps {
    rows: VecDeque<StepRow>,
    /// The last of those, which nearly every moment lies in.
    latest: Option<StepRow>,
    /// The loop that the latest steady step was a turn of.
    main_loop: Option<u32>,
    /// How long that step is.
    steady_ns: u64,
    steady_rows: u64,
}

impl RecentSteps {
    /// Rows must come in order.
    pub fn add(&mut self, row: StepRow) {
        if row.phase == Phase::Steady {
            self.main_loop = row.loop_number;
            self.steady_ns = row.ns;
            self.steady_rows += 1;
        }
        if self.rows.len() == RECENT_ROWS {
            self.rows.pop_front();
        }
        self.rows.push_back(row);
        self.latest = Some(row);
    }

    pub fn main_loop(&self) -> Option<u32> {
        self.main_loop
    }

    pub fn latest_steady_ns(&self) -> u64 {
        self.steady_ns
    }

    /// How many steady steps have begun, on any GPU.
    pub fn steady_rows(&self) -> u64 {
        self.steady_rows
    }

    /// The phase of a recent moment.
    #[inline(always)]
    pub fn phase_at(&self, time: u64) -> Option<Phase> {
        match &self.latest {
            Some(latest) if latest.begin <= time => Some(latest.phase),
            _ => Some(self.at(time)?.phase),
        }
    }

    /// The row that a recent moment lies in.
    #[inline(never)]
    pub fn at(&self, time: u64) -> Option<&StepRow> {
        let begun = self.rows.iter().rfind(|row| row.begin <= time);
        begun.or(self.rows.front())
    }
}
