//! Counts the recompilations of torch.compile, which the PyTorch hook marks with a range that names the failed guard.

use cuhost_sdk::events::Range;
use cuhost_sdk::fold_all_numbers;
use rustc_hash::FxHashMap;

pub const RANGE_PREFIX: &str = "torch.compile recompiles: ";

/// Further guards of a process are only counted.
const MAX_GUARDS: usize = 64;

#[derive(Default)]
pub struct Recompiles {
    /// By process id.
    processes: FxHashMap<u64, OfProcess>,
}

#[derive(Default)]
struct OfProcess {
    count: u64,
    /// In the order in which they first failed.
    guards: Vec<Guard>,
}

/// Failures that differ only in their numbers.
struct Guard {
    pattern: String,
    first_text: String,
    failures: u64,
}

pub struct Recompiled<'a> {
    pub count: u64,
    /// The first failure of the guard that failed most.
    pub guard: &'a str,
}

impl Recompiles {
    /// Takes a range whose name starts with [`RANGE_PREFIX`].
    pub fn note(&mut self, range: Range) {
        let text = range.name().as_str().trim_start_matches(RANGE_PREFIX);
        let process = self.processes.entry(range.process()).or_default();
        process.count += 1;
        let pattern = fold_all_numbers(text);
        if let Some(guard) = process
            .guards
            .iter_mut()
            .find(|guard| guard.pattern == pattern)
        {
            guard.failures += 1;
        } else if process.guards.len() < MAX_GUARDS {
            process.guards.push(Guard {
                pattern: pattern.into(),
                first_text: text.into(),
                failures: 1,
            });
        }
    }

    /// Those of whichever of the processes had most.
    pub fn of(&self, processes: &[u64]) -> Option<Recompiled<'_>> {
        let known = processes.iter().filter_map(|id| self.processes.get(id));
        let process = known.max_by_key(|process| process.count)?;
        let guard = process
            .guards
            .iter()
            .rev()
            .max_by_key(|guard| guard.failures)?;
        Some(Recompiled {
            count: process.count,
            guard: &guard.first_text,
        })
    }
}

impl Recompiled<'_> {
    pub fn sentence(&self) -> String {
        let times = match self.count {
            1 => "once".into(),
            count => format!("{count} times"),
        };
        format!(
            " torch.compile recompiled {times}, because a guard failed: {}.",
            self.guard.trim_end_matches('.')
        )
    }
}
