//! The records that are joined to a call: GPU work, waits and allocations.

use cuhost_events::kinds::{allocation, copy, graph_trace, kernel, memset, synchronization};
use cuhost_events::{Col, KindId, RowWriter, id};
use cuhost_join::{Text, WorkTable, WorkType};

use super::{ProcessPlayer, Span, Stage};
use crate::trace::{Cells, Memory, MemoryCause, Wait, Work, WorkSort};

/// What is found by name, and therefore only once.
pub(super) struct WorkTables {
    kernels: WorkColumns,
    copies: WorkColumns,
    memsets: WorkColumns,
    graphs: WorkColumns,
    waits: WorkTable,
    allocations: WorkTable,
    pub nccl_domain: Text,
}

/// The columns that every kind of GPU work has.
struct WorkColumns {
    joined: WorkTable,
    device: Col<u64>,
    device_index: Col<u32>,
    context: Col<u64>,
    context_id: Col<u32>,
    stream: Col<u64>,
    stream_id: Col<u32>,
    start: Col<u64>,
    end: Col<u64>,
    correlation_id: Col<u32>,
    graph_id: Col<u32>,
}

macro_rules! work_columns {
    ($kind:ident) => {
        WorkColumns {
            joined: WorkTable::of($kind::KIND),
            device: $kind::DEVICE,
            device_index: $kind::DEVICE_INDEX,
            context: $kind::CONTEXT,
            context_id: $kind::CONTEXT_ID,
            stream: $kind::STREAM,
            stream_id: $kind::STREAM_ID,
            start: $kind::START,
            end: $kind::END,
            correlation_id: $kind::CORRELATION_ID,
            graph_id: $kind::GRAPH_ID,
        }
    };
}

impl WorkTables {
    pub fn new() -> WorkTables {
        WorkTables {
            kernels: work_columns!(kernel),
            copies: work_columns!(copy),
            memsets: work_columns!(memset),
            graphs: work_columns!(graph_trace),
            waits: WorkTable::of(synchronization::KIND),
            allocations: WorkTable::of(allocation::KIND),
            nccl_domain: Text::new("NCCL"),
        }
    }

    fn of(&self, sort: &WorkSort) -> &WorkColumns {
        match sort {
            WorkSort::Kernel { .. } => &self.kernels,
            WorkSort::Copy { .. } => &self.copies,
            WorkSort::Memset => &self.memsets,
            WorkSort::Graph => &self.graphs,
        }
    }
}

impl ProcessPlayer<'_> {
    /// `span` is `None` where the work has no usable times.
    pub(super) fn add_work(&mut self, work: &Work, span: Option<Span>, stage: &mut Stage) {
        let kind = work.sort.kind();
        let device = self.add_place_rows(work.place, stage);
        // Finding these may add strings and rows, so it comes before the work's own row.
        let mut cells = Cells::default();
        match &work.sort {
            WorkSort::Kernel { name, symbol } => {
                let symbol = symbol.as_ref().unwrap_or(name);
                cells.set(kernel::NAME.id, Some(stage.name(name)));
                cells.set(kernel::SYMBOL.id, Some(stage.name(symbol)));
                cells.set(kernel::GRAPH_NODE_ID.id, work.graph_node_id);
            }
            WorkSort::Copy { peers } => {
                let source = peers.map(|peers| self.device_id(peers.source, stage));
                let destination = peers.map(|peers| self.device_id(peers.destination, stage));
                cells.set(copy::SOURCE_DEVICE.id, source);
                cells.set(copy::DESTINATION_DEVICE.id, destination);
                cells.set(copy::GRAPH_NODE_ID.id, work.graph_node_id);
            }
            WorkSort::Memset => cells.set(memset::GRAPH_NODE_ID.id, work.graph_node_id),
            WorkSort::Graph => {}
        }

        let work_type = WorkType::of_kind(kind);
        let correlation_id = work.correlation_id;
        let launch = correlation_id.and_then(|id| self.join.match_work(id, work_type));
        let is_early = |id| self.described.precedes_the_trace(id);
        if launch.is_none() && correlation_id.is_some_and(is_early) {
            *self.early_work.entry(kind).or_default() += 1;
        }
        // Only recent traces name the graph, but the launch shows that there was one.
        let launch_type = launch.map(|key| self.join.matched_launch(key).work_type);
        let is_of_a_graph = [launch_type, Some(work_type)].contains(&Some(WorkType::Graph));
        let graph_of_node = work.graph_node_id.map(|node| (node >> 32) as u32);
        let graph_id = work.graph_id.or(graph_of_node);
        let graph_id = graph_id.or(is_of_a_graph.then_some(0));

        let place = work.place;
        let columns = stage.tables.of(&work.sort);
        let mut row = self
            .join
            .add_work_row(&columns.joined, launch, None, &mut stage.out);
        row.set(columns.device, device)
            .set(columns.device_index, place.device)
            .set(columns.context, self.context_id(place))
            .set(columns.context_id, place.context)
            .set(columns.stream, self.stream_id(place))
            .set(columns.stream_id, place.stream)
            .set_some(columns.start, span.map(|span| span.start))
            .set_some(columns.end, span.map(|span| span.end))
            .set(columns.correlation_id, correlation_id.unwrap_or(0))
            .set_some(columns.graph_id, graph_id);
        set_cells(&mut row, kind, &cells);
        set_cells(&mut row, kind, &work.cells);
    }

    pub(super) fn add_wait(&mut self, wait: &Wait, span: Span, stage: &mut Stage) {
        let launch = self.join.match_work(wait.correlation_id, WorkType::NoWork);
        // Nsight Systems has numbered the types in more than one way, so the call is the better witness.
        let called = launch.map(|key| self.join.matched_launch(key).function);
        let mut functions = self.functions.values();
        let function = functions.find(|known| {
            known.sync_type.is_some() && known.joined.map(|joined| joined.id) == called
        });
        let sync_type = function.and_then(|function| function.sync_type);

        let own_id = |number| id::within_process(self.id, number);
        self.join
            .add_work_row(&stage.tables.waits, launch, None, &mut stage.out)
            .set(synchronization::START, span.start)
            .set(synchronization::END, span.end)
            .set(synchronization::CORRELATION_ID, wait.correlation_id)
            .set(
                synchronization::SYNC_TYPE,
                sync_type.unwrap_or(wait.sync_type),
            )
            .set_some(synchronization::CONTEXT, wait.context.map(own_id))
            .set_some(synchronization::STREAM, wait.stream.map(own_id))
            .set_some(synchronization::EVENT_ID, wait.event_id);
    }

    pub(super) fn add_memory(&mut self, memory: &Memory, span: Span, stage: &mut Stage) {
        let device = memory.device.map(|device| self.device_id(device, stage));
        let mut row = match memory.cause {
            MemoryCause::Call { correlation_id } => {
                let launch = self.join.match_work(correlation_id, WorkType::NoWork);
                let table = &stage.tables.allocations;
                let mut row = self.join.add_work_row(table, launch, None, &mut stage.out);
                row.set(allocation::CORRELATION_ID, correlation_id);
                row
            }
            MemoryCause::Tensor { thread } => {
                self.thread(thread, span);
                let scope = self.join.thread_scope_row(thread, &mut stage.out);
                let line = self.line_at(thread, span).map(|line| stage.string(&line));
                let mut row = stage.out.row(allocation::KIND);
                row.set(allocation::PROCESS, self.id)
                    .set(allocation::CORRELATION_ID, 0)
                    .set(allocation::LAUNCH_THREAD, thread)
                    .set(allocation::LAUNCH_TIME, span.start)
                    .set_some(allocation::LINE, line)
                    .set_some(allocation::SCOPE, scope);
                row
            }
        };
        row.set(allocation::TIME, span.start)
            .set_some(allocation::DEVICE, device);
        set_cells(&mut row, allocation::KIND, &memory.cells);
    }
}

pub(super) fn set_cells(row: &mut RowWriter, kind: KindId, cells: &Cells) {
    for (column, value) in cells.of(kind) {
        row.set_bits(column, value);
    }
}
