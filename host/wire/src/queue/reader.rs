//! The host's side of the queue: it finds a process's chunks, and merges its threads by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustc_hash::FxHashMap;

use super::inbox::Inbox;
use super::loss::LOSS_COUNTERS;
use super::region::{CHUNKS_PER_GROUP, FIRST_CHUNK, bit_of};
use crate::clock::Timebase;
use crate::message::{Flushed, WORD_BYTES, Window};
use crate::{Commands, Event, Lost, Region, Texts, monotonic_ns};

/// The most writers that one process can make the host keep track of.
const MAX_INBOXES: usize = 1 << 16;

/// Where and when a message was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    /// The thread's system id. It is 0 for status messages and activity records.
    pub thread: u32,
    /// `CLOCK_MONOTONIC` nanoseconds. Within one thread, they never decrease.
    pub time: u64,
}

/// Receives a process's events.
pub trait Visitor {
    /// The host's own form of a text, made once and kept while the writer may refer to it.
    type Text;

    fn text(&mut self, bytes: &[u8]) -> Self::Text;
    fn event(&mut self, origin: Origin, event: Event<'_>, texts: &Texts<Self::Text>);
    /// Says that `count` more events were lost.
    fn lost(&mut self, what: Lost, count: u64);
}

/// A chunk that no inbox holds yet. These sort in the order in which they were taken.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NewChunk {
    sequence: u64,
    index: usize,
}

/// The next message of one inbox. These sort by time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    stamp: u64,
    inbox: usize,
}

/// Reads one process's region. `T` is the visitor's form of a text.
pub struct Reader<T> {
    region: Region,
    timebase: Timebase,
    inboxes: Vec<Inbox<T>>,
    inbox_of_writer: FxHashMap<u32, usize>,
    /// A bit for each chunk that an inbox holds.
    held: Vec<u64>,
    /// What the texts of all inboxes cost together.
    text_bytes: usize,
    reported_losses: [u64; LOSS_COUNTERS],
    /// The commands as the previous poll began.
    previous_commands: Commands,
}

impl<T> Reader<T> {
    /// Make it before the process is welcomed, so that no event is older than the reader.
    pub fn new(region: Region) -> Self {
        Self {
            timebase: Timebase::new(region.clock()),
            inboxes: Vec::new(),
            inbox_of_writer: FxHashMap::default(),
            held: vec![0; region.taken().len()],
            text_bytes: 0,
            reported_losses: [0; LOSS_COUNTERS],
            previous_commands: region.commands(),
            region,
        }
    }

    /// Returns the region, for commands.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Delivers every event written before this call, and returns how many bytes that took.
    ///
    /// Events come in time order across threads, and never before one that led to them: a record
    /// follows its launch, and a launch follows the pushes that other threads made before it.
    /// Nothing signals new events, since that would cost the app a system call. So call this every
    /// few milliseconds, and once after the process ends.
    pub fn poll(&mut self, visitor: &mut impl Visitor<Text = T>) -> usize {
        let commands = self.region.commands();
        // A look reads one thread after another, so it can see an event and miss its cause on a
        // thread that it has passed. The first look therefore only fixes what is due. Whatever led
        // to a due event was committed before that look ended, so the second look sees it.
        self.look();
        for inbox in &mut self.inboxes {
            inbox.due = inbox.pending;
        }
        self.look();
        self.timebase.advance();
        let words = self.merge(visitor);
        self.retire_inboxes(visitor);
        self.report_losses(visitor);
        self.answer_for_process(commands, visitor);
        words * WORD_BYTES
    }

    fn look(&mut self) {
        for chunk in self.find_new_chunks() {
            self.adopt(chunk.index);
        }
        for inbox in &mut self.inboxes {
            inbox.refresh(&self.region);
        }
    }

    /// Returns the published chunks that no inbox holds, oldest first.
    fn find_new_chunks(&self) -> Vec<NewChunk> {
        // A chunk taken during the scan waits, since the scan may have passed its predecessor.
        let newest = self.region.header().sequence.load(Acquire);
        let mut found = Vec::new();
        for (group, taken) in self.region.taken().iter().enumerate() {
            let mut new_bits = taken.load(Acquire) & !self.held[group];
            while new_bits != 0 {
                let index = group * CHUNKS_PER_GROUP + new_bits.trailing_zeros() as usize;
                new_bits &= !bit_of(index);
                if !(FIRST_CHUNK..self.region.chunk_count()).contains(&index) {
                    continue;
                }
                let sequence = self.region.chunk(index).sequence.load(Acquire);
                if (1..=newest).contains(&sequence) {
                    found.push(NewChunk { sequence, index });
                }
            }
        }
        found.sort_unstable();
        found
    }

    /// Gives a chunk to its writer's inbox.
    fn adopt(&mut self, index: usize) {
        let chunk = self.region.chunk(index);
        let writer = chunk.writer.load(Relaxed);
        let position = match self.inbox_of_writer.get(&writer) {
            Some(&position) => position,
            None if self.inboxes.len() >= MAX_INBOXES => return,
            None => {
                let position = self.inboxes.len();
                let thread = chunk.thread.load(Relaxed);
                self.inboxes.push(Inbox::new(writer, thread));
                self.inbox_of_writer.insert(writer, position);
                position
            }
        };
        self.inboxes[position].add_chunk(index);
        self.held[index / CHUNKS_PER_GROUP] |= bit_of(index);
    }

    /// Delivers messages in the order of their stamps until none is due, and returns their length
    /// in words. A message that isn't due goes too, where it precedes one that is.
    fn merge(&mut self, visitor: &mut impl Visitor<Text = T>) -> usize {
        let Self {
            region,
            held,
            inboxes,
            timebase,
            text_bytes,
            ..
        } = self;
        let now = monotonic_ns();
        // A damaged stamp must not move a thread's time into the future for good.
        let time_of = |stamp| timebase.ns(stamp).min(now);

        let mut due = 0;
        let mut heads = BinaryHeap::new();
        for (position, inbox) in inboxes.iter_mut().enumerate() {
            due += inbox.due;
            if let Some(stamp) = inbox.peek(region, held) {
                heads.push(Reverse(Head {
                    stamp,
                    inbox: position,
                }));
            }
        }

        let mut delivered = 0;
        let mut empty_ranges = Vec::new();
        while due > 0 {
            let Some(Reverse(mut head)) = heads.pop() else {
                break;
            };
            let inbox = &mut inboxes[head.inbox];
            let due_elsewhere = due - inbox.due;
            let pending_before = inbox.pending;
            // One inbox keeps its turn until another has an earlier message, which spares the heap.
            let limit = heads.peek().map_or(u64::MAX, |Reverse(next)| next.stamp);
            loop {
                let as_ranges =
                    inbox.deliver_empty_ranges(limit, time_of, &mut empty_ranges, visitor);
                if as_ranges.is_none() {
                    inbox.deliver(time_of(head.stamp), text_bytes, visitor);
                }
                let Some(stamp) = inbox.peek(region, held) else {
                    break;
                };
                head.stamp = stamp;
                if stamp > limit || due_elsewhere + inbox.due == 0 {
                    heads.push(Reverse(head));
                    break;
                }
            }
            due = due_elsewhere + inbox.due;
            delivered += pending_before - inbox.pending;
        }
        delivered
    }

    /// Announces the end of the threads that have ended, and forgets them.
    fn retire_inboxes(&mut self, visitor: &mut impl Visitor<Text = T>) {
        for inbox in self.inboxes.extract_if(.., |inbox| inbox.is_finished()) {
            visitor.event(inbox.origin(), Event::ThreadEnd, &inbox.texts);
            self.text_bytes -= inbox.texts.cost();
        }
        if self.inboxes.len() != self.inbox_of_writer.len() {
            self.inbox_of_writer.clear();
            for (position, inbox) in self.inboxes.iter().enumerate() {
                self.inbox_of_writer.insert(inbox.writer, position);
            }
        }
    }

    fn report_losses(&mut self, visitor: &mut impl Visitor<Text = T>) {
        let totals = &self.region.header().losses;
        for (counter, reported) in self.reported_losses.iter_mut().enumerate() {
            let total = totals[counter].load(Relaxed);
            if total > *reported {
                // A damaged counter must not overflow the host's sums.
                let count = (total - *reported).min(u32::MAX.into());
                visitor.lost(Lost::of_counter(counter), count);
                *reported = total;
            }
        }
    }

    /// Answers new commands for a process that has no collector thread. Without CUPTI it has
    /// nothing to flush or switch, so it is spared a thread just to say so.
    fn answer_for_process(&mut self, commands: Commands, visitor: &mut impl Visitor<Text = T>) {
        let previous = self.previous_commands;
        self.previous_commands = commands;
        if commands == previous || self.region.header().answers_commands.load(Acquire) != 0 {
            return;
        }
        let origin = Origin {
            thread: 0,
            time: monotonic_ns(),
        };
        let no_texts = Texts::new();
        if commands.window_serial != previous.window_serial {
            let window = Window {
                open: commands.window_open.into(),
                triggered: 0,
            };
            visitor.event(origin, Event::Window(&window), &no_texts);
        }
        if commands.flush != previous.flush {
            let flushed = Flushed {
                ticket: commands.flush,
                forced: 0,
            };
            visitor.event(origin, Event::Flushed(&flushed), &no_texts);
        }
    }
}
