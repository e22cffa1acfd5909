//! Copies the payload schemas that the app registers, since it may free them afterwards.
//!
//! A member of an attributes struct is valid only if its bit of `mask` is set.

use cuhost_wire::payload::{Entry, Members, Schema};

use super::registry;
use super::types::{EnumAttributes, Handle, SchemaAttributes};

const MAX_ENTRIES: usize = 4096;

/// `NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_*`.
mod schema_has {
    pub const KIND: u64 = 1 << 2;
    pub const ENTRIES: u64 = 1 << 4;
    pub const ENTRY_COUNT: u64 = 1 << 5;
    pub const SIZE: u64 = 1 << 6;
    pub const PACKING: u64 = 1 << 7;
    pub const ID: u64 = 1 << 8;
}

/// `NVTX_PAYLOAD_ENUM_ATTR_FIELD_*`.
mod enum_has {
    pub const ENTRIES: u64 = 1 << 2;
    pub const ENTRY_COUNT: u64 = 1 << 3;
    pub const SIZE: u64 = 1 << 4;
    pub const ID: u64 = 1 << 5;
}

/// The `NVTX_PAYLOAD_SCHEMA_TYPE_*` of a union, without and with a selector of its own.
const UNION_KINDS: [u64; 2] = [3, 4];

/// Registers a struct or union. Returns its id, or 0 where it is refused.
pub fn register(domain: Handle, attributes: &SchemaAttributes) -> u64 {
    let has = |member: u64| attributes.mask & member != 0;
    let count = if !has(schema_has::ENTRIES) {
        0
    } else if has(schema_has::ENTRY_COUNT) {
        attributes.entry_count.min(MAX_ENTRIES)
    } else {
        count_until_terminator(attributes)
    };
    let mut members = Members::default();
    for entry in attributes.entries.items(count) {
        members.entries.push(Entry {
            flags: entry.flags,
            type_id: entry.type_id,
            name: entry.name.to_vec(),
            detail: entry.detail,
            offset: entry.offset,
        });
    }
    if has(schema_has::SIZE) {
        members.size = attributes.size;
    }
    if has(schema_has::PACKING) {
        members.packing = attributes.packing;
    }
    let schema = if has(schema_has::KIND) && UNION_KINDS.contains(&attributes.kind) {
        Schema::Union(members)
    } else {
        Schema::Struct(members)
    };
    let id = has(schema_has::ID).then_some(attributes.id);
    registry::add_schema(domain, id, schema)
}

/// Without a count, the entries end at one whose type is 0.
fn count_until_terminator(attributes: &SchemaAttributes) -> usize {
    for index in 0..MAX_ENTRIES {
        let entry = attributes.entries.items(index + 1).last();
        if entry.is_none_or(|entry| entry.type_id == 0) {
            return index;
        }
    }
    MAX_ENTRIES
}

/// Returns the enumeration's id, or 0 where it is refused.
pub fn register_enumeration(domain: Handle, attributes: &EnumAttributes) -> u64 {
    let has = |member: u64| attributes.mask & member != 0;
    let mut names = Vec::new();
    if has(enum_has::ENTRIES) && has(enum_has::ENTRY_COUNT) {
        let count = attributes.entry_count.min(MAX_ENTRIES);
        for entry in attributes.entries.items(count) {
            names.push((entry.value, entry.name.to_vec()));
        }
    }
    let size = if has(enum_has::SIZE) {
        attributes.size
    } else {
        size_of::<i32>()
    };
    let id = has(enum_has::ID).then_some(attributes.id);
    registry::add_schema(domain, id, Schema::Enumeration { size, names })
}
