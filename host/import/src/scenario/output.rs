//! Rows into batches, and batches into a recording in memory.

use std::io;

use cuhost_events::kinds::{metric_value, scope};
use cuhost_events::{BATCH_ROWS, BatchBuilder, ColumnType, Enumeration, KindId, RunHeader};
use rustc_hash::FxHashMap;

use super::row::{OpenRange, Row, Value};
use super::{Checked, Recorded};
use cuhost_recording::Writer;

const MAX_RECORDING_BYTES: u64 = 1 << 30;

pub struct Output {
    header: RunHeader,
    writer: Writer<Vec<u8>>,
    batch: BatchBuilder,
    /// This batch's scope rows, by range and by the thread that sees it.
    scopes: FxHashMap<(u64, u32), u32>,
    is_full: bool,
    /// When this batch's first event to end did so.
    earliest_end: u64,
    pub latest_time: u64,
    /// Those two times for each batch so far.
    bounds: Vec<(u64, u64)>,
}

fn failed(error: io::Error) -> String {
    error.to_string()
}

impl Output {
    pub fn new() -> Checked<Output> {
        let mut header = RunHeader {
            cuhost_version: env!("CARGO_PKG_VERSION").into(),
            ..RunHeader::default()
        };
        KindId::all().for_each(|kind| header.collected.add(kind, &[]));
        Ok(Output {
            writer: Writer::new(Vec::new(), &header).map_err(failed)?,
            header,
            batch: BatchBuilder::default(),
            scopes: FxHashMap::default(),
            is_full: false,
            earliest_end: u64::MAX,
            latest_time: 0,
            bounds: Vec::new(),
        })
    }

    /// Adds a row and its children, with `skew` added to their times.
    pub fn add(&mut self, row: &Row, skew: u64) -> Checked<()> {
        if self.is_full {
            self.end_batch()?;
        }
        let end = ["end", "time", "start"]
            .iter()
            .find_map(|name| row.bits(name));
        if let Some(end) = end.filter(|_| !row.kind.always_passes()) {
            self.earliest_end = self.earliest_end.min(end + skew);
        }
        self.put(row, None, skew);
        Ok(())
    }

    fn put(&mut self, row: &Row, parent: Option<u32>, skew: u64) {
        let index = self.batch.table(row.kind).add_rows(1);
        self.is_full |= index + 1 >= BATCH_ROWS;
        for (column, value) in row.kind.columns().zip(&row.values) {
            let schema = column.schema();
            let bits = match (value, schema.ty) {
                (Some(Value::Null), _) => continue,
                (Some(Value::Bits(time)), ColumnType::Timestamp) => {
                    self.latest_time = self.latest_time.max(time + skew);
                    time + skew
                }
                (Some(Value::Bits(bits)), _) => *bits,
                (Some(Value::Text(text)), _) => self.batch.intern(text).into(),
                (Some(Value::Scope(range, thread)), _) => self.scope(range, *thread, skew).into(),
                (None, _) if schema.optional => continue,
                (None, ColumnType::Row(_)) => parent.unwrap_or(0).into(),
                (None, ColumnType::Enum(name)) => first_value(name).into(),
                (None, _) => 0,
            };
            self.batch
                .table(row.kind)
                .append_to(column, index)
                .push(bits);
        }
        if let Some(metric) = row.text("name").filter(|_| row.kind == metric_value::KIND) {
            self.header.collected.metrics.insert(metric.into());
        }
        row.children
            .iter()
            .for_each(|child| self.put(child, Some(index as u32), skew));
    }

    fn scope(&mut self, range: &OpenRange, thread: u32, skew: u64) -> u32 {
        if let Some(&row) = self.scopes.get(&(range.id, thread)) {
            return row;
        }
        let parent = range
            .outer
            .as_ref()
            .map(|outer| self.scope(outer, thread, skew));
        let (name, domain) = (
            self.batch.intern(&range.name),
            self.batch.intern(&range.domain),
        );
        let mut row = self.batch.row(scope::KIND);
        row.set_some(scope::PARENT, parent)
            .set(scope::RANGE, range.id)
            .set(scope::START, range.start + skew);
        row.set(scope::NAME, name)
            .set(scope::DOMAIN, domain)
            .set(scope::PROCESS, range.process);
        row.set(scope::THREAD, range.thread)
            .set(scope::INHERITED, (range.thread != thread).into());
        self.scopes.insert((range.id, thread), row.index());
        row.index()
    }

    pub fn end_batch(&mut self) -> Checked<()> {
        self.writer.write(&self.batch.finish(0)).map_err(failed)?;
        self.bounds.push((
            std::mem::replace(&mut self.earliest_end, u64::MAX),
            self.latest_time,
        ));
        self.scopes.clear();
        self.is_full = false;
        if self.writer.bytes_written() > MAX_RECORDING_BYTES {
            return Err("the scenario comes to over 1 GiB; repeat less".into());
        }
        Ok(())
    }

    pub fn finish(mut self) -> Checked<Recorded> {
        self.end_batch()?;
        self.writer.finish().map_err(failed)?;
        let mut watermarks = vec![0; self.bounds.len()];
        let mut earliest_to_come = u64::MAX;
        for (watermark, (earliest_end, latest_time)) in watermarks.iter_mut().zip(self.bounds).rev()
        {
            *watermark = latest_time.min(earliest_to_come);
            earliest_to_come = earliest_to_come.min(earliest_end);
        }
        Ok(Recorded {
            header: self.header,
            recording: self.writer.into_inner(),
            watermarks,
        })
    }
}

fn first_value(enumeration: &str) -> u32 {
    Enumeration::named(enumeration)
        .and_then(|enumeration| enumeration.values.first())
        .map_or(0, |value| value.0)
}
