//! Builds batches and hands them to the sink.

use cuhost_events::kinds::{anomaly, coverage, loss, notice};
use cuhost_events::{BATCH_ROWS, BatchBuilder, KindId, RowWriter, StringId, Table};

use crate::Sink;

/// The longest time between two batches, with room for a late poll below the promised 250 ms.
const BATCH_PERIOD_NS: u64 = 200_000_000;

pub struct Output<'a> {
    builder: BatchBuilder,
    sink: &'a mut dyn Sink,
    batch_number: u64,
    is_full: bool,
    /// `CLOCK_MONOTONIC` at timestamp 0.
    origin: u64,
    /// When the current poll began. Everything written before then is read by its end.
    now: u64,
    last_batch: u64,
    watermark_lag: u64,
    last_id: u64,
}

impl<'a> Output<'a> {
    pub fn new(sink: &'a mut dyn Sink, origin: u64, watermark_lag: u64) -> Self {
        let builder = BatchBuilder::default();
        Output {
            builder,
            sink,
            batch_number: 1,
            is_full: false,
            origin,
            now: 0,
            last_batch: 0,
            watermark_lag,
            last_id: 0,
        }
    }

    /// A `CLOCK_MONOTONIC` reading as a timestamp.
    #[inline]
    pub fn timestamp(&self, monotonic_ns: u64) -> u64 {
        monotonic_ns.saturating_sub(self.origin)
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn read_clock(&mut self) -> u64 {
        self.now = self.timestamp(cuhost_wire::monotonic_ns());
        self.now
    }

    /// An id for a launch or a range.
    #[inline]
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Counts from 1.
    #[inline]
    pub fn batch_number(&self) -> u64 {
        self.batch_number
    }

    #[inline]
    pub fn intern(&mut self, text: &str) -> StringId {
        self.builder.intern(text)
    }

    #[inline]
    pub fn row(&mut self, kind: KindId) -> RowWriter<'_> {
        let row = self.builder.row(kind);
        self.is_full |= row.index() as usize + 1 >= BATCH_ROWS;
        row
    }

    /// Adds rows that are then filled column by column through [`Output::table`], and returns the first.
    pub fn add_rows(&mut self, kind: KindId, count: usize) -> usize {
        let first = self.builder.table(kind).add_rows(count);
        self.is_full |= first + count >= BATCH_ROWS;
        first
    }

    #[inline]
    pub fn table(&mut self, kind: KindId) -> &mut Table {
        self.builder.table(kind)
    }

    /// Call it only between events: row numbers and local strings don't outlast it.
    #[inline]
    pub fn send_if_full(&mut self) {
        if self.is_full {
            self.send();
        }
    }

    pub fn send_if_due(&mut self) {
        if self.is_full || self.now - self.last_batch >= BATCH_PERIOD_NS {
            self.send();
        }
    }

    pub fn send(&mut self) {
        self.send_up_to(self.now.saturating_sub(self.watermark_lag));
    }

    pub fn send_up_to(&mut self, watermark: u64) {
        self.sink.batch(self.builder.finish(watermark));
        self.batch_number += 1;
        self.is_full = false;
        self.last_batch = self.now;
    }

    /// The sink's report of all rows so far.
    pub fn report(&mut self, format: &str) -> String {
        self.send();
        self.sink.report(format)
    }

    pub fn notice(&mut self, process: Option<u64>, text: &str) {
        let (time, text) = (self.now, self.intern(text));
        self.row(notice::KIND).set_some(notice::PROCESS, process).set(notice::TIME, time).set(notice::TEXT, text);
    }

    pub fn anomaly(&mut self, process: u64, name: &str, count: u64) {
        if count > 0 {
            let (time, name) = (self.now, self.intern(name));
            let mut row = self.row(anomaly::KIND);
            row.set(anomaly::PROCESS, process).set(anomaly::TIME, time);
            row.set(anomaly::NAME, name).set(anomaly::COUNT, count);
        }
    }

    pub fn loss(&mut self, process: Option<u64>, subject: Option<KindId>, count: u64, cause: &str) {
        let (time, subject, cause) = (self.now, subject.map(|kind| self.intern(kind.name())), self.intern(cause));
        let mut row = self.row(loss::KIND);
        row.set_some(loss::PROCESS, process).set(loss::TIME, time).set_some(loss::SUBJECT, subject);
        row.set(loss::COUNT, count).set(loss::CAUSE, cause);
    }

    pub fn coverage(&mut self, process: Option<u64>, time: u64, subject: &str, state: u32, reason: Option<&str>) {
        let (subject, reason) = (self.intern(subject), reason.map(|reason| self.intern(reason)));
        let mut row = self.row(coverage::KIND);
        row.set_some(coverage::PROCESS, process).set(coverage::TIME, time).set(coverage::SUBJECT, subject);
        row.set(coverage::STATE, state).set_some(coverage::REASON, reason);
    }
}
