//! Matches the collectives of a run across its ranks, and aligns the machines' clocks on them.
//!
//! ```text
//! batches -> read: calls and their work, as runs -> matching: meetings and exchanges -> an Observer
//! ```
//!
//! A *member* is one GPU of one process. A *run* is one member's part in one collective. A *meeting* is
//! the runs of all members in one collective. An *exchange* is one run of sends and receives, with the
//! peer that it waited for.

mod call;
mod clocks;
mod communicators;
mod matching;
mod members;
mod read;

use cuhost_sdk::events::{Kernel, Phase};
use cuhost_sdk::prelude::*;

pub use call::{Call, CommunicatorId, Operation, Pattern};
pub use clocks::{Alignment, report_alignments};
pub use communicators::Communicators;
pub use matching::{Exchange, Meeting, Peer};
pub use members::{Member, Members};
pub use read::{NCCL_DOMAIN, Run};

use clocks::Clocks;
use matching::Matcher;
use read::Reader;

/// The watermark promises only that nothing still to come *ended* before it. Work waits this much
/// longer, for the kernels that ran beside it.
const LONGEST_KERNEL_NS: u64 = 500_000_000;

/// Moving on visits every process, so it waits until the watermark has come this much further.
const STRIDE_NS: u64 = 100_000_000;

/// Times are signed here, since a clock may be behind another. This one stands for the run's end.
const END_OF_TIME: i64 = i64::MAX / 4;

fn signed(time: u64) -> i64 {
    time.min(END_OF_TIME as u64 - 1) as i64
}

/// Is told what [`Collectives`] finds. Each run is also part of one meeting, is one exchange, or is
/// unmatched. Those come in the order in which they ended.
#[allow(unused_variables)]
pub trait Observer {
    /// Whether to measure how much of each run other kernels hide, which takes time for every kernel.
    const MEASURES_OVERLAP: bool = false;

    fn called(&mut self, call: &Call) {}

    /// `busy_ns` is the part of a kernel that overlaps no work seen before it.
    fn computed(&mut self, member: Member, kernel: Kernel, busy_ns: u64) {}

    fn ran(&mut self, run: &Run) {}
    fn met(&mut self, meeting: &Meeting) {}
    fn exchanged(&mut self, exchange: &Exchange) {}
    fn unmatched(&mut self, run: &Run) {}
}

/// For those who want only the clocks.
impl Observer for () {}

/// Whether an event is part of a steady step, or of a step among those that took unusually long.
pub fn is_in_loop(phase: Option<Phase>, step: Option<u64>) -> bool {
    step.is_some() && matches!(phase, Some(Phase::STEADY | Phase::OUTLIER))
}

/// What is known of the job so far.
#[derive(Default)]
pub struct Job {
    pub members: Members,
    pub communicators: Communicators,
    clocks: Clocks,
}

impl Job {
    /// For each machine, by the number of its clock, how its clock stands to the others'.
    pub fn alignments(&self) -> Vec<Option<Alignment>> {
        self.clocks.alignments(&self.members)
    }
}

#[derive(Default)]
pub struct Collectives {
    pub job: Job,
    reader: Reader,
    matcher: Matcher,
    watermark: u64,
}

impl Collectives {
    pub fn subscribe(setup: &mut Setup) {
        let kinds = [
            Kind::Kernel,
            Kind::Copy,
            Kind::Range,
            Kind::RangeField,
            Kind::OutsideRange,
            Kind::OutsideRangeField,
        ];
        for kind in kinds {
            setup.subscribe_optional(kind);
        }
    }

    pub fn read(&mut self, batch: &Batch, observer: &mut impl Observer) {
        self.job.members.learn(batch);
        self.job.clocks.grow_to(self.job.members.clock_count());
        self.reader.read(batch, &mut self.job, observer);

        let has_moved = batch.watermark() >= self.watermark.saturating_add(STRIDE_NS);
        if has_moved || self.reader.is_crowded() {
            self.watermark = batch.watermark();
            let horizon = self.watermark.saturating_sub(LONGEST_KERNEL_NS);
            self.advance(signed(horizon), observer);
        }
    }

    /// Matches all that is still held.
    pub fn finish(&mut self, observer: &mut impl Observer) {
        self.advance(END_OF_TIME, observer);
    }

    /// Whether the run has shown any sign of communication, or of being one rank of a job.
    pub fn is_active(&self) -> bool {
        self.reader.is_active
    }

    /// How many kernels and copies of communication have no times.
    pub fn untimed(&self) -> u64 {
        self.reader.untimed
    }

    fn advance<O: Observer>(&mut self, horizon: i64, observer: &mut O) {
        let Job {
            members,
            communicators,
            ..
        } = &mut self.job;
        let complete_until = self.reader.release(horizon, members.count(), &mut |run| {
            observer.ran(&run);
            self.matcher.push(run, communicators);
        });
        self.matcher
            .advance(complete_until, &mut self.job, observer);
    }
}
