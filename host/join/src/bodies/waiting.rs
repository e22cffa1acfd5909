//! The bodies of one process that wait for their replay to be known.

use std::collections::VecDeque;
use std::sync::Arc;

use cuhost_events::{Batch, Role, Row, Selection, Strings};

use super::origin::{self, Origin, WORK, WorkColumns};
use super::replays::{Decision, NodeRun, Replays};

/// CUPTI hands over a replay's anchors only when the app's other queued work has finished too.
const PATIENCE_NS: u64 = 60_000_000_000;

/// The bodies of one batch.
struct Held {
    batch: Batch,
    /// The watermark of the batch before it, which stays in force until these rows are passed on.
    watermark_before: u64,
    /// The timed bodies that are still undecided, each with its place in `origins`. The earliest is last.
    undecided: Vec<(usize, NodeRun)>,
    origins: Vec<Option<Arc<Origin>>>,
}

#[derive(Default)]
pub(super) struct Waiting {
    pub replays: Replays,
    /// Oldest first.
    held: VecDeque<Held>,
    pub rows: usize,
    /// How many bodies have come that the source has yet to count as unjoined.
    pub uncounted: u64,
}

/// A batch of bodies whose launch columns are as full as they will get.
pub(super) struct Released {
    pub batch: Batch,
    pub unjoined: u64,
}

impl WorkColumns {
    pub fn is_body(&self, row: Row) -> bool {
        row.bits(self.correlation_id) == Some(0) && row.bits(self.graph).is_some()
    }

    pub fn run_of(&self, row: Row) -> Option<NodeRun> {
        Some(NodeRun {
            graph: row.bits(self.graph)? as u32,
            node: row.bits(self.node),
            start: row.bits(self.start)?,
            end: row.bits(self.end)?,
            grid: self.grid.and_then(|grid| row.bits(grid)),
        })
    }
}

/// The batch with those rows of work for which `keeps` holds.
pub(super) fn select(batch: &Batch, keeps: impl Fn(&WorkColumns, Row) -> bool) -> Batch {
    let mut selection = Selection::default();
    for columns in WORK.iter() {
        let rows = batch.each_row(columns.kind);
        let mask = rows.map(|row| keeps(columns, row).into()).collect();
        selection
            .keep_rows(batch, columns.kind, mask)
            .expect("the mask is as long as the table");
    }
    selection.apply(batch)
}

impl Waiting {
    /// Takes a copy of the bodies that `process` has in `batch`.
    pub fn hold(&mut self, batch: &Batch, process: u64, watermark_before: u64) {
        let mut batch = select(batch, |columns, row| {
            columns.is_body(row) && row.bits(columns.process).unwrap_or(0) == process
        });
        batch.retain(|kind| {
            let owner = kind.parent().map_or(kind, |(_, parent)| parent);
            kind.role() == Role::Lookup || WORK.iter().any(|work| work.kind == owner)
        });

        let mut undecided = Vec::new();
        let mut origins = Vec::new();
        for columns in WORK.iter() {
            for row in batch.each_row(columns.kind) {
                undecided.extend(columns.run_of(row).map(|body| (origins.len(), body)));
                origins.push(None);
            }
        }
        undecided.sort_unstable_by_key(|(_, body)| std::cmp::Reverse(body.start));
        self.rows += origins.len();
        self.uncounted += origins.len() as u64;
        self.held.push_back(Held {
            batch,
            watermark_before,
            undecided,
            origins,
        });
    }

    /// The watermark that the held rows allow.
    pub fn watermark(&self) -> Option<u64> {
        self.held.front().map(|held| held.watermark_before)
    }

    /// Takes the oldest batch if all of its bodies are decided. With `is_final`, they are.
    pub fn release(
        &mut self,
        watermark: u64,
        strings: &Strings,
        is_final: bool,
    ) -> Option<Released> {
        let held = self.held.front_mut()?;
        let waited = watermark.saturating_sub(held.batch.watermark);
        let is_final = is_final || waited > PATIENCE_NS;
        while let Some(&(place, body)) = held.undecided.last() {
            match self.replays.decide(body, watermark, is_final) {
                Decision::Joined(origin) => held.origins[place] = Some(origin),
                Decision::Unjoined => {}
                Decision::TooEarly => return None,
            }
            held.undecided.pop();
        }

        let mut held = self.held.pop_front()?;
        self.rows -= held.origins.len();
        // A replay's ranges may have names that came after the bodies.
        held.batch.strings = strings.with_local(held.batch.strings.local().to_vec());
        origin::fill(&mut held.batch, &held.origins);
        let unjoined = held.origins.iter().filter(|origin| origin.is_none());
        Some(Released {
            unjoined: unjoined.count() as u64,
            batch: held.batch,
        })
    }
}
