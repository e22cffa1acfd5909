//! The buffers that CUPTI fills, and the copying of their records to the host.

use std::ffi::c_void;
use std::sync::Mutex;

use cuhost_cupti::{ActivityKind, Layout, Pointer, Version};
use cuhost_wire::message::CuptiClock;
use cuhost_wire::{Lost, MAX_TAIL_BYTES, TextId, Writer};
use rustc_hash::FxHashMap;

use super::{Tracer, pool, tracer};
use crate::session::Session;
use crate::{guarded, lock};

const MIN_BUFFER_BYTES: usize = 4 << 10;

pub struct Buffers {
    bytes: usize,
    sender: Mutex<Sender>,
}

impl Buffers {
    pub fn new(session: &Session) -> Self {
        let writer = Writer::new(session.region.clone(), 0);
        Self {
            bytes: session.config.buffer_bytes.max(MIN_BUFFER_BYTES),
            sender: Mutex::new(Sender {
                run: Run::new(writer),
                pointers: FxHashMap::default(),
            }),
        }
    }
}

/// Declines, which crashes CUPTI before 12.9, only where no memory can be had.
pub unsafe extern "C" fn requested(
    buffer: *mut *mut u8,
    size: *mut usize,
    max_records: *mut usize,
) {
    let bytes = tracer().map_or(MIN_BUFFER_BYTES, |tracer| tracer.buffers.bytes);
    // SAFETY: CUPTI passes three places to write.
    unsafe {
        (*buffer, *size) =
            guarded(|| pool::lend(bytes)).map_or((std::ptr::null_mut(), 0), |start| (start, bytes));
        *max_records = 0;
    }
}

pub unsafe extern "C" fn completed(
    _: *mut c_void,
    _: u32,
    buffer: *mut u8,
    size: usize,
    valid_size: usize,
) {
    let used = valid_size.min(size);
    if let Some(tracer) = tracer().filter(|_| !buffer.is_null()) {
        // SAFETY: the buffer came from `requested`, and CUPTI has filled this much of it.
        guarded(|| tracer.send_buffer(unsafe { std::slice::from_raw_parts(buffer, used) }));
        guarded(|| pool::take_back(buffer, used));
    }
}

impl Tracer {
    pub(super) fn send_clock(&self) {
        // A pair is only as good as its two readings are close, so the first reading just warms the path.
        if let Ok(cupti_ns) = self.cupti.timestamp().and_then(|_| self.cupti.timestamp()) {
            self.session.report(|_| Some(CuptiClock { cupti_ns }));
        }
    }

    fn send_buffer(&self, buffer: &[u8]) {
        // CUPTI's own calls stay outside the lock where they can, since it may hold locks of its own here.
        let mut dropped = self.cupti.dropped_records().unwrap_or_default();
        self.send_clock();
        let sender = &mut *lock(&self.buffers.sender);
        let mut records = self.cupti.records(buffer);
        for record in records.by_ref() {
            if let Some(kind) = ActivityKind::of(record) {
                // SAFETY: CUPTI wrote the record, and its buffer is being completed.
                unsafe { sender.add(kind, self.cupti.version(), record) };
            }
        }
        sender.run.send();
        if let Some(error) = records.error() {
            self.session.notice(&format!(
                "the rest of an activity buffer is unreadable: {error}"
            ));
            dropped += 1;
        }
        if dropped > 0 {
            self.session
                .region
                .count_lost(Lost::InCupti, dropped as u64);
        }
    }
}

struct Sender {
    run: Run,
    pointers: FxHashMap<ActivityKind, Vec<Pointer>>,
}

impl Sender {
    /// # Safety
    /// As for [`Pointer::follow`].
    unsafe fn add(&mut self, kind: ActivityKind, version: Version, record: &[u8]) {
        let of_kind = || {
            Layout::of(kind, version)
                .map(|layout| layout.pointers())
                .unwrap_or_default()
        };
        let pointers = self.pointers.entry(kind).or_insert_with(of_kind);
        // SAFETY: as above.
        unsafe {
            if self
                .run
                .add(kind, &record[..record.len() & !7], pointers)
                .is_none()
            {
                self.run
                    .writer
                    .region()
                    .count_lost(Lost::Activity(kind.0), 1);
            }
            pointers.iter().for_each(|pointer| pointer.release(record));
        }
    }
}

/// Consecutive records of one kind and size, which travel as one message.
struct Run {
    writer: Writer,
    kind: ActivityKind,
    stride: usize,
    records: Vec<u8>,
    /// What the run's addresses led to. An address may be reused later, so none is trusted for longer.
    texts: FxHashMap<u64, TextId>,
}

impl Run {
    fn new(writer: Writer) -> Self {
        Self {
            writer,
            kind: ActivityKind(0),
            stride: 0,
            records: Vec::new(),
            texts: FxHashMap::default(),
        }
    }

    /// # Safety
    /// As for [`Pointer::follow`].
    unsafe fn add(
        &mut self,
        kind: ActivityKind,
        record: &[u8],
        pointers: &[Pointer],
    ) -> Option<()> {
        if (kind, record.len()) != (self.kind, self.stride)
            || self.records.len() + record.len() > MAX_TAIL_BYTES
        {
            self.send();
            (self.kind, self.stride) = (kind, record.len());
        }
        let start = self.records.len();
        self.records.extend_from_slice(record);
        for pointer in pointers {
            // SAFETY: as above.
            let Some(text) = (unsafe { self.text(pointer, record) }) else {
                self.records.truncate(start);
                return None;
            };
            self.records[start + pointer.offset..][..8]
                .copy_from_slice(&u64::from(text.0).to_ne_bytes());
        }
        Some(())
    }

    /// # Safety
    /// As for [`Pointer::follow`].
    unsafe fn text(&mut self, pointer: &Pointer, record: &[u8]) -> Option<TextId> {
        let address = u64::from_ne_bytes(*record.get(pointer.offset..)?.first_chunk()?);
        if address == 0 {
            return Some(TextId::NONE);
        }
        if let Some(&text) = self.texts.get(&address) {
            return Some(text);
        }
        // SAFETY: as above.
        let text = self
            .writer
            .optional_text(unsafe { pointer.follow(record) })?;
        if !pointer.client_frees {
            self.texts.insert(address, text);
        }
        Some(text)
    }

    fn send(&mut self) {
        if !self.records.is_empty() {
            self.writer
                .send_records(self.kind.0, self.stride, &self.records);
        }
        self.records.clear();
        self.texts.clear();
    }
}
