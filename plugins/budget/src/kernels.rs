//! Checks the times of each kernel that a `[[kernel]]` table names.

use cuhost_sdk::OTHER_NAMES;
use cuhost_sdk::prelude::*;
use wildmatch::WildMatch;

use crate::check::{Check, Seen};
use crate::file::KernelBudget;

pub struct KernelWatch {
    name: String,
    limit_ns: u64,
    globs: [WildMatch; 2],
    /// Whether each name matches, by the id of its text.
    known_matches: Vec<Option<bool>>,
    /// Only kernels that match are kept, so that others can't use up the room for names.
    kernels: ByName<Times>,
}

#[derive(Default)]
struct Times {
    durations: Durations,
    untimed: u64,
}

impl KernelWatch {
    pub fn new(budget: KernelBudget) -> Self {
        // `scale` also matches `scale(float*, int)`.
        let with_parameters = format!("{}(*", budget.name);
        KernelWatch {
            globs: [
                WildMatch::new(&budget.name),
                WildMatch::new(&with_parameters),
            ],
            name: budget.name,
            limit_ns: budget.p99.as_nanos().try_into().unwrap_or(u64::MAX),
            known_matches: Vec::new(),
            kernels: ByName::default(),
        }
    }

    pub fn read(&mut self, batch: &Batch) {
        for kernel in batch.kernels() {
            let is_watched = self.matches(kernel.name());
            if !is_watched {
                continue;
            }
            let times = self.kernels.entry(kernel.name());
            match kernel.duration() {
                Some(ns) => times.durations.add(ns),
                None => times.untimed += 1,
            }
        }
    }

    /// One check for each kernel that matched.
    pub fn checks(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        for (name, times) in self.kernels.iter() {
            checks.push(self.check(name, self.judge(name, times)));
        }
        if checks.is_empty() {
            checks.push(self.check(&self.name, Seen::Nothing));
        }
        checks
    }

    fn judge(&self, name: &str, times: &Times) -> Seen {
        let worst = times.durations.quantile(0.99);
        // Kernels that share a row hide each other's quantiles. They are sure to be within the limit only if every call is.
        let may_hide_a_miss = name == OTHER_NAMES && times.durations.max() > Some(self.limit_ns);
        let reason = match worst {
            Some(_) if may_hide_a_miss => format!(
                "`{}` matches too many names to keep apart, and some of their calls are over the limit",
                self.name
            ),
            Some(worst) if times.untimed == 0 => return Seen::Worst(worst),
            _ => format!("{} of its calls could not be timed", times.untimed),
        };
        Seen::Partly { worst, reason }
    }

    fn check(&self, name: &str, seen: Seen) -> Check {
        Check {
            subject: format!("kernel {name}"),
            measure: "p99_ns",
            unit: Unit::Nanoseconds,
            limit: self.limit_ns,
            seen,
        }
    }

    fn matches(&mut self, name: Text) -> bool {
        let compare = || self.globs.iter().any(|glob| glob.matches(&name));
        let Some(id) = name.stable_id() else {
            return compare();
        };
        let id = id as usize;
        if id >= self.known_matches.len() {
            self.known_matches.resize(id + 1, None);
        }
        *self.known_matches[id].get_or_insert_with(compare)
    }
}
