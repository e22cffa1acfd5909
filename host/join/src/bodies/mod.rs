//! Joins the bodies of conditional graph nodes to their replays.
//!
//! The GPU itself starts the body of an IF, WHILE or SWITCH node, so its records have the correlation id 0. They also
//! come in buffers of their own, often before the rest of their replay. So [`Bodies`] works on finished batches. It
//! takes the bodies out, and passes them on in a later batch once their replays are known.

mod origin;
mod replays;
mod run_rows;
#[cfg(test)]
mod tests;
mod unanchored;
mod waiting;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cuhost_events::enums::work_type;
use cuhost_events::kinds::{anomaly, launch, process, window};
use cuhost_events::{Batch, Projection, Strings, Values};

use crate::BatchWriter;
use crate::kept::{Additions, ScopeKeeper};
use origin::{LAUNCH_ROW, Origin, WORK};
use run_rows::{UNJOINED, WITHOUT_WORK};
use waiting::{Released, Waiting};

/// How many bodies of a process may wait. Past it, the oldest are decided by what is known.
const MAX_WAITING_ROWS: usize = 1 << 19;

/// How many batches with graphs are kept, unread, until a first body shows that their anchors matter. One of CUPTI's
/// buffers fills about ten.
const MAX_UNREAD_BATCHES: usize = 16;

/// Takes the batches of one source in order, and gives them back with the bodies joined.
#[derive(Default)]
pub struct Bodies {
    has_seen_any: bool,
    unread: VecDeque<Batch>,
    processes: BTreeMap<u64, Waiting>,
    /// Those of the latest batch.
    watermark: u64,
    strings: Option<Strings>,
    ready: VecDeque<Batch>,
}

impl Bodies {
    /// Adds the columns without which a body can't be noticed or joined.
    pub fn add_required_columns(projection: &mut Projection) {
        for work in WORK.iter() {
            for column in [
                work.process,
                work.correlation_id,
                work.graph,
                work.start,
                work.end,
            ] {
                projection.add(column);
            }
        }
    }

    /// Adds the columns that decide the bodies at either end of a replay, and those of a graph with no other nodes.
    pub fn add_helpful_columns(projection: &mut Projection) {
        let of_work = WORK
            .iter()
            .flat_map(|work| [Some(work.node), Some(work.launch_time), work.grid]);
        let of_launches = [
            launch::PROCESS.id,
            launch::WORK.id,
            launch::CORRELATION_ID.id,
            launch::CAPTURED.id,
        ];
        for column in of_work.flatten().chain(of_launches).chain(LAUNCH_ROW) {
            projection.add(column);
        }
    }

    /// Whether the source has had a body.
    pub fn has_seen_any(&self) -> bool {
        self.has_seen_any
    }

    /// Takes the next batch. Whatever is ready can then be had from [`Bodies::next_batch`].
    pub fn push(&mut self, mut batch: Batch) {
        let with_bodies = processes_with_bodies(&batch);
        let watermark_before = std::mem::replace(&mut self.watermark, batch.watermark);
        self.has_seen_any |= !with_bodies.is_empty();
        if !self.has_seen_any {
            self.keep_unread(&batch);
            self.ready.push_back(batch);
            return;
        }

        for earlier in std::mem::take(&mut self.unread) {
            self.read_replays(&earlier);
        }
        self.read_replays(&batch);
        for &process in &with_bodies {
            let waiting = self.processes.entry(process).or_default();
            waiting.hold(&batch, process, watermark_before);
        }
        if !with_bodies.is_empty() {
            batch = waiting::select(&batch, |columns, row| !columns.is_body(row));
        }
        self.strings = Some(batch.strings.clone());

        // The source counted every body as unjoined. Those that stay so are counted again as they are released.
        self.take_back(&mut batch, UNJOINED, |waiting| &mut waiting.uncounted);
        let endings = run_rows::endings(&batch);
        let mut last = run_rows::split_off_endings(&mut batch);
        self.pass_on(batch);
        self.release(&endings);
        self.take_back(&mut last, WITHOUT_WORK, |waiting| {
            &mut waiting.replays.unanchored.answered
        });
        self.forget_ended(&last);
        if last.tables().next().is_some() {
            self.pass_on(last);
        }
    }

    /// Says that the source has ended, so that no body waits any longer.
    pub fn end(&mut self) {
        self.release(&[None]);
        if let Some(strings) = self.strings.take() {
            self.pass_on(Batch::new(self.watermark, strings));
        }
    }

    pub fn next_batch(&mut self) -> Option<Batch> {
        self.ready.pop_front()
    }

    fn keep_unread(&mut self, batch: &Batch) {
        let has_graph_work = WORK.iter().any(|work| {
            let table = batch.table(work.kind);
            table.is_some_and(|table| table.column(work.graph).is_some())
        });
        let work_types = batch
            .table(launch::KIND)
            .and_then(|table| table.column(launch::WORK.id));
        let has_graph_launch = work_types.is_some_and(|data| holds(&data.values, work_type::GRAPH));
        if has_graph_work || has_graph_launch {
            if self.unread.len() == MAX_UNREAD_BATCHES {
                self.unread.pop_front();
            }
            self.unread.push_back(batch.clone());
        }
    }

    fn read_replays(&mut self, batch: &Batch) {
        let mut scopes = ScopeKeeper::new(batch);
        for row in batch.each_row(launch::KIND) {
            if row.get(launch::WORK) == Some(work_type::GRAPH)
                && row.get(launch::CAPTURED) != Some(1)
                && let Some(process) = row.get(launch::PROCESS)
                && let (Some(id), Some(time)) =
                    (row.get(launch::CORRELATION_ID), row.get(launch::TIME))
            {
                let origin = Origin::read(batch, row, &LAUNCH_ROW, &mut scopes);
                let replays = &mut self.processes.entry(process).or_default().replays;
                replays.unanchored.add(id, time, origin);
            }
        }
        for columns in WORK.iter() {
            for row in batch.each_row(columns.kind) {
                if let Some(anchor) = columns.run_of(row)
                    && let Some(id @ 1..) = row.bits(columns.correlation_id)
                {
                    let process = row.bits(columns.process).unwrap_or(0);
                    let read_origin = || Origin::read(batch, row, &columns.origin, &mut scopes);
                    let replays = &mut self.processes.entry(process).or_default().replays;
                    replays.add_anchor(
                        id as u32,
                        anchor,
                        row.bits(columns.launch_time),
                        read_origin,
                    );
                }
            }
        }
    }

    /// Passes on the bodies that are decided, and all those of `endings`.
    fn release(&mut self, endings: &[Option<u64>]) {
        let Some(strings) = &self.strings else {
            return;
        };
        let watermark = self.allowed_watermark();
        for (&process, waiting) in &mut self.processes {
            let has_ended = endings.contains(&None) || endings.contains(&Some(process));
            loop {
                let is_final = has_ended || waiting.rows > MAX_WAITING_ROWS;
                let Some(released) = waiting.release(self.watermark, strings, is_final) else {
                    break;
                };
                let mut batch = with_count_of_unjoined(released, process);
                batch.watermark = watermark;
                self.ready.push_back(batch);
            }
        }
    }

    fn pass_on(&mut self, mut batch: Batch) {
        batch.watermark = self.allowed_watermark();
        self.ready.push_back(batch);
    }

    fn allowed_watermark(&self) -> u64 {
        let held = self.processes.values().filter_map(Waiting::watermark);
        held.fold(self.watermark, u64::min)
    }

    fn take_back(
        &mut self,
        batch: &mut Batch,
        name: &str,
        credit: impl Fn(&mut Waiting) -> &mut u64,
    ) {
        run_rows::take_back(batch, name, |process, count| {
            let Some(credit) = self.processes.get_mut(&process).map(&credit) else {
                return 0;
            };
            let taken = count.min(*credit);
            *credit -= taken;
            taken
        });
    }

    /// Replays between two windows are not seen, so those of one window say nothing of the next.
    fn forget_ended(&mut self, endings: &Batch) {
        if endings.rows(window::KIND) > 0 {
            self.processes.clear();
        }
        for id in endings
            .each_row(process::KIND)
            .filter_map(|row| row.get(process::ID))
        {
            self.processes.remove(&id);
        }
    }
}

/// This runs on every batch of every source, so it first rules bodies out a column at a time.
fn processes_with_bodies(batch: &Batch) -> BTreeSet<u64> {
    let mut processes = BTreeSet::new();
    for columns in WORK.iter() {
        if let Some(table) = batch.table(columns.kind)
            && table.column(columns.graph).is_some()
            && let Some(ids) = table.column(columns.correlation_id)
            && holds(&ids.values, 0)
        {
            let bodies = batch
                .each_row(columns.kind)
                .filter(|&row| columns.is_body(row));
            processes.extend(bodies.map(|row| row.bits(columns.process).unwrap_or(0)));
        }
    }
    processes
}

fn holds(values: &Values, wanted: u32) -> bool {
    matches!(values, Values::W32(values) if values.contains(&wanted))
}

fn with_count_of_unjoined(released: Released, process: u64) -> Batch {
    let Released {
        mut batch,
        unjoined,
    } = released;
    if unjoined > 0 {
        let mut additions = Additions::to(&batch);
        let name = additions.intern(UNJOINED);
        additions
            .row(anomaly::KIND)
            .set(anomaly::PROCESS, process)
            .set(anomaly::TIME, batch.watermark)
            .set(anomaly::NAME, name)
            .set(anomaly::COUNT, unjoined);
        additions.finish(&mut batch);
    }
    batch
}
