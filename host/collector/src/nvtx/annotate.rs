//! Ranges, marks and the names of objects.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use cuhost_wire::message::{ABSENT, Annotation, Mark, Pop, Push, RangeEnd, RangeStart, ResourceName};
use cuhost_wire::payload::{self, Output, Role, Schema, Value};
use cuhost_wire::{Lost, MAX_TEXT_BYTES};

use super::parameters::{add_field, text_of};
use super::registry;
use super::types::{Attributes, Handle, Payload, Resource, Text};
use crate::thread::{Link, Thread};
use crate::window;

/// Flags of an open range. They are the low bits of a start/end range's id.
const UNSENT: u8 = 1;
const TRIGGER: u8 = 2;
const FLAG_BITS: u32 = 2;

/// A thread's pushed ranges, by domain.
#[derive(Default)]
pub struct Stacks(Vec<(Handle, Vec<u8>)>);

impl Stacks {
    #[inline]
    fn of(&mut self, domain: Handle) -> &mut Vec<u8> {
        let found = self.0.iter().position(|(handle, _)| *handle == domain);
        let at = found.or_else(|| self.0.iter().position(|(_, stack)| stack.is_empty())).unwrap_or_else(|| {
            self.0.push(Default::default());
            self.0.len() - 1
        });
        self.0[at].0 = domain;
        &mut self.0[at].1
    }
}

/// All that an NVTX call says about a range or mark.
#[derive(Default)]
pub struct Note<'a> {
    name: Text<'a>,
    attributes: Option<&'a Attributes>,
    payloads: &'a [Payload],
}

impl<'a> From<Text<'a>> for Note<'a> {
    #[inline]
    fn from(name: Text<'a>) -> Self {
        Self { name, ..Default::default() }
    }
}

impl<'a> From<Option<&'a Attributes>> for Note<'a> {
    #[inline]
    fn from(attributes: Option<&'a Attributes>) -> Self {
        let name = attributes.and_then(|attributes| attributes.message.text());
        Self { name, attributes, payloads: attributes.map_or(&[], Attributes::extended) }
    }
}

impl<'a> From<&'a [Payload]> for Note<'a> {
    fn from(payloads: &'a [Payload]) -> Self {
        Self { payloads, ..Default::default() }
    }
}

impl Note<'_> {
    /// Sends the texts, and leaves the payload in the link's fields.
    #[inline]
    fn annotation(&self, link: &mut Link, domain: Handle) -> Option<Annotation> {
        let color = self.attributes.and_then(Attributes::color);
        let mut annotation = Annotation {
            name: link.writer.optional_text(self.name.as_deref())?,
            domain: link.writer.optional_text(registry::text(domain))?,
            category: self.attributes.map_or(0, |attributes| attributes.category),
            color: color.unwrap_or_default(),
            has_color: color.is_some().into(),
        };
        link.fields.clear();
        let with_fields = link.session.config.nvtx_payloads;
        if let Some(scalar) = self.attributes.and_then(Attributes::scalar).filter(|_| with_fields) {
            add_field(link, b"payload", scalar)?;
        }
        // A payload may hold the name.
        if !self.payloads.is_empty() && (with_fields || self.name.is_none()) {
            decode(link, domain, self.payloads, &mut annotation)?;
        }
        Some(annotation)
    }
}

struct Decoded<'a> {
    link: &'a mut Link,
    annotation: &'a mut Annotation,
    fits: Option<()>,
}

impl Output for Decoded<'_> {
    fn value(&mut self, name: &[u8], value: Value<'_>, role: Role) {
        let Self { link, annotation, fits } = self;
        match (role, value) {
            (Role::Message, _) => *fits = fits.and(text_of(link, value).map(|text| annotation.name = text)),
            (Role::Category, Value::Unsigned(category)) => annotation.category = category as u32,
            (Role::Color, Value::Unsigned(color)) => (annotation.color, annotation.has_color) = (color as u32, 1),
            _ if link.session.config.nvtx_payloads => *fits = fits.and(add_field(link, name, value)),
            _ => {}
        }
    }
}

#[inline(never)]
fn decode(link: &mut Link, domain: Handle, payloads: &[Payload], annotation: &mut Annotation) -> Option<()> {
    let mut decoded = Decoded { link, annotation, fits: Some(()) };
    let schemas = |id| registry::schema(domain, id);
    for payload in payloads.iter().take(payload::MAX_VALUES) {
        let size = match (payload.size, schemas(payload.schema_id)) {
            (usize::MAX, Some(Schema::Struct(members) | Schema::Union(members))) => members.size,
            (usize::MAX, _) => continue,
            (size, _) => size,
        };
        payload::decode(&schemas, payload.schema_id, payload.bytes.items(size.min(MAX_TEXT_BYTES)), &mut decoded);
    }
    decoded.fits
}

/// Sends with `send` where NVTX is collected. Returns whether it was sent.
#[inline]
fn send(thread: &mut Thread, what: Lost, send: impl FnOnce(&mut Link) -> Option<()>) -> bool {
    thread.link.as_mut().is_some_and(|link| link.session.config.nvtx && link.send_or_count(what, send))
}

/// How many ranges that match the trigger are open. The window closes with the last.
static TRIGGERING_RANGES: AtomicU32 = AtomicU32::new(0);

/// Opens the window if the range is its trigger, then sends the range. Returns the range's flags.
#[inline]
fn begin(thread: &mut Thread, note: &Note, message: impl FnOnce(&mut Link) -> Option<()>) -> u8 {
    let mut flags = 0;
    if let Some(link) = &thread.link
        && let Some(glob) = &link.session.nvtx.trigger
        && glob.matches(&String::from_utf8_lossy(note.name.as_deref().unwrap_or_default()))
    {
        TRIGGERING_RANGES.fetch_add(1, Relaxed);
        window::trigger(link.session, true);
        flags = TRIGGER;
    }
    if send(thread, Lost::Range, message) { flags } else { flags | UNSENT }
}

#[inline]
fn finish(thread: &mut Thread, flags: u8, message: impl FnOnce(&mut Link) -> Option<()>) {
    if flags & UNSENT == 0 {
        send(thread, Lost::RangeEnd, message);
    }
    if flags & TRIGGER != 0
        && TRIGGERING_RANGES.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)) == Ok(1)
        && let Some(link) = &thread.link
    {
        window::trigger(link.session, false);
    }
}

#[inline]
pub fn push(thread: &mut Thread, domain: Handle, note: Note) -> c_int {
    let depth = thread.stacks.of(domain).len() as u32;
    let flags = begin(thread, &note, |link| {
        let annotation = note.annotation(link, domain)?;
        link.writer.send(&Push { annotation, depth }, &link.fields)
    });
    thread.stacks.of(domain).push(flags);
    depth as c_int
}

/// Returns the depth of the range, or -1 where none is open.
#[inline]
pub fn pop(thread: &mut Thread, domain: Handle, note: Note) -> c_int {
    let stack = thread.stacks.of(domain);
    let (flags, depth) = stack.pop().map_or((0, ABSENT), |flags| (flags, stack.len() as u32));
    finish(thread, flags, |link| {
        let domain = note.annotation(link, domain)?.domain;
        link.writer.send(&Pop { domain, depth }, &link.fields)
    });
    depth as c_int
}

pub fn start(thread: &mut Thread, domain: Handle, note: Note) -> u64 {
    static STARTED: AtomicU64 = AtomicU64::new(1);
    let id = STARTED.fetch_add(1, Relaxed);
    let flags = begin(thread, &note, |link| {
        let annotation = note.annotation(link, domain)?;
        link.writer.send(&RangeStart { id, annotation, padding: 0 }, &link.fields)
    });
    id << FLAG_BITS | u64::from(flags)
}

pub fn end(thread: &mut Thread, domain: Handle, id: u64, note: Note) {
    finish(thread, id as u8, |link| {
        note.annotation(link, domain)?;
        link.writer.send(&RangeEnd { id: id >> FLAG_BITS }, &link.fields)
    });
}

pub fn mark(thread: &mut Thread, domain: Handle, note: Note) {
    send(thread, Lost::Mark, |link| {
        let annotation = note.annotation(link, domain)?;
        link.writer.send(&Mark { annotation }, &link.fields)
    });
}

pub fn name_category(thread: &mut Thread, domain: Handle, category: u32, name: Text) {
    let session = thread.link.as_ref().map(|link| link.session);
    registry::name_category(session, domain, category, &name.unwrap_or_default());
}

pub fn name_object(thread: &mut Thread, domain: Handle, object: &str, handle: u64, name: Text) {
    send(thread, Lost::Other, |link| {
        let tracer = link.session.tracer.get().filter(|_| object == "stream");
        // SAFETY: NVTX takes a live stream.
        let stream_id =
            tracer.map_or(ABSENT, |tracer| unsafe { tracer.stream_id(ptr::null_mut(), handle as *mut c_void) });
        let writer = &mut link.writer;
        let (object, domain) = (writer.text(object.as_bytes())?, writer.optional_text(registry::text(domain))?);
        let name = writer.optional_text(name.as_deref())?;
        writer.send(&ResourceName { handle, object, domain, name, stream_id }, &[])
    });
}

pub fn name_resource(thread: &mut Thread, domain: Handle, resource: &Resource) {
    // A class in the upper half (generic, driver or runtime), and a number within it.
    let object = match (resource.kind >> 16, resource.kind & 0xffff) {
        (1, 3) => "thread",
        (4, 1) | (5, 0) => "device",
        (4, 2) => "context",
        (4, 3) | (5, 1) => "stream",
        (4, 4) | (5, 2) => "event",
        _ => "resource",
    };
    name_object(thread, domain, object, resource.handle, resource.message.text());
}
