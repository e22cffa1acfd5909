//! The times for which cuhost held up a process to look inside its kernels. The GPU's wait for those is no fault of the program.

use std::collections::{BTreeMap, VecDeque};

use cuhost_sdk::prelude::*;

use crate::work::Work;

/// For each process. Only those that no work has followed yet are kept.
const MAX_PAUSES: usize = 1 << 14;

#[derive(Default)]
pub struct Pauses {
    /// By process id: when each pause ended, in order.
    ends: BTreeMap<u64, VecDeque<u64>>,
}

impl Pauses {
    pub fn learn(&mut self, batch: &Batch) {
        for pause in batch.measuring_pauses() {
            let ends = self.ends.entry(pause.process()).or_default();
            if ends.len() < MAX_PAUSES {
                ends.push_back(pause.end());
            }
        }
    }

    pub fn has_any(&self, process: u64) -> bool {
        self.ends.contains_key(&process)
    }

    /// Returns whether this is its process's first work after a pause.
    #[inline(never)]
    pub fn take_before(&mut self, work: &Work) -> bool {
        let Some(ends) = self.ends.get_mut(&work.origin.process) else {
            return false;
        };
        let launched = work.launch_time().unwrap_or(work.start);
        let past = ends.partition_point(|&end| end <= launched);
        ends.drain(..past);
        past > 0
    }
}
