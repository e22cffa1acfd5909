//! Recognises an outlier that copies much data to the host and works on it there, as saving a checkpoint does.
//!
//! Such a stall is a mix of blocking copies, syncs and host work, which would make three findings with the wrong
//! remedies. So everything from its first large copy to the next kernel is charged to that copy's call.

use rustc_hash::FxHashSet;

use crate::places::CallSite;
use crate::problem::{Culprit, Problem};
use crate::steps::Phase;
use crate::work::Work;

/// Further calls that copy to the host in steady steps are not remembered.
const MAX_USUAL_CALLS: usize = 4096;

#[derive(Default)]
pub struct CopyOut {
    /// The culprit of the stall that is under way, if one is.
    pub culprit: Option<Culprit>,
    /// The calls with which steady steps copy to the host. They are not what makes an outlier one.
    usual_calls: FxHashSet<CallSite>,
}

impl CopyOut {
    /// Takes a large, blocking copy to the host.
    pub fn add(&mut self, copy: &Work) {
        match copy.origin.phase {
            Some(Phase::Steady) if self.usual_calls.len() < MAX_USUAL_CALLS => {
                self.usual_calls.insert(copy.call);
            }
            Some(Phase::Outlier) if !self.usual_calls.contains(&copy.call) => {
                self.culprit.get_or_insert(Culprit {
                    problem: Problem::PeriodicStall,
                    call: copy.call,
                });
            }
            _ => {}
        }
    }

    pub fn end(&mut self) {
        self.culprit = None;
    }
}
