//! What the app registers with NVTX: strings, domains, category names and payload schemas. A forked child keeps it all.
//!
//! Handles are numbers, never addresses, so a made-up one is as harmless as it is without a tool.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard, OnceLock};

use cuhost_wire::message::CategoryName;
use cuhost_wire::payload::{Entry, Members, Schema};
use cuhost_wire::{MAX_TEXT_BYTES, Writer};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::types::{EnumAttributes, Handle, SchemaAttributes};
use crate::lock;
use crate::session::Session;

const PAGE: usize = 1024;
const MAX_TEXTS: usize = 4096 * PAGE;
const MAX_TOTAL_TEXT_BYTES: usize = 256 << 20;
const OVERFLOW_TEXT: &[u8] = b"(too many registered strings)";
const MAX_SCHEMAS: usize = 1 << 16;
const MAX_SCHEMA_ENTRIES: usize = 4096;
const MAX_CATEGORY_NAMES: usize = 1 << 16;
const FIRST_DYNAMIC_SCHEMA_ID: u64 = 1 << 32;

type Page = Box<[OnceLock<&'static [u8]>]>;

/// The text of each handle, less one. It is read without a lock.
static TEXTS: [OnceLock<Page>; MAX_TEXTS / PAGE] = [const { OnceLock::new() }; MAX_TEXTS / PAGE];

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    handles: FxHashMap::with_hasher(FxBuildHasher),
    text_bytes: 0,
    category_names: FxHashMap::with_hasher(FxBuildHasher),
    schemas: FxHashMap::with_hasher(FxBuildHasher),
});

struct Registry {
    handles: FxHashMap<&'static [u8], Handle>,
    text_bytes: usize,
    category_names: FxHashMap<(Handle, u32), Box<[u8]>>,
    schemas: FxHashMap<(Handle, u64), &'static Schema>,
}

thread_local! {
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<MutexGuard<'static, Registry>>>> = const { Cell::new(None) };
}

/// Keeps a child from inheriting the registry in the middle of a change.
pub extern "C" fn lock_for_fork() {
    HELD_FOR_FORK.set(crate::lock_or_give_up(&REGISTRY).map(ManuallyDrop::new));
}

pub extern "C" fn unlock_after_fork() {
    drop(HELD_FOR_FORK.take().map(ManuallyDrop::into_inner));
}

/// The handle of a string, or of the domain with that name. Equal texts share one.
pub fn register(text: Option<&[u8]>) -> Handle {
    let Some(text) = text else { return Handle(0) };
    let registry = &mut *lock(&REGISTRY);
    let mut text = &text[..text.len().min(MAX_TEXT_BYTES)];
    let is_full =
        registry.handles.len() + 1 >= MAX_TEXTS || registry.text_bytes >= MAX_TOTAL_TEXT_BYTES;
    if is_full && !registry.handles.contains_key(text) {
        text = OVERFLOW_TEXT;
    }
    if let Some(&handle) = registry.handles.get(text) {
        return handle;
    }
    let (index, text): (usize, &'static [u8]) = (registry.handles.len(), Box::leak(text.into()));
    let page = TEXTS[index / PAGE].get_or_init(|| vec![OnceLock::new(); PAGE].into());
    page[index % PAGE].get_or_init(|| text);
    registry.text_bytes += text.len();
    registry.handles.insert(text, Handle(index + 1));
    Handle(index + 1)
}

#[inline]
pub fn text(handle: Handle) -> Option<&'static [u8]> {
    let index = handle.0.checked_sub(1)?;
    TEXTS.get(index / PAGE)?.get()?[index % PAGE].get().copied()
}

fn category_name(
    writer: &mut Writer,
    (domain, category): (Handle, u32),
    name: &[u8],
) -> Option<CategoryName> {
    Some(CategoryName {
        domain: writer.optional_text(text(domain))?,
        category,
        name: writer.text(name)?,
    })
}

pub fn name_category(session: Option<&Session>, domain: Handle, category: u32, name: &[u8]) {
    if let Some(session) = session {
        session.report(|writer| category_name(writer, (domain, category), name));
    }
    let names = &mut lock(&REGISTRY).category_names;
    if names.len() < MAX_CATEGORY_NAMES {
        names.insert((domain, category), name.into());
    }
}

/// Tells the host the names that a forked child inherited.
pub fn resend_category_names(session: &Session) {
    for (&key, name) in &lock(&REGISTRY).category_names {
        session.report(|writer| category_name(writer, key, name));
    }
}

pub fn schema(domain: Handle, id: u64) -> Option<&'static Schema> {
    lock(&REGISTRY).schemas.get(&(domain, id)).copied()
}

/// Returns the schema's id, or 0 where it is refused. The first schema with an id keeps it.
fn add_schema(domain: Handle, id: Option<u64>, schema: Schema) -> u64 {
    let schemas = &mut lock(&REGISTRY).schemas;
    if schemas.len() >= MAX_SCHEMAS {
        return 0;
    }
    let id = id
        .filter(|&id| id != 0)
        .unwrap_or(FIRST_DYNAMIC_SCHEMA_ID + schemas.len() as u64);
    schemas
        .entry((domain, id))
        .or_insert_with(|| Box::leak(Box::new(schema)));
    id
}

pub fn register_schema(domain: Handle, attributes: &SchemaAttributes) -> u64 {
    let has = |bit: u32| attributes.mask >> bit & 1 == 1;
    // Without a count, the entries end at one whose type is 0.
    let terminated = || {
        (0..MAX_SCHEMA_ENTRIES)
            .take_while(|&at| {
                attributes
                    .entries
                    .items(at + 1)
                    .last()
                    .is_some_and(|entry| entry.type_id != 0)
            })
            .count()
    };
    let count = if !has(4) {
        0
    } else if has(5) {
        attributes.entry_count.min(MAX_SCHEMA_ENTRIES)
    } else {
        terminated()
    };
    let entries = attributes.entries.items(count).iter().map(|entry| Entry {
        flags: entry.flags,
        type_id: entry.type_id,
        name: entry.name.to_vec(),
        detail: entry.detail,
        offset: entry.offset,
    });
    let members = Members {
        entries: entries.collect(),
        size: if has(6) { attributes.size } else { 0 },
        packing: if has(7) { attributes.packing } else { 0 },
    };
    let is_union = has(2) && matches!(attributes.kind, 3 | 4);
    let schema = if is_union {
        Schema::Union(members)
    } else {
        Schema::Struct(members)
    };
    add_schema(domain, has(8).then_some(attributes.id), schema)
}

pub fn register_enumeration(domain: Handle, attributes: &EnumAttributes) -> u64 {
    let has = |bit: u32| attributes.mask >> bit & 1 == 1;
    let count = if has(2) && has(3) {
        attributes.entry_count.min(MAX_SCHEMA_ENTRIES)
    } else {
        0
    };
    let names = attributes
        .entries
        .items(count)
        .iter()
        .map(|entry| (entry.value, entry.name.to_vec()))
        .collect();
    let size = if has(4) {
        attributes.size
    } else {
        size_of::<i32>()
    };
    add_schema(
        domain,
        has(5).then_some(attributes.id),
        Schema::Enumeration { size, names },
    )
}
