//! Decides which replay a body belongs to, within one process.
//!
//! The nodes of a graph that are in no conditional node do name their launch. These *anchors* show when each replay
//! ran, and CUDA runs the replays of one graph one after another. So a body between two anchors of a replay belongs to
//! that replay. One between two replays ends the first or begins the second, and more evidence is needed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::origin::Origin;
use super::unanchored::Unanchored;

/// How many replays are remembered.
const MAX_REPLAYS: usize = 1 << 16;

/// How many nodes of a graph's bodies are remembered. Nothing is learnt of further ones.
const MAX_BODY_NODES: usize = 1 << 16;

/// How far apart the GPU's clock and the host's may read.
pub(super) const CLOCK_ERROR_NS: u64 = 10_000;

/// A timed run of a graph's node.
#[derive(Clone, Copy, Debug)]
pub(super) struct NodeRun {
    pub graph: u32,
    pub node: Option<u64>,
    pub start: u64,
    pub end: u64,
    /// The driver numbers a graph's kernels in the order of their dependencies, bodies included.
    pub grid: Option<u64>,
}

pub(super) enum Decision {
    Joined(Arc<Origin>),
    Unjoined,
    /// Anchors that may still come could change the answer.
    TooEarly,
}

struct Replay {
    graph: u32,
    start: u64,
    end: u64,
    launch_time: Option<u64>,
    /// Whether its `launch` row was seen, and therefore those of all later replays too.
    has_launch_row: bool,
    origin: Arc<Origin>,
}

/// Where a body's node has been seen to run.
#[derive(Clone, Copy, Default)]
struct Sightings {
    before_any_anchor: bool,
    between_anchors: bool,
}

#[derive(Default)]
struct Graph {
    /// The replays' correlation ids, by their starts.
    replays: BTreeMap<u64, u32>,
    lowest_grid: Option<u64>,
    bodies: FxHashMap<Option<u64>, Sightings>,
}

#[derive(Default)]
pub(super) struct Replays {
    by_correlation_id: FxHashMap<u32, Replay>,
    /// Oldest first.
    order: VecDeque<u32>,
    graphs: FxHashMap<u32, Graph>,
    pub unanchored: Unanchored,
}

impl Replays {
    pub fn add_anchor(
        &mut self,
        correlation_id: u32,
        anchor: NodeRun,
        launch_time: Option<u64>,
        read_origin: impl FnOnce() -> Arc<Origin>,
    ) {
        let graph = self.graphs.entry(anchor.graph).or_default();
        graph.lowest_grid = graph.lowest_grid.into_iter().chain(anchor.grid).min();
        if let Some(replay) = self.by_correlation_id.get_mut(&correlation_id) {
            replay.end = replay.end.max(anchor.end);
            if anchor.start < replay.start && anchor.graph == replay.graph {
                graph.replays.remove(&replay.start);
                graph.replays.insert(anchor.start, correlation_id);
                replay.start = anchor.start;
            }
            return;
        }

        let row_time = self.unanchored.remove(correlation_id);
        let replay = Replay {
            graph: anchor.graph,
            start: anchor.start,
            end: anchor.end,
            launch_time: row_time.or(launch_time),
            has_launch_row: row_time.is_some(),
            origin: read_origin(),
        };
        graph.replays.insert(anchor.start, correlation_id);
        self.by_correlation_id.insert(correlation_id, replay);
        self.order.push_back(correlation_id);
        if self.order.len() > MAX_REPLAYS {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let oldest = self.order.pop_front();
        if let Some(replay) = oldest.and_then(|id| self.by_correlation_id.remove(&id))
            && let Some(graph) = self.graphs.get_mut(&replay.graph)
        {
            graph.replays.remove(&replay.start);
            if graph.replays.is_empty() {
                self.graphs.remove(&replay.graph);
            }
        }
    }

    /// Bodies should come in the order of their times. With `is_final`, no more anchors are waited for.
    pub fn decide(&mut self, body: NodeRun, watermark: u64, is_final: bool) -> Decision {
        let Some(graph) = self.graphs.get_mut(&body.graph) else {
            // Once a graph has been found to have no anchors, only those of other graphs are waited for.
            let is_due = self.unanchored.is_bare(body.graph) && body.end <= watermark;
            return if is_final || is_due {
                self.unanchored.decide(body)
            } else {
                Decision::TooEarly
            };
        };
        let replay_of = |(_, id): (&u64, &u32)| self.by_correlation_id.get(id);
        let previous = graph
            .replays
            .range(..=body.start)
            .next_back()
            .and_then(replay_of);
        let later = body.start.saturating_add(1)..;
        let next = graph.replays.range(later).next().and_then(replay_of);

        let mut unremembered = Sightings::default();
        let seen = if graph.bodies.len() < MAX_BODY_NODES {
            graph.bodies.entry(body.node).or_default()
        } else {
            &mut unremembered
        };
        if let Some(replay) = previous
            && body.start < replay.end
        {
            seen.between_anchors = true;
            return Decision::Joined(replay.origin.clone());
        }

        let gap = Gap {
            previous,
            next,
            precedes_anchors: body
                .grid
                .zip(graph.lowest_grid)
                .map(|(own, lowest)| own < lowest),
        };
        let is_whole = gap.is_whole(body, &self.unanchored, watermark, is_final);
        if !is_whole && !is_final {
            return Decision::TooEarly;
        }
        match gap.owner(body, seen).filter(|_| is_whole) {
            Some(replay) => Decision::Joined(replay.origin.clone()),
            None => Decision::Unjoined,
        }
    }
}

/// The replays on either side of a body.
struct Gap<'r> {
    previous: Option<&'r Replay>,
    next: Option<&'r Replay>,
    /// Whether the body comes before all anchors in the graph's own order.
    precedes_anchors: Option<bool>,
}

impl<'r> Gap<'r> {
    /// Whether no replay can lie in the gap whose anchors are late or lost.
    fn is_whole(
        &self,
        body: NodeRun,
        unanchored: &Unanchored,
        watermark: u64,
        is_final: bool,
    ) -> bool {
        let Some(witness) = self.previous.or(self.next) else {
            return false;
        };
        if !witness.has_launch_row {
            return is_final || self.next.is_some_and(|next| next.start <= watermark);
        }
        let from = self.previous.and_then(|replay| replay.launch_time);
        let next_launch = self.next.and_then(|replay| replay.launch_time);
        let to = next_launch.unwrap_or(u64::MAX).min(body.start);
        !unanchored.has_launch_between(from.unwrap_or(0), to)
    }

    fn owner(&self, body: NodeRun, seen: &mut Sightings) -> Option<&'r Replay> {
        let latest_launch = body.start.saturating_add(CLOCK_ERROR_NS);
        let was_launched =
            |next: &&Replay| next.launch_time.is_none_or(|time| time <= latest_launch);
        let next = self.next.filter(was_launched);
        let Some(previous) = self.previous else {
            let next = next.filter(|_| self.precedes_anchors != Some(false))?;
            seen.before_any_anchor = true;
            return Some(next);
        };
        // Where no later replay had been launched, nothing else is possible.
        let is_alone = next.is_none() && (self.next.is_some() || previous.has_launch_row);
        if is_alone {
            return Some(previous);
        }
        // A body on a parallel branch may come anywhere in the graph's order, so that order alone proves nothing.
        match (seen.before_any_anchor, self.precedes_anchors) {
            (true, _) if seen.between_anchors => None,
            (true, _) => next,
            (false, Some(true)) => None,
            // The anchors that follow this body may have been lost with their whole replay.
            (false, _) if next.is_none() && seen.between_anchors => None,
            (false, _) => Some(previous),
        }
    }
}
