//! The host's view of one writer: its chunks in order, and the messages not yet delivered.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Acquire;

use super::region::{CHUNK_WORDS, CHUNKS_PER_GROUP, ChunkHeader, bit_of};
use crate::message::{
    self, EmptyRange, HEADER_WORDS, Header, PLAIN_PAIR_WORDS, TEXT_TAG, WORD_BYTES, plain_pair,
};
use crate::{Event, Lost, Origin, Region, TextId, Texts, Visitor};

/// The most that one [`Event::EmptyRanges`] holds.
const MAX_EMPTY_RANGES: usize = 256;

/// A chunk that a writer took and the reader has not yet freed.
struct HeldChunk {
    index: usize,
    /// How many of its words have been copied out.
    copied: usize,
    /// How many of its words were committed at the last look.
    committed: usize,
    is_closed: bool,
    is_last: bool,
}

pub(super) struct Inbox<T> {
    pub writer: u32,
    thread: u32,
    chunks: VecDeque<HeldChunk>,
    /// A private copy of the next messages, which the app cannot change while they are parsed.
    copy: Vec<u64>,
    /// Where the next message starts in `copy`.
    cursor: usize,
    /// How many committed words are not yet delivered.
    pub pending: usize,
    /// How many of the pending words the current poll must deliver.
    pub due: usize,
    last_time: u64,
    /// Whether the writer's last chunk has been copied.
    ended: bool,
    pub texts: Texts<T>,
}

impl<T> Inbox<T> {
    pub fn new(writer: u32, thread: u32) -> Self {
        Self {
            writer,
            thread,
            chunks: VecDeque::new(),
            copy: Vec::new(),
            cursor: 0,
            pending: 0,
            due: 0,
            last_time: 0,
            ended: false,
            texts: Texts::new(),
        }
    }

    pub fn add_chunk(&mut self, index: usize) {
        self.chunks.push_back(HeldChunk {
            index,
            copied: 0,
            committed: 0,
            is_closed: false,
            is_last: false,
        });
    }

    /// Returns whether the writer is gone and all that it wrote is delivered.
    pub fn is_finished(&self) -> bool {
        self.ended && self.pending == 0 && self.chunks.is_empty()
    }

    /// Returns the thread and time of the latest message.
    #[inline]
    pub fn origin(&self) -> Origin {
        Origin {
            thread: self.thread,
            time: self.last_time,
        }
    }

    /// Notes how far the writer has got.
    pub fn refresh(&mut self, region: &Region) {
        let count = self.chunks.len();
        for (position, chunk) in self.chunks.iter_mut().enumerate() {
            if chunk.is_closed {
                continue;
            }
            let word = region.chunk(chunk.index).committed.load(Acquire);
            // Whatever the app wrote there, a length neither shrinks nor leaves the chunk.
            let length = (word & ChunkHeader::LENGTH) as usize;
            let committed = length.clamp(chunk.committed, CHUNK_WORDS);
            self.pending += committed - chunk.committed;
            chunk.committed = committed;
            // A chunk with a successor is closed even if it denies that, or it would block the
            // rest.
            let has_successor = position + 1 < count;
            chunk.is_closed = has_successor || word & ChunkHeader::CLOSED != 0;
            chunk.is_last = word & ChunkHeader::LAST != 0;
        }
    }

    /// Returns the stamp of the next message. It copies more messages, and frees chunks, as needed.
    /// `held` is the reader's bitmap of the chunks that inboxes hold.
    #[inline]
    pub fn peek(&mut self, region: &Region, held: &mut [u64]) -> Option<u64> {
        if self.cursor == self.copy.len() {
            self.copy_more(region, held)?;
        }
        // A damaged message may end before its stamp. `deliver` then counts it.
        let stamp = self.copy.get(self.cursor + 1);
        Some(stamp.copied().unwrap_or_default())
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
            if !chunk.is_closed {
                return if count > 0 { Some(()) } else { None };
            }
            self.ended = chunk.is_last;
            held[chunk.index / CHUNKS_PER_GROUP] &= !bit_of(chunk.index);
            region.free_chunk(chunk.index);
            self.chunks.pop_front();
        }
        Some(())
    }

    /// Delivers the message that [`peek`](Self::peek) found.
    #[inline]
    pub fn deliver(
        &mut self,
        time: u64,
        text_bytes: &mut usize,
        visitor: &mut impl Visitor<Text = T>,
    ) {
        // The conversion of stamps changes a little with each poll, which must not turn time back.
        self.last_time = self.last_time.max(time);
        let rest = &self.copy[self.cursor..];
        let header: Header = bytemuck::cast(rest[0]);
        let length = usize::from(header.words);
        if length < HEADER_WORDS || length > rest.len() {
            // There is no telling where the next message starts, so the rest of the copy goes.
            visitor.lost(Lost::Damaged, 1);
            self.advance(rest.len());
            return;
        }

        let words = &rest[..length];
        let understood = if header.tag == TEXT_TAG {
            message::split(header, words)
                .and_then(|(part, bytes)| self.texts.define(part, bytes, text_bytes, visitor))
        } else if let Some(event) = Event::parse(header, words).filter(is_well_formed) {
            visitor.event(self.origin(), event, &self.texts);
            Some(())
        } else {
            None
        };
        if understood.is_none() {
            visitor.lost(Lost::Damaged, 1);
        }
        self.advance(length);
    }

    /// Delivers, as one event, the empty ranges of one depth that come next. They must end by the
    /// stamp `limit`, since another thread may have launched inside a later one. Returns `None`
    /// where there are none.
    #[inline(always)]
    pub fn deliver_empty_ranges(
        &mut self,
        limit: u64,
        time_of: impl Fn(u64) -> u64,
        ranges: &mut Vec<EmptyRange>,
        visitor: &mut impl Visitor<Text = T>,
    ) -> Option<()> {
        // Only for due words is it certain that all earlier events of other threads are in view.
        let rest = &self.copy[self.cursor..];
        let due = &rest[..rest.len().min(self.due)];
        let (pairs, _) = due.as_chunks::<PLAIN_PAIR_WORDS>();
        let depth = plain_pair(*pairs.first()?)?.depth;
        ranges.clear();
        for &pair in pairs.iter().take(MAX_EMPTY_RANGES) {
            let [_, push_stamp, _, pop_stamp] = pair;
            let Some(push) = plain_pair(pair) else {
                break;
            };
            if push.depth != depth || pop_stamp > limit {
                break;
            }
            let start = self.last_time.max(time_of(push_stamp));
            let end = start.max(time_of(pop_stamp));
            self.last_time = end;
            let name = TextId(push.name.into());
            ranges.push(EmptyRange { name, start, end });
        }
        let origin = Origin {
            thread: self.thread,
            time: ranges.first()?.start,
        };
        let depth = depth.into();
        visitor.event(origin, Event::EmptyRanges { depth, ranges }, &self.texts);
        self.advance(PLAIN_PAIR_WORDS * ranges.len());
        Some(())
    }

    #[inline]
    fn advance(&mut self, words: usize) {
        self.cursor += words;
        self.pending -= words;
        self.due = self.due.saturating_sub(words);
    }
}

/// Checks what a visitor may rely on: activity records are whole and aligned.
#[inline]
fn is_well_formed(event: &Event) -> bool {
    let Event::Activity(activity, records) = event else {
        return true;
    };
    let stride = activity.stride as usize;
    stride > 0 && stride.is_multiple_of(WORD_BYTES) && records.len().is_multiple_of(stride)
}
