//! Appends batches to a recording.

use std::io::{self, Write};

use cuhost_events::{Batch, ColumnId, ColumnType, RunHeader, Table};

use super::column::{self, Coding, ColumnWriter};
use super::text::TextWriter;
use super::{MAGIC, MAX_BATCH_VALUES, MAX_TABLE_ROWS, VERSION, frame, header, too_large, varint};

/// Columns that others are often close to, in the order in which a table stores them.
const BASES: [&str; 4] = ["id", "launch", "start", "end"];

/// Writes a recording. After an error it writes nothing more, so what it wrote still replays.
pub struct Writer<W: Write> {
    output: W,
    bytes_written: u64,
    frames_written: u64,
    closed: bool,
    frame: Vec<u8>,
    column: Vec<u8>,
    columns: ColumnWriter,
    text: TextWriter,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W, run: &RunHeader) -> io::Result<Self> {
        let preamble = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        output.write_all(&preamble)?;
        let mut writer = Writer {
            output,
            bytes_written: preamble.len() as u64,
            frames_written: 0,
            closed: false,
            frame: Vec::new(),
            column: Vec::new(),
            columns: ColumnWriter::new()?,
            text: TextWriter::default(),
        };
        writer.put_frame(frame::HEADER, |writer| {
            header::put(&mut writer.frame, &mut writer.columns.packer, run)
        })?;
        Ok(writer)
    }

    /// Writes and flushes one batch. The batches of a recording must share their stable strings.
    pub fn write(&mut self, batch: &Batch) -> io::Result<()> {
        self.put_frame(frame::BATCH, |writer| writer.put_batch(batch))
    }

    /// Marks the recording as whole. Without this it reads as cut off.
    pub fn finish(&mut self) -> io::Result<()> {
        self.put_frame(frame::END, |_| Ok(()))?;
        self.closed = true;
        Ok(())
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    pub fn into_inner(self) -> W {
        self.output
    }

    fn put_frame(
        &mut self,
        tag: u8,
        payload: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        if std::mem::replace(&mut self.closed, true) {
            return Err(io::Error::other("the recording has already ended"));
        }
        frame::begin(&mut self.frame, tag);
        payload(self)?;
        frame::seal(&mut self.frame, self.frames_written)?;
        self.output.write_all(&self.frame)?;
        self.output.flush()?;
        self.bytes_written += self.frame.len() as u64;
        self.frames_written += 1;
        self.closed = false;
        Ok(())
    }

    fn put_batch(&mut self, batch: &Batch) -> io::Result<()> {
        let values: usize = batch
            .tables()
            .map(|table| table.rows() * table.columns().count().max(1))
            .sum();
        if values > MAX_BATCH_VALUES || batch.tables().any(|table| table.rows() > MAX_TABLE_ROWS) {
            return Err(too_large("rows"));
        }
        varint::put(&mut self.frame, batch.watermark);
        self.text
            .put(&mut self.frame, &mut self.columns.packer, &batch.strings)?;
        varint::put_size(&mut self.frame, batch.tables().count());
        batch.tables().try_for_each(|table| self.put_table(table))
    }

    fn put_table(&mut self, table: &Table) -> io::Result<()> {
        let mut columns: Vec<_> = table.columns().collect();
        columns.sort_by_cached_key(|(id, _)| {
            BASES
                .iter()
                .position(|base| *base == id.name())
                .unwrap_or(BASES.len())
        });
        for size in [table.kind().index(), table.rows(), columns.len()] {
            varint::put_size(&mut self.frame, size);
        }
        for (place, &(id, data)) in columns.iter().enumerate() {
            self.column.clear();
            let mut base = None;
            if let Some(value) = column::constant(data) {
                column::put_constant(&mut self.column, value);
            } else {
                let earlier = &columns[..place];
                let twin = earlier
                    .iter()
                    .position(|(_, other)| other.values == data.values);
                let sibling = twin.or_else(|| {
                    earlier
                        .iter()
                        .rposition(|(other, _)| is_close_to(id, *other))
                });
                let base_values = sibling.map(|place| &columns[place].1.values);
                let coding = match base_values {
                    Some(values) if twin.is_some() => Coding::copy_of(values),
                    _ => Coding::choose(data, base_values, drifts(id)),
                };
                base = coding.base.and(sibling);
                self.columns
                    .put(&mut self.column, data, id.schema().ty, coding)?;
            }
            varint::put_size(&mut self.frame, id.index());
            varint::put_size(&mut self.frame, base.map_or(0, |place| place + 1));
            varint::put_bytes(&mut self.frame, &self.column);
        }
        Ok(())
    }
}

/// Whether a column may grow as the run goes on. The others repeat a few values, which differences would spoil.
fn drifts(column: ColumnId) -> bool {
    let is_counter = matches!(
        column.name(),
        "correlation_id" | "grid_id" | "graph_node_id" | "event_sync_id"
    );
    is_counter
        || matches!(
            column.schema().ty,
            ColumnType::Timestamp | ColumnType::Id("launch" | "range") | ColumnType::Row(_)
        )
}

/// Whether `column` is likely to follow `base` from row to row.
fn is_close_to(column: ColumnId, base: ColumnId) -> bool {
    match (column.name(), base.name()) {
        (_, "start") => column.schema().ty == ColumnType::Timestamp,
        ("correlation_id", "id" | "launch") => true,
        _ => false,
    }
}
