//! Ranges, marks and the names of objects.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use cuhost_wire::message::{
    ABSENT, Annotation, Field, Mark, Message, Pop, Push, RangeEnd, RangeStart, ResourceName,
};
use cuhost_wire::payload::{self, Output, Role, Schema, Value};
use cuhost_wire::{Lost, MAX_TEXT_BYTES};
use wildmatch::WildMatch;

use super::parameters::{add_field, text_of};
use super::registry;
use super::types::{Attributes, DEFAULT, Handle, Payload, Resource, Text};
use crate::session::Session;
use crate::thread::{Link, Thread};
use crate::window;

/// Flags of an open range. They are the low bits of a start/end range's id.
const UNSENT: u8 = 1;
const TRIGGER: u8 = 2;
const FLAG_BITS: u32 = 2;

/// The flags of a thread's pushed ranges, by domain.
#[derive(Default)]
pub struct Stacks {
    pub(super) default: Vec<u8>,
    named: Vec<(Handle, Vec<u8>)>,
}

impl Stacks {
    #[inline]
    fn of(&mut self, domain: Handle) -> &mut Vec<u8> {
        if domain == DEFAULT {
            return &mut self.default;
        }
        let at = self
            .named
            .iter()
            .position(|(handle, _)| *handle == domain)
            .unwrap_or_else(|| self.add(domain));
        &mut self.named[at].1
    }

    /// Reuses the place of a domain with nothing open, so that the list stays short.
    #[cold]
    fn add(&mut self, domain: Handle) -> usize {
        let at = self
            .named
            .iter()
            .position(|(_, stack)| stack.is_empty())
            .unwrap_or_else(|| {
                self.named.push(Default::default());
                self.named.len() - 1
            });
        self.named[at].0 = domain;
        at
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
        Self {
            name,
            ..Default::default()
        }
    }
}

impl<'a> From<Option<&'a Attributes>> for Note<'a> {
    #[inline]
    fn from(attributes: Option<&'a Attributes>) -> Self {
        let name = attributes.and_then(|attributes| attributes.message.text());
        Self {
            name,
            attributes,
            payloads: attributes.map_or(&[], Attributes::extended),
        }
    }
}

impl<'a> From<&'a [Payload]> for Note<'a> {
    fn from(payloads: &'a [Payload]) -> Self {
        Self {
            payloads,
            ..Default::default()
        }
    }
}

impl Note<'_> {
    /// Sends the message that `body` makes, with the payload as its tail.
    #[inline(always)]
    fn send<M: Message<Tail = Field>>(
        &self,
        link: &mut Link,
        domain: Handle,
        body: impl FnOnce(Annotation) -> M,
    ) -> Option<()> {
        let color = self.attributes.and_then(Attributes::color);
        let annotation = Annotation {
            name: link.writer.optional_text(self.name.as_deref())?,
            domain: link.writer.optional_text(registry::text(domain))?,
            category: self.attributes.map_or(0, |attributes| attributes.category),
            color: color.unwrap_or_default(),
            has_color: color.is_some().into(),
        };
        let has_payload =
            !self.payloads.is_empty() || self.attributes.is_some_and(Attributes::has_payload);
        // A payload may hold the name.
        if has_payload && (link.session.config.nvtx_payloads || self.name.is_none()) {
            let annotation = decode(link, domain, self.attributes, self.payloads, annotation)?;
            return link.writer.send(&body(annotation), &link.fields);
        }
        link.writer.send(&body(annotation), &[])
    }
}

struct Decoded<'a> {
    link: &'a mut Link,
    annotation: Annotation,
    fits: Option<()>,
}

impl Output for Decoded<'_> {
    fn value(&mut self, name: &[u8], value: Value<'_>, role: Role) {
        let Self {
            link,
            annotation,
            fits,
        } = self;
        match (role, value) {
            (Role::Message, _) => {
                *fits = fits.and(text_of(link, value).map(|text| annotation.name = text))
            }
            (Role::Category, Value::Unsigned(category)) => annotation.category = category as u32,
            (Role::Color, Value::Unsigned(color)) => {
                (annotation.color, annotation.has_color) = (color as u32, 1)
            }
            _ if link.session.config.nvtx_payloads => {
                *fits = fits.and(add_field(link, name, value))
            }
            _ => {}
        }
    }
}

/// Leaves the payload in the link's fields.
#[inline(never)]
fn decode(
    link: &mut Link,
    domain: Handle,
    attributes: Option<&Attributes>,
    payloads: &[Payload],
    annotation: Annotation,
) -> Option<Annotation> {
    link.fields.clear();
    let mut decoded = Decoded {
        link,
        annotation,
        fits: Some(()),
    };
    if let Some(scalar) = attributes.and_then(Attributes::scalar) {
        decoded.value(b"payload", scalar, Role::Field);
    }
    let schemas = |id| registry::schema(domain, id);
    for payload in payloads.iter().take(payload::MAX_VALUES) {
        let size = match (payload.size, schemas(payload.schema_id)) {
            (usize::MAX, Some(Schema::Struct(members) | Schema::Union(members))) => members.size,
            (usize::MAX, _) => continue,
            (size, _) => size,
        };
        payload::decode(
            &schemas,
            payload.schema_id,
            payload.bytes.items(size.min(MAX_TEXT_BYTES)),
            &mut decoded,
        );
    }
    decoded.fits.map(|()| decoded.annotation)
}

/// Sends with `send` where NVTX is collected. Returns whether it was sent.
#[inline(always)]
fn send(thread: &mut Thread, what: Lost, send: impl FnOnce(&mut Link) -> Option<()>) -> bool {
    let Some(link) = &mut thread.link else {
        return false;
    };
    link.session.config.nvtx && link.send_or_count(what, send)
}

/// How many ranges that match the trigger are open. The window closes with the last.
static TRIGGERING_RANGES: AtomicU32 = AtomicU32::new(0);

#[cold]
fn open_window(session: &'static Session, glob: &WildMatch, name: &[u8]) -> u8 {
    if !glob.matches(&String::from_utf8_lossy(name)) {
        return 0;
    }
    TRIGGERING_RANGES.fetch_add(1, Relaxed);
    window::trigger(session, true);
    TRIGGER
}

#[cold]
fn close_window(session: &'static Session) {
    if TRIGGERING_RANGES.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)) == Ok(1) {
        window::trigger(session, false);
    }
}

/// Opens the window if the range is its trigger, then sends the range. Returns the range's flags.
#[inline(always)]
fn begin(thread: &mut Thread, note: &Note, message: impl FnOnce(&mut Link) -> Option<()>) -> u8 {
    let mut flags = 0;
    if let Some(link) = &thread.link
        && let Some(glob) = &link.session.nvtx.trigger
    {
        flags = open_window(link.session, glob, note.name.as_deref().unwrap_or_default());
    }
    if send(thread, Lost::Range, message) {
        flags
    } else {
        flags | UNSENT
    }
}

#[inline(always)]
fn finish(thread: &mut Thread, flags: u8, message: impl FnOnce(&mut Link) -> Option<()>) {
    if flags & UNSENT == 0 {
        send(thread, Lost::RangeEnd, message);
    }
    if flags & TRIGGER != 0
        && let Some(link) = &thread.link
    {
        close_window(link.session);
    }
}

/// Inlined into each NVTX function, as is `pop`, so that what that function cannot carry costs nothing.
#[inline(always)]
pub fn push(thread: &mut Thread, domain: Handle, note: Note) -> c_int {
    let depth = thread.stacks.of(domain).len() as u32;
    let flags = begin(
        thread,
        &note,
        #[inline(always)]
        |link| note.send(link, domain, |annotation| Push { annotation, depth }),
    );
    thread.stacks.of(domain).push(flags);
    depth as c_int
}

/// Returns the depth of the range, or -1 where none is open.
#[inline(always)]
pub fn pop(thread: &mut Thread, domain: Handle, note: Note) -> c_int {
    let stack = thread.stacks.of(domain);
    let (flags, depth) = stack
        .pop()
        .map_or((0, ABSENT), |flags| (flags, stack.len() as u32));
    finish(
        thread,
        flags,
        #[inline(always)]
        |link| {
            note.send(link, domain, |annotation| Pop {
                domain: annotation.domain,
                depth,
            })
        },
    );
    depth as c_int
}

pub fn start(thread: &mut Thread, domain: Handle, note: Note) -> u64 {
    static STARTED: AtomicU64 = AtomicU64::new(1);
    let id = STARTED.fetch_add(1, Relaxed);
    let flags = begin(thread, &note, |link| {
        note.send(link, domain, |annotation| RangeStart {
            id,
            annotation,
            padding: 0,
        })
    });
    id << FLAG_BITS | u64::from(flags)
}

pub fn end(thread: &mut Thread, domain: Handle, id: u64, note: Note) {
    finish(thread, id as u8, |link| {
        note.send(link, domain, |_| RangeEnd {
            id: id >> FLAG_BITS,
        })
    });
}

pub fn mark(thread: &mut Thread, domain: Handle, note: Note) {
    send(thread, Lost::Mark, |link| {
        note.send(link, domain, |annotation| Mark { annotation })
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
        let stream_id = tracer.map_or(ABSENT, |tracer| unsafe {
            tracer.stream_id(ptr::null_mut(), handle as *mut c_void)
        });
        let writer = &mut link.writer;
        let (object, domain) = (
            writer.text(object.as_bytes())?,
            writer.optional_text(registry::text(domain))?,
        );
        let name = writer.optional_text(name.as_deref())?;
        writer.send(
            &ResourceName {
                handle,
                object,
                domain,
                name,
                stream_id,
            },
            &[],
        )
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
    name_object(
        thread,
        domain,
        object,
        resource.handle,
        resource.message.text(),
    );
}
