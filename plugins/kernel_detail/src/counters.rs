//! The hardware counters of profiled launches.

use std::collections::BTreeMap;

use cuhost_sdk::events::KernelProfile;
use cuhost_sdk::prelude::*;

use crate::occupancy::WARP_THREADS;

/// The collector measures fewer in a process, but a merge may have many processes.
const MAX_PROFILED: usize = 1 << 14;
const MAX_METRICS: usize = 1024;

/// Names of the default metrics.
pub mod metric {
    pub const DURATION: &str = "gpu__time_duration.sum";
    pub const DRAM_READ: &str = "dram__bytes_read.sum";
    pub const DRAM_WRITTEN: &str = "dram__bytes_write.sum";
    pub const DRAM: &str = "dram__throughput.avg.pct_of_peak_sustained_elapsed";
    pub const L2: &str = "lts__t_sectors.avg.pct_of_peak_sustained_elapsed";
    pub const L1: &str = "l1tex__data_pipe_lsu_wavefronts.avg.pct_of_peak_sustained_elapsed";
    pub const ISSUE: &str = "sm__issue_active.avg.pct_of_peak_sustained_elapsed";
    pub const TENSOR: &str = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed";
    pub const FP64: &str = "sm__inst_executed_pipe_fp64.avg.pct_of_peak_sustained_elapsed";
    pub const SPECIAL: &str = "sm__inst_executed_pipe_xu.avg.pct_of_peak_sustained_elapsed";
    pub const OCCUPANCY: &str = "sm__warps_active.avg.pct_of_peak_sustained_active";
    pub const LOAD_SECTORS: &str = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum";
    pub const LOADS: &str = "smsp__inst_executed_op_global_ld.sum";
    pub const STORE_SECTORS: &str = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum";
    pub const STORES: &str = "smsp__inst_executed_op_global_st.sum";
    pub const LOCAL_LOADS: &str = "smsp__inst_executed_op_local_ld.sum";
    pub const CONFLICTS: &str = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum";
    pub const SHARED_TURNS: &str = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum";
    pub const ACTIVE_THREADS: &str = "smsp__thread_inst_executed_per_inst_executed.ratio";
    pub const BUSIEST_ATOMICS: &str =
        "lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed";
    pub const MEAN_ATOMICS: &str =
        "lts__d_atomic_input_cycles_active.avg.pct_of_peak_sustained_elapsed";
}

/// Launches that did the same work, as far as can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProfiledKey {
    /// Its number among the plugin's [`Names`].
    pub name: usize,
    /// `None` for a graph, like `threads`.
    pub blocks: Option<u64>,
    pub threads: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    count: f64,
}

#[derive(Default)]
pub struct Counters {
    pub launches: u64,
    pub most_passes: u32,
    pub is_whole_graph: bool,
    pub symbol: Option<String>,
    metrics: BTreeMap<String, Mean>,
}

#[derive(Default)]
pub struct Profiles(pub BTreeMap<ProfiledKey, Counters>);

impl ProfiledKey {
    fn of(launch: KernelProfile, names: &mut Names) -> ProfiledKey {
        ProfiledKey {
            name: names.number(launch.name()),
            blocks: launch.blocks(),
            threads: launch.threads(),
        }
    }
}

impl Profiles {
    pub fn read(&mut self, batch: &Batch, names: &mut Names) {
        for launch in batch.kernel_profiles() {
            let key = ProfiledKey::of(launch, names);
            if self.0.len() < MAX_PROFILED || self.0.contains_key(&key) {
                let counters = self.0.entry(key).or_default();
                counters.launches += 1;
                counters.most_passes = counters.most_passes.max(launch.passes());
                counters.is_whole_graph = launch.whole_graph();
                counters.symbol = launch.symbol().map(|symbol| symbol.to_string());
            }
        }
        for counter in batch.kernel_counters() {
            let key = ProfiledKey::of(counter.parent(), names);
            if let Some(counters) = self.0.get_mut(&key)
                && counter.value().is_finite()
                && counters.metrics.len() < MAX_METRICS
            {
                let name = counter.name().to_string();
                let mean = counters.metrics.entry(name).or_default();
                mean.sum += counter.value();
                mean.count += 1.0;
            }
        }
    }

    /// The counters of each shape of a kernel.
    pub fn of_name(&self, name: usize) -> impl Iterator<Item = (&ProfiledKey, &Counters)> {
        let first = ProfiledKey {
            name,
            blocks: None,
            threads: None,
        };
        let from_there = self.0.range(first..);
        from_there.take_while(move |(key, _)| key.name == name)
    }
}

impl Counters {
    /// The mean over the launches that gave the metric.
    pub fn get(&self, metric: &str) -> Option<f64> {
        self.metrics.get(metric).map(|mean| mean.sum / mean.count)
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, f64)> {
        let metrics = self.metrics.iter();
        metrics.map(|(name, mean)| (name.as_str(), mean.sum / mean.count))
    }

    /// A percentage, as a fraction of 1.
    pub fn share(&self, metric: &str) -> Option<f64> {
        Some(self.get(metric)? / 100.0)
    }

    /// Asynchronous copies to shared memory have sectors, but don't count as loads. Where that shows, there is no answer.
    pub fn sectors_per_load(&self) -> Option<f64> {
        let sectors = self.ratio(metric::LOAD_SECTORS, metric::LOADS)?;
        (sectors <= WARP_THREADS as f64).then_some(sectors)
    }

    pub fn ratio(&self, metric: &str, to: &str) -> Option<f64> {
        Some(self.get(metric)? / self.get(to).filter(|&divisor| divisor > 0.0)?)
    }
}
