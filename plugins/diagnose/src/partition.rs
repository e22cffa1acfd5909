//! How much of a GPU a kernel may use, which is what its grid is judged against.

use cuhost_sdk::events::Kernel;
use cuhost_sdk::prelude::*;
use rustc_hash::FxHashMap;

const MPS_PERCENTAGE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";

#[derive(Clone, Copy, PartialEq)]
pub enum Partition {
    Whole,
    /// A green context has this many SMs.
    Green(u32),
    /// MPS limits a client to this share of the SMs.
    Mps(f32),
}

impl Partition {
    /// How many SMs it has, on a GPU with `all` of them.
    pub fn multiprocessors(self, all: u32) -> u32 {
        match self {
            Self::Whole => all,
            Self::Green(count) => count,
            Self::Mps(share) => (all as f32 * share).ceil() as u32,
        }
    }
}

#[derive(Default)]
pub struct Partitions {
    by_context: FxHashMap<u64, Partition>,
    by_process: FxHashMap<u64, Partition>,
}

impl Partitions {
    pub fn learn(&mut self, batch: &Batch) {
        // CUPTI reports a green context in either way, depending on its version.
        for context in batch.contexts() {
            if let (Some(true), Some(count)) = (context.green(), context.multiprocessors()) {
                self.by_context
                    .insert(context.id(), Partition::Green(count));
            }
        }
        for green in batch.green_contexts() {
            self.by_context
                .insert(green.context(), Partition::Green(green.multiprocessors()));
        }
        for setting in batch.settings() {
            if setting.name() == MPS_PERCENTAGE
                && let Ok(percentage) = setting.value().trim().parse::<f32>()
                && percentage > 0.0
            {
                let share = percentage.min(100.0) / 100.0;
                self.by_process
                    .insert(setting.process(), Partition::Mps(share));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_context.is_empty() && self.by_process.is_empty()
    }

    pub fn of(&self, kernel: Kernel) -> Partition {
        // Most runs have no partitions, and then the column of contexts is never fetched.
        if self.is_empty() {
            return Partition::Whole;
        }
        let green = self.by_context.get(&kernel.context());
        let partition = green.or_else(|| self.by_process.get(&kernel.process()));
        partition.copied().unwrap_or(Partition::Whole)
    }
}
