//! Tells start-up from steady state, in a run where the host has found no loop.
//!
//! A program that keeps meeting new kernels is starting up, and one that goes a long way without is in a loop. So a GPU's
//! time is cut into *stretches*, at each kernel that runs for the first time. A stretch is steady if it holds a twentieth
//! of the run's kernels. That bar rises as the run goes on, so a stretch that clears it now may have to be judged again.

use crate::accounts::Phases;
use crate::ledger::Ledger;

/// A steady stretch holds at least one in this many of the run's kernels.
const STEADY_DIVISOR: u64 = 20;

/// A stretch with fewer kernels is never steady, however short the run.
const FEWEST_STEADY_KERNELS: u64 = 10;

/// A stretch with this many kernels is always steady, however long the run.
const ALWAYS_STEADY_KERNELS: u64 = 5000;

#[derive(Default)]
pub struct Stretches {
    /// The stretch since the last new kernel.
    pub current: Ledger,
    /// Stretches that are steady so far. Each is a twentieth of the run, so there are twenty at most.
    undecided: Vec<Ledger>,
    /// The sums of the stretches whose phase can no longer change.
    decided: Phases,
}

impl Stretches {
    /// Ends the current stretch.
    pub fn cut(&mut self) {
        let bar = self.kernels_for_steady();
        self.undecided.push(std::mem::take(&mut self.current));
        for stretch in std::mem::take(&mut self.undecided) {
            if stretch.kernels < bar {
                self.decided.start_up.merge(&stretch);
            } else if stretch.kernels >= ALWAYS_STEADY_KERNELS {
                self.decided.steady.merge(&stretch);
            } else {
                self.undecided.push(stretch);
            }
        }
    }

    /// Where the next gap is counted. The gap before a stretch's first work is the wait for a new kernel to be compiled or
    /// loaded, so it is start-up even if the stretch turns out steady.
    pub fn ledger_for_gap(&mut self) -> &mut Ledger {
        if self.current.operations == 0 {
            &mut self.decided.start_up
        } else {
            &mut self.current
        }
    }

    /// Start-up and steady state, as they would be if the run ended now.
    pub fn split(&self) -> Phases {
        let bar = self.kernels_for_steady();
        let mut phases = self.decided.clone();
        // A program that only copies can be in a loop too.
        let only_copies =
            phases.start_up.kernels + phases.steady.kernels + self.current.kernels == 0;
        for stretch in self.undecided.iter().chain([&self.current]) {
            let size = if only_copies {
                stretch.operations
            } else {
                stretch.kernels
            };
            if size >= bar {
                phases.steady.merge(stretch);
            } else {
                phases.start_up.merge(stretch);
            }
        }
        phases
    }

    fn kernels_for_steady(&self) -> u64 {
        let decided = self.decided.start_up.kernels + self.decided.steady.kernels;
        let undecided: u64 = self.undecided.iter().map(|stretch| stretch.kernels).sum();
        let all = decided + undecided + self.current.kernels;
        (all / STEADY_DIVISOR).clamp(FEWEST_STEADY_KERNELS, ALWAYS_STEADY_KERNELS)
    }
}
