//! The environment variables that change what a problem means, or how it is cured.

use std::collections::{BTreeMap, BTreeSet};

use cuhost_sdk::prelude::*;

use crate::problem::Problem;

const LAUNCH_BLOCKING: &str = "CUDA_LAUNCH_BLOCKING";

/// A setting under which the usual remedy for some problems would miss the point.
struct Rule {
    problems: &'static [Problem],
    names: &'static [&'static str],
    applies_to: fn(&str) -> bool,
    remedy: &'static str,
}

const ALLOCATOR_NAMES: &[&str] = &["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];

/// The first that applies is used.
const RULES: [Rule; 8] = [
    Rule {
        problems: &[Problem::BlockingLaunches],
        names: &[LAUNCH_BLOCKING],
        applies_to: is_on,
        remedy: "Unset CUDA_LAUNCH_BLOCKING, which is meant for debugging.",
    },
    Rule {
        problems: &[Problem::AllocationInLoop],
        names: &["PYTORCH_NO_CUDA_MEMORY_CACHING"],
        applies_to: is_on,
        remedy: "Unset PYTORCH_NO_CUDA_MEMORY_CACHING, which sends every tensor to cudaMalloc and cudaFree.",
    },
    Rule {
        problems: &[Problem::AllocationInLoop],
        names: &["XLA_PYTHON_CLIENT_ALLOCATOR"],
        applies_to: |value| value.eq_ignore_ascii_case("platform"),
        remedy: "Unset XLA_PYTHON_CLIENT_ALLOCATOR, since `platform` allocates and frees every array.",
    },
    Rule {
        problems: &[Problem::AllocationInLoop],
        names: ALLOCATOR_NAMES,
        applies_to: |value| {
            value.contains("max_split_size_mb") || value.contains("garbage_collection_threshold")
        },
        remedy: "Drop max_split_size_mb and garbage_collection_threshold from the allocator's configuration: they keep \
                 it from reusing blocks. Remove any empty_cache().",
    },
    Rule {
        problems: &[Problem::AllocationInLoop],
        names: ALLOCATOR_NAMES,
        applies_to: |value| {
            value.contains("expandable_segments:True") || value.contains("cudaMallocAsync")
        },
        remedy: "The allocator's pool keeps shrinking and growing. Remove any empty_cache(), or lower the peak of memory.",
    },
    Rule {
        problems: &[Problem::ModuleLoadInLoop, Problem::Recompilation],
        names: &["CUDA_CACHE_DISABLE", "CUDA_FORCE_PTX_JIT"],
        applies_to: is_on,
        remedy: "Unset CUDA_CACHE_DISABLE and CUDA_FORCE_PTX_JIT, which make the driver compile what it loads. Load each \
                 module once.",
    },
    Rule {
        problems: &[Problem::ModuleLoadInLoop],
        names: &["CUDA_MODULE_LOADING"],
        applies_to: |value| value.eq_ignore_ascii_case("eager"),
        remedy: "Load each module once and keep the handle. Unset CUDA_MODULE_LOADING, so that only the kernels in use \
                 are loaded.",
    },
    Rule {
        problems: &[Problem::StreamDependency],
        names: &["CUDA_DEVICE_MAX_CONNECTIONS"],
        applies_to: |value| value == "1",
        remedy: "All streams share one queue, so one stream's wait can hold up the others. Launch independent work \
                 before the wait, or raise CUDA_DEVICE_MAX_CONNECTIONS.",
    },
];

/// A remedy that follows from a setting.
pub struct Advice {
    /// As `NAME=VALUE`.
    pub setting: String,
    pub remedy: &'static str,
}

#[derive(Default)]
pub struct Settings {
    /// By process id, and then by name.
    processes: BTreeMap<u64, BTreeMap<String, String>>,
    /// The processes that have [`LAUNCH_BLOCKING`] on, which is asked for all work.
    blocking: BTreeSet<u64>,
}

impl Settings {
    pub fn learn(&mut self, batch: &Batch) {
        for setting in batch.settings() {
            let name = setting.name().to_string();
            let value = setting.value().trim().to_string();
            if name == LAUNCH_BLOCKING && is_on(&value) {
                self.blocking.insert(setting.process());
            }
            let values = self.processes.entry(setting.process()).or_default();
            values.insert(name, value);
        }
    }

    fn value(&self, process: u64, name: &str) -> Option<&str> {
        Some(self.processes.get(&process)?.get(name)?)
    }

    /// Whether the process's launches are known to wait for their kernels.
    pub fn blocks_launches(&self, process: u64) -> bool {
        self.blocking.contains(&process)
    }

    /// The remedy for a problem that one of these processes has, if its settings call for a special one.
    pub fn advice(&self, problem: Problem, processes: &[u64]) -> Option<Advice> {
        for rule in RULES.iter().filter(|rule| rule.problems.contains(&problem)) {
            for name in rule.names {
                let mut values = processes
                    .iter()
                    .filter_map(|&process| self.value(process, name));
                if let Some(value) = values.find(|value| (rule.applies_to)(value)) {
                    return Some(Advice {
                        setting: format!("{name}={value}"),
                        remedy: rule.remedy,
                    });
                }
            }
        }
        None
    }
}

fn is_on(value: &str) -> bool {
    value.parse::<i64>().is_ok_and(|number| number != 0)
}
