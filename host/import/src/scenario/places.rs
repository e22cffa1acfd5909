//! Processes, devices, contexts and streams, which get their rows when a line first uses them.

use std::rc::Rc;

use cuhost_events::enums::process_status;
use cuhost_events::kinds::{context, device, process, stream};
use cuhost_events::{ColumnType, KindId, id};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Checked;
use super::output::Output;
use super::row::{OpenRange, Row};

const FIRST_PID: u64 = 1000;
const DEFAULT_STREAM: u32 = 7;
const MAX_PROCESSES: usize = 1 << 16;

/// What a line says of where it happens, or takes from the blocks around it.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub thread: Option<u32>,
    pub device: Option<u32>,
    pub stream: Option<u32>,
}

pub struct Process {
    pub id: u64,
    pub pid: u32,
    pub skew: u64,
    /// Where its clock stood when its latest block ended.
    pub clock: u64,
    /// When each stream, by device and number, runs out of work.
    pub busy_until: FxHashMap<(u32, u32), u64>,
    pub correlation_id: u32,
    /// The id of the graph that each `graph` line replays.
    pub graphs: FxHashMap<usize, u32>,
    /// The ranges in which graphs were captured, by line, outer range and name.
    pub captures: FxHashMap<(usize, Option<u64>, String), Rc<OpenRange>>,
    /// The row that it ends with.
    last_row: Row,
    announced: FxHashSet<(KindId, u64)>,
}

impl Process {
    /// The process that `row` states, which is `number`th to start.
    pub fn start(mut row: Row, number: usize, skew: u64, output: &mut Output) -> Checked<Process> {
        if number >= MAX_PROCESSES {
            return Err(format!(
                "a scenario can have {MAX_PROCESSES} processes at most"
            ));
        }
        let id = number as u64 + 1;
        row.values[process::ID.id.index()] = Some(id.into());
        row.fill("pid", FIRST_PID + number as u64)
            .fill("name", "app")
            .fill("host", "host")
            .fill("start", 0u64);
        let mut running = row.clone();
        for column in [process::STATUS.id, process::END.id, process::REASON.id] {
            running.values[column.index()] = None;
        }
        output.add(running.fill("status", process_status::RUNNING), skew)?;
        Ok(Process {
            id,
            pid: row.bits("pid").unwrap_or(0) as u32,
            skew,
            clock: row.bits("start").unwrap_or(0),
            busy_until: FxHashMap::default(),
            correlation_id: 0,
            graphs: FxHashMap::default(),
            captures: FxHashMap::default(),
            last_row: row,
            announced: FxHashSet::default(),
        })
    }

    /// Whether `row` names this process again, by its pid and host.
    pub fn is_named_by(&self, row: &Row) -> bool {
        row.bits("pid") == Some(self.pid.into())
            && Some(row.text("host").unwrap_or("host")) == self.last_row.text("host")
    }

    pub fn end(mut self, time: u64, output: &mut Output) -> Checked<()> {
        let start = self.last_row.bits("start").unwrap_or(0);
        let stated = self.last_row.duration.map(|duration| start + duration);
        self.last_row.fill(
            "end",
            stated.unwrap_or(time.saturating_sub(self.skew).max(start)),
        );
        output.add(
            self.last_row.fill("status", process_status::COMPLETE),
            self.skew,
        )
    }

    pub fn thread(&self, place: Place) -> u32 {
        place.thread.unwrap_or(self.pid)
    }

    /// As in a real job, each rank has a GPU of its own.
    pub fn device(&self, place: Place) -> u32 {
        place
            .device
            .unwrap_or(self.last_row.bits("rank").unwrap_or(0) as u32)
    }

    /// The device, and the stream's number.
    pub fn stream(&self, place: Place) -> (u32, u32) {
        (self.device(place), place.stream.unwrap_or(DEFAULT_STREAM))
    }

    fn uuid(&self, device: u32) -> u128 {
        let host = crc32fast::hash(self.last_row.text("host").unwrap_or_default().as_bytes());
        u128::from(host) << 16 ^ u128::from(device)
    }

    fn id_of(&self, kind: KindId, place: Place) -> u64 {
        let (device, stream) = self.stream(place);
        match kind {
            device::KIND => id::of_device(self.uuid(device).to_be_bytes()),
            context::KIND => id::within_process(self.id, device.wrapping_add(1)),
            _ => id::within_process(self.id, device << 20 ^ stream),
        }
    }

    /// The id of the device, context or stream at `place`.
    pub fn refer_to(&mut self, kind: KindId, place: Place, output: &mut Output) -> Checked<u64> {
        let id = self.id_of(kind, place);
        if !self.announced.contains(&(kind, id)) {
            self.announce(Row::new(kind), place, output)?;
        }
        Ok(id)
    }

    /// Adds the row of the device, context or stream at `place`.
    pub fn announce(&mut self, mut row: Row, place: Place, output: &mut Output) -> Checked<()> {
        let id = self.id_of(row.kind, place);
        if !self.announced.insert((row.kind, id)) {
            return Err(format!(
                "this {} is already in use; describe it once, before its first use",
                row.kind.name()
            ));
        }
        row.fill("id", id);
        if row.kind == device::KIND {
            let index = self.device(place);
            row.fill("index", index)
                .fill("uuid", &format!("GPU-{:032x}", self.uuid(index))[..])
                .fill("name", "GPU");
            row.fill("multiprocessors", 132u32)
                .fill("max_warps_per_multiprocessor", 64u32)
                .fill("memory_bytes", 80u64 << 30);
        }
        self.locate(&mut row, place, output)?;
        output.add(&row, self.skew)
    }

    /// Fills in the columns that say where a row happened.
    pub fn locate(&mut self, row: &mut Row, place: Place, output: &mut Output) -> Checked<()> {
        let (device, stream) = self.stream(place);
        row.fill("process", self.id)
            .fill("thread", self.thread(place))
            .fill("device_index", device);
        row.fill("context_id", device.wrapping_add(1));
        let is_on_a_stream = |name| {
            row.column(name)
                .is_some_and(|column| !column.schema().optional)
        };
        let has_stream =
            place.stream.is_some() || is_on_a_stream("stream") || is_on_a_stream("stream_id");
        for kind in [device::KIND, context::KIND, stream::KIND] {
            let column = row
                .column(kind.name())
                .filter(|column| column.schema().ty == ColumnType::Id(kind.name()));
            if column.is_some()
                && row.get(kind.name()).is_none()
                && (kind != stream::KIND || has_stream)
            {
                row.fill(kind.name(), self.refer_to(kind, place, output)?);
            }
        }
        if has_stream {
            row.fill("stream_id", stream);
        }
        Ok(())
    }
}
