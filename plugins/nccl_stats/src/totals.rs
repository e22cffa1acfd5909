//! The sums for each collective and each rank.

use std::collections::BTreeMap;

use crate::calls::{Call, Collective};
use crate::matching::RankRun;
use crate::members::Member;

#[derive(Default)]
pub struct Totals {
    pub collectives: BTreeMap<Collective, CollectiveTotals>,
    ranks: BTreeMap<Member, RankTotals>,
}

#[derive(Default)]
pub struct Times {
    pub gpu_ns: u64,
    pub wait_ns: u64,
    /// When no other kernel ran on the same GPU.
    pub exposed_ns: u64,
}

#[derive(Default)]
pub struct CollectiveTotals {
    pub calls: u64,
    pub bytes: u64,
    pub times: Times,
    /// The time and size of the runs that were matched across ranks.
    pub transfer_ns: u64,
    pub transferred_bytes: u64,
    /// The waiting that each rank caused by arriving last.
    pub caused_wait_ns: BTreeMap<Member, u64>,
}

#[derive(Default)]
pub struct RankTotals {
    pub runs: u64,
    pub times: Times,
    pub arrived_last: u64,
    pub caused_wait_ns: u64,
    progress: Progress,
}

/// How far a GPU has come. Its work is added in order of start.
#[derive(Default)]
struct Progress {
    /// Exposed time has been counted up to here.
    counted_until: u64,
    compute_until: u64,
    communication_until: u64,
    /// The collective that began last, if its call is known.
    current: Option<Collective>,
}

impl Totals {
    /// The ranks that ran any of NCCL's work.
    pub fn active_ranks(&self) -> impl Iterator<Item = (Member, &RankTotals)> {
        let active = self.ranks.iter().filter(|(_, rank)| rank.runs > 0);
        active.map(|(member, rank)| (*member, rank))
    }

    pub fn add_call(&mut self, call: Call) {
        let collective = self.collective(call.collective);
        collective.calls += call.count;
        collective.bytes += call.bytes;
    }

    /// Adds a kernel that is not NCCL's, and so may hide communication.
    pub fn add_compute(&mut self, member: Member, start: u64, end: u64) {
        self.count_exposed(member, start);
        let progress = &mut self.rank(member).progress;
        progress.compute_until = progress.compute_until.max(end);
    }

    /// Adds one of NCCL's kernels or copies.
    pub fn add_communication(
        &mut self,
        member: Member,
        start: u64,
        end: u64,
        collective: Option<Collective>,
    ) {
        self.count_exposed(member, start);
        let rank = self.rank(member);
        rank.runs += 1;
        rank.times.gpu_ns += end - start;
        rank.progress.communication_until = rank.progress.communication_until.max(end);
        rank.progress.current = collective;
        if let Some(collective) = collective {
            self.collective(collective).times.gpu_ns += end - start;
        }
    }

    /// Splits each rank's run of one collective into waiting and transfer.
    pub fn add_matched(&mut self, runs: &[RankRun]) {
        // The rank that arrives last waits for nobody, so its run is the shortest.
        let Some(last) = runs.iter().min_by_key(|run| run.duration()) else {
            return;
        };
        let transfer_ns = last.duration();
        let mut all_wait_ns = 0;
        for run in runs {
            let wait_ns = run.duration() - transfer_ns;
            self.rank(run.member).times.wait_ns += wait_ns;
            all_wait_ns += wait_ns;
        }

        let collective = self.collective(last.call.collective);
        collective.transfer_ns += transfer_ns * runs.len() as u64;
        collective.transferred_bytes += last.call.bytes * runs.len() as u64;
        collective.times.wait_ns += all_wait_ns;
        if all_wait_ns > 0 {
            *collective.caused_wait_ns.entry(last.member).or_default() += all_wait_ns;
            let rank = self.rank(last.member);
            rank.arrived_last += 1;
            rank.caused_wait_ns += all_wait_ns;
        }
    }

    /// Counts the exposed time after each rank's last start.
    pub fn finish(&mut self) {
        let members: Vec<Member> = self.ranks.keys().copied().collect();
        for member in members {
            self.count_exposed(member, u64::MAX);
        }
    }

    /// Counts the time up to `until` in which communication went on and compute did not.
    fn count_exposed(&mut self, member: Member, until: u64) {
        let rank = self.rank(member);
        let progress = &mut rank.progress;
        let from = progress.counted_until.max(progress.compute_until);
        let exposed_ns = until.min(progress.communication_until).saturating_sub(from);
        progress.counted_until = progress.counted_until.max(until);

        rank.times.exposed_ns += exposed_ns;
        if let Some(collective) = progress.current {
            self.collective(collective).times.exposed_ns += exposed_ns;
        }
    }

    fn rank(&mut self, member: Member) -> &mut RankTotals {
        self.ranks.entry(member).or_default()
    }

    fn collective(&mut self, collective: Collective) -> &mut CollectiveTotals {
        self.collectives.entry(collective).or_default()
    }
}
