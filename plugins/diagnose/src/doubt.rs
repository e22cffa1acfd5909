//! Idle time that may not be idle, or may not be the program's fault.
//!
//! A blind spot can be noticed at any time, even as the run ends. So every gap notes how much of it each sort of blind
//! spot could explain, and that time is taken out of the accounts only as the report is made.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use cuhost_sdk::events::Blindness;
use cuhost_sdk::prelude::*;

use crate::problem::Reason;

/// What else may have had a GPU while it seemed idle. Each explains all that the one before it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// Other processes. They can hold up work that is queued, but are no excuse for launching it late.
    Others,
    /// The process's own work, such as kernels that the GPU launched. It may run until a sync says that it has ended.
    Unseen,
}

impl Doubt {
    pub const ALL: [Doubt; 2] = [Self::Others, Self::Unseen];

    /// What the doubtful time is put down to.
    pub fn reason(self) -> Reason {
        match self {
            Self::Others => Reason::OtherProcesses,
            Self::Unseen => Reason::UnseenWork,
        }
    }
}

/// An amount for each sort of doubt.
#[derive(Clone, Copy, Debug, Default)]
pub struct ByDoubt<T>([T; 2]);

impl<T> Index<Doubt> for ByDoubt<T> {
    type Output = T;

    fn index(&self, doubt: Doubt) -> &T {
        &self.0[doubt as usize]
    }
}

impl<T> IndexMut<Doubt> for ByDoubt<T> {
    fn index_mut(&mut self, doubt: Doubt) -> &mut T {
        &mut self.0[doubt as usize]
    }
}

/// The doubts that a run's `blind_spot` rows raise.
#[derive(Default)]
pub struct BlindSpots {
    /// By process id. `None` stands for the whole run.
    doubts: BTreeMap<Option<u64>, Doubt>,
}

impl BlindSpots {
    pub fn learn(&mut self, batch: &Batch) {
        for spot in batch.blind_spots() {
            let doubt = match (spot.effect(), spot.process()) {
                (Blindness::UNSEEN, Some(_)) => Doubt::Unseen,
                (Blindness::SHARED, _) => Doubt::Others,
                // What is unseen in no traced process, such as a missing rank, says nothing about these GPUs.
                _ => continue,
            };
            let known = self.doubts.entry(spot.process()).or_insert(doubt);
            *known = doubt.max(*known);
        }
    }

    /// The greatest doubt about a GPU that these processes have used.
    pub fn doubt_about(&self, processes: &BTreeSet<u64>) -> Option<Doubt> {
        let concerned = processes.iter().copied().map(Some).chain([None]);
        concerned
            .filter_map(|process| self.doubts.get(&process).copied())
            .max()
    }
}
