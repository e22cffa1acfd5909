//! Matches the runs of a communicator's collectives across its ranks, by their order.

use std::collections::{BTreeMap, VecDeque};

use crate::calls::Call;

/// How long a collective waits for ranks whose number is unknown, or that aren't being traced.
/// The clocks of merged machines may differ by this much.
const PATIENCE_NS: u64 = 5_000_000_000;
const MAX_WAITING: usize = 1 << 16;

/// A rank: its process and its GPU.
pub type Member = (u64, u64);

#[derive(Clone, Copy)]
pub struct Run {
    pub call: Call,
    pub start: u64,
    pub end: u64,
    /// Names the clock that timed it.
    pub host: usize,
    /// Whether no rank can finish it before every rank has started it.
    pub all_wait: bool,
}

#[derive(Default)]
pub struct Communicator {
    waiting: BTreeMap<Member, VecDeque<Run>>,
}

impl Communicator {
    pub fn add(&mut self, member: Member, run: Run) {
        self.waiting.entry(member).or_default().push_back(run);
    }

    pub fn members(&self) -> usize {
        self.waiting.len()
    }

    /// The next collective, as each rank ran it, if all have been heard from or have had their time.
    pub fn next(&mut self, size: Option<u64>, watermark: u64) -> Option<Vec<(Member, Run)>> {
        let mut heads: Vec<_> = self
            .waiting
            .iter()
            .filter_map(|(member, runs)| Some((*member, *runs.front()?)))
            .collect();
        let &(_, first) = heads.iter().min_by_key(|(_, run)| run.end)?;
        let overdue = first.end.saturating_add(PATIENCE_NS) < watermark
            || self.waiting.values().any(|runs| runs.len() > MAX_WAITING);
        if !overdue && size.is_none_or(|size| (heads.len() as u64) < size) {
            return None;
        }
        // Ranks fall out of step where a window opened between their calls, or events were lost. One that is
        // ahead keeps its run for a later match.
        heads.retain(|(_, run)| {
            run.call == first.call
                && !(run.all_wait && run.host == first.host && run.start > first.end)
        });
        for (member, _) in &heads {
            self.waiting.get_mut(member)?.pop_front();
        }
        Some(heads)
    }
}
