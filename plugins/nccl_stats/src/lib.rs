//! NCCL collectives across ranks: waiting against transfer, and who arrives last.
//!
//! A collective's kernel waits for the last rank, whose own run is therefore the shortest and counts as the
//! transfer. Only durations are compared between machines, so their clocks need not agree.

mod calls;
mod findings;
mod matching;
mod members;
mod tables;
mod totals;

use std::collections::BTreeMap;

use cuhost_sdk::GpuWork;
use cuhost_sdk::events::CopyDirection;
use cuhost_sdk::prelude::*;

use calls::{Call, Calls, Cause, Origin, SEND_OR_RECEIVE};
use matching::{Communicator, RankRun};
use members::{Member, Members};
use totals::Totals;

#[derive(Default)]
struct NcclStats {
    calls: Calls,
    members: Members,
    waiting: InOrder<Work>,
    /// By NCCL's id.
    communicators: BTreeMap<u64, Communicator>,
    totals: Totals,
    /// How many of NCCL's kernels have no known call.
    unexplained: u64,
    /// How many runs were not found on every rank.
    unmatched: u64,
    /// How many of NCCL's kernels and copies have no times.
    untimed: u64,
}

/// A kernel or copy.
struct Work {
    member: Member,
    start: u64,
    end: u64,
    purpose: Purpose,
}

enum Purpose {
    Compute,
    /// NCCL's own work. It has no origin where only its name gives it away.
    Communication(Option<Origin>),
}

impl NcclStats {
    /// Keeps work until all that started before it has come.
    fn hold<'a>(&mut self, row: impl GpuWork<'a>, purpose: Purpose) {
        let (Some(start), Some(end)) = (row.start(), row.end()) else {
            self.untimed += u64::from(matches!(purpose, Purpose::Communication(_)));
            return;
        };
        let member = Member {
            process: row.process(),
            device: row.device(),
        };
        let work = Work {
            member,
            start,
            end,
            purpose,
        };
        if start <= end {
            self.waiting.push(start, work);
        }
    }

    fn settle(&mut self, watermark: u64) {
        let due: Vec<Work> = self.waiting.release(watermark).collect();
        for work in due {
            match work.purpose {
                Purpose::Compute => self.totals.add_compute(work.member, work.start, work.end),
                Purpose::Communication(origin) => self.add_communication(&work, origin),
            }
        }

        for (&id, communicator) in &mut self.communicators {
            let size = self.calls.size_of(id);
            while let Some(runs) = communicator.take_next(size, watermark) {
                if runs.len() < communicator.members_seen() {
                    self.unmatched += runs.len() as u64;
                } else {
                    self.totals.add_matched(&runs);
                }
            }
        }
    }

    fn add_communication(&mut self, work: &Work, origin: Option<Origin>) {
        let call = origin.and_then(|origin| self.next_call(origin));
        let collective = call.map(|call| call.collective);
        self.totals
            .add_communication(work.member, work.start, work.end, collective);
        match call {
            Some(call) => self.await_other_ranks(work, call),
            None => self.unexplained += 1,
        }
    }

    /// The call that the next work from a range carries out.
    fn next_call(&mut self, origin: Origin) -> Option<Call> {
        match self.calls.next_cause(origin)? {
            Cause::First(call) => Some(call),
            Cause::Replay(call) => {
                // A replay has no range of its own by which it would be counted.
                self.totals.add_call(call);
                Some(call)
            }
            // The bytes were counted with the call's first work.
            Cause::Continuation(call) => Some(Call { bytes: 0, ..call }),
        }
    }

    fn await_other_ranks(&mut self, work: &Work, call: Call) {
        let operation = self.calls.operations.text(call.collective.operation);
        // Only some ranks take part in a send, so order cannot match it.
        if operation == SEND_OR_RECEIVE {
            return;
        }
        let run = RankRun {
            member: work.member,
            call,
            start: work.start,
            end: work.end,
            clock: self.members.clock(work.member),
            needs_every_rank: operation.starts_with("All") || operation == "ReduceScatter",
        };
        let communicator = self.communicators.entry(call.collective.communicator);
        communicator.or_default().add(run);
    }
}

impl Plugin for NcclStats {
    fn start(&mut self, setup: &mut Setup) -> Result {
        setup.subscribe(Kind::Kernel);
        setup.subscribe(Kind::Copy);
        setup.subscribe(Kind::RangeField);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.members.learn(batch);
        for call in self.calls.read(batch) {
            self.totals.add_call(call);
        }

        for kernel in batch.kernels() {
            let origin = Origin::of(kernel.capture_scope(), kernel.scope());
            if origin.is_some() || kernel.name().starts_with("nccl") {
                self.hold(kernel, Purpose::Communication(origin));
            } else {
                self.hold(kernel, Purpose::Compute);
            }
        }
        // On one rank, NCCL copies in place of a kernel.
        for copy in batch.copies() {
            if copy.direction() == CopyDirection::DEVICE_TO_DEVICE
                && let Some(origin) = Origin::of(copy.capture_scope(), copy.scope())
            {
                self.hold(copy, Purpose::Communication(Some(origin)));
            }
        }
        self.settle(batch.watermark());
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.settle(u64::MAX);
        self.totals.finish();
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        self.report_collectives(report);
        self.report_ranks(report);
        self.report_straggler(report);
        self.report_blind_spots(report);
    }
}

export!(NcclStats);
