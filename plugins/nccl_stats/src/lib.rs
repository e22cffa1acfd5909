//! NCCL collectives across ranks: waiting against transfer, and who arrives last.
//!
//! A collective's kernel waits for the last rank, whose own run is therefore the shortest and counts as the
//! transfer. Only durations are compared between machines, so their clocks need not agree.

mod calls;
mod matching;
mod tables;

use std::collections::{BTreeMap, HashMap};

use cuhost_sdk::events::CopyDirection;
use cuhost_sdk::prelude::*;

use calls::{Call, Calls};
use matching::{Communicator, Member, Run};

/// A communicator, and the number of an operation's name.
type Collective = (u64, usize);

/// A kernel or copy. NCCL's own has the range that launched it, and whether a graph ran it.
struct Work {
    member: Member,
    start: u64,
    end: u64,
    nccl: Option<(Option<u64>, bool)>,
}

#[derive(Default)]
struct Times {
    gpu_ns: u64,
    wait_ns: u64,
    /// When no other kernel ran on the same GPU.
    exposed_ns: u64,
}

#[derive(Default)]
struct CollectiveTotals {
    calls: u64,
    bytes: u64,
    times: Times,
    transfer_ns: u64,
    transferred_bytes: u64,
    /// The waiting that each rank caused by arriving last.
    caused: BTreeMap<Member, u64>,
}

#[derive(Default)]
struct RankTotals {
    runs: u64,
    times: Times,
    arrived_last: u64,
    caused_ns: u64,
    /// How far exposed time has been counted, and until when compute and communication are known to go on.
    counted_until: u64,
    compute_until: u64,
    communication_until: u64,
    current: Option<Collective>,
}

struct Process {
    rank: Option<u32>,
    host: usize,
    pid: u32,
}

#[derive(Default)]
struct NcclStats {
    calls: Calls,
    hosts: Names,
    processes: HashMap<u64, Process>,
    device_indexes: HashMap<Member, u32>,
    waiting: InOrder<Work>,
    communicators: BTreeMap<u64, Communicator>,
    collectives: BTreeMap<Collective, CollectiveTotals>,
    ranks: BTreeMap<Member, RankTotals>,
    /// NCCL kernels whose call is unknown, and runs that lack some of their ranks.
    unexplained: u64,
    unmatched: u64,
}

impl NcclStats {
    fn count(&mut self, call: Call) {
        let totals = self
            .collectives
            .entry((call.communicator, call.operation))
            .or_default();
        (totals.calls, totals.bytes) = (totals.calls + call.calls, totals.bytes + call.bytes);
    }

    fn expose(&mut self, member: Member, until: u64) {
        let rank = self.ranks.entry(member).or_default();
        let exposed = until
            .min(rank.communication_until)
            .saturating_sub(rank.counted_until.max(rank.compute_until));
        rank.counted_until = rank.counted_until.max(until);
        rank.times.exposed_ns += exposed;
        if let Some(collective) = rank.current {
            self.collectives
                .entry(collective)
                .or_default()
                .times
                .exposed_ns += exposed;
        }
    }

    fn add(
        &mut self,
        Work {
            member,
            start,
            end,
            nccl,
        }: Work,
    ) {
        self.expose(member, start);
        let rank = self.ranks.entry(member).or_default();
        let Some((range, from_graph)) = nccl else {
            rank.compute_until = rank.compute_until.max(end);
            return;
        };
        let behind = range.and_then(|range| self.calls.behind(range, from_graph));
        rank.communication_until = rank.communication_until.max(end);
        rank.current = behind.map(|(call, _)| (call.communicator, call.operation));
        (rank.runs, rank.times.gpu_ns) = (rank.runs + 1, rank.times.gpu_ns + (end - start));
        let Some((mut call, repeated)) = behind else {
            self.unexplained += 1;
            return;
        };
        match (repeated, from_graph) {
            (true, true) => self.count(call),
            (true, false) => call.bytes = 0,
            _ => {}
        }
        self.collectives
            .entry((call.communicator, call.operation))
            .or_default()
            .times
            .gpu_ns += end - start;
        let operation = self.calls.operations.text(call.operation);
        // Only some ranks take part in a send.
        if operation != "SendRecv" {
            let host = self
                .processes
                .get(&member.0)
                .map_or(0, |process| process.host);
            let all_wait = operation.starts_with("All") || operation == "ReduceScatter";
            self.communicators
                .entry(call.communicator)
                .or_default()
                .add(
                    member,
                    Run {
                        call,
                        start,
                        end,
                        host,
                        all_wait,
                    },
                );
        }
    }

    fn settle(&mut self, watermark: u64) {
        Vec::from_iter(self.waiting.release(watermark))
            .into_iter()
            .for_each(|work| self.add(work));
        let mut communicators = std::mem::take(&mut self.communicators);
        for (id, communicator) in &mut communicators {
            while let Some(runs) = communicator.next(self.calls.sizes.get(id).copied(), watermark) {
                if runs.len() < communicator.members() {
                    self.unmatched += runs.len() as u64;
                } else {
                    self.split(&runs);
                }
            }
        }
        self.communicators = communicators;
    }

    /// Splits each rank's run of one collective into waiting and transfer.
    fn split(&mut self, runs: &[(Member, Run)]) {
        let Some(&(last, shortest)) = runs.iter().min_by_key(|(_, run)| run.end - run.start) else {
            return;
        };
        let (call, transfer) = (shortest.call, shortest.end - shortest.start);
        let totals = self
            .collectives
            .entry((call.communicator, call.operation))
            .or_default();
        let mut caused = 0;
        for (member, run) in runs {
            let wait = run.end - run.start - transfer;
            self.ranks.entry(*member).or_default().times.wait_ns += wait;
            (totals.transfer_ns, totals.transferred_bytes) = (
                totals.transfer_ns + transfer,
                totals.transferred_bytes + call.bytes,
            );
            caused += wait;
        }
        totals.times.wait_ns += caused;
        if caused > 0 {
            *totals.caused.entry(last).or_default() += caused;
            let rank = self.ranks.entry(last).or_default();
            (rank.arrived_last, rank.caused_ns) = (rank.arrived_last + 1, rank.caused_ns + caused);
        }
    }
}

/// The innermost of NCCL's ranges in which work was captured or launched, and whether it was captured.
fn nccl_range(captured: Option<Scope>, launched: Option<Scope>) -> Option<(Option<u64>, bool)> {
    let innermost = |scope: Option<Scope>| {
        scope?
            .outwards()
            .find(|s| s.domain() == calls::DOMAIN && !s.inherited())
            .map(Scope::range)
    };
    innermost(captured)
        .map(|range| (Some(range), true))
        .or(innermost(launched).map(|range| (Some(range), false)))
}

impl Plugin for NcclStats {
    fn start(&mut self, setup: &mut Setup) -> Result {
        setup
            .subscribe(Kind::Kernel)
            .subscribe(Kind::Copy)
            .subscribe(Kind::RangeField);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        for row in batch.processes() {
            self.processes.insert(
                row.id(),
                Process {
                    rank: row.rank(),
                    host: self.hosts.number(row.host()),
                    pid: row.pid(),
                },
            );
        }
        self.device_indexes.extend(
            batch
                .devices()
                .map(|device| ((device.process(), device.id()), device.index())),
        );
        self.calls
            .read(batch)
            .into_iter()
            .for_each(|call| self.count(call));
        for kernel in batch.kernels() {
            let (Some(start), Some(ns)) = (kernel.start(), kernel.duration()) else {
                continue;
            };
            let nccl = nccl_range(kernel.capture_scope(), kernel.scope())
                .or(kernel.name().starts_with("nccl").then_some((None, false)));
            self.waiting.push(
                start,
                Work {
                    member: (kernel.process(), kernel.device()),
                    start,
                    end: start + ns,
                    nccl,
                },
            );
        }
        // On one rank, NCCL copies in place of a kernel.
        for copy in batch
            .copies()
            .filter(|copy| copy.direction() == CopyDirection::DEVICE_TO_DEVICE)
        {
            let nccl = nccl_range(copy.capture_scope(), copy.scope());
            let (Some(start), Some(ns), Some(_)) = (copy.start(), copy.duration(), nccl) else {
                continue;
            };
            self.waiting.push(
                start,
                Work {
                    member: (copy.process(), copy.device()),
                    start,
                    end: start + ns,
                    nccl,
                },
            );
        }
        self.settle(batch.watermark());
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.settle(u64::MAX);
        Vec::from_iter(self.ranks.keys().copied())
            .into_iter()
            .for_each(|member| self.expose(member, u64::MAX));
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        self.collectives_table(report);
        self.ranks_table(report);
        self.findings(report);
    }
}

export!(NcclStats);
