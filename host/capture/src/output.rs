//! Builds batches and hands them to the sink.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use cuhost_events::kinds::{anomaly, coverage, loss, notice};
use cuhost_events::{
    BATCH_ROWS, Batch, Interner, KindId, LOCAL_STRING, RowWriter, StringId, Table,
};
use rustc_hash::FxHashMap;

use crate::Sink;

/// The longest time between two batches, with room for a late poll below the promised 250 ms.
const BATCH_PERIOD_NS: u64 = 200_000_000;

/// How many ids an output takes at a time.
const ID_BLOCK: u64 = 4096;

/// The one stream of batches, which several outputs may feed.
struct Stream<'a> {
    sink: &'a mut (dyn Sink + Send),
    /// Holds no local string while unlocked: each output keeps its own.
    strings: Interner,
    watermark: u64,
    batches_begun: u64,
    ids_taken: u64,
}

/// One thread's batch in the making.
pub struct Output<'a> {
    stream: Arc<Mutex<Stream<'a>>>,
    tables: Vec<Table>,
    local_strings: FxHashMap<Box<str>, StringId>,
    batch_number: u64,
    is_full: bool,
    /// `CLOCK_MONOTONIC` at timestamp 0.
    origin: u64,
    /// When the current poll began. Everything written before then is read by its end.
    now: u64,
    last_batch: u64,
    watermark_lag: u64,
    ids: Range<u64>,
}

fn lock<'s, 'a>(stream: &'s Mutex<Stream<'a>>) -> MutexGuard<'s, Stream<'a>> {
    stream.lock().expect("no holder panics")
}

impl Stream<'_> {
    fn begin_batch(&mut self) -> u64 {
        self.batches_begun += 1;
        self.batches_begun
    }
}

impl<'a> Output<'a> {
    pub fn new(sink: &'a mut (dyn Sink + Send), origin: u64, watermark_lag: u64) -> Self {
        let stream = Stream {
            sink,
            strings: Interner::default(),
            watermark: 0,
            batches_begun: 0,
            ids_taken: 0,
        };
        Self::feeding(Arc::new(Mutex::new(stream)), origin, watermark_lag)
    }

    /// An output for another thread, into the same stream.
    pub fn branch(&self) -> Self {
        Output {
            now: self.now,
            ..Self::feeding(self.stream.clone(), self.origin, self.watermark_lag)
        }
    }

    fn feeding(stream: Arc<Mutex<Stream<'a>>>, origin: u64, watermark_lag: u64) -> Self {
        let batch_number = lock(&stream).begin_batch();
        let (tables, local_strings) = (
            KindId::all().map(|kind| Table::new(kind, 0)).collect(),
            FxHashMap::default(),
        );
        Output {
            stream,
            tables,
            local_strings,
            batch_number,
            is_full: false,
            origin,
            now: 0,
            last_batch: 0,
            watermark_lag,
            ids: 0..0,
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
        self.next_ids(1).start
    }

    #[inline]
    pub fn next_ids(&mut self, count: u64) -> Range<u64> {
        if self.ids.end - self.ids.start < count {
            let (mut stream, block) = (lock(&self.stream), count.max(ID_BLOCK));
            self.ids = stream.ids_taken + 1..stream.ids_taken + 1 + block;
            stream.ids_taken += block;
        }
        self.ids.start += count;
        self.ids.start - count..self.ids.start
    }

    /// Tells the batch in the making from every other of the run. It is never 0.
    #[inline]
    pub fn batch_number(&self) -> u64 {
        self.batch_number
    }

    pub fn intern(&mut self, text: &str) -> StringId {
        if let Some(&id) = self.local_strings.get(text) {
            return id;
        }
        let mut stream = lock(&self.stream);
        let id = stream.strings.intern(text);
        if id & LOCAL_STRING == 0 {
            return id;
        }
        stream.strings.finish_batch();
        let id = LOCAL_STRING | self.local_strings.len() as StringId;
        self.local_strings.insert(text.into(), id);
        id
    }

    #[inline(always)]
    pub fn row(&mut self, kind: KindId) -> RowWriter<'_> {
        let row = self.tables[kind.index()].push_row();
        self.is_full |= row.index() as usize + 1 >= BATCH_ROWS;
        row
    }

    /// Adds rows that are then filled column by column through [`Output::table`], and returns the first.
    pub fn add_rows(&mut self, kind: KindId, count: usize) -> usize {
        let first = self.table(kind).add_rows(count);
        self.is_full |= first + count >= BATCH_ROWS;
        first
    }

    #[inline]
    pub fn table(&mut self, kind: KindId) -> &mut Table {
        &mut self.tables[kind.index()]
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

    pub fn send_any_rows(&mut self) {
        if self.tables.iter().any(|table| table.rows() > 0) {
            self.send();
        }
    }

    pub fn send(&mut self) {
        self.send_up_to(self.now.saturating_sub(self.watermark_lag));
    }

    pub fn send_up_to(&mut self, watermark: u64) {
        let mut local_strings = Vec::from_iter(self.local_strings.drain());
        local_strings.sort_unstable_by_key(|entry| entry.1);
        let mut stream = lock(&self.stream);
        // Text that found no stable id never will, so in this order it gets the same local ids again.
        for (text, _) in &local_strings {
            stream.strings.intern(text);
        }
        stream.watermark = stream.watermark.max(watermark);
        let mut batch = Batch::new(stream.watermark, stream.strings.finish_batch());
        batch.take_rows(&mut self.tables);
        stream.sink.batch(batch);
        self.batch_number = stream.begin_batch();
        self.is_full = false;
        self.last_batch = self.now;
    }

    /// The sink's report of all rows so far.
    pub fn report(&mut self, format: &str) -> String {
        self.send();
        lock(&self.stream).sink.request_report(format)()
    }

    pub fn notice(&mut self, process: Option<u64>, text: &str) {
        let (time, text) = (self.now, self.intern(text));
        self.row(notice::KIND)
            .set_some(notice::PROCESS, process)
            .set(notice::TIME, time)
            .set(notice::TEXT, text);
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
        let (time, subject, cause) = (
            self.now,
            subject.map(|kind| self.intern(kind.name())),
            self.intern(cause),
        );
        let mut row = self.row(loss::KIND);
        row.set_some(loss::PROCESS, process)
            .set(loss::TIME, time)
            .set_some(loss::SUBJECT, subject);
        row.set(loss::COUNT, count).set(loss::CAUSE, cause);
    }

    pub fn coverage(
        &mut self,
        process: Option<u64>,
        time: u64,
        subject: &str,
        state: u32,
        reason: Option<&str>,
    ) {
        let (subject, reason) = (
            self.intern(subject),
            reason.map(|reason| self.intern(reason)),
        );
        let mut row = self.row(coverage::KIND);
        row.set_some(coverage::PROCESS, process)
            .set(coverage::TIME, time)
            .set(coverage::SUBJECT, subject);
        row.set(coverage::STATE, state)
            .set_some(coverage::REASON, reason);
    }
}
