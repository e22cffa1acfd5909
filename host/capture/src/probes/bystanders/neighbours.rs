//! Finds processes outside the run that compute on its GPUs. The GPU then takes turns between them,
//! so the run's kernels seem longer and its gaps wider than they are.

use std::fs;
use std::mem::take;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use cuhost_cupti::{Nvml, NvmlDevice};
use rustc_hash::{FxHashMap, FxHashSet};
use tracing::debug;

use super::{Post, Sighting, Uuid};

const PERIOD: Duration = Duration::from_millis(500);
/// The driver's samples come less often than the looks.
const LOOK_BACK: Duration = Duration::from_secs(1);
/// A neighbour that is busy for less of the time than this counts as idle.
const BUSY_PERCENT: u32 = 5;
/// The inode of the pid namespace that the kernel starts with, whose pids the driver uses.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// What has been seen and said of one GPU.
#[derive(Default)]
struct History {
    looks_with_neighbours: u32,
    is_known_to_be_shared: bool,
}

pub(super) fn watch(post: &Post) {
    // A run that does no GPU work never loads the library.
    while post.facts().busy_gpus.is_empty() {
        if !post.sleep(PERIOD / 5) {
            return;
        }
    }
    let nvml = match Nvml::load() {
        Ok(nvml) => nvml,
        Err(cause) => return debug!(cause, "cannot ask NVML who else uses the GPUs"),
    };
    let mut histories: FxHashMap<Uuid, History> = FxHashMap::default();
    loop {
        let busy_gpus = take(&mut post.facts().busy_gpus);
        for gpu in busy_gpus {
            let history = histories.entry(gpu).or_default();
            if !history.is_known_to_be_shared
                && let Some(device) = nvml.device(&gpu)
            {
                let users = Users::of(&nvml, device);
                history.add(gpu, &users, post);
            }
        }
        if !post.sleep(PERIOD) {
            return;
        }
    }
}

impl History {
    fn add(&mut self, gpu: Uuid, users: &Users, post: &Post) {
        let own = post.facts().own.keys().copied().collect();
        let neighbours = users.without(&own, is_in_first_pid_namespace());
        debug!(?users, ?own, ?neighbours, "asked NVML who uses a GPU");
        if neighbours.busy > 0 {
            self.is_known_to_be_shared = true;
            let count = neighbours.busy;
            post.report(Sighting::BusyNeighbours { gpu, count });
        } else if neighbours.present > 0 {
            // At the first look, one of the run's own may be too new to be known as such.
            self.looks_with_neighbours = self.looks_with_neighbours.saturating_add(1);
            if self.looks_with_neighbours == 2 {
                let count = neighbours.present;
                post.report(Sighting::IdleNeighbours { gpu, count });
            }
        }
    }
}

/// The processes that compute on a GPU, by the driver's pids.
#[derive(Debug)]
struct Users {
    present: Vec<u32>,
    /// Those of them that have run kernels lately.
    busy: Vec<u32>,
}

#[derive(Debug, PartialEq)]
struct Neighbours {
    present: usize,
    busy: usize,
}

impl Users {
    fn of(nvml: &Nvml, device: NvmlDevice) -> Users {
        let drawing = nvml.graphics_processes(device);
        // Under MPS, the run's own work is done in the server's name.
        let is_mps_server = |pid| {
            let name = nvml.process_name(pid);
            name.is_some_and(|name| name.contains("nvidia-cuda-mps"))
        };
        let mut present = nvml.compute_processes(device);
        present.retain(|&pid| {
            pid != std::process::id() && !drawing.contains(&pid) && !is_mps_server(pid)
        });

        let mut busy = Vec::new();
        for sample in nvml.use_since(device, SystemTime::now() - LOOK_BACK) {
            let counts = sample.sm_percent >= BUSY_PERCENT && present.contains(&sample.pid);
            if counts && !busy.contains(&sample.pid) {
                busy.push(sample.pid);
            }
        }
        Users { present, busy }
    }

    /// Counts those that are surely not the run's `own`.
    ///
    /// In a container the driver may give the pids of the host, which can't be matched with the
    /// run's. Then only a surplus over all of the run's processes is sure.
    fn without(&self, own: &FxHashSet<u32>, in_first_namespace: bool) -> Neighbours {
        let can_match = in_first_namespace || self.present.iter().any(|pid| own.contains(pid));
        let count_others = |pids: &[u32]| {
            if can_match {
                pids.iter().filter(|pid| !own.contains(pid)).count()
            } else {
                pids.len().saturating_sub(own.len())
            }
        };
        Neighbours {
            present: count_others(&self.present),
            busy: count_others(&self.busy),
        }
    }
}

fn is_in_first_pid_namespace() -> bool {
    let namespace = fs::metadata("/proc/self/ns/pid");
    namespace.is_ok_and(|namespace| namespace.ino() == FIRST_PID_NAMESPACE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn neighbours(present: &[u32], busy: &[u32], in_first_namespace: bool) -> [usize; 2] {
        let users = Users {
            present: present.into(),
            busy: busy.into(),
        };
        let found = users.without(&FxHashSet::from_iter([7, 8]), in_first_namespace);
        [found.present, found.busy]
    }

    #[test]
    fn pids_are_matched_where_they_are_the_runs_kind() {
        assert_eq!(neighbours(&[7, 8], &[7, 8], false), [0, 0]);
        assert_eq!(neighbours(&[7, 900], &[7], false), [1, 0]);
        assert_eq!(neighbours(&[7, 900], &[900], false), [1, 1]);
        assert_eq!(neighbours(&[900], &[900], true), [1, 1]);
    }

    #[test]
    fn pids_of_another_namespace_are_only_counted() {
        assert_eq!(neighbours(&[900, 901], &[900, 901], false), [0, 0]);
        assert_eq!(neighbours(&[900, 901, 902], &[900, 901], false), [1, 0]);
        assert_eq!(
            neighbours(&[900, 901, 902], &[900, 901, 902], false),
            [1, 1]
        );
    }
}
