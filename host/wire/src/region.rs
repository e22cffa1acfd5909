//! The memory that one process shares with the host: a header, then a pool of chunks.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::thread::futex;

use crate::Clock;

/// The least size of a region.
pub const MIN_BYTES: usize = 1 << 20;
/// The usual size. Only pages that a backlog reaches take memory.
pub const DEFAULT_BYTES: usize = 128 << 20;
/// The greatest size.
pub const MAX_BYTES: usize = 4 << 30;

const CHUNK_BYTES: usize = 64 << 10;
pub(crate) const CHUNK_WORDS: usize = (CHUNK_BYTES - size_of::<Chunk>()) / 8;
/// The header takes the place of chunk 0, and the next two are kept for status messages.
const FIRST_ORDINARY_CHUNK: usize = 3;
const ACTIVITY_KINDS: usize = 128;
pub(crate) const LOSS_COUNTERS: usize = Lost::NAMED.len() + ACTIVITY_KINDS;

/// What a count of lost events refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lost {
    Launch,
    /// A range whose beginning was lost.
    Range,
    /// The end of a range whose beginning was sent.
    RangeEnd,
    Mark,
    ApiCall,
    /// The return of a call whose entry was sent.
    ApiExit,
    /// Any other message.
    Other,
    /// Records that CUPTI itself dropped, or that followed one it could not step over.
    InCupti,
    /// Stretches of shared memory that made no sense, each of an unknown number of events.
    Damaged,
    /// Records of this `CUpti_ActivityKind`.
    Activity(u32),
}

impl Lost {
    const NAMED: [Self; 9] = [
        Self::Launch,
        Self::Range,
        Self::RangeEnd,
        Self::Mark,
        Self::ApiCall,
        Self::ApiExit,
        Self::Other,
        Self::InCupti,
        Self::Damaged,
    ];

    fn counter(self) -> usize {
        match self {
            Self::Activity(kind) => Self::NAMED.len() + (kind as usize).min(ACTIVITY_KINDS - 1),
            named => Self::NAMED
                .iter()
                .position(|&lost| lost == named)
                .unwrap_or_default(),
        }
    }

    pub(crate) fn of_counter(counter: usize) -> Self {
        let activity = || Self::Activity((counter - Self::NAMED.len()) as u32);
        Self::NAMED.get(counter).copied().unwrap_or_else(activity)
    }
}

#[repr(C)]
pub(crate) struct Header {
    uses_counter: AtomicU32,
    /// Rises with each command; the collector's thread sleeps on it.
    doorbell: AtomicU32,
    /// Twice the number of window commands, plus one while the window is to be open.
    window: AtomicU32,
    triggers_disarmed: AtomicU32,
    flush: AtomicU32,
    forced_flush: AtomicU32,
    /// Set once the process has a thread that answers commands. Until then the reader does.
    pub answers_commands: AtomicU32,
    pub writers: AtomicU32,
    /// How many chunks have been taken.
    pub sequence: AtomicU64,
    pub losses: [AtomicU64; LOSS_COUNTERS],
    /// A bit for each chunk in use.
    taken: [AtomicU64; MAX_BYTES / CHUNK_BYTES / 64],
}

/// The start of a chunk. Its words follow.
#[repr(C, align(64))]
pub(crate) struct Chunk {
    /// Orders one writer's chunks; 0 until the other fields are set.
    pub sequence: AtomicU64,
    pub writer: AtomicU32,
    pub thread: AtomicU32,
    /// How many words hold whole messages, with the flags below.
    pub committed: AtomicU32,
}

impl Chunk {
    /// The writer has left this chunk.
    pub const CLOSED: u32 = 1 << 31;
    /// The writer will take no other.
    pub const LAST: u32 = 1 << 30;
}

/// The host's wishes at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Commands {
    doorbell: u32,
    /// Changes with each [`Region::set_window`].
    pub window_serial: u32,
    pub window_open: bool,
    /// The latest ticket from [`Region::request_flush`].
    pub flush: u32,
    /// The latest ticket that asked for a forced flush.
    pub forced_flush: u32,
}

/// One process's shared memory, as either side maps it.
pub struct Region {
    map: MmapRaw,
    clock: Clock,
}

impl Region {
    /// Makes a region of about `bytes`, with its window open, and the file to send to the process.
    /// The file has no name, takes no room in `/dev/shm`, and cannot be resized.
    pub fn create(bytes: usize) -> io::Result<(Self, OwnedFd)> {
        let bytes = bytes
            .clamp(MIN_BYTES, MAX_BYTES)
            .next_multiple_of(CHUNK_BYTES);
        let file = memfd_create("cuhost", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, bytes as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let region = Self {
            map: MmapRaw::map_raw(&file)?,
            clock: Clock::fastest(),
        };
        region
            .header()
            .uses_counter
            .store((region.clock == Clock::Counter).into(), Relaxed);
        region.set_window(true);
        Ok((region, file))
    }

    /// Maps a region that the host made.
    pub fn open(file: &OwnedFd) -> io::Result<Self> {
        let mut region = Self {
            map: MmapRaw::map_raw(file)?,
            clock: Clock::Monotonic,
        };
        if !(MIN_BYTES..=MAX_BYTES).contains(&region.map.len()) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if region.header().uses_counter.load(Relaxed) != 0 {
            region.clock = Clock::Counter;
        }
        Ok(region)
    }

    /// Opens or closes the process's window. It answers with `Window`, after a flush when closing.
    /// Before [`welcome`](crate::Connection::welcome), this sets how the process starts.
    pub fn set_window(&self, open: bool) {
        let window = &self.header().window;
        window.store(
            (window.load(Relaxed) | 1).wrapping_add(1) | u32::from(open),
            Release,
        );
        self.ring();
    }

    /// Says whether the process's own trigger may open a window. At first it may.
    pub fn arm_triggers(&self, armed: bool) {
        self.header()
            .triggers_disarmed
            .store((!armed).into(), Release);
    }

    pub fn triggers_armed(&self) -> bool {
        self.header().triggers_disarmed.load(Acquire) == 0
    }

    /// Asks for CUPTI's buffers, with unfinished records too if `forced`. The process answers with
    /// a `Flushed` that holds the returned ticket or a later one.
    pub fn request_flush(&self, forced: bool) -> u32 {
        let header = self.header();
        let ticket = header.flush.load(Relaxed).wrapping_add(1);
        if forced {
            header.forced_flush.store(ticket, Relaxed);
        }
        header.flush.store(ticket, Release);
        self.ring();
        ticket
    }

    /// Takes over the answering of commands from the reader.
    pub fn answer_commands(&self) {
        self.header().answers_commands.store(1, Release);
    }

    /// Ends a [`wait_for_command`](Self::wait_for_command). Safe in a signal handler.
    pub fn ring(&self) {
        self.header().doorbell.fetch_add(1, Release);
        // A sleeper that misses this wakes by its timeout.
        let _ = futex::wake(&self.header().doorbell, futex::Flags::empty(), 1);
    }

    pub fn commands(&self) -> Commands {
        let header = self.header();
        let doorbell = header.doorbell.load(Acquire);
        let flush = header.flush.load(Acquire);
        let window = header.window.load(Acquire);
        Commands {
            doorbell,
            window_serial: window >> 1,
            window_open: window & 1 == 1,
            flush,
            forced_flush: header.forced_flush.load(Relaxed),
        }
    }

    /// Sleeps until there is a command newer than `seen`, or for `timeout`.
    pub fn wait_for_command(&self, seen: &Commands, timeout: Duration) {
        let timeout = futex::Timespec::try_from(timeout).unwrap_or_default();
        // Every outcome means the same: look again.
        let _ = futex::wait(
            &self.header().doorbell,
            futex::Flags::empty(),
            seen.doorbell,
            Some(&timeout),
        );
    }

    pub fn count_lost(&self, what: Lost, count: u64) {
        self.header().losses[what.counter()].fetch_add(count, Relaxed);
    }

    /// Maps the first `bytes` now, so that writers take no page faults there.
    pub fn prefault(&self, bytes: usize) {
        for offset in (0..bytes.min(self.map.len())).step_by(4096) {
            // SAFETY: the word is aligned and inside the mapping, and adding zero changes nothing.
            let word = unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) };
            word.fetch_add(std::hint::black_box(0), Relaxed);
        }
    }

    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }

    pub(crate) fn header(&self) -> &Header {
        const { assert!(size_of::<Header>() <= CHUNK_BYTES) };
        // SAFETY: the mapping is aligned and longer than the header, whose atomics allow any bits.
        unsafe { &*self.map.as_ptr().cast() }
    }

    pub(crate) fn chunk_count(&self) -> usize {
        self.map.len() / CHUNK_BYTES
    }

    fn chunk_start(&self, index: usize) -> *mut Chunk {
        assert!(index < self.chunk_count());
        self.map
            .as_mut_ptr()
            .wrapping_add(index * CHUNK_BYTES)
            .cast()
    }

    pub(crate) fn chunk(&self, index: usize) -> &Chunk {
        // SAFETY: the chunk is aligned and inside the mapping, and its atomics allow any bits.
        unsafe { &*self.chunk_start(index) }
    }

    /// The first of a chunk's [`CHUNK_WORDS`].
    pub(crate) fn words(&self, index: usize) -> *mut u64 {
        self.chunk_start(index).wrapping_add(1).cast()
    }

    /// Takes the lowest free chunk, which keeps the touched memory small.
    pub(crate) fn take_chunk(&self, reserved: bool) -> Option<usize> {
        let first = if reserved { 1 } else { FIRST_ORDINARY_CHUNK };
        for (group, bits) in self.bitmap().iter().enumerate() {
            let barred = if group == 0 { (1 << first) - 1 } else { 0 };
            let mut taken = bits.load(Relaxed) | barred;
            while taken != u64::MAX {
                let bit = taken.trailing_ones() as usize;
                if group * 64 + bit >= self.chunk_count() {
                    return None;
                }
                let before = bits.fetch_or(1 << bit, AcqRel);
                if before & (1 << bit) == 0 {
                    return Some(group * 64 + bit);
                }
                taken = before | barred;
            }
        }
        None
    }

    pub(crate) fn free_chunk(&self, index: usize) {
        self.chunk(index).sequence.store(0, Relaxed);
        self.bitmap()[index / 64].fetch_and(!(1 << (index % 64)), Release);
    }

    pub(crate) fn bitmap(&self) -> &[AtomicU64] {
        &self.header().taken[..self.chunk_count().div_ceil(64)]
    }

    /// Overwrites one word, as a stray pointer in the app might.
    pub(crate) fn scribble(&self, word: usize, value: u64) {
        let offset = word % (self.map.len() / 8) * 8;
        // SAFETY: the word is aligned and inside the mapping.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
            .store(value, Relaxed);
    }
}
