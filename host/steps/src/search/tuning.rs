//! Recognises an autotuner's trials, which repeat like steps but are none.
//!
//! A tuner builds one kernel in several ways, and times each in a burst of launches. All but the
//! winner are never launched again.

use rustc_hash::FxHashMap;

use crate::op::{Op, Traits};

const MIN_LAUNCHES_A_TRIAL: usize = 3;
/// Between a trial's launches there is no more than the clearing of a cache, and a wait.
const MAX_OPS_A_LAUNCH: usize = 4;

/// All launches of one build of one kernel.
struct Build {
    symbol: u32,
    first: usize,
    last: usize,
    launches: usize,
}

impl Build {
    fn ops(&self) -> usize {
        self.last - self.first + 1
    }

    fn is_one_burst(&self) -> bool {
        self.launches >= MIN_LAUNCHES_A_TRIAL && self.ops() <= self.launches * MAX_OPS_A_LAUNCH
    }

    /// The winner's trial, which is no burst that ends, may lie between the two.
    fn is_followed_by(&self, next: &Build) -> bool {
        let reach = 3 * self.ops().max(next.ops());
        self.symbol == next.symbol && self.last < next.first && next.first - self.last <= reach
    }
}

/// Gives the ops of trials the trait `TUNING`.
pub(crate) fn mark_trials(ops: &mut [Op]) {
    let mut bursts = builds(ops);
    bursts.retain(Build::is_one_burst);
    bursts.sort_by_key(|build| (build.symbol, build.first));

    for trials in bursts.chunk_by(Build::is_followed_by) {
        let [first, .., last] = trials else {
            continue;
        };
        // A build that goes on for much longer than those before it has won, and is the main loop.
        let losers = &trials[..trials.len() - 1];
        let longest = losers.iter().map(Build::ops).max().unwrap_or(0);
        let has_later_use = ops[last.last + 1..]
            .iter()
            .any(|op| op.symbol == first.symbol);
        let end = if has_later_use {
            last.last
        } else {
            losers[losers.len() - 1].last
        };
        if !has_later_use && losers.len() < 2 {
            continue;
        }
        let helper = ops[first.first..=first.last]
            .iter()
            .find(|op| op.is(Traits::WORK) && op.symbol != first.symbol)
            .map(|op| op.symbol);

        // The winner's own trial may come first or last. It shows by the tuner's helper kernel.
        let reach = 3 * longest;
        let later = extent(ops[end + 1..].iter().take(reach), helper);
        let earlier = extent(ops[..first.first].iter().rev().take(reach), helper);
        let with_last_launch = if later > 0 { later + 1 } else { 0 };
        let stop = ops.len().min(end + 1 + with_last_launch);
        for op in &mut ops[first.first - earlier..stop] {
            op.traits |= Traits::TUNING;
        }
    }
}

fn builds(ops: &[Op]) -> Vec<Build> {
    let mut builds: FxHashMap<(u32, u8), Build> = FxHashMap::default();
    for (place, op) in ops.iter().enumerate() {
        if op.kernels == 0 || op.is(Traits::GRAPH) {
            continue;
        }
        let new = Build {
            symbol: op.symbol,
            first: place,
            last: place,
            launches: 0,
        };
        let build = builds.entry((op.symbol, op.variant)).or_insert(new);
        build.last = place;
        build.launches += 1;
    }
    builds.into_values().collect()
}

/// How many of `ops` it takes to reach the last one that is the helper's.
fn extent<'a>(ops: impl Iterator<Item = &'a Op>, helper: Option<u32>) -> usize {
    let helpers = ops.enumerate().filter(|(_, op)| Some(op.symbol) == helper);
    helpers.last().map_or(0, |(place, _)| place + 1)
}
