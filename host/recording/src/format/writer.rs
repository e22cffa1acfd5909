//! Appends batches to a recording.

use std::io::{self, Write};

use cuhost_events::{Batch, RunHeader};

use super::column::ColumnWriter;
use super::text::TextWriter;
use super::{
    MAGIC, MAX_BATCH_VALUES, MAX_TABLE_ROWS, VERSION, frame, header, table, too_large, varint,
};

/// Writes a recording. After an error it writes nothing more, so what it wrote still replays.
pub struct Writer<W: Write> {
    output: W,
    state: State,
    bytes_written: u64,
    frames_written: u64,
    /// The frame that is being made.
    frame: Vec<u8>,
    columns: ColumnWriter,
    text: TextWriter,
}

#[derive(PartialEq)]
enum State {
    BetweenFrames,
    /// An error leaves the writer in this state for good.
    InAFrame,
    Finished,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, run: &RunHeader) -> io::Result<Self> {
        Self::with_columns(output, run, ColumnWriter::new()?)
    }

    /// Compresses less, for a recording that is only temporary.
    pub fn quick(output: W, run: &RunHeader) -> io::Result<Self> {
        Self::with_columns(output, run, ColumnWriter::quick()?)
    }

    fn with_columns(mut output: W, run: &RunHeader, columns: ColumnWriter) -> io::Result<Self> {
        let preamble = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        output.write_all(&preamble)?;
        let mut writer = Writer {
            output,
            state: State::BetweenFrames,
            bytes_written: preamble.len() as u64,
            frames_written: 0,
            frame: Vec::new(),
            columns,
            text: TextWriter::default(),
        };
        writer.begin_frame(frame::HEADER)?;
        header::put(&mut writer.frame, writer.columns.packer(), run)?;
        writer.end_frame()?;
        Ok(writer)
    }

    /// Writes and flushes one batch. The batches of a recording must share their stable strings.
    pub fn write(&mut self, batch: &Batch) -> io::Result<()> {
        self.begin_frame(frame::BATCH)?;
        check_limits(batch)?;
        let out = &mut self.frame;
        varint::put(out, batch.watermark);
        self.text.put(out, self.columns.packer(), &batch.strings)?;
        varint::put_size(out, batch.tables().count());
        for table in batch.tables() {
            table::put(out, &mut self.columns, table)?;
        }
        self.end_frame()
    }

    /// Marks the recording as whole. Without this it reads as cut off.
    pub fn finish(&mut self) -> io::Result<()> {
        self.begin_frame(frame::END)?;
        self.end_frame()?;
        self.state = State::Finished;
        Ok(())
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.output
    }

    pub fn into_inner(self) -> W {
        self.output
    }

    fn begin_frame(&mut self, tag: u8) -> io::Result<()> {
        if self.state != State::BetweenFrames {
            return Err(io::Error::other("the recording has already ended"));
        }
        self.state = State::InAFrame;
        frame::begin(&mut self.frame, tag);
        Ok(())
    }

    fn end_frame(&mut self) -> io::Result<()> {
        frame::seal(&mut self.frame, self.frames_written)?;
        self.output.write_all(&self.frame)?;
        self.output.flush()?;
        self.bytes_written += self.frame.len() as u64;
        self.frames_written += 1;
        self.state = State::BetweenFrames;
        Ok(())
    }
}

/// Refuses a batch that a reader would refuse.
fn check_limits(batch: &Batch) -> io::Result<()> {
    let mut values = 0;
    for table in batch.tables() {
        values += table::value_count(table.rows(), table.columns().count());
        if table.rows() > MAX_TABLE_ROWS || values > MAX_BATCH_VALUES {
            return Err(too_large("rows"));
        }
    }
    Ok(())
}
