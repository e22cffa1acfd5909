//! What waits for one plugin: batches in memory, then on disk, and past that a count of what was dropped.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use cuhost_events::kinds::scope;
use cuhost_events::{Batch, Projection, RunHeader};
use cuhost_recording::{Reader, Writer};

use crate::Limits;

/// A plugin that is behind answers a request for its report after this long, with what it has.
const REPORT_PATIENCE: Duration = Duration::from_millis(500);

/// How far a replay reads ahead of a plugin. Little enough to stay in the processor's cache.
const REPLAY_BACKLOG_BYTES: u64 = 1 << 20;

/// The spool is several files, so that those already read give their space back.
const SPOOL_FILES: u64 = 16;

enum Item {
    Batch(Batch),
    /// The next batches of a spool file, and their events.
    Spooled(Arc<SpoolFile>, u64, u64),
    Dropped(u64),
}

/// What a plugin should do next.
pub(crate) enum Next {
    Batch(Batch),
    /// This many events were dropped here.
    Dropped(u64),
    Report,
    /// No more batches come. If a filter before the plugin failed, this names it.
    End(Option<String>),
}

#[derive(Default)]
struct Waiting {
    items: VecDeque<Item>,
    bytes: u64,
    /// Batches that are on their way through the spooler.
    expected: usize,
    report_asked: Option<Instant>,
    end: Option<Option<String>>,
    abandoned: bool,
}

impl Waiting {
    fn add(&mut self, item: Item) {
        match (self.items.back_mut(), item) {
            _ if self.abandoned => {}
            (Some(Item::Dropped(total)), Item::Dropped(more)) => *total += more,
            (Some(Item::Spooled(last, batches, events)), Item::Spooled(file, _, more))
                if Arc::ptr_eq(last, &file) =>
            {
                (*batches, *events) = (*batches + 1, *events + more);
            }
            (_, item) => {
                self.bytes += if let Item::Batch(batch) = &item {
                    batch.byte_size() as u64
                } else {
                    0
                };
                self.items.push_back(item);
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
    /// All that has ever been written to the spool.
    pub spooled_bytes: AtomicU64,
}

impl Queue {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().expect("no holder panics")
    }

    fn change(&self, change: impl FnOnce(&mut Waiting)) {
        change(&mut self.waiting());
        self.changed.notify_all();
    }

    fn add(&self, item: Item) {
        self.change(|waiting| waiting.add(item));
    }

    /// Adds a replay's batch. Each side wakes the other only at half the backlog, or at the end: where the two share a
    /// core, each turn has a cost.
    pub fn add_when_there_is_room(&self, batch: Batch) {
        let has_no_room = |waiting: &mut Waiting| waiting.bytes > REPLAY_BACKLOG_BYTES;
        let mut waiting = self
            .changed
            .wait_while(self.waiting(), has_no_room)
            .expect("no holder panics");
        waiting.add(Item::Batch(batch));
        if waiting.bytes > REPLAY_BACKLOG_BYTES / 2 {
            drop(waiting);
            self.changed.notify_all();
        }
    }

    /// Announces a batch for the [`Spooler`], so that a report asked for meanwhile waits for it.
    pub fn expect(&self) {
        self.waiting().expected += 1;
    }

    pub fn ask_for_report(&self) {
        self.change(|waiting| waiting.report_asked = waiting.report_asked.or(Some(Instant::now())));
    }

    pub fn end(&self, failed_filter: Option<String>) {
        self.change(|waiting| waiting.end = Some(failed_filter));
    }

    /// Discards what waits, and all that comes later: the plugin has failed.
    pub fn abandon(&self) {
        self.change(|waiting| {
            *waiting = Waiting {
                abandoned: true,
                ..Waiting::default()
            }
        });
    }

    pub fn next(&self) -> Next {
        let is_idle = |w: &mut Waiting| {
            w.items.is_empty() && (w.expected > 0 || w.report_asked.is_none() && w.end.is_none())
        };
        let mut waiting = self
            .changed
            .wait_while(self.waiting(), is_idle)
            .expect("no holder panics");
        let caught_up = waiting.items.is_empty();
        if waiting
            .report_asked
            .take_if(|asked| caught_up || asked.elapsed() > REPORT_PATIENCE)
            .is_some()
        {
            return Next::Report;
        }
        match waiting.items.pop_front() {
            None => Next::End(waiting.end.clone().flatten()),
            Some(Item::Dropped(events)) => Next::Dropped(events),
            Some(Item::Batch(batch)) => {
                waiting.bytes -= batch.byte_size() as u64;
                if waiting.bytes <= REPLAY_BACKLOG_BYTES / 2 {
                    self.changed.notify_all();
                }
                Next::Batch(batch)
            }
            Some(Item::Spooled(file, batches, events)) => {
                drop(waiting);
                let Ok(Some(batch)) = file.reader.lock().expect("no holder panics").next_batch()
                else {
                    return Next::Dropped(events);
                };
                if batches > 1 {
                    let rest =
                        Item::Spooled(file, batches - 1, events.saturating_sub(batch.events()));
                    self.waiting().items.push_front(rest);
                }
                Next::Batch(batch)
            }
        }
    }
}

/// A recording with no name on disk.
struct SpoolFile {
    reader: Mutex<Reader<BufReader<File>>>,
    bytes: AtomicU64,
    spool_bytes: Arc<AtomicU64>,
}

impl Drop for SpoolFile {
    fn drop(&mut self) {
        self.spool_bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

/// Fills a queue without ever waiting for its plugin.
pub(crate) struct Spooler {
    queue: Arc<Queue>,
    max_queue: u64,
    max_spool: u64,
    folder: PathBuf,
    writing: Option<(Writer<File>, Arc<SpoolFile>)>,
    spool_bytes: Arc<AtomicU64>,
    failed: bool,
}

impl Spooler {
    pub fn new(queue: Arc<Queue>, limits: &Limits) -> Self {
        Spooler {
            queue,
            max_queue: limits.max_queue.as_u64(),
            max_spool: limits.max_spool.as_u64(),
            folder: limits.spool_dir.clone().unwrap_or_else(std::env::temp_dir),
            writing: None,
            spool_bytes: Arc::default(),
            failed: false,
        }
    }

    pub fn add(&mut self, batch: Batch) {
        self.place(batch);
        self.queue
            .change(|waiting| waiting.expected = waiting.expected.saturating_sub(1));
    }

    fn place(&mut self, mut batch: Batch) {
        if self.queue.waiting().bytes <= self.max_queue {
            return self.queue.add(Item::Batch(batch));
        }
        if self.spool_bytes.load(Relaxed) < self.max_spool {
            match self.write(&batch) {
                Ok(file) => return self.queue.add(Item::Spooled(file, 1, batch.events())),
                Err(error) if !std::mem::replace(&mut self.failed, true) => {
                    eprintln!(
                        "cuhost: cannot spool a slow plugin's events in {} (--spool-dir): {error}",
                        self.folder.display()
                    );
                }
                Err(_) => {}
            }
        }
        if batch.events() > 0 {
            self.queue.add(Item::Dropped(batch.events()));
        }
        batch.retain(|kind| kind.always_passes() && kind != scope::KIND);
        if batch.tables().next().is_some() {
            self.queue.add(Item::Batch(batch));
        }
    }

    fn write(&mut self, batch: &Batch) -> io::Result<Arc<SpoolFile>> {
        let (mut writer, file) = self.writing.take().map_or_else(|| self.create(), Ok)?;
        writer.write(batch)?;
        let added = writer.bytes_written() - file.bytes.swap(writer.bytes_written(), Relaxed);
        self.spool_bytes.fetch_add(added, Relaxed);
        self.queue.spooled_bytes.fetch_add(added, Relaxed);
        if writer.bytes_written() < self.max_spool / SPOOL_FILES {
            self.writing = Some((writer, file.clone()));
        }
        Ok(file)
    }

    fn create(&self) -> io::Result<(Writer<File>, Arc<SpoolFile>)> {
        let named = tempfile::NamedTempFile::new_in(&self.folder)?;
        let reading = BufReader::new(named.reopen()?);
        let writer = Writer::new(named.into_file(), &RunHeader::default())?;
        let reader =
            Mutex::new(Reader::new(reading, Projection::everything()).map_err(io::Error::other)?);
        Ok((
            writer,
            Arc::new(SpoolFile {
                reader,
                bytes: AtomicU64::new(0),
                spool_bytes: self.spool_bytes.clone(),
            }),
        ))
    }
}

#[cfg(test)]
mod tests {
    use bytesize::ByteSize;
    use cuhost_events::BatchBuilder;
    use cuhost_events::kinds::{kernel, process};

    use super::*;

    /// Sends 200 batches of 10 kernels before any is read; gives the kernels' numbers, and the other counts.
    fn overflow(max_spool: ByteSize) -> (Vec<u32>, u64, usize) {
        let queue = Arc::new(Queue::default());
        let mut spooler = Spooler::new(
            queue.clone(),
            &Limits {
                max_queue: ByteSize(500),
                max_spool,
                ..Limits::default()
            },
        );
        let mut builder = BatchBuilder::default();
        for number in 0..2000 {
            builder.row(kernel::KIND).set(kernel::GRID_X, number);
            if number % 10 == 9 {
                builder.row(process::KIND).set(process::PID, number);
                spooler.add(builder.finish(0));
            }
        }
        queue.end(None);
        let (mut numbers, mut dropped, mut processes) = (Vec::new(), 0, 0);
        loop {
            match queue.next() {
                Next::Batch(batch) => {
                    let kernels = batch.table(kernel::KIND).into_iter();
                    numbers.extend(
                        kernels.flat_map(|t| {
                            (0..t.rows()).filter_map(|row| t.get(kernel::GRID_X, row))
                        }),
                    );
                    processes += batch.rows(process::KIND);
                }
                Next::Dropped(events) => dropped += events,
                Next::Report | Next::End(_) => return (numbers, dropped, processes),
            }
        }
    }

    #[test]
    fn a_report_waits_for_a_batch_that_is_on_its_way() {
        let queue = Arc::new(Queue::default());
        queue.expect();
        queue.waiting().report_asked = Some(Instant::now() + Duration::from_secs(3600));
        let mut spooler = Spooler::new(queue.clone(), &Limits::default());
        let worker = std::thread::spawn(move || [queue.next(), queue.next()]);
        spooler.add(BatchBuilder::default().finish(0));
        assert!(matches!(
            worker.join().unwrap(),
            [Next::Batch(_), Next::Report]
        ));
    }

    #[test]
    fn the_spool_keeps_everything_in_order() {
        assert_eq!(
            overflow(ByteSize::mib(1)),
            (Vec::from_iter(0..2000), 0, 200)
        );
    }

    #[test]
    fn a_full_spool_counts_what_it_drops_and_keeps_the_processes() {
        let (numbers, dropped, processes) = overflow(ByteSize(1000));
        assert!(dropped > 0 && numbers.is_sorted());
        assert_eq!((numbers.len() as u64 + dropped, processes), (2000, 200));
    }
}
