//! The app's side: one thread's stream of messages.

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use rustc_hash::FxHashMap;

use crate::message::{Activity, HEADER_WORDS, Header, Message, TextPart};
use crate::region::{CHUNK_WORDS, Chunk};
use crate::{Clock, Lost, Region, TextId};

/// The longest tail of one message.
pub const MAX_TAIL_BYTES: usize = 60 << 10;
/// Longer texts are cut to this length.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// A writer forgets its texts, between messages, once it holds this many or this much.
const KEPT_TEXTS: usize = 8192;
const KEPT_TEXT_BYTES: usize = 2 << 20;
/// Leaves room above [`KEPT_TEXTS`] for the texts of one message.
pub(crate) const MAX_TEXT_ID: usize = 2 * KEPT_TEXTS;
const _: () = assert!(
    MAX_TEXT_ID <= u16::MAX as usize,
    "a plain push holds 16 bits of an id"
);
/// How far ahead of its writing a writer prefetches.
const PREFETCH_WORDS: usize = 64;
/// How many C strings are remembered by their address.
const RECENT_TEXTS: usize = 16;

/// Writes one thread's messages straight to shared memory. It never waits: with no room, a call
/// returns `None`, and the caller counts the loss.
pub struct Writer {
    /// The current chunk's words and its count of them; null without a chunk.
    words: *mut u64,
    committed: *const AtomicU32,
    /// [`CHUNK_WORDS`] without a chunk, so that one comparison finds both cases.
    used: usize,
    clock: Clock,
    texts_full: bool,
    texts: FxHashMap<Vec<u8>, TextId>,
    text_bytes: usize,
    /// Keys of `texts`, with their ids.
    recent: [Option<(NonNull<[u8]>, TextId)>; RECENT_TEXTS],
    region: Arc<Region>,
    id: u32,
    thread: u32,
    reserved: bool,
}

// SAFETY: the pointers lead into the writer's texts, or the region that it keeps mapped, and only it uses them.
unsafe impl Send for Writer {}

impl Writer {
    /// A stream for the thread with this system id.
    pub fn new(region: Arc<Region>, thread: u32) -> Self {
        Self {
            words: ptr::null_mut(),
            committed: ptr::null(),
            used: CHUNK_WORDS,
            clock: region.clock(),
            texts_full: false,
            texts: FxHashMap::default(),
            text_bytes: 0,
            recent: Default::default(),
            id: region.header().writers.fetch_add(1, Relaxed),
            region,
            thread,
            reserved: false,
        }
    }

    /// The process's stream of status messages, which has room when no other has.
    pub fn for_status(region: Arc<Region>) -> Self {
        let mut writer = Self::new(region, 0);
        writer.reserved = true;
        writer
    }

    pub fn region(&self) -> &Region {
        &self.region
    }

    /// The id of `bytes`, which are sent if they are new. It holds for the next message only.
    #[inline(always)]
    pub fn text(&mut self, bytes: &[u8]) -> Option<TextId> {
        let bytes = &bytes[..bytes.len().min(MAX_TEXT_BYTES)];
        match self.texts.get(bytes) {
            Some(&id) => Some(id),
            None => self.send_text(bytes),
        }
    }

    /// Like [`text`](Self::text), with [`TextId::NONE`] for no bytes.
    #[inline(always)]
    pub fn optional_text(&mut self, bytes: Option<&[u8]>) -> Option<TextId> {
        bytes.map_or(Some(TextId::NONE), |bytes| self.text(bytes))
    }

    /// Like [`optional_text`](Self::optional_text) for a C string.
    ///
    /// # Safety
    /// `text` is null or a C string.
    #[inline(always)]
    pub unsafe fn c_text(&mut self, text: *const c_char) -> Option<TextId> {
        if text.is_null() {
            return Some(TextId::NONE);
        }
        // SAFETY: as above.
        unsafe { self.recent_text(text).or_else(|| self.remember(text)) }
    }

    /// The id of a C string, if it is the text that [`c_text`](Self::c_text) last saw at this address.
    ///
    /// # Safety
    /// `text` is a C string.
    #[inline(always)]
    unsafe fn recent_text(&self, text: *const c_char) -> Option<TextId> {
        let (known, id) = self.recent[slot_of(text)]?;
        // SAFETY: a recent key lives until the texts are forgotten. It holds no zero, so a match reaches that far.
        let same = unsafe {
            libc::strncmp(known.as_ptr().cast(), text, known.len()) == 0
                && *text.add(known.len()) == 0
        };
        same.then_some(id)
    }

    /// # Safety
    /// `text` is a C string.
    #[inline(never)]
    unsafe fn remember(&mut self, text: *const c_char) -> Option<TextId> {
        // SAFETY: as above.
        let bytes = unsafe { CStr::from_ptr(text) }.to_bytes();
        // An empty vector's address leads nowhere.
        let Some((known, &id)) = self
            .texts
            .get_key_value(bytes)
            .filter(|_| !bytes.is_empty())
        else {
            return self.text(bytes);
        };
        self.recent[slot_of(text)] = Some((known.as_slice().into(), id));
        Some(id)
    }

    #[inline(never)]
    fn send_text(&mut self, bytes: &[u8]) -> Option<TextId> {
        if self.texts.len() >= MAX_TEXT_ID {
            // The message fails, so none of its ids is needed.
            self.forget_texts();
            return None;
        }
        let id = TextId(self.texts.len() as u32 + 1);
        for offset in (0..bytes.len().max(1)).step_by(MAX_TAIL_BYTES) {
            let end = bytes.len().min(offset + MAX_TAIL_BYTES);
            let more = if end < bytes.len() { TextPart::MORE } else { 0 };
            self.append(
                &TextPart {
                    id,
                    offset: offset as u32 | more,
                },
                &bytes[offset..end],
            )?;
        }
        self.texts.insert(bytes.into(), id);
        self.text_bytes += bytes.len();
        self.texts_full = self.texts.len() >= KEPT_TEXTS || self.text_bytes >= KEPT_TEXT_BYTES;
        Some(id)
    }

    #[cold]
    fn forget_texts(&mut self) {
        self.recent = Default::default();
        self.texts.clear();
        self.text_bytes = 0;
        self.texts_full = false;
    }

    /// Stamps and sends a message.
    #[inline(always)]
    pub fn send<M: Message>(&mut self, body: &M, tail: &[M::Tail]) -> Option<()> {
        let sent = self.append(body, bytemuck::cast_slice(tail));
        if self.texts_full {
            self.forget_texts();
        }
        sent
    }

    /// Sends activity records of one kind, at most [`MAX_TAIL_BYTES`] of them, or counts them lost.
    pub fn send_records(&mut self, kind: u32, stride: usize, records: &[u8]) {
        let body = Activity {
            kind,
            stride: stride as u32,
        };
        // The first records fill the current chunk, so that none of it is wasted.
        let room = (CHUNK_WORDS - self.used).saturating_sub(HEADER_WORDS + 1) * 8;
        let (first, rest) = records.split_at(records.len().min(room / stride * stride));
        for part in [first, rest] {
            if !part.is_empty() && self.append(&body, part).is_none() {
                self.region
                    .count_lost(Lost::Activity(kind), (part.len() / stride) as u64);
            }
        }
        if self.texts_full {
            self.forget_texts();
        }
    }

    #[inline(always)]
    fn append<M: Message>(&mut self, body: &M, tail: &[u8]) -> Option<()> {
        let tail_at = HEADER_WORDS
            + if M::IS_SHORT {
                0
            } else {
                size_of::<M>().div_ceil(8)
            };
        let tail = if M::IS_SHORT { &[] } else { tail };
        let words = tail_at + tail.len().div_ceil(8);
        if self.used + words > CHUNK_WORDS {
            self.next_chunk(words)?;
        }
        let tail_bytes = if M::IS_SHORT {
            bytemuck::cast(*body)
        } else {
            tail.len() as u32
        };
        let used = self.used + words;
        let header = Header {
            tag: M::TAG,
            words: words as u16,
            tail_bytes,
        };
        // SAFETY: the chunk is this writer's, it has room for `words`, and they are 8-byte aligned.
        unsafe {
            let start = self.words.add(self.used);
            start.cast::<Header>().write(header);
            start.add(1).write(self.clock.ticks());
            if !M::IS_SHORT {
                start.add(HEADER_WORDS).cast::<M>().write(*body);
            }
            if !tail.is_empty() {
                ptr::copy_nonoverlapping(tail.as_ptr(), start.add(tail_at).cast(), tail.len());
            }
            prefetch_to_write(start.wrapping_add(PREFETCH_WORDS));
            self.used = used;
            (*self.committed).store(used as u32, Release);
        }
        Some(())
    }

    #[cold]
    fn next_chunk(&mut self, words: usize) -> Option<()> {
        if words > CHUNK_WORDS {
            return None;
        }
        self.close_chunk(Chunk::CLOSED);
        let index = self.region.take_chunk(self.reserved)?;
        let chunk = self.region.chunk(index);
        chunk.writer.store(self.id, Relaxed);
        chunk.thread.store(self.thread, Relaxed);
        chunk.committed.store(0, Relaxed);
        let sequence = self.region.header().sequence.fetch_add(1, AcqRel);
        chunk.sequence.store(sequence.wrapping_add(1), Release);
        self.committed = &chunk.committed;
        self.words = self.region.words(index);
        self.used = 0;
        Some(())
    }

    fn close_chunk(&mut self, flags: u32) {
        // SAFETY: a pointer that isn't null leads into the region.
        if let Some(committed) = unsafe { self.committed.as_ref() } {
            committed.store(self.used as u32 | flags, Release);
        }
        self.committed = ptr::null();
        self.used = CHUNK_WORDS;
    }
}

#[inline(always)]
fn slot_of(text: *const c_char) -> usize {
    (text.addr() ^ text.addr() >> 4 ^ text.addr() >> 8) % RECENT_TEXTS
}

/// Starts taking a line back from the cache of the host's core, which last read it.
#[inline(always)]
fn prefetch_to_write(_place: *const u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing, and never faults.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _place, options(nostack, preserves_flags, readonly));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.committed.is_null() && !self.texts.is_empty() {
            // The host holds this writer's texts until it sees a last chunk.
            self.next_chunk(0);
        }
        self.close_chunk(Chunk::CLOSED | Chunk::LAST);
    }
}
