//! The app's side of the queue: one thread's messages.
//!
//! A text is sent once, and later messages refer to it by an id. Each writer numbers its own texts,
//! so threads share no table and take no lock. To bound the memory on both sides, a writer that
//! holds too many forgets them all and starts again from id 1, which tells the reader to forget
//! too.

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use rustc_hash::FxHashMap;

use super::region::{CHUNK_WORDS, ChunkHeader, FIRST_CHUNK, FIRST_UNRESERVED_CHUNK};
use crate::clock::Stamps;
use crate::message::{Activity, HEADER_WORDS, Header, Message, TextPart, WORD_BYTES};
use crate::{Lost, Region, TextId};

/// The longest tail of one message.
pub const MAX_TAIL_BYTES: usize = 60 << 10;
/// Longer texts are cut to this length.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// A writer forgets its texts, between messages, once it holds this many or this much.
const KEPT_TEXTS: usize = 8192;
const KEPT_TEXT_BYTES: usize = 2 << 20;
/// This leaves room above [`KEPT_TEXTS`] for the texts of one message.
pub(super) const MAX_TEXT_ID: usize = 2 * KEPT_TEXTS;
const _: () = assert!(
    MAX_TEXT_ID <= u16::MAX as usize,
    "a plain push holds 16 bits of an id"
);
/// How far ahead of its writing a writer prefetches.
const PREFETCH_WORDS: usize = 64;
/// How many C strings are remembered by their address.
const RECENT_TEXTS: usize = 16;

/// The text that was last seen at some address.
#[derive(Clone, Copy)]
struct RecentText {
    /// A key of [`Writer::texts`], whose bytes stay in place until the texts are forgotten.
    bytes: NonNull<[u8]>,
    id: TextId,
}

/// A text's id, which a caller may keep to spare itself the lookup. [`Writer::id_of`] checks it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SentText {
    /// No writer has the default value.
    numbering: u32,
    id: TextId,
}

/// Writes one thread's messages straight to shared memory. It never waits: with no room, a call
/// returns `None`, and the caller counts the loss.
pub struct Writer {
    /// The current chunk's first word.
    words: *mut u64,
    /// The current chunk's count of committed words. It is null without a chunk.
    committed: *const AtomicU32,
    /// How many words of the chunk are used. Without a chunk it is [`CHUNK_WORDS`], so that one
    /// comparison finds both a full chunk and none.
    used: usize,
    stamps: Stamps,
    /// Whether to forget the texts after the next message, which may still need their ids.
    texts_full: bool,
    texts: FxHashMap<Vec<u8>, TextId>,
    text_bytes: usize,
    /// Tells these ids from those of every other writer, and from those that were forgotten.
    numbering: u32,
    recent: [Option<RecentText>; RECENT_TEXTS],
    region: Arc<Region>,
    id: u32,
    thread: u32,
    /// The lowest chunk that this writer may take.
    first_chunk: usize,
}

// SAFETY: the pointers lead into the writer's own texts, or into the region that it keeps mapped,
// and only the writer uses them.
unsafe impl Send for Writer {}

impl Writer {
    /// Makes a writer for the thread with this system id.
    pub fn new(region: Arc<Region>, thread: u32) -> Self {
        Self {
            words: ptr::null_mut(),
            committed: ptr::null(),
            used: CHUNK_WORDS,
            stamps: Stamps::new(region.clock()),
            texts_full: false,
            texts: FxHashMap::default(),
            text_bytes: 0,
            numbering: new_numbering(),
            recent: Default::default(),
            id: region.header().writers.fetch_add(1, Relaxed),
            region,
            thread,
            first_chunk: FIRST_UNRESERVED_CHUNK,
        }
    }

    /// Makes the writer of the process's status messages, which has room when no other has.
    pub fn for_status(region: Arc<Region>) -> Self {
        let mut writer = Self::new(region, 0);
        writer.first_chunk = FIRST_CHUNK;
        writer
    }

    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Returns the id of `bytes`, and sends them if they are new. The id holds for the next message
    /// only.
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
        match bytes {
            Some(bytes) => self.text(bytes),
            None => Some(TextId::NONE),
        }
    }

    /// Like [`text`](Self::text), for a caller that will need the same text again.
    #[cold]
    pub fn text_to_keep(&mut self, bytes: &[u8]) -> Option<SentText> {
        let id = self.text(bytes)?;
        let numbering = self.numbering;
        Some(SentText { numbering, id })
    }

    /// Like [`text`](Self::text), where `sent` is kept with `bytes` and with no others.
    #[inline(always)]
    pub fn kept_text(&mut self, sent: &mut SentText, bytes: &[u8]) -> Option<TextId> {
        if sent.numbering != self.numbering {
            *sent = self.text_to_keep(bytes)?;
        }
        Some(sent.id)
    }

    /// Gives `None` if another writer sent the text, or if this one has forgotten it.
    #[inline(always)]
    pub fn id_of(&self, text: SentText) -> Option<TextId> {
        (text.numbering == self.numbering).then_some(text.id)
    }

    /// Like [`optional_text`](Self::optional_text) for a C string.
    ///
    /// Most range names are literals, so one comparison with the text that was last at this address
    /// replaces measuring and hashing it. The address alone is no proof, since apps reuse buffers.
    ///
    /// # Safety
    /// `text` is null or a C string.
    #[inline(always)]
    pub unsafe fn c_text(&mut self, text: *const c_char) -> Option<TextId> {
        if text.is_null() {
            return Some(TextId::NONE);
        }
        if let Some(RecentText { bytes, id }) = self.recent[recent_slot(text)] {
            // SAFETY: `bytes` lives until the texts are forgotten, which clears `recent`. It holds
            // no zero, so a string that starts with it has at least one more byte to read.
            let is_same = unsafe {
                libc::strncmp(bytes.as_ptr().cast(), text, bytes.len()) == 0
                    && *text.add(bytes.len()) == 0
            };
            if is_same {
                return Some(id);
            }
        }
        // SAFETY: `text` is not null, so it is a C string.
        unsafe { self.look_up_c_text(text) }
    }

    /// Finds a C string by its content. From its second use on, it is remembered by its address.
    ///
    /// # Safety
    /// `text` is a C string.
    #[inline(never)]
    unsafe fn look_up_c_text(&mut self, text: *const c_char) -> Option<TextId> {
        // SAFETY: the caller promises a C string.
        let bytes = unsafe { CStr::from_ptr(text) }.to_bytes();
        match self.texts.get_key_value(bytes) {
            // An empty vector's address leads nowhere, so it can't be given to `strncmp`.
            Some((known, &id)) if !known.is_empty() => {
                let bytes = NonNull::from(known.as_slice());
                self.recent[recent_slot(text)] = Some(RecentText { bytes, id });
                Some(id)
            }
            _ => self.text(bytes),
        }
    }

    #[inline(never)]
    fn send_text(&mut self, bytes: &[u8]) -> Option<TextId> {
        if self.texts.len() >= MAX_TEXT_ID {
            // The message fails, so none of its ids is needed.
            self.forget_texts();
            return None;
        }
        let id = TextId(self.texts.len() as u32 + 1);
        // An empty text takes one part too.
        for start in (0..bytes.len().max(1)).step_by(MAX_TAIL_BYTES) {
            let end = bytes.len().min(start + MAX_TAIL_BYTES);
            let more = if end < bytes.len() { TextPart::MORE } else { 0 };
            let offset = start as u32 | more;
            self.append(&TextPart { id, offset }, &bytes[start..end])?;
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
        self.numbering = new_numbering();
    }

    /// Gives every message the present time, until [`release_time`](Self::release_time). Reading the clock is much of
    /// a message's cost, and one event may take several messages.
    #[inline(always)]
    pub fn hold_time(&mut self) {
        self.stamps.hold();
    }

    #[inline(always)]
    pub fn release_time(&mut self) {
        self.stamps.release();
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

    /// Like [`send`](Self::send), but the ids of texts still hold for the message that follows.
    #[inline(always)]
    pub fn send_ahead<M: Message>(&mut self, body: &M, tail: &[M::Tail]) -> Option<()> {
        self.append(body, bytemuck::cast_slice(tail))
    }

    /// Sends activity records of one kind, at most [`MAX_TAIL_BYTES`] of them, or counts them lost.
    pub fn send_records(&mut self, kind: u32, stride: usize, records: &[u8]) {
        const WORDS_BEFORE_TAIL: usize = HEADER_WORDS + size_of::<Activity>() / WORD_BYTES;
        let body = Activity {
            kind,
            stride: stride as u32,
        };
        // The first records fill the current chunk, so that none of it is wasted.
        let free_words = (CHUNK_WORDS - self.used).saturating_sub(WORDS_BEFORE_TAIL);
        let fitting_records = free_words * WORD_BYTES / stride;
        let (first, rest) = records.split_at(records.len().min(fitting_records * stride));
        for part in [first, rest] {
            if part.is_empty() {
                continue;
            }
            let sent = self.append(&body, part);
            if sent.is_none() {
                let count = (part.len() / stride) as u64;
                self.region.count_lost(Lost::Activity(kind), count);
            }
        }
        if self.texts_full {
            self.forget_texts();
        }
    }

    /// This is inlined so that, for each type of message, the sizes are constants.
    #[inline(always)]
    fn append<M: Message>(&mut self, body: &M, tail: &[u8]) -> Option<()> {
        let body_bytes = if M::IS_SHORT { 0 } else { size_of::<M>() };
        let tail = if M::IS_SHORT { &[] } else { tail };
        let tail_start = HEADER_WORDS + body_bytes.div_ceil(WORD_BYTES);
        let words = tail_start + tail.len().div_ceil(WORD_BYTES);
        if self.used + words > CHUNK_WORDS {
            self.next_chunk(words)?;
        }
        let header = Header {
            tag: M::TAG,
            words: words as u16,
            tail_bytes: if M::IS_SHORT {
                bytemuck::cast(*body)
            } else {
                tail.len() as u32
            },
        };
        let used = self.used + words;
        // SAFETY: the chunk is this writer's, it has room for `words`, and they are 8-byte aligned.
        unsafe {
            let start = self.words.add(self.used);
            start.cast::<Header>().write(header);
            start.add(1).write(self.stamps.next());
            if !M::IS_SHORT {
                start.add(HEADER_WORDS).cast::<M>().write(*body);
            }
            if !tail.is_empty() {
                ptr::copy_nonoverlapping(tail.as_ptr(), start.add(tail_start).cast(), tail.len());
            }
            prefetch_to_write(start.wrapping_add(PREFETCH_WORDS));
            self.used = used;
            // This publishes the message. On x86-64 it is a plain store.
            (*self.committed).store(used as u32, Release);
        }
        Some(())
    }

    /// Moves to a new chunk, for a message of `words`.
    #[cold]
    fn next_chunk(&mut self, words: usize) -> Option<()> {
        if words > CHUNK_WORDS {
            return None;
        }
        // Closing first lets the reader free the old chunk, even if no new one is to be had.
        self.close_chunk(ChunkHeader::CLOSED);
        let index = self.region.take_chunk(self.first_chunk)?;
        let chunk = self.region.chunk(index);
        chunk.writer.store(self.id, Relaxed);
        chunk.thread.store(self.thread, Relaxed);
        chunk.committed.store(0, Relaxed);
        // A reader that sees this count also sees all of this writer's earlier chunks.
        let taken_before = self.region.header().sequence.fetch_add(1, AcqRel);
        chunk.sequence.store(taken_before.wrapping_add(1), Release);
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

impl Drop for Writer {
    fn drop(&mut self) {
        if self.committed.is_null() && !self.texts.is_empty() {
            // The host holds this writer's texts until it sees a last chunk.
            self.next_chunk(0);
        }
        self.close_chunk(ChunkHeader::CLOSED | ChunkHeader::LAST);
    }
}

fn new_numbering() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Mixes an address's low bits, since both packed literals and aligned buffers must spread out.
#[inline(always)]
fn recent_slot(text: *const c_char) -> usize {
    let address = text.addr();
    (address ^ (address >> 4) ^ (address >> 8)) % RECENT_TEXTS
}

/// Starts taking a cache line back from the core that last used it.
#[inline(always)]
pub fn prefetch_to_write<T>(_place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing, and never faults.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _place, options(nostack, preserves_flags, readonly));
    }
}
