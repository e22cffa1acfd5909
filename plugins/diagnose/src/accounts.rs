//! One GPU's ledgers, with one for each phase of the run.
//!
//! Where the host has found a loop, it labels all work with its step and phase. Work without a label goes to
//! [`Stretches`], which makes a rougher split of its own. That split is used only if no work had a label.

use crate::by_id::ById;
use crate::doubt::Doubt;
use crate::ledger::Ledger;
use crate::step_count::StepCount;
use crate::steps::{Phase, RecentSteps};
use crate::stretches::Stretches;
use crate::work::Work;

/// The ledgers of a run. One with no loop has only `steady` and `start_up`.
#[derive(Clone, Default)]
pub struct Phases {
    pub start_up: Ledger,
    pub compilation: Ledger,
    pub steady: Ledger,
    pub outlier: Ledger,
    pub recompilation: Ledger,
    pub teardown: Ledger,
    pub measuring: Ledger,
}

impl Phases {
    fn get_mut(&mut self, phase: Phase) -> &mut Ledger {
        match phase {
            Phase::StartUp => &mut self.start_up,
            Phase::Compilation => &mut self.compilation,
            Phase::Steady => &mut self.steady,
            Phase::Outlier => &mut self.outlier,
            Phase::Recompilation => &mut self.recompilation,
            Phase::Teardown => &mut self.teardown,
            Phase::Measuring => &mut self.measuring,
        }
    }

    pub fn merge(&mut self, other: &Phases) {
        self.start_up.merge(&other.start_up);
        self.compilation.merge(&other.compilation);
        self.steady.merge(&other.steady);
        self.outlier.merge(&other.outlier);
        self.recompilation.merge(&other.recompilation);
        self.teardown.merge(&other.teardown);
        self.measuring.merge(&other.measuring);
    }

    /// Applies [`Ledger::discount`] to each phase.
    pub fn discount(&mut self, doubt: Doubt) {
        for phase in Phase::ALL {
            self.get_mut(phase).discount(doubt);
        }
    }

    /// All that interrupts the steady steps.
    pub fn irregular(&self) -> Ledger {
        Ledger::sum([&self.outlier, &self.recompilation])
    }

    pub fn whole_run(&self) -> Ledger {
        Ledger::sum([
            &self.start_up,
            &self.compilation,
            &self.steady,
            &self.irregular(),
            &self.teardown,
            &self.measuring,
        ])
    }
}

/// How far one process has come.
#[derive(Default)]
struct Progress {
    main_loop: Option<u32>,
    highest_number: Option<u64>,
    /// [`RecentSteps::steady_rows`] as of that step.
    steady_rows: u64,
}

impl Progress {
    /// How many steady steps before the one with `number` went to other GPUs. This one's idle time includes them.
    /// The numbers alone would also count outliers, and the steps that `--step` has dropped.
    fn steps_elsewhere(&self, number: Option<u64>, steady_rows: u64) -> Option<u64> {
        let skipped = number? - self.highest_number? - 1;
        let steady_between = steady_rows.checked_sub(self.steady_rows + 1)?;
        Some(skipped.min(steady_between))
    }
}

/// All that counting a step goes by.
#[derive(Clone, Copy, PartialEq)]
struct StepOfWork {
    process: u64,
    number: Option<u64>,
    main_loop: Option<u32>,
}

#[derive(Default)]
pub struct Accounts {
    pub unlabelled: Stretches,
    /// The wait for the first work, in each capture window. It is start-up, but no part of the span of the GPU's work.
    pub lead_in: Ledger,
    labelled: Phases,
    has_loop: bool,
    /// By process id.
    progress: ById<u64, Progress>,
    latest_step: Option<StepOfWork>,
    steps: StepCount,
}

impl Accounts {
    #[inline(always)]
    pub fn ledger(&mut self, phase: Option<Phase>) -> &mut Ledger {
        // Nearly all work is steady, and a comparison is quicker than a jump by the phase.
        if phase == Some(Phase::Steady) {
            return &mut self.labelled.steady;
        }
        self.unsteady_ledger(phase)
    }

    #[inline(never)]
    fn unsteady_ledger(&mut self, phase: Option<Phase>) -> &mut Ledger {
        match phase {
            Some(phase) => self.labelled.get_mut(phase),
            None => &mut self.unlabelled.current,
        }
    }

    #[inline(always)]
    pub fn ledger_for_gap(&mut self, phase: Option<Phase>) -> &mut Ledger {
        match phase {
            Some(_) => self.ledger(phase),
            None => self.unlabelled.ledger_for_gap(),
        }
    }

    /// Counts the step that `work` is in, unless earlier work has.
    #[inline]
    pub fn count_step(&mut self, work: &Work, rows: &RecentSteps) {
        let Some(phase) = work.origin.phase else {
            return;
        };
        let step = Some(StepOfWork {
            process: work.origin.process,
            number: work.origin.step,
            main_loop: rows.main_loop(),
        });
        if step != self.latest_step {
            self.latest_step = step;
            self.count_other_step(work, phase, rows);
        }
    }

    #[inline(never)]
    fn count_other_step(&mut self, work: &Work, phase: Phase, rows: &RecentSteps) {
        self.has_loop = true;
        let main_loop = rows.main_loop();
        let earlier_loop = self.progress.entry(work.origin.process).main_loop;
        if earlier_loop.is_some() && main_loop.is_some() && earlier_loop != main_loop {
            self.demote_loop();
            *self.progress.entry(work.origin.process) = Progress::default();
        }
        let progress = self.progress.entry(work.origin.process);
        progress.main_loop = main_loop.or(progress.main_loop);

        // With several streams, a step's last work may start after the next step's first.
        let number = work.origin.step;
        if number <= progress.highest_number {
            return;
        }
        if phase == Phase::Steady {
            let elsewhere = progress.steps_elsewhere(number, rows.steady_rows());
            let ns = rows.latest_steady_ns();
            self.steps
                .add_steady(work.origin.process, work.start, ns, elsewhere.unwrap_or(0));
        } else if phase.is_irregular() {
            self.steps.add_irregular();
        }
        progress.highest_number = number;
        progress.steady_rows = rows.steady_rows();
    }

    /// A later loop has taken the place of the main one, which has turned out to be start-up.
    fn demote_loop(&mut self) {
        for phase in [Phase::Steady, Phase::Outlier, Phase::Recompilation] {
            let ledger = std::mem::take(self.labelled.get_mut(phase));
            self.labelled.start_up.merge(&ledger);
        }
        self.steps = StepCount::default();
    }

    /// The ledgers as they would be if the run ended now, without the lead-in.
    pub fn phases(&self) -> Phases {
        let unlabelled = self.unlabelled.split();
        if !self.has_loop {
            return unlabelled;
        }
        let mut phases = self.labelled.clone();
        phases.start_up.merge(&unlabelled.whole_run());
        phases.steady.steps = self.steps.steady();
        phases.outlier.steps = self.steps.irregular();
        phases
    }
}
