//! One GPU's ledgers, with one for each phase of the run.
//!
//! Where the host has found a loop, it labels all work with its step and phase. Work without a label goes to
//! [`Stretches`], which makes a rougher split of its own. That split is used only if no work had a label.

use std::collections::BTreeMap;

use crate::by_id::ById;
use crate::doubt::Doubt;
use crate::ledger::Ledger;
use crate::step_count::StepCount;
use crate::steps::Phase;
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
    steps: StepCount,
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
    pub fn count_step(&mut self, work: &Work, main_loop: Option<u32>) {
        let Some(phase) = work.origin.phase else {
            return;
        };
        let step = Some(StepOfWork {
            process: work.origin.process,
            number: work.origin.step,
            main_loop,
        });
        if step != self.latest_step {
            self.latest_step = step;
            self.count_other_step(work, phase, main_loop);
        }
    }

    #[inline(never)]
    fn count_other_step(&mut self, work: &Work, phase: Phase, main_loop: Option<u32>) {
        self.has_loop = true;
        let earlier_loop = self.progress.entry(work.origin.process).main_loop;
        if earlier_loop.is_some() && main_loop.is_some() && earlier_loop != main_loop {
            self.demote_loop();
            *self.progress.entry(work.origin.process) = Progress::default();
        }
        let progress = self.progress.entry(work.origin.process);
        progress.main_loop = main_loop.or(progress.main_loop);

        // With several streams, a step's last work may start after the next step's first.
        if work.origin.step <= progress.highest_number {
            return;
        }
        progress.highest_number = work.origin.step;
        if phase == Phase::Steady {
            progress.steps.add_steady(work.start);
        } else if phase.is_irregular() {
            progress.steps.irregular += 1;
        }
    }

    /// A later loop has taken the place of the main one, which has turned out to be start-up.
    fn demote_loop(&mut self) {
        for phase in [Phase::Steady, Phase::Outlier, Phase::Recompilation] {
            let ledger = std::mem::take(self.labelled.get_mut(phase));
            self.labelled.start_up.merge(&ledger);
        }
        // Those ledgers held the steps of every process.
        for progress in self.progress.values_mut() {
            progress.steps = StepCount::default();
        }
    }

    /// The ledgers as they would be if the run ended now, without the lead-in.
    pub fn phases(&self) -> Phases {
        let unlabelled = self.unlabelled.split();
        if !self.has_loop {
            return unlabelled;
        }
        let mut phases = self.labelled.clone();
        phases.start_up.merge(&unlabelled.whole_run());

        let by_id = BTreeMap::from_iter(self.progress.iter());
        let of_processes = by_id.into_values().map(|progress| &progress.steps);
        let count = StepCount::of_gpu(of_processes.collect());
        phases.steady.steps = count.steady;
        phases.outlier.steps = count.irregular;
        phases
    }
}
