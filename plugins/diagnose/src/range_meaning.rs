//! What a range's name says about the thread inside it.

use cuhost_sdk::prelude::*;
use cuhost_sdk::{HostWait, TextCache, is_compiler_range};

use crate::problem::Problem;
use crate::recompiles;

#[derive(Clone, Copy)]
pub enum RangeMeaning {
    Waits(Problem),
    Recompiles,
    Compiles,
    Nothing,
}

/// Reads each name once. A compiler makes more names than [`ByName`] keeps apart.
#[derive(Default)]
pub struct RangeMeanings(TextCache<RangeMeaning>);

impl RangeMeanings {
    pub fn of(&mut self, name: Text) -> RangeMeaning {
        if let Some(&known) = self.0.get(name) {
            return known;
        }
        let meaning = meaning_of(&name);
        self.0.insert(name, meaning);
        meaning
    }
}

fn meaning_of(name: &str) -> RangeMeaning {
    match HostWait::of_range(name) {
        Some(HostWait::DataLoader) => RangeMeaning::Waits(Problem::SlowDataloader),
        Some(HostWait::GarbageCollection) => RangeMeaning::Waits(Problem::GcPause),
        None if name.starts_with(recompiles::RANGE_PREFIX) => RangeMeaning::Recompiles,
        None if is_compiler_range(name) => RangeMeaning::Compiles,
        None => RangeMeaning::Nothing,
    }
}
