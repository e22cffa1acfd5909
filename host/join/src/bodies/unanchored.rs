//! The launches of graphs from which no anchor has come, and the bodies of graphs that have none.
//!
//! A graph may be nothing but a loop. Its bodies are then known to be those of the latest launch only if each earlier
//! replay had ended by then. That shows as a pause around the launch, well longer than any between two turns.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::origin::Origin;
use super::replays::{Decision, NodeRun};

/// How many launches are remembered, and how many graphs.
const MAX_LAUNCHES: usize = 1 << 16;

/// One turn of a loop follows another within about 10 us.
const MIN_PAUSE_NS: u64 = 15_000;

struct GraphLaunch {
    correlation_id: u32,
    origin: Arc<Origin>,
    /// The graph whose bodies it has been given.
    graph: Option<u32>,
}

/// The bodies that were given to the latest launch.
#[derive(Clone, Copy)]
struct Burst {
    launch_time: u64,
    end: u64,
    longest_pause: u64,
}

#[derive(Default)]
pub(super) struct Unanchored {
    by_time: BTreeMap<u64, GraphLaunch>,
    times: FxHashMap<u32, u64>,
    /// The graphs whose bodies have been decided here.
    bare_graphs: FxHashSet<u32>,
    latest: Option<Burst>,
    /// From this time on, it is not known how many replays are queued.
    lost_at: Option<u64>,
    /// How many launches have been given bodies.
    pub answered: u64,
}

impl Unanchored {
    pub fn add(&mut self, correlation_id: u32, time: u64, origin: Arc<Origin>) {
        let launch = GraphLaunch {
            correlation_id,
            origin,
            graph: None,
        };
        self.by_time.insert(time, launch);
        self.times.insert(correlation_id, time);
        if self.times.len() > MAX_LAUNCHES {
            self.by_time = self.by_time.split_off(&self.median_time());
            let launches = self.by_time.iter();
            self.times = launches
                .map(|(&time, launch)| (launch.correlation_id, time))
                .collect();
        }
    }

    fn median_time(&self) -> u64 {
        let middle = self.by_time.keys().nth(self.by_time.len() / 2);
        middle.copied().unwrap_or(0)
    }

    /// Notes that an anchor has come, and returns the time of its launch.
    pub fn remove(&mut self, correlation_id: u32) -> Option<u64> {
        let time = self.times.remove(&correlation_id)?;
        self.by_time.remove(&time);
        Some(time)
    }

    /// Whether a launch in this time has had neither anchors nor bodies.
    pub fn has_launch_between(&self, from: u64, to: u64) -> bool {
        let mut launches = self.by_time.range(from.min(to)..=to);
        launches.any(|(_, launch)| launch.graph.is_none())
    }

    pub fn is_bare(&self, graph: u32) -> bool {
        self.bare_graphs.contains(&graph)
    }

    /// Bodies must come in about the order of their times.
    pub fn decide(&mut self, body: NodeRun) -> Decision {
        if self.bare_graphs.len() < MAX_LAUNCHES {
            self.bare_graphs.insert(body.graph);
        }
        let Some((&launch_time, _)) = self.by_time.range(..=body.start).next_back() else {
            self.lost_at.get_or_insert(0);
            return Decision::Unjoined;
        };
        if self.lost_at.is_none() && !self.follow(launch_time, body) {
            self.lost_at = Some(launch_time);
        }
        let is_lost = self.lost_at.is_some_and(|lost_at| launch_time >= lost_at);
        let Some(launch) = self.by_time.get_mut(&launch_time).filter(|_| !is_lost) else {
            return Decision::Unjoined;
        };
        self.answered += u64::from(launch.graph.is_none());
        let graph = *launch.graph.get_or_insert(body.graph);
        if graph == body.graph {
            Decision::Joined(launch.origin.clone())
        } else {
            Decision::Unjoined
        }
    }

    /// Returns whether all replays before the one that was launched at `launch_time` are known to have ended.
    fn follow(&mut self, launch_time: u64, body: NodeRun) -> bool {
        if let Some(burst) = &mut self.latest
            && launch_time <= burst.launch_time
        {
            burst.longest_pause = burst
                .longest_pause
                .max(body.start.saturating_sub(burst.end));
            burst.end = burst.end.max(body.end);
            return true;
        }
        let earlier_launch = self.by_time.range(..launch_time).next_back();
        let is_next =
            earlier_launch.map(|(&time, _)| time) == self.latest.map(|burst| burst.launch_time);
        let has_paused = self.latest.is_none_or(|burst| {
            let least_pause = MIN_PAUSE_NS.max(burst.longest_pause.saturating_mul(3) / 2);
            burst.end <= launch_time && body.start - burst.end >= least_pause
        });
        self.latest = Some(Burst {
            launch_time,
            end: body.end,
            longest_pause: 0,
        });
        is_next && has_paused
    }
}
