//! Reads the ops of each process out of batches.

pub(crate) mod hints;
mod ranges;

use std::ops::Range;

use cuhost_events::enums::{copy_direction, operator_source, sync_type};
use cuhost_events::kinds::{
    api_call, copy, graph_trace, kernel, measuring_pause, memset, operator, synchronization,
};
use cuhost_events::{Batch, KindId, Projection, StringCache, Strings, Subscription, Table};

use crate::cells::Cells;
use crate::op::{Op, Traits, symbol_of};
use crate::track::Tracks;
use ranges::RangeReader;
pub(crate) use ranges::Titles;

const WORK_COLUMNS: [&str; 8] = [
    "process",
    "device",
    "start",
    "end",
    "launch_time",
    "launch_thread",
    "scope",
    "graph_id",
];

/// The calls that load code which was compiled while the program ran. Libraries that were compiled
/// ahead of time are loaded by others.
const LOADS: [&str; 2] = ["cuModuleLoad", "cuLink"];
/// The calls with which a process starts to use a GPU.
const FIRST_CALLS: [&str; 2] = ["cuDevicePrimaryCtxRetain", "cuCtxCreate"];

/// Bit 0 of a copy's flags.
const ASYNCHRONOUS: u32 = 1;

#[derive(Clone, Copy)]
struct KernelName {
    symbol: u32,
    traits: Traits,
}

/// What a row of work does, apart from where and when.
struct Action {
    symbol: u32,
    traits: Traits,
    kernels: u32,
    variant: u8,
}

impl Action {
    fn other_than_a_kernel(symbol: u32, traits: Traits) -> Action {
        Action {
            symbol,
            traits,
            kernels: 0,
            variant: 0,
        }
    }
}

pub(crate) struct Reader {
    ranges: RangeReader,
    kernel_names: StringCache<KernelName>,
    is_query: StringCache<bool>,
    is_load: StringCache<bool>,
}

impl Reader {
    /// Work in ranges that match `named` is marked as such.
    pub fn new(named: Option<&str>) -> Self {
        Reader {
            ranges: RangeReader::new(named),
            kernel_names: StringCache::default(),
            is_query: StringCache::default(),
            is_load: StringCache::default(),
        }
    }

    pub fn add_kinds(subscription: &mut Subscription) {
        for kind in [
            kernel::KIND,
            copy::KIND,
            memset::KIND,
            synchronization::KIND,
        ] {
            subscription.add(kind, &[]);
        }
        let mut functions = FIRST_CALLS.map(String::from).to_vec();
        functions.extend(LOADS.map(|prefix| format!("{prefix}*")));
        subscription.add(api_call::KIND, &functions);
    }

    pub fn add_columns(projection: &mut Projection) {
        for kind in KindId::of_work().chain([synchronization::KIND]) {
            for column in WORK_COLUMNS.iter().filter_map(|name| kind.column(name)) {
                projection.add(column);
            }
        }
        let others = [
            kernel::NAME.id,
            kernel::OPERATOR.id,
            kernel::BLOCK_X.id,
            kernel::REGISTERS_PER_THREAD.id,
            kernel::DYNAMIC_SHARED_BYTES.id,
            copy::DIRECTION.id,
            copy::FLAGS.id,
            synchronization::SYNC_TYPE.id,
            synchronization::LAUNCH_CALL.id,
            api_call::PROCESS.id,
            api_call::THREAD.id,
            api_call::NAME.id,
            api_call::START.id,
            api_call::END.id,
            measuring_pause::PROCESS.id,
            measuring_pause::START.id,
            measuring_pause::END.id,
        ];
        for column in others {
            projection.add(column);
        }
    }

    pub fn titles(&self) -> &Titles {
        &self.ranges.titles
    }

    /// Adds the batch's ops to their processes' tracks, in no order.
    pub fn read(&mut self, batch: &Batch, tracks: &mut Tracks) {
        self.ranges.begin_batch(batch);
        let strings = &batch.strings;
        for table in batch.tables() {
            match table.kind() {
                kernel::KIND => self.read_kernels(table, batch, tracks),
                copy::KIND => self.read_copies(table, tracks),
                memset::KIND => {
                    let symbol = symbol_of("memset");
                    let action = |_| Action::other_than_a_kernel(symbol, Traits::empty());
                    read_work(table, &mut self.ranges, tracks, action);
                }
                graph_trace::KIND => self.read_whole_graphs(table, tracks),
                synchronization::KIND => self.read_waits(table, strings, tracks),
                api_call::KIND => self.read_calls(table, strings, tracks),
                measuring_pause::KIND => read_pauses(table, tracks),
                _ => {}
            }
        }
    }

    fn read_kernels(&mut self, table: &Table, batch: &Batch, tracks: &mut Tracks) {
        let strings = &batch.strings;
        self.kernel_names.begin_batch(strings);
        let operators = Cells::of(table, kernel::OPERATOR);
        let sources = batch.table(operator::KIND);
        let sources = sources.map(|rows| Cells::of(rows, operator::KNOWN_FROM));
        let names = Cells::of(table, kernel::NAME);
        let settings = [
            kernel::BLOCK_X,
            kernel::REGISTERS_PER_THREAD,
            kernel::DYNAMIC_SHARED_BYTES,
        ]
        .map(|column| Cells::of(table, column));
        read_work(table, &mut self.ranges, tracks, |row| {
            let name = self
                .kernel_names
                .get(strings, names.or_zero(row), |text| KernelName {
                    symbol: symbol_of(text),
                    traits: hints::of_kernel(text),
                });
            let [block, registers, shared] = settings.map(|cells| cells.or_zero(row));
            let source = sources.and_then(|sources| sources.get(operators.get(row)? as usize));
            let mut traits = name.traits;
            traits.set(
                Traits::OBSERVED,
                source == Some(operator_source::OBSERVATION),
            );
            Action {
                symbol: name.symbol,
                traits,
                kernels: 1,
                variant: symbol_of((block, registers, shared)) as u8,
            }
        });
    }

    fn read_copies(&mut self, table: &Table, tracks: &mut Tracks) {
        let directions = Cells::of(table, copy::DIRECTION);
        let flags = Cells::of(table, copy::FLAGS);
        read_work(table, &mut self.ranges, tracks, |row| {
            let direction = directions.or_zero(row);
            let blocks = flags.or_zero(row) & ASYNCHRONOUS == 0;
            let traits = match direction {
                copy_direction::HOST_TO_DEVICE => Traits::UPLOAD,
                copy_direction::DEVICE_TO_HOST if blocks => Traits::DOWNLOAD | Traits::WAIT,
                copy_direction::DEVICE_TO_HOST => Traits::DOWNLOAD,
                _ => Traits::empty(),
            };
            Action::other_than_a_kernel(symbol_of(("copy", direction)), traits)
        });
    }

    fn read_whole_graphs(&mut self, table: &Table, tracks: &mut Tracks) {
        let graphs = Cells::of(table, graph_trace::GRAPH_ID);
        read_work(table, &mut self.ranges, tracks, |row| Action {
            symbol: symbol_of(("graph", graphs.or_zero(row))),
            traits: Traits::empty(),
            kernels: 1,
            variant: 0,
        });
    }

    fn read_waits(&mut self, table: &Table, strings: &Strings, tracks: &mut Tracks) {
        use synchronization::{
            END, LAUNCH_CALL, LAUNCH_THREAD, LAUNCH_TIME, SCOPE, START, SYNC_TYPE,
        };
        self.is_query.begin_batch(strings);
        let [launch_times, starts, ends] =
            [LAUNCH_TIME, START, END].map(|column| Cells::of(table, column));
        let [types, calls, threads, scopes] =
            [SYNC_TYPE, LAUNCH_CALL, LAUNCH_THREAD, SCOPE].map(|column| Cells::of(table, column));

        for (process, rows) in by_process(table) {
            let ops = tracks.entry(process).incoming();
            for row in rows {
                // Neither of these stops the host, and polling comes as often as time allows.
                let is_query = *self
                    .is_query
                    .get(strings, calls.or_zero(row), |call| call.contains("Query"));
                if is_query || types.or_zero(row) == sync_type::STREAM_WAIT_EVENT {
                    continue;
                }
                let Some(time) = launch_times.get(row).or(starts.get(row)) else {
                    continue;
                };
                let around = self.ranges.enter(scopes.get(row), process, ops);
                let symbol = symbol_of(("wait", types.or_zero(row), around.module));
                let mut op = Op::new(
                    time,
                    threads.or_zero(row),
                    symbol,
                    Traits::WAIT | around.traits,
                );
                op.host_end = op.host_end.max(ends.or_zero(row));
                ops.push(op);
            }
        }
    }

    fn read_calls(&mut self, table: &Table, strings: &Strings, tracks: &mut Tracks) {
        self.is_load.begin_batch(strings);
        let [starts, ends] =
            [api_call::START, api_call::END].map(|column| Cells::of(table, column));
        let [names, threads] =
            [api_call::NAME, api_call::THREAD].map(|column| Cells::of(table, column));
        let symbol = symbol_of("load");

        for (process, rows) in by_process(table) {
            let track = tracks.entry(process);
            for row in rows {
                let start = starts.or_zero(row);
                track.note_call(start);
                let is_load = *self.is_load.get(strings, names.or_zero(row), |name| {
                    LOADS.iter().any(|prefix| name.starts_with(prefix))
                });
                if is_load {
                    let mut op = Op::new(start, threads.or_zero(row), symbol, Traits::LOAD);
                    op.host_end = op.host_end.max(ends.or_zero(row));
                    track.incoming().push(op);
                }
            }
        }
    }
}

fn read_pauses(table: &Table, tracks: &mut Tracks) {
    let starts = Cells::of(table, measuring_pause::START);
    let ends = Cells::of(table, measuring_pause::END);
    for (process, rows) in by_process(table) {
        for row in rows {
            let pause = starts.or_zero(row)..ends.or_zero(row);
            tracks.entry(process).note_pause(pause);
        }
    }
}

/// Reads what all kinds of GPU work have in common. In a function of its own, the loop keeps more in registers.
#[inline(never)]
fn read_work(
    table: &Table,
    ranges: &mut RangeReader,
    tracks: &mut Tracks,
    mut action_of: impl FnMut(usize) -> Action,
) {
    let [devices, starts, ends, launch_times] =
        ["device", "start", "end", "launch_time"].map(|name| Cells::<u64>::named(table, name));
    let [threads, scopes, graphs] =
        ["launch_thread", "scope", "graph_id"].map(|name| Cells::<u32>::named(table, name));

    for (process, rows) in by_process(table) {
        let ops = tracks.entry(process).incoming();
        for row in rows {
            let launch_time = launch_times.get(row);
            let start = starts.get(row);
            let Some(time) = launch_time.or(start) else {
                continue;
            };
            let action = action_of(row);
            let around = ranges.enter(scopes.get(row), process, ops);
            // One thread may give the same work to each of several GPUs, in one step.
            let symbol = symbol_of((action.symbol, around.module, devices.or_zero(row)));
            let traits = Traits::WORK | action.traits | around.traits;

            let mut op = Op::new(time, threads.or_zero(row), symbol, traits);
            op.kernels = action.kernels;
            op.variant = action.variant;
            if let Some((start, end)) = start.zip(ends.get(row)) {
                op.gpu_start = start;
                op.gpu_end = end;
                op.kernel_ns = end.saturating_sub(start) * u64::from(action.kernels);
            }
            if launch_time.is_none() {
                op.traits |= Traits::UNJOINED;
            } else if graphs.get(row).is_some() {
                op.traits = op.traits.difference(Traits::WAIT | Traits::OBSERVED) | Traits::GRAPH;
            } else if op.is(Traits::WAIT) {
                op.host_end = op.finished();
            }

            match ops.last_mut() {
                Some(last) if op.is_same_replay(last) => last.absorb(&op),
                _ => ops.push(op),
            }
        }
    }
}

/// Splits a table into runs of rows of one process. It has none if its `process` was not read.
pub(crate) fn by_process(table: &Table) -> impl Iterator<Item = (u64, Range<usize>)> {
    let processes = Cells::<u64>::named(table, "process");
    let mut next = 0;
    std::iter::from_fn(move || {
        // A stack sample may belong to no process.
        let first = (next..table.rows()).find(|&row| processes.get(row).is_some())?;
        let process = processes.get(first)?;
        next = first;
        // Most batches have one process, and a list equals itself shifted by one only if it is constant.
        if first == 0
            && processes
                .whole()
                .is_some_and(|ids| ids.starts_with(&ids[1..]))
        {
            next = table.rows();
        }
        while processes.get(next) == Some(process) {
            next += 1;
        }
        Some((process, first..next))
    })
}
