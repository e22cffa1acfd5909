//! What the app registers with NVTX: strings, domains, category names and payload schemas. A forked
//! child keeps it all.
//!
//! Handles are numbers, never addresses, so a made-up one is as harmless as it is without a tool.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard, OnceLock};

use cuhost_wire::MAX_TEXT_BYTES;
use cuhost_wire::message::CategoryName;
use cuhost_wire::payload::Schema;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::types::Handle;
use crate::process::Collector;
use crate::sync::{lock, lock_or_give_up};

const TEXTS_PER_PAGE: usize = 1024;
const PAGES: usize = 4096;
const MAX_TEXTS: usize = PAGES * TEXTS_PER_PAGE;
const MAX_TOTAL_TEXT_BYTES: usize = 256 << 20;
const OVERFLOW_TEXT: &[u8] = b"(too many registered strings)";
const MAX_SCHEMAS: usize = 1 << 16;
const MAX_CATEGORY_NAMES: usize = 1 << 16;
/// NVTX leaves the ids from here on to the tool.
const FIRST_DYNAMIC_SCHEMA_ID: u64 = 1 << 32;

type Page = Box<[OnceLock<&'static [u8]>]>;

/// The text of handle N is at index N - 1. Pages never move, so a range reads its name without a
/// lock.
static TEXTS: [OnceLock<Page>; PAGES] = [const { OnceLock::new() }; PAGES];

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    handles: FxHashMap::with_hasher(FxBuildHasher),
    text_bytes: 0,
    category_names: FxHashMap::with_hasher(FxBuildHasher),
    schemas: FxHashMap::with_hasher(FxBuildHasher),
});

struct Registry {
    handles: FxHashMap<&'static [u8], Handle>,
    text_bytes: usize,
    /// These two are keyed by domain and number.
    category_names: FxHashMap<(Handle, u32), Box<[u8]>>,
    schemas: FxHashMap<(Handle, u64), &'static Schema>,
}

/// `ManuallyDrop` spares the thread-local a destructor, so it works in a thread that is ending.
type HeldLock = ManuallyDrop<MutexGuard<'static, Registry>>;

thread_local! {
    static HELD_FOR_FORK: Cell<Option<HeldLock>> = const { Cell::new(None) };
}

/// Keeps a child from inheriting the registry in the middle of a change.
pub extern "C" fn lock_for_fork() {
    HELD_FOR_FORK.set(lock_or_give_up(&REGISTRY).map(ManuallyDrop::new));
}

pub extern "C" fn unlock_after_fork() {
    if let Some(held) = HELD_FOR_FORK.take() {
        drop(ManuallyDrop::into_inner(held));
    }
}

/// Returns the handle of a string, or of the domain with that name. Equal texts share one, since
/// PyPI's `nvtx` registers the same text again and again.
pub fn register(text: Option<&[u8]>) -> Handle {
    let Some(text) = text else {
        return Handle::default();
    };
    let registry = &mut *lock(&REGISTRY);
    let mut text = &text[..text.len().min(MAX_TEXT_BYTES)];
    // The last place is kept for the overflow text.
    let is_full =
        registry.handles.len() + 1 >= MAX_TEXTS || registry.text_bytes >= MAX_TOTAL_TEXT_BYTES;
    if is_full && !registry.handles.contains_key(text) {
        text = OVERFLOW_TEXT;
    }
    if let Some(&handle) = registry.handles.get(text) {
        return handle;
    }

    let text: &'static [u8] = Box::leak(text.into());
    let index = registry.handles.len();
    let new_page = || vec![OnceLock::new(); TEXTS_PER_PAGE].into();
    let page = TEXTS[index / TEXTS_PER_PAGE].get_or_init(new_page);
    page[index % TEXTS_PER_PAGE].get_or_init(|| text);
    let handle = Handle(index + 1);
    registry.handles.insert(text, handle);
    registry.text_bytes += text.len();
    handle
}

#[inline]
pub fn text(handle: Handle) -> Option<&'static [u8]> {
    let index = handle.0.checked_sub(1)?;
    let page = TEXTS.get(index / TEXTS_PER_PAGE)?.get()?;
    page[index % TEXTS_PER_PAGE].get().copied()
}

pub fn name_category(collector: Option<&Collector>, domain: Handle, category: u32, name: &[u8]) {
    if let Some(collector) = collector {
        send_category_name(collector, domain, category, name);
    }
    let names = &mut lock(&REGISTRY).category_names;
    if names.len() < MAX_CATEGORY_NAMES {
        names.insert((domain, category), name.into());
    }
}

/// Tells the host the names that a forked child inherited.
pub fn resend_category_names(collector: &Collector) {
    for (&(domain, category), name) in &lock(&REGISTRY).category_names {
        send_category_name(collector, domain, category, name);
    }
}

fn send_category_name(collector: &Collector, domain: Handle, category: u32, name: &[u8]) {
    collector.send_status_with(|writer| {
        Some(CategoryName {
            domain: writer.optional_text(text(domain))?,
            category,
            name: writer.text(name)?,
        })
    });
}

pub fn schema(domain: Handle, id: u64) -> Option<&'static Schema> {
    lock(&REGISTRY).schemas.get(&(domain, id)).copied()
}

/// Returns the schema's id, or 0 where it is refused. The first schema with an id keeps it.
pub fn add_schema(domain: Handle, chosen_id: Option<u64>, schema: Schema) -> u64 {
    let schemas = &mut lock(&REGISTRY).schemas;
    if schemas.len() >= MAX_SCHEMAS {
        return 0;
    }
    let id = match chosen_id {
        None | Some(0) => FIRST_DYNAMIC_SCHEMA_ID + schemas.len() as u64,
        Some(id) => id,
    };
    let entry = schemas.entry((domain, id));
    entry.or_insert_with(|| Box::leak(Box::new(schema)));
    id
}
