//! Matches the runs of a communicator's collectives across its ranks, by their order.

use std::collections::{BTreeMap, VecDeque};

use crate::calls::Call;
use crate::members::Member;

/// How long a collective waits for ranks whose number is unknown, or that aren't being traced.
/// The clocks of merged machines may differ by this much.
const PATIENCE_NS: u64 = 5_000_000_000;

/// A collective also stops waiting once a rank has run this many after it.
const MAX_WAITING: usize = 1 << 16;

/// One rank's part in one collective.
#[derive(Clone, Copy)]
pub struct RankRun {
    pub member: Member,
    pub call: Call,
    pub start: u64,
    pub end: u64,
    /// Times can be compared only between runs that have the same clock.
    pub clock: usize,
    /// Whether no rank can finish it before every rank has started it.
    pub needs_every_rank: bool,
}

impl RankRun {
    pub fn duration(&self) -> u64 {
        self.end - self.start
    }

    /// Whether this can be part of the same collective as `first`, which ended no later.
    fn can_match(&self, first: &RankRun) -> bool {
        let began_afterwards = self.clock == first.clock && self.start > first.end;
        self.call == first.call && !(self.needs_every_rank && began_afterwards)
    }
}

#[derive(Default)]
pub struct Communicator {
    /// Each rank's runs that have not been matched yet, oldest first.
    waiting: BTreeMap<Member, VecDeque<RankRun>>,
}

impl Communicator {
    pub fn add(&mut self, run: RankRun) {
        self.waiting.entry(run.member).or_default().push_back(run);
    }

    /// How many ranks have run anything on it.
    pub fn members_seen(&self) -> usize {
        self.waiting.len()
    }

    /// Removes the next collective's runs, once all `size` ranks have been heard from or have had their time.
    pub fn take_next(&mut self, size: Option<u64>, watermark: u64) -> Option<Vec<RankRun>> {
        let oldest = self.waiting.values().filter_map(VecDeque::front);
        let mut runs: Vec<RankRun> = oldest.copied().collect();
        let first = *runs.iter().min_by_key(|run| run.end)?;

        let has_every_rank = size.is_some_and(|size| runs.len() as u64 >= size);
        let is_overdue = first.end.saturating_add(PATIENCE_NS) < watermark;
        let is_full = self.waiting.values().any(|runs| runs.len() > MAX_WAITING);
        if !(has_every_rank || is_overdue || is_full) {
            return None;
        }

        // Ranks fall out of step where a window opened between their calls, or events were lost. One that is
        // ahead keeps its run for a later match.
        runs.retain(|run| run.can_match(&first));
        for run in &runs {
            self.waiting.get_mut(&run.member)?.pop_front();
        }
        Some(runs)
    }
}
