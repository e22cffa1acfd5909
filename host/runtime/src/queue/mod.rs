//! A queue of batches for a reader that may be slow, such as a plugin.
//!
//! In a replay the sender simply waits. In a live run it must never wait, because the app's own
//! queues would fill meanwhile. So batches wait in memory up to a limit, then on disk in the
//! [`spool`], and past that they are dropped and counted. The reader gets all three in the order
//! in which they were sent, and so knows where in the run a loss lies.

mod spool;
mod spooled_labels;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use cuhost_events::Batch;

use crate::Limits;
use spool::{SpoolFile, SpoolThread};

/// A reader that is behind is told of a request for its report after this long, even though older
/// batches still wait.
const REPORT_PATIENCE: Duration = Duration::from_millis(500);

/// How far a replay reads ahead. It is little enough to stay in the processor's cache.
const REPLAY_BACKLOG_BYTES: u64 = 1 << 20;

/// Enough to keep a plugin busy while the next burst is gathered. With less, the two would take turns.
const BURST_BACKLOG_BYTES: u64 = 24 << 20;

/// What happens when the reader falls behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Its batches are spooled.
    Live,
    /// The sender waits.
    Replay,
    /// The same, but later, since the sender holds batches back and then gives many at once.
    ReplayInBursts,
}

/// What the reader should do next.
pub enum Next {
    Batch(Batch),
    /// This many events were dropped here.
    Dropped(u64),
    /// The sender called [`Sender::mark`] here.
    Mark,
    /// Somebody called [`Queue::ask_for_report`].
    Report,
    End(Ending),
}

/// Why no more batches come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    /// The filter with this name, which comes before the reader, failed.
    FilterFailed(String),
}

/// What has been spooled for one reader.
#[derive(Clone, Debug, Default)]
pub struct SpoolUse {
    /// All that has ever been written.
    pub bytes: u64,
    /// Why a write failed, where one did.
    pub failure: Option<String>,
}

enum Item {
    Batch(Batch),
    /// The next few batches of a spool file.
    Spooled {
        file: Arc<SpoolFile>,
        batches: u64,
        events: u64,
    },
    Dropped(u64),
    Mark,
}

impl Item {
    /// The memory that it takes while it waits.
    fn byte_size(&self) -> usize {
        match self {
            Item::Batch(batch) => batch.byte_size(),
            _ => 0,
        }
    }
}

/// The reader's end.
#[derive(Default)]
pub struct Queue {
    /// How much may wait before the sender of a replay does.
    backlog_bytes: u64,
    contents: Mutex<Contents>,
    changed: Condvar,
}

#[derive(Default)]
struct Contents {
    items: VecDeque<Item>,
    /// The size of the batches that are held in memory.
    bytes: u64,
    /// How many items were sent but are still with the spool's thread. Until that is 0, later
    /// items must take the same way, or they would overtake.
    in_transit: usize,
    report_asked: Option<Instant>,
    ending: Option<Ending>,
    abandoned: bool,
    spool: SpoolUse,
}

impl Contents {
    /// Neighbouring items of the disk, or of dropped events, are joined, so that the list stays
    /// short however far behind the reader is.
    fn add(&mut self, item: Item) {
        if self.abandoned {
            return;
        }
        match (self.items.back_mut(), item) {
            (Some(Item::Dropped(total)), Item::Dropped(more)) => *total += more,
            (
                Some(Item::Spooled {
                    file,
                    batches,
                    events,
                }),
                Item::Spooled {
                    file: next_file,
                    batches: more_batches,
                    events: more_events,
                },
            ) if Arc::ptr_eq(file, &next_file) => {
                *batches += more_batches;
                *events += more_events;
            }
            (_, item) => {
                self.bytes += item.byte_size() as u64;
                self.items.push_back(item);
            }
        }
    }

    fn has_news(&self) -> bool {
        if !self.items.is_empty() {
            return true;
        }
        // A report, like the end, should cover what was sent before it was asked for.
        self.in_transit == 0 && (self.report_asked.is_some() || self.ending.is_some())
    }

    fn is_report_due(&self) -> bool {
        let is_caught_up = self.items.is_empty();
        self.report_asked
            .is_some_and(|asked| is_caught_up || asked.elapsed() > REPORT_PATIENCE)
    }
}

impl Queue {
    /// Makes a queue, and its one sender.
    pub fn open(pace: Pace, limits: &Limits) -> (Sender, Arc<Queue>) {
        let queue = Arc::new(Queue {
            backlog_bytes: match pace {
                Pace::ReplayInBursts if has_several_cores() => BURST_BACKLOG_BYTES,
                Pace::Live | Pace::Replay | Pace::ReplayInBursts => REPLAY_BACKLOG_BYTES,
            },
            ..Queue::default()
        });
        let sender = Sender {
            queue: queue.clone(),
            pace,
            limits: limits.clone(),
            spool: OnceCell::new(),
        };
        (sender, queue)
    }

    /// Waits until there is something to do.
    pub fn next(&self) -> Next {
        let mut contents = self.wait_until(Contents::has_news);
        if contents.is_report_due() {
            contents.report_asked = None;
            return Next::Report;
        }
        match contents.items.pop_front() {
            None => Next::End(contents.ending.clone().expect("nothing else is news")),
            Some(Item::Mark) => Next::Mark,
            Some(Item::Dropped(events)) => Next::Dropped(events),
            Some(Item::Batch(batch)) => {
                contents.bytes -= batch.byte_size() as u64;
                if contents.bytes <= self.backlog_bytes / 2 {
                    self.changed.notify_all();
                }
                Next::Batch(batch)
            }
            Some(Item::Spooled {
                file,
                batches,
                events,
            }) => {
                // The sender must not wait for the disk.
                drop(contents);
                self.unspool(file, batches, events)
            }
        }
    }

    /// Reads the first of `batches`, and puts the others back at the front.
    fn unspool(&self, file: Arc<SpoolFile>, batches: u64, events: u64) -> Next {
        let Some(batch) = file.read_batch() else {
            return Next::Dropped(events);
        };
        if batches > 1 {
            self.lock().items.push_front(Item::Spooled {
                file,
                batches: batches - 1,
                events: events.saturating_sub(batch.events()),
            });
        }
        Next::Batch(batch)
    }

    pub fn ask_for_report(&self) {
        self.change(|contents| {
            contents.report_asked.get_or_insert_with(Instant::now);
        });
    }

    /// Discards what waits, and all that comes later, because the reader has failed.
    pub fn abandon(&self) {
        self.change(|contents| {
            contents.abandoned = true;
            contents.items.clear();
            contents.bytes = 0;
        });
    }

    pub fn spool_use(&self) -> SpoolUse {
        self.lock().spool.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("no holder panics")
    }

    fn wait_until(&self, is_ready: impl Fn(&Contents) -> bool) -> MutexGuard<'_, Contents> {
        self.changed
            .wait_while(self.lock(), |contents| !is_ready(contents))
            .expect("no holder panics")
    }

    fn change(&self, change: impl FnOnce(&mut Contents)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }
}

/// On one core the sender and the reader take turns anyway, and a long backlog only leaves the processor's cache.
fn has_several_cores() -> bool {
    !std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1)
}

/// The sender's end. Dropping it ends the queue.
pub struct Sender {
    queue: Arc<Queue>,
    pace: Pace,
    limits: Limits,
    /// Most readers keep up, so this starts only when memory first fills.
    spool: OnceCell<SpoolThread>,
}

impl Sender {
    pub fn send(&self, batch: Batch) {
        match self.pace {
            Pace::Live => self.add_without_waiting(Item::Batch(batch)),
            Pace::Replay | Pace::ReplayInBursts => self.add_when_there_is_room(batch),
        }
    }

    /// Makes the reader get a [`Next::Mark`] after all that was sent so far.
    pub fn mark(&self) {
        self.add_without_waiting(Item::Mark);
    }

    pub fn end(self, ending: Ending) {
        self.queue.change(|contents| contents.ending = Some(ending));
    }

    fn add_without_waiting(&self, item: Item) {
        let mut contents = self.queue.lock();
        let has_room = contents.bytes <= self.limits.max_queue.as_u64();
        if has_room && contents.in_transit == 0 {
            contents.add(item);
            drop(contents);
            self.queue.changed.notify_all();
            return;
        }
        contents.in_transit += 1;
        drop(contents);
        let start = || SpoolThread::start(self.queue.clone(), &self.limits);
        self.spool.get_or_init(start).send(item);
    }

    /// Each side wakes the other only once it has several batches of work for it. Where the two share a core,
    /// every change of turn has a cost.
    fn add_when_there_is_room(&self, batch: Batch) {
        let has_room = |contents: &Contents| contents.bytes <= self.queue.backlog_bytes;
        let mut contents = self.queue.wait_until(has_room);
        contents.add(Item::Batch(batch));
        if contents.bytes > REPLAY_BACKLOG_BYTES / 2 {
            drop(contents);
            self.queue.changed.notify_all();
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.queue.change(|contents| {
            contents.ending.get_or_insert(Ending::Complete);
        });
    }
}
