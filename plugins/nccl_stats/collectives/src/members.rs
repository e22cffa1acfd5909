//! The GPUs that take part in collectives, the clocks that time them, and what to call them.

use cuhost_sdk::GpuWork;
use cuhost_sdk::prelude::*;
use rustc_hash::FxHashMap;

/// One GPU of one process. Members are numbered from 0 as they appear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member(pub u32);

impl Member {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

struct Process {
    rank: Option<u32>,
    pid: u32,
    clock: usize,
    gpus: u32,
}

struct Gpu {
    process: u64,
    /// NVIDIA's number for it, within the process.
    index: u32,
    clock: usize,
}

struct Machine {
    name: String,
    lowest_rank: Option<u32>,
}

#[derive(Default)]
pub struct Members {
    /// By process id.
    processes: FxHashMap<u64, Process>,
    /// By the number of their clock.
    machines: Vec<Machine>,
    clocks_by_name: FxHashMap<String, usize>,
    /// By member.
    gpus: Vec<Gpu>,
    /// By process id and device id.
    members: FxHashMap<(u64, u64), Member>,
    pub(crate) has_ranks: bool,
}

impl Members {
    pub(crate) fn learn(&mut self, batch: &Batch) {
        for row in batch.processes() {
            if self.processes.contains_key(&row.id()) {
                continue;
            }
            let process = Process {
                rank: row.rank(),
                pid: row.pid(),
                clock: self.clock_named(&row.host()),
                gpus: 0,
            };
            if let Some(rank) = process.rank {
                let lowest = &mut self.machines[process.clock].lowest_rank;
                *lowest = Some(rank.min(lowest.unwrap_or(rank)));
                self.has_ranks = true;
            }
            self.processes.insert(row.id(), process);
        }
    }

    /// A process whose machine is not known may share its clock with no other.
    fn clock_named(&mut self, host: &str) -> usize {
        if let Some(&clock) = self.clocks_by_name.get(host) {
            return clock;
        }
        let clock = self.machines.len();
        self.machines.push(Machine {
            name: host.into(),
            lowest_rank: None,
        });
        if !host.is_empty() {
            self.clocks_by_name.insert(host.into(), clock);
        }
        clock
    }

    /// The member that ran some work.
    pub(crate) fn of<'a>(&mut self, work: impl GpuWork<'a>) -> Member {
        let key = (work.process(), work.device());
        if let Some(&member) = self.members.get(&key) {
            return member;
        }
        let mut clock = 0;
        if let Some(process) = self.processes.get_mut(&work.process()) {
            process.gpus += 1;
            clock = process.clock;
        }
        let member = Member(self.gpus.len() as u32);
        self.gpus.push(Gpu {
            process: work.process(),
            index: work.device_index(),
            clock,
        });
        self.members.insert(key, member);
        member
    }

    pub fn count(&self) -> usize {
        self.gpus.len()
    }

    /// The id of its process.
    pub fn process(&self, member: Member) -> u64 {
        self.gpus[member.index()].process
    }

    pub(crate) fn gpu_index(&self, member: Member) -> u32 {
        self.gpus[member.index()].index
    }

    /// The rank that the launcher gave its process.
    pub fn rank(&self, member: Member) -> Option<u32> {
        self.processes.get(&self.process(member))?.rank
    }

    /// A number that members share if one clock times their work.
    pub fn clock(&self, member: Member) -> usize {
        self.gpus[member.index()].clock
    }

    pub fn clock_of_process(&self, process: u64) -> Option<usize> {
        Some(self.processes.get(&process)?.clock)
    }

    pub fn clock_count(&self) -> usize {
        self.machines.len()
    }

    /// All clocks, in the order of the lowest rank on each machine.
    pub(crate) fn clocks_by_rank(&self) -> Vec<usize> {
        let mut clocks = Vec::from_iter(0..self.machines.len());
        clocks.sort_by_key(|&clock| self.machines[clock].lowest_rank.unwrap_or(u32::MAX));
        clocks
    }

    pub fn host(&self, member: Member) -> Option<&str> {
        let name = &self.machines.get(self.clock(member))?.name;
        Some(name.as_str()).filter(|name| !name.is_empty())
    }

    /// The machine's name, or else the rank that ran on it.
    pub(crate) fn clock_label(&self, clock: usize) -> String {
        let machine = &self.machines[clock];
        match machine.lowest_rank {
            _ if !machine.name.is_empty() => machine.name.clone(),
            Some(rank) => format!("rank {rank}"),
            None => format!("machine {clock}"),
        }
    }

    /// `rank 3`, or `rank 3, GPU 1` where its process uses others too, or `pid 41 on node1, GPU 0`.
    pub fn label(&self, member: Member) -> String {
        let Gpu { process, index, .. } = self.gpus[member.index()];
        let Some(known) = self.processes.get(&process) else {
            return format!("process {process}, GPU {index}");
        };
        match (known.rank, self.host(member)) {
            (Some(rank), _) if known.gpus > 1 => format!("rank {rank}, GPU {index}"),
            (Some(rank), _) => format!("rank {rank}"),
            (None, Some(host)) => format!("pid {} on {host}, GPU {index}", known.pid),
            (None, None) => format!("pid {}, GPU {index}", known.pid),
        }
    }
}
