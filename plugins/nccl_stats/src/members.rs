//! The ranks that take part in collectives, and what to call them.

use std::collections::HashMap;

use cuhost_sdk::prelude::*;

/// A rank of a communicator. One process may drive several.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    pub process: u64,
    pub device: u64,
}

struct ProcessIdentity {
    rank: Option<u32>,
    /// The number of its machine's name.
    host: usize,
    pid: u32,
}

#[derive(Default)]
pub struct Members {
    hosts: Names,
    /// By process id.
    processes: HashMap<u64, ProcessIdentity>,
    /// NVIDIA's number for each member's GPU.
    gpu_indexes: HashMap<Member, u32>,
}

impl Members {
    pub fn learn(&mut self, batch: &Batch) {
        for process in batch.processes() {
            let identity = ProcessIdentity {
                rank: process.rank(),
                host: self.hosts.number(process.host()),
                pid: process.pid(),
            };
            self.processes.insert(process.id(), identity);
        }
        for device in batch.devices() {
            let member = Member {
                process: device.process(),
                device: device.id(),
            };
            self.gpu_indexes.insert(member, device.index());
        }
    }

    /// A number that members share if one clock times their work.
    pub fn clock(&self, member: Member) -> usize {
        let process = self.processes.get(&member.process);
        process.map_or(0, |process| process.host)
    }

    pub fn host(&self, member: Member) -> Option<&str> {
        let process = self.processes.get(&member.process)?;
        Some(self.hosts.text(process.host))
    }

    /// `rank 3`, or `rank 3, GPU 1` where its process has other members, or `pid 41 on node1, GPU 0` with no rank.
    pub fn label(&self, member: Member, shares_process: bool) -> String {
        let Some(process) = self.processes.get(&member.process) else {
            return format!("process {}", member.process);
        };
        let gpu = match self.gpu_indexes.get(&member) {
            Some(index) => format!(", GPU {index}"),
            None => String::new(),
        };
        let host = self.hosts.text(process.host);
        match process.rank {
            Some(rank) if shares_process => format!("rank {rank}{gpu}"),
            Some(rank) => format!("rank {rank}"),
            None => format!("pid {} on {host}{gpu}", process.pid),
        }
    }
}
