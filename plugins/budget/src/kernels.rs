//! Checks the times of each kernel that a `[[kernel]]` table names.

use std::collections::BTreeMap;

use cuhost_sdk::prelude::*;
use cuhost_sdk::{Glob, KernelIdentities, KernelIdentity, OTHER_NAMES};

use crate::check::Check;
use crate::file::KernelBudget;
use crate::measure::Measure;

/// Any further kernels are counted together, as are those past the SDK's limit of names.
const MAX_KERNELS: usize = 16_384;

pub struct KernelWatch {
    pub glob: Glob,
    limit_ns: u64,
    /// It sees only kernels that match, so that others can't use up the room for names.
    identities: KernelIdentities,
    /// The times under `None` are those of the kernels past [`MAX_KERNELS`].
    kernels: BTreeMap<Option<KernelIdentity>, Times>,
}

#[derive(Default)]
struct Times {
    durations: Durations,
    untimed: u64,
}

impl KernelWatch {
    pub fn new(budget: KernelBudget) -> Self {
        KernelWatch {
            glob: Glob::for_kernels(&budget.name),
            limit_ns: budget.p99.as_nanos().try_into().unwrap_or(u64::MAX),
            identities: KernelIdentities::default(),
            kernels: BTreeMap::new(),
        }
    }

    pub fn read(&mut self, batch: &Batch) {
        for kernel in batch.kernels() {
            let is_watched = self.glob.matches(kernel.name());
            if !is_watched {
                continue;
            }
            let mut identity = Some(self.identities.of(kernel));
            if self.kernels.len() >= MAX_KERNELS && !self.kernels.contains_key(&identity) {
                identity = None;
            }
            let times = self.kernels.entry(identity).or_default();
            match kernel.duration() {
                Some(ns) => times.durations.add(ns),
                None => times.untimed += 1,
            }
        }
    }

    /// One check for each name that matched, in the order in which they were first seen.
    pub fn checks(&self) -> Vec<Check> {
        if self.kernels.is_empty() {
            return vec![self.check(self.glob.text(), &[])];
        }

        let mut names = Vec::new();
        let mut variants: BTreeMap<&str, Vec<&Times>> = BTreeMap::new();
        for (identity, times) in &self.kernels {
            let name = identity.map_or(OTHER_NAMES, |identity| self.identities.name(identity));
            if !variants.contains_key(name) {
                names.push(name);
            }
            variants.entry(name).or_default().push(times);
        }
        let check = |name| self.check(name, &variants[name]);
        names.into_iter().map(check).collect()
    }

    /// Different kernels that share a name are each held to the limit, so that a quick one can't hide a slow one.
    fn check(&self, name: &str, variants: &[&Times]) -> Check {
        let mut worst = None;
        let mut longest = None;
        let mut untimed = 0;
        for times in variants {
            worst = worst.max(times.durations.quantile(0.99));
            longest = longest.max(times.durations.max());
            untimed += times.untimed;
        }

        // Kernels that are counted together are sure to be within the limit only if every call is.
        let doubt = if name == OTHER_NAMES && longest > Some(self.limit_ns) {
            Some(format!(
                "`{}` matches too many names to keep apart, and some of their calls are over the limit",
                self.glob.text()
            ))
        } else if untimed > 0 {
            Some(format!("{untimed} of its calls could not be timed"))
        } else {
            None
        };
        Check {
            subject: format!("kernel {name}"),
            measure: Measure::P99,
            limit: self.limit_ns,
            worst,
            doubt,
        }
    }
}
