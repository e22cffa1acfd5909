//! What a range's name says about the thread inside it.

use cuhost_sdk::prelude::*;
use cuhost_sdk::{HostWait, is_compiler_range};

use crate::problem::Problem;
use crate::recompiles;

#[derive(Clone, Copy)]
pub enum RangeMeaning {
    Waits(Problem),
    Recompiles,
    Compiles,
    Nothing,
}

/// Reads each name once. A compiler makes more names than [`ByName`] keeps apart, so this goes by their ids.
#[derive(Default)]
pub struct RangeMeanings(Vec<Option<RangeMeaning>>);

impl RangeMeanings {
    pub fn of(&mut self, name: Text) -> RangeMeaning {
        let Some(id) = name.stable_id() else {
            return meaning_of(&name);
        };
        let id = id as usize;
        if id >= self.0.len() {
            self.0.resize(id + 1, None);
        }
        *self.0[id].get_or_insert_with(|| meaning_of(&name))
    }
}

fn meaning_of(name: &str) -> RangeMeaning {
    let wait = HostWait::RANGES.iter().find(|(known, _)| *known == name);
    match wait {
        Some((_, HostWait::DataLoader)) => RangeMeaning::Waits(Problem::SlowDataloader),
        Some((_, HostWait::GarbageCollection)) => RangeMeaning::Waits(Problem::GcPause),
        None if name.starts_with(recompiles::RANGE_PREFIX) => RangeMeaning::Recompiles,
        None if is_compiler_range(name) => RangeMeaning::Compiles,
        None => RangeMeaning::Nothing,
    }
}
