//! Walks a payload by its schema.
//!
//! Each step returns how many bytes it covered, or `None` to end the walk. Schemas come from the
//! app and may be recursive or endless, so the depth, the steps and the values are all bounded.

use std::io::Write;

use super::scalar::{Format, Scalar, integer, type_id};
use super::{Entry, MAX_VALUES, Members, Output, Role, Schema, Value};

/// The deepest nesting that is followed.
const MAX_DEPTH: usize = 8;
/// This bounds the time spent on entries that give no value.
const MAX_STEPS: usize = 16 * MAX_VALUES;
/// The schema id of a payload that is plain bytes.
const RAW_SCHEMA: u64 = 1023;
/// The name of a value that is the whole payload.
const UNNAMED: &[u8] = b"payload";
const POINTER_BYTES: usize = 8;

/// `NVTX_PAYLOAD_ENTRY_FLAG_*`.
mod flag {
    pub const POINTER: u64 = 1 << 1;
    pub const OFFSET: u64 = 3 << 2;
    /// These bits hold 0, or one of the next three values.
    pub const ARRAY: u64 = 7 << 4;
    pub const FIXED_SIZE: u64 = 1 << 4;
    pub const ZERO_TERMINATED: u64 = 2 << 4;
    pub const LENGTH_INDEX: u64 = 3 << 4;
    pub const HIDE: u64 = 1 << 9;
    pub const EVENT_MESSAGE: u64 = 1 << 10;
}

/// Decodes one payload. What follows an entry that doesn't fit, or has an unknown type, is skipped.
pub fn decode<'s>(
    schemas: &dyn Fn(u64) -> Option<&'s Schema>,
    schema_id: u64,
    bytes: &[u8],
    output: &mut dyn Output,
) {
    let scalar = Scalar::of(schema_id);
    if schema_id == RAW_SCHEMA || (scalar.is_none() && schemas(schema_id).is_none()) {
        output.value(UNNAMED, Value::Bytes(bytes), Role::Field);
        return;
    }
    let mut whole = Entry {
        type_id: schema_id,
        ..Default::default()
    };
    if let Some(unit) = scalar.filter(|scalar| scalar.format == Format::Character) {
        // A payload of a string type is the text itself, and not a pointer to it.
        whole.flags = flag::FIXED_SIZE;
        whole.detail = (bytes.len() / unit.size) as u64;
    }
    let mut decoder = Decoder {
        schemas,
        output,
        path: Vec::new(),
        values_left: MAX_VALUES,
        steps_left: MAX_STEPS,
    };
    decoder.entry(&whole, bytes, &[], 0);
}

impl Entry {
    fn scalar(&self) -> Option<Scalar> {
        Scalar::of(self.type_id)
    }

    fn is_string(&self) -> bool {
        self.scalar()
            .is_some_and(|scalar| scalar.format == Format::Character)
    }

    /// Returns whether the entry holds an address or an offset, and not the data itself.
    fn is_reference(&self) -> bool {
        let has_length = self.flags & flag::ARRAY != 0 || self.detail != 0;
        self.flags & (flag::POINTER | flag::OFFSET) != 0 || (self.is_string() && !has_length)
    }

    /// Returns whether a reference is the address of a narrow string that ends with a zero.
    fn points_to_c_string(&self) -> bool {
        let is_narrow = self.is_string() && self.scalar().is_some_and(|unit| unit.size == 1);
        let form = self.flags & (flag::ARRAY | flag::OFFSET);
        is_narrow && self.detail == 0 && matches!(form, 0 | flag::ZERO_TERMINATED)
    }

    /// Returns `None` for a hidden entry.
    fn role(&self) -> Option<Role> {
        if self.flags & flag::EVENT_MESSAGE != 0 {
            return Some(Role::Message);
        }
        match self.type_id {
            type_id::CATEGORY => Some(Role::Category),
            type_id::COLOR => Some(Role::Color),
            _ if self.flags & flag::HIDE != 0 => None,
            _ => Some(Role::Field),
        }
    }
}

impl Members {
    /// Limits an alignment as `#pragma pack` does.
    fn pack(&self, alignment: usize) -> usize {
        if self.packing == 0 {
            alignment
        } else {
            alignment.min(self.packing)
        }
    }
}

struct Decoder<'a, 's> {
    schemas: &'a dyn Fn(u64) -> Option<&'s Schema>,
    output: &'a mut dyn Output,
    /// The name of the current entry, such as `points[1].x`.
    path: Vec<u8>,
    values_left: usize,
    steps_left: usize,
}

impl Decoder<'_, '_> {
    fn take_step(&mut self, depth: usize) -> Option<()> {
        if depth > MAX_DEPTH {
            return None;
        }
        self.steps_left = self.steps_left.checked_sub(1)?;
        Some(())
    }

    fn emit(&mut self, entry: &Entry, value: Value) -> Option<()> {
        let Some(role) = entry.role() else {
            return Some(());
        };
        self.values_left = self.values_left.checked_sub(1)?;
        let name = if self.path.is_empty() {
            UNNAMED
        } else {
            &self.path
        };
        self.output.value(name, value, role);
        Some(())
    }

    /// Works out an entry's alignment as a C compiler would.
    fn alignment(&mut self, entry: &Entry, depth: usize) -> Option<usize> {
        self.take_step(depth)?;
        if entry.is_reference() {
            return Some(POINTER_BYTES);
        }
        if let Some(scalar) = entry.scalar() {
            return Some(scalar.size);
        }
        match (self.schemas)(entry.type_id)? {
            Schema::Enumeration { size, .. } => Some((*size).clamp(1, 8)),
            Schema::Struct(members) | Schema::Union(members) => {
                let mut widest = 1;
                for member in &members.entries {
                    widest = widest.max(self.alignment(member, depth + 1)?);
                }
                Some(members.pack(widest))
            }
        }
    }

    /// Decodes the entry at the start of `bytes`. `earlier` holds the leading integer of each entry
    /// before it in the same struct, since one of them may give its length or choose its member.
    fn entry(
        &mut self,
        entry: &Entry,
        bytes: &[u8],
        earlier: &[u64],
        depth: usize,
    ) -> Option<usize> {
        if entry.is_reference() {
            return self.reference(entry, bytes);
        }
        let referred = earlier.get(entry.detail as usize);
        let referred = referred.map(|&value| value as usize);
        match entry.flags & flag::ARRAY {
            0 if !entry.is_string() => self.element(entry, bytes, referred, depth),
            0 | flag::FIXED_SIZE => self.array(entry, bytes, entry.detail as usize, depth),
            flag::LENGTH_INDEX => self.array(entry, bytes, referred?, depth),
            flag::ZERO_TERMINATED => {
                let item_bytes = entry.scalar()?.size;
                let mut items = bytes.chunks_exact(item_bytes);
                let count = items.position(|item| item.iter().all(|&byte| byte == 0))?;
                Some(self.array(entry, bytes, count, depth)? + item_bytes)
            }
            _ => None,
        }
    }

    fn reference(&mut self, entry: &Entry, bytes: &[u8]) -> Option<usize> {
        let address = integer(bytes.get(..POINTER_BYTES)?);
        let value = if entry.points_to_c_string() {
            Value::TextAt(address)
        } else {
            Value::Pointer(address)
        };
        self.emit(entry, value)?;
        Some(POINTER_BYTES)
    }

    /// Decodes `count` items. Bytes and characters give one value together, and others one each.
    fn array(&mut self, entry: &Entry, bytes: &[u8], count: usize, depth: usize) -> Option<usize> {
        if let Some(item) = entry.scalar() {
            if item.format == Format::Opaque && item.size == 1 {
                self.emit(entry, Value::Bytes(bytes.get(..count)?))?;
                return Some(count);
            }
            if item.format == Format::Character || entry.type_id == type_id::CHAR {
                let size = count.checked_mul(item.size)?;
                self.text(entry, bytes.get(..size)?, item.size)?;
                return Some(size);
            }
        }
        let path_length = self.path.len();
        let mut end = 0;
        for index in 0..count {
            write!(self.path, "[{index}]").ok()?;
            end += self.element(entry, bytes.get(end..)?, None, depth)?;
            self.path.truncate(path_length);
        }
        Some(end)
    }

    fn text(&mut self, entry: &Entry, bytes: &[u8], unit_bytes: usize) -> Option<()> {
        let units = bytes.chunks_exact(unit_bytes).map(integer);
        let units = units.take_while(|&unit| unit != 0);
        let text: String = match unit_bytes {
            1 => return self.emit(entry, Value::Text(&bytes[..units.count()])),
            2 => char::decode_utf16(units.map(|unit| unit as u16))
                .map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect(),
            _ => units
                .map(|unit| char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect(),
        };
        self.emit(entry, Value::Text(text.as_bytes()))
    }

    /// Decodes one value of the entry's type. `chosen` is a union's member, where the struct around
    /// it says which.
    fn element(
        &mut self,
        entry: &Entry,
        bytes: &[u8],
        chosen: Option<usize>,
        depth: usize,
    ) -> Option<usize> {
        self.take_step(depth)?;
        if let Some(scalar) = entry.scalar() {
            self.emit(entry, scalar.read(bytes)?)?;
            return Some(scalar.size);
        }
        let (members, end) = match (self.schemas)(entry.type_id)? {
            Schema::Enumeration { size, names } => {
                self.emit(entry, enumeration(bytes.get(..*size)?, names))?;
                return Some(*size);
            }
            Schema::Struct(members) => (members, self.structure(members, bytes, depth + 1)?),
            Schema::Union(members) => (members, self.union(members, bytes, chosen, depth + 1)?),
        };
        // A nested struct of unstated size has padding at its end, as in C.
        let size = if members.size == 0 && depth > 0 {
            end.next_multiple_of(self.alignment(entry, depth)?)
        } else {
            members.size.max(end)
        };
        Some(size.min(bytes.len()))
    }

    fn structure(&mut self, members: &Members, bytes: &[u8], depth: usize) -> Option<usize> {
        let mut end: usize = 0;
        let mut earlier = Vec::with_capacity(members.entries.len().min(MAX_VALUES));
        for (index, entry) in members.entries.iter().enumerate() {
            let start = match entry.offset {
                0 => end.next_multiple_of(members.pack(self.alignment(entry, depth)?)),
                offset => offset as usize,
            };
            let rest = bytes.get(start..)?;
            let size = self.member(index, entry, rest, &earlier, depth)?;
            earlier.push(integer(rest.get(..size)?));
            end = start + size;
        }
        Some(end)
    }

    fn union(
        &mut self,
        members: &Members,
        bytes: &[u8],
        chosen: Option<usize>,
        depth: usize,
    ) -> Option<usize> {
        let is_selector = |entry: &&Entry| entry.type_id == type_id::UNION_SELECTOR;
        let index = match members.entries.iter().find(is_selector) {
            Some(selector) => {
                let from_selector = bytes.get(selector.offset as usize..)?;
                integer(from_selector.get(..size_of::<u32>())?) as usize
            }
            None => chosen?,
        };
        let entry = members.entries.get(index)?;
        let start = entry.offset as usize;
        let size = self.member(index, entry, bytes.get(start..)?, &[], depth)?;
        Some(start + size)
    }

    /// Decodes an entry under its name, or under its index where it has none.
    fn member(
        &mut self,
        index: usize,
        entry: &Entry,
        bytes: &[u8],
        earlier: &[u64],
        depth: usize,
    ) -> Option<usize> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let path_length = self.path.len();
        if path_length > 0 {
            self.path.push(b'.');
        }
        if entry.name.is_empty() {
            write!(self.path, "{index}").ok()?;
        } else {
            self.path.extend_from_slice(&entry.name);
        }
        let size = self.entry(entry, bytes, earlier, depth);
        self.path.truncate(path_length);
        size
    }
}

fn enumeration<'a>(bytes: &[u8], names: &'a [(u64, Vec<u8>)]) -> Value<'a> {
    let value = integer(bytes);
    // A negative enumerator is registered with 64 bits, but stored with fewer.
    let mask = u64::MAX >> (64 - 8 * bytes.len().clamp(1, 8));
    let found = names.iter().find(|(named, _)| named & mask == value);
    Value::Enumeration(value, found.map(|(_, name)| name.as_slice()))
}
