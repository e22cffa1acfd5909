//! The host's side: merges a process's streams by time, and checks all that it reads.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustc_hash::FxHashMap;

use crate::clock::Timebase;
use crate::message::{
    EmptyRange, Flushed, HEADER_WORDS, Header, TEXT_TAG, TextPart, Window, plain_pair, split,
};
use crate::region::{CHUNK_WORDS, Chunk, LOSS_COUNTERS};
use crate::writer::MAX_TEXT_ID;
use crate::{Commands, Event, Lost, MAX_TEXT_BYTES, Region, TextId, monotonic_ns};

/// Limits on what one process can make the host hold.
const MAX_STREAMS: usize = 1 << 16;
const MAX_HELD_TEXT_BYTES: usize = 256 << 20;
/// What a text is taken to cost beyond its bytes.
const TEXT_OVERHEAD_BYTES: usize = 64;
/// The most that one [`Event::EmptyRanges`] holds.
const MAX_EMPTY_RANGES: usize = 256;

/// Where and when a message was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    /// The thread's system id; 0 for status messages and activity records.
    pub thread: u32,
    /// `CLOCK_MONOTONIC` nanoseconds. They never fall within a thread.
    pub time: u64,
}

/// Receives a process's events.
pub trait Visitor {
    /// The host's own form of a text, made once and kept while the writer may refer to it.
    type Text;

    fn text(&mut self, bytes: &[u8]) -> Self::Text;
    fn event(&mut self, origin: Origin, event: Event<'_>, texts: &Texts<Self::Text>);
    /// `count` more events were lost.
    fn lost(&mut self, what: Lost, count: u64);
}

/// The texts that an event may refer to.
pub struct Texts<T> {
    /// Each text and its cost, by id less one.
    slots: Vec<(T, usize)>,
    unfinished: Vec<u8>,
}

impl<T> Texts<T> {
    /// `None` for [`TextId::NONE`], and for an id that was never defined.
    #[inline]
    pub fn get(&self, id: TextId) -> Option<&T> {
        self.slots
            .get((id.0 as usize).wrapping_sub(1))
            .map(|(text, _)| text)
    }

    fn define(
        &mut self,
        (part, bytes): (&TextPart, &[u8]),
        held_bytes: &mut usize,
        visitor: &mut impl Visitor<Text = T>,
    ) -> Option<()> {
        let offset = (part.offset & !TextPart::MORE) as usize;
        let slot = (part.id.0 as usize)
            .checked_sub(1)
            .filter(|&slot| slot < MAX_TEXT_ID)?;
        if offset == 0 {
            *held_bytes -= std::mem::take(&mut self.unfinished).len();
            // Ids rise from 1, and start again when the writer forgets its texts.
            let forgotten = self.slots.drain(slot.min(self.slots.len())..);
            *held_bytes -= forgotten.map(|(_, cost)| cost).sum::<usize>();
        }
        let follows = slot == self.slots.len() && offset == self.unfinished.len();
        if !follows || offset + bytes.len() > MAX_TEXT_BYTES || *held_bytes > MAX_HELD_TEXT_BYTES {
            return None;
        }
        *held_bytes += bytes.len();
        if part.offset != 0 {
            self.unfinished.extend_from_slice(bytes);
        }
        if part.offset & TextPart::MORE == 0 {
            let joined = std::mem::take(&mut self.unfinished);
            let whole = if offset == 0 { bytes } else { &joined };
            self.slots
                .push((visitor.text(whole), whole.len() + TEXT_OVERHEAD_BYTES));
            *held_bytes += TEXT_OVERHEAD_BYTES;
        }
        Some(())
    }

    fn cost(&self) -> usize {
        self.unfinished.len() + self.slots.iter().map(|(_, cost)| cost).sum::<usize>()
    }
}

/// A chunk that a writer took and the reader has not yet freed.
struct HeldChunk {
    index: usize,
    copied: usize,
    committed: usize,
    flags: u32,
}

/// One writer's messages.
struct Stream<T> {
    writer: u32,
    thread: u32,
    chunks: VecDeque<HeldChunk>,
    /// A private copy of the next messages, which the app cannot change under the reader.
    copy: Vec<u64>,
    cursor: usize,
    /// Committed words not yet delivered, and how many of them this poll must deliver.
    pending: usize,
    owed: usize,
    last_time: u64,
    ended: bool,
    texts: Texts<T>,
}

impl<T> Stream<T> {
    fn new(writer: u32, thread: u32) -> Self {
        Self {
            writer,
            thread,
            chunks: VecDeque::new(),
            copy: Vec::new(),
            cursor: 0,
            pending: 0,
            owed: 0,
            last_time: 0,
            ended: false,
            texts: Texts {
                slots: Vec::new(),
                unfinished: Vec::new(),
            },
        }
    }

    /// Notes how far the writer has got.
    fn refresh(&mut self, region: &Region) {
        let count = self.chunks.len();
        for (position, chunk) in self.chunks.iter_mut().enumerate() {
            if chunk.flags & Chunk::CLOSED != 0 {
                continue;
            }
            let state = region.chunk(chunk.index).committed.load(Acquire);
            let committed = ((state & 0xffff) as usize).clamp(chunk.committed, CHUNK_WORDS);
            self.pending += committed - chunk.committed;
            chunk.committed = committed;
            // A chunk with a successor is closed, whatever it says.
            chunk.flags = state
                | if position + 1 < count {
                    Chunk::CLOSED
                } else {
                    0
                };
        }
    }

    /// The stamp of the next message. Copies more messages, and frees chunks, as needed.
    #[inline]
    fn peek(&mut self, region: &Region, held: &mut [u64]) -> Option<u64> {
        if self.cursor == self.copy.len() {
            self.copy_more(region, held)?;
        }
        Some(self.copy.get(self.cursor + 1).copied().unwrap_or_default())
    }

    fn copy_more(&mut self, region: &Region, held: &mut [u64]) -> Option<()> {
        self.copy.clear();
        self.cursor = 0;
        while self.copy.is_empty() {
            let chunk = self.chunks.front_mut()?;
            let count = chunk.committed - chunk.copied;
            self.copy.reserve(count);
            // SAFETY: both ranges are in bounds, and any bits are valid words. The source is read
            // once, so a concurrent change by the app only gives other words.
            unsafe {
                let source = region.words(chunk.index).add(chunk.copied);
                std::ptr::copy_nonoverlapping(source, self.copy.as_mut_ptr(), count);
                self.copy.set_len(count);
            }
            chunk.copied = chunk.committed;
            if chunk.flags & Chunk::CLOSED == 0 {
                return (count > 0).then_some(());
            }
            self.ended = chunk.flags & Chunk::LAST != 0;
            held[chunk.index / 64] &= !(1 << (chunk.index % 64));
            region.free_chunk(chunk.index);
            self.chunks.pop_front();
        }
        Some(())
    }

    /// Delivers the message that [`peek`](Self::peek) found.
    #[inline]
    fn deliver(&mut self, time: u64, text_bytes: &mut usize, visitor: &mut impl Visitor<Text = T>) {
        let rest = &self.copy[self.cursor..];
        let header: Header = bytemuck::cast(rest[0]);
        let message = rest
            .get(..header.words.into())
            .filter(|message| message.len() >= HEADER_WORDS);
        let length = message.unwrap_or(rest).len();
        self.last_time = self.last_time.max(time);
        let understood = message.and_then(|message| {
            if header.tag == TEXT_TAG {
                return self
                    .texts
                    .define(split(header, message)?, text_bytes, visitor);
            }
            let event = Event::parse(header, message).filter(is_well_formed)?;
            visitor.event(
                Origin {
                    thread: self.thread,
                    time: self.last_time,
                },
                event,
                &self.texts,
            );
            Some(())
        });
        if understood.is_none() {
            visitor.lost(Lost::Damaged, 1);
        }
        self.advance(length);
    }

    /// Delivers the empty ranges that come next and end by the stamp `limit`. `None` where there are none.
    #[inline(always)]
    fn deliver_empty_ranges(
        &mut self,
        limit: u64,
        time_of: impl Fn(u64) -> u64,
        ranges: &mut Vec<EmptyRange>,
        visitor: &mut impl Visitor<Text = T>,
    ) -> Option<()> {
        let rest = &self.copy[self.cursor..];
        let pairs = rest[..rest.len().min(self.owed)].as_chunks::<4>().0;
        let depth = plain_pair(*pairs.first()?)?.depth;
        ranges.clear();
        for &pair @ [_, pushed, _, popped] in pairs.iter().take(MAX_EMPTY_RANGES) {
            let Some(push) = plain_pair(pair).filter(|push| push.depth == depth && popped <= limit)
            else {
                break;
            };
            let start = self.last_time.max(time_of(pushed));
            self.last_time = start.max(time_of(popped));
            ranges.push(EmptyRange {
                name: TextId(push.name.into()),
                start,
                end: self.last_time,
            });
        }
        let origin = Origin {
            thread: self.thread,
            time: ranges.first()?.start,
        };
        visitor.event(
            origin,
            Event::EmptyRanges {
                depth: depth.into(),
                ranges,
            },
            &self.texts,
        );
        self.advance(4 * ranges.len());
        Some(())
    }

    #[inline]
    fn advance(&mut self, words: usize) {
        self.cursor += words;
        self.pending -= words;
        self.owed = self.owed.saturating_sub(words);
    }
}

#[inline]
fn is_well_formed(event: &Event) -> bool {
    let Event::Activity(run, records) = event else {
        return true;
    };
    run.stride > 0
        && run.stride.is_multiple_of(8)
        && records.len().is_multiple_of(run.stride as usize)
}

/// Reads one process's region. `T` is the visitor's form of a text.
pub struct Reader<T> {
    region: Region,
    timebase: Timebase,
    streams: Vec<Stream<T>>,
    stream_of_writer: FxHashMap<u32, usize>,
    /// A bit for each chunk that a stream holds.
    held: Vec<u64>,
    text_bytes: usize,
    reported_losses: [u64; LOSS_COUNTERS],
    answered: Commands,
}

impl<T> Reader<T> {
    /// Make it before the process is welcomed, so that no event is older than the reader.
    pub fn new(region: Region) -> Self {
        Self {
            timebase: Timebase::new(region.clock()),
            streams: Vec::new(),
            stream_of_writer: FxHashMap::default(),
            held: vec![0; region.bitmap().len()],
            text_bytes: 0,
            reported_losses: [0; LOSS_COUNTERS],
            answered: region.commands(),
            region,
        }
    }

    /// The region, for commands.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Delivers every event written before this call, and returns how many bytes that took.
    ///
    /// Events come in time order across threads, and never before one that led to them: a record
    /// follows its launch, and a launch follows the pushes that other threads made before it.
    /// Nothing signals new events, so call this every few milliseconds, and once after the process
    /// ends.
    pub fn poll(&mut self, visitor: &mut impl Visitor<Text = T>) -> usize {
        let commands = self.region.commands();
        // The first look fixes what is owed. Whatever led to an owed event was committed before
        // that look ended, so the second sees it, on whichever stream it is.
        self.look();
        for stream in &mut self.streams {
            stream.owed = stream.pending;
        }
        self.look();
        self.timebase.advance();
        let words = self.merge(visitor);
        self.retire_streams(visitor);
        self.report_losses(visitor);
        self.answer(commands, visitor);
        words * 8
    }

    /// A process without CUDA has nothing to flush, and is spared a thread to say so.
    fn answer(&mut self, commands: Commands, visitor: &mut impl Visitor<Text = T>) {
        let answered = std::mem::replace(&mut self.answered, commands);
        if commands == answered || self.region.header().answers_commands.load(Acquire) != 0 {
            return;
        }
        let origin = Origin {
            thread: 0,
            time: monotonic_ns(),
        };
        let texts = Texts {
            slots: Vec::new(),
            unfinished: Vec::new(),
        };
        if commands.window_serial != answered.window_serial {
            visitor.event(
                origin,
                Event::Window(&Window {
                    open: commands.window_open.into(),
                    triggered: 0,
                }),
                &texts,
            );
        }
        if commands.flush != answered.flush {
            visitor.event(
                origin,
                Event::Flushed(&Flushed {
                    ticket: commands.flush,
                    forced: 0,
                }),
                &texts,
            );
        }
    }

    fn look(&mut self) {
        self.adopt_chunks();
        for stream in &mut self.streams {
            stream.refresh(&self.region);
        }
    }

    /// Gives newly taken chunks to their streams, in order.
    fn adopt_chunks(&mut self) {
        // A chunk taken during the scan waits, since the scan may have passed its predecessor.
        let newest = self.region.header().sequence.load(Acquire);
        let mut found = Vec::new();
        for (group, (taken, held)) in self.region.bitmap().iter().zip(&self.held).enumerate() {
            let mut fresh = taken.load(Acquire) & !held;
            while fresh != 0 {
                let index = group * 64 + fresh.trailing_zeros() as usize;
                fresh &= fresh - 1;
                if (1..self.region.chunk_count()).contains(&index) {
                    let sequence = self.region.chunk(index).sequence.load(Acquire);
                    found.extend(
                        (1..=newest)
                            .contains(&sequence)
                            .then_some((sequence, index)),
                    );
                }
            }
        }
        found.sort_unstable();
        for (_, index) in found {
            let chunk = self.region.chunk(index);
            let writer = chunk.writer.load(Relaxed);
            if self.streams.len() >= MAX_STREAMS && !self.stream_of_writer.contains_key(&writer) {
                continue;
            }
            let at = *self.stream_of_writer.entry(writer).or_insert_with(|| {
                self.streams
                    .push(Stream::new(writer, chunk.thread.load(Relaxed)));
                self.streams.len() - 1
            });
            self.streams[at].chunks.push_back(HeldChunk {
                index,
                copied: 0,
                committed: 0,
                flags: 0,
            });
            self.held[index / 64] |= 1 << (index % 64);
        }
    }

    fn merge(&mut self, visitor: &mut impl Visitor<Text = T>) -> usize {
        let Self {
            region,
            held,
            streams,
            timebase,
            text_bytes,
            ..
        } = self;
        let now = monotonic_ns();
        let mut owed: usize = streams.iter().map(|stream| stream.owed).sum();
        let time_of = |stamp| timebase.ns(stamp).min(now);
        let (mut delivered, mut empty_ranges) = (0, Vec::new());
        let heads = streams.iter_mut().enumerate();
        let mut heads: BinaryHeap<_> = heads
            .filter_map(|(at, stream)| Some(Reverse((stream.peek(region, held)?, at))))
            .collect();
        while owed > 0
            && let Some(Reverse((mut stamp, at))) = heads.pop()
        {
            let stream = &mut streams[at];
            let limit = heads.peek().map_or(u64::MAX, |Reverse((stamp, _))| *stamp);
            let (owed_elsewhere, pending) = (owed - stream.owed, stream.pending);
            loop {
                if stream
                    .deliver_empty_ranges(limit, time_of, &mut empty_ranges, visitor)
                    .is_none()
                {
                    stream.deliver(time_of(stamp), text_bytes, visitor);
                }
                let Some(next) = stream.peek(region, held) else {
                    break;
                };
                stamp = next;
                if stamp > limit || owed_elsewhere + stream.owed == 0 {
                    heads.push(Reverse((stamp, at)));
                    break;
                }
            }
            owed = owed_elsewhere + stream.owed;
            delivered += pending - stream.pending;
        }
        delivered
    }

    fn retire_streams(&mut self, visitor: &mut impl Visitor<Text = T>) {
        self.streams.retain(|stream| {
            let finished = stream.ended && stream.pending == 0 && stream.chunks.is_empty();
            if finished {
                let origin = Origin {
                    thread: stream.thread,
                    time: stream.last_time,
                };
                visitor.event(origin, Event::ThreadEnd, &stream.texts);
                self.text_bytes -= stream.texts.cost();
            }
            !finished
        });
        if self.streams.len() != self.stream_of_writer.len() {
            let writers = self
                .streams
                .iter()
                .enumerate()
                .map(|(at, stream)| (stream.writer, at));
            self.stream_of_writer = writers.collect();
        }
    }

    fn report_losses(&mut self, visitor: &mut impl Visitor<Text = T>) {
        let counters = self
            .region
            .header()
            .losses
            .iter()
            .zip(&mut self.reported_losses);
        for (counter, (total, reported)) in counters.enumerate() {
            let total = total.load(Relaxed);
            if total > *reported {
                // A scribbled counter must not overflow the host's sums.
                visitor.lost(
                    Lost::of_counter(counter),
                    (total - *reported).min(u32::MAX.into()),
                );
                *reported = total;
            }
        }
    }
}
