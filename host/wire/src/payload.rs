//! Decodes NVTX extended payloads into named values, by the schemas that the app registered.
//!
//! It reads only the payload's own bytes. The [`Output`] resolves string pointers and handles.

use std::io::Write;

/// The most values that one payload gives, and the deepest nesting that is followed.
pub const MAX_VALUES: usize = 256;
const MAX_DEPTH: usize = 8;
/// Bounds the time spent on entries that give no value.
const MAX_STEPS: usize = 16 * MAX_VALUES;
/// The schema id of a payload that is plain bytes.
const RAW_SCHEMA: u64 = 1023;

/// `NVTX_PAYLOAD_ENTRY_FLAG_*`.
mod flag {
    pub const POINTER: u64 = 1 << 1;
    pub const OFFSET: u64 = 3 << 2;
    pub const ARRAY: u64 = 7 << 4;
    pub const FIXED_SIZE: u64 = 1 << 4;
    pub const ZERO_TERMINATED: u64 = 2 << 4;
    pub const LENGTH_INDEX: u64 = 3 << 4;
    pub const HIDE: u64 = 1 << 9;
    pub const EVENT_MESSAGE: u64 = 1 << 10;
}

/// An `nvtxPayloadSchemaEntry_t`.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub flags: u64,
    /// A predefined type, or a schema id.
    pub type_id: u64,
    pub name: Vec<u8>,
    /// A length, or the index of the entry that holds a length or selects a union's member.
    pub detail: u64,
    /// 0 where it follows from the entries before.
    pub offset: u64,
}

#[derive(Clone, Debug)]
pub enum Schema {
    Struct(Members),
    Union(Members),
    Enumeration {
        size: usize,
        names: Vec<(u64, Vec<u8>)>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Members {
    pub entries: Vec<Entry>,
    /// 0 where the size varies or was not given.
    pub size: usize,
    /// The greatest alignment; 0 for no limit.
    pub packing: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Unsigned(u64),
    Signed(i64),
    Real(f64),
    Pointer(u64),
    Enumeration(u64, Option<&'a [u8]>),
    Bytes(&'a [u8]),
    Text(&'a [u8]),
    /// The address of a C string.
    TextAt(u64),
    /// The handle of a registered string.
    Registered(u64),
}

/// What a value means to the annotation that carries it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Field,
    Message,
    Category,
    Color,
}

pub trait Output {
    fn value(&mut self, name: &[u8], value: Value<'_>, role: Role);
}

/// A predefined `NVTX_PAYLOAD_ENTRY_TYPE_*` on 64-bit Linux.
#[derive(Clone, Copy, PartialEq)]
enum Scalar {
    Unsigned,
    Signed,
    Float,
    Half,
    BrainFloat,
    Address,
    Opaque,
    /// One code unit of a string.
    Character,
    Registered,
}

const CHAR: u64 = 1;
const CATEGORY: u64 = 68;
const COLOR: u64 = 69;
const UNION_SELECTOR: u64 = 100;

fn scalar(type_id: u64) -> Option<(Scalar, usize)> {
    use Scalar::*;
    Some(match type_id {
        CHAR | 11 => (Signed, 1),
        2 | 12 | 25 => (Unsigned, 1),
        3 | 13 => (Signed, 2),
        4 | 14 | 26 => (Unsigned, 2),
        5 | 15 | 24 => (Signed, 4),
        6 | 16 | 27 | CATEGORY | COLOR | 71 | 73 | UNION_SELECTOR => (Unsigned, 4),
        7 | 9 | 17 => (Signed, 8),
        8 | 10 | 18 | 22 | 70 | 72 | 74 => (Unsigned, 8),
        19 | 43 | 52 => (Float, 4),
        20 | 44 => (Float, 8),
        42 => (Half, 2),
        50 => (BrainFloat, 2),
        23 => (Address, 8),
        32 => (Opaque, 1),
        21 | 33 | 34 | 45 => (Opaque, 16),
        75 | 76 => (Character, 1),
        77 => (Character, 2),
        78 => (Character, 4),
        80 => (Registered, 8),
        _ => return None,
    })
}

fn integer(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .take(8)
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn half(bits: u64) -> f64 {
    let (exponent, fraction) = ((bits >> 10 & 31) as i32, (bits & 1023) as f64 / 1024.0);
    let magnitude = match exponent {
        0 => fraction * 2f64.powi(-14),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1.0 + fraction) * 2f64.powi(exponent - 15),
    };
    if bits >> 15 == 1 {
        -magnitude
    } else {
        magnitude
    }
}

fn scalar_value(scalar: Scalar, bytes: &[u8]) -> Value<'_> {
    let bits = integer(bytes);
    match scalar {
        Scalar::Unsigned | Scalar::Character => Value::Unsigned(bits),
        Scalar::Signed => {
            let unused = 64 - 8 * bytes.len();
            Value::Signed((bits << unused) as i64 >> unused)
        }
        Scalar::Float if bytes.len() == 8 => Value::Real(f64::from_bits(bits)),
        Scalar::Float => Value::Real(f32::from_bits(bits as u32).into()),
        Scalar::BrainFloat => Value::Real(f32::from_bits((bits as u32) << 16).into()),
        Scalar::Half => Value::Real(half(bits)),
        Scalar::Address => Value::Pointer(bits),
        Scalar::Registered => Value::Registered(bits),
        Scalar::Opaque => Value::Bytes(bytes),
    }
}

/// Decodes one payload. What follows an entry that doesn't fit, or has an unknown type, is skipped.
pub fn decode<'s>(
    schemas: &dyn Fn(u64) -> Option<&'s Schema>,
    schema_id: u64,
    bytes: &[u8],
    output: &mut dyn Output,
) {
    if schema_id == RAW_SCHEMA || (scalar(schema_id).is_none() && schemas(schema_id).is_none()) {
        return output.value(b"payload", Value::Bytes(bytes), Role::Field);
    }
    let mut decoder = Decoder {
        schemas,
        output,
        name: Vec::new(),
        values: MAX_VALUES,
        steps: MAX_STEPS,
    };
    let mut whole = Entry {
        type_id: schema_id,
        ..Default::default()
    };
    if let Some((Scalar::Character, unit)) = scalar(schema_id) {
        (whole.flags, whole.detail) = (flag::FIXED_SIZE, (bytes.len() / unit) as u64);
    }
    decoder.entry(&whole, bytes, &[], 0);
}

struct Decoder<'a, 's> {
    schemas: &'a dyn Fn(u64) -> Option<&'s Schema>,
    output: &'a mut dyn Output,
    /// The path to the current entry.
    name: Vec<u8>,
    /// What is left of the two limits.
    values: usize,
    steps: usize,
}

impl Decoder<'_, '_> {
    fn emit(&mut self, entry: &Entry, value: Value) -> Option<()> {
        let role = match entry.type_id {
            _ if entry.flags & flag::EVENT_MESSAGE != 0 => Role::Message,
            CATEGORY => Role::Category,
            COLOR => Role::Color,
            _ if entry.flags & flag::HIDE != 0 => return Some(()),
            _ => Role::Field,
        };
        self.values = self.values.checked_sub(1)?;
        self.output.value(
            if self.name.is_empty() {
                b"payload"
            } else {
                &self.name
            },
            value,
            role,
        );
        Some(())
    }

    /// Whether the entry holds an address or an offset, and not the data itself.
    fn is_reference(entry: &Entry) -> bool {
        let is_string = matches!(scalar(entry.type_id), Some((Scalar::Character, _)));
        entry.flags & (flag::POINTER | flag::OFFSET) != 0
            || (is_string && entry.flags & flag::ARRAY == 0 && entry.detail == 0)
    }

    fn alignment(&mut self, entry: &Entry, depth: usize) -> Option<usize> {
        self.steps = self.steps.checked_sub(1).filter(|_| depth <= MAX_DEPTH)?;
        if Self::is_reference(entry) {
            return Some(8);
        }
        if let Some((_, size)) = scalar(entry.type_id) {
            return Some(size);
        }
        match (self.schemas)(entry.type_id)? {
            Schema::Enumeration { size, .. } => Some((*size).clamp(1, 8)),
            Schema::Struct(members) | Schema::Union(members) => {
                let widest =
                    |widest: usize, entry| Some(widest.max(self.alignment(entry, depth + 1)?));
                Some(members.pack(members.entries.iter().try_fold(1, widest)?))
            }
        }
    }

    /// Decodes the entry at the start of `bytes`, and returns its size. `earlier` holds the leading
    /// integer of each entry before it in the same struct.
    fn entry(
        &mut self,
        entry: &Entry,
        bytes: &[u8],
        earlier: &[u64],
        depth: usize,
    ) -> Option<usize> {
        let kind = scalar(entry.type_id);
        if Self::is_reference(entry) {
            let address = integer(bytes.get(..8)?);
            let is_c_string = kind == Some((Scalar::Character, 1))
                && entry.detail == 0
                && matches!(
                    entry.flags & (flag::ARRAY | flag::OFFSET),
                    0 | flag::ZERO_TERMINATED
                );
            self.emit(
                entry,
                if is_c_string {
                    Value::TextAt(address)
                } else {
                    Value::Pointer(address)
                },
            )?;
            return Some(8);
        }
        let chosen = earlier
            .get(entry.detail as usize)
            .map(|&value| value as usize);
        let is_string = matches!(kind, Some((Scalar::Character, _)));
        let (count, terminator) = match entry.flags & flag::ARRAY {
            0 if !is_string => return self.element(entry, bytes, chosen, depth),
            0 | flag::FIXED_SIZE => (entry.detail as usize, 0),
            flag::LENGTH_INDEX => (chosen?, 0),
            flag::ZERO_TERMINATED => {
                let (_, size) = kind?;
                (
                    bytes
                        .chunks_exact(size)
                        .position(|item| item.iter().all(|&byte| byte == 0))?,
                    size,
                )
            }
            _ => return None,
        };
        let size = match kind {
            Some((Scalar::Opaque, 1)) => self
                .emit(entry, Value::Bytes(bytes.get(..count)?))
                .map(|()| count)?,
            Some((_, unit)) if is_string || entry.type_id == CHAR => {
                let size = count.checked_mul(unit)?;
                self.text(entry, bytes.get(..size)?, unit).map(|()| size)?
            }
            _ => self.array(entry, bytes, count, depth)?,
        };
        Some(size + terminator)
    }

    fn text(&mut self, entry: &Entry, bytes: &[u8], unit: usize) -> Option<()> {
        let units = bytes
            .chunks_exact(unit)
            .map(integer)
            .take_while(|&unit| unit != 0);
        let text: String = match unit {
            1 => return self.emit(entry, Value::Text(&bytes[..units.count()])),
            2 => String::from_utf16_lossy(&units.map(|unit| unit as u16).collect::<Vec<_>>()),
            _ => units
                .map(|unit| char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect(),
        };
        self.emit(entry, Value::Text(text.as_bytes()))
    }

    fn array(&mut self, entry: &Entry, bytes: &[u8], count: usize, depth: usize) -> Option<usize> {
        let (stem, mut end) = (self.name.len(), 0);
        for index in 0..count {
            write!(self.name, "[{index}]").ok()?;
            end += self.element(entry, bytes.get(end..)?, None, depth)?;
            self.name.truncate(stem);
        }
        Some(end)
    }

    fn element(
        &mut self,
        entry: &Entry,
        bytes: &[u8],
        chosen: Option<usize>,
        depth: usize,
    ) -> Option<usize> {
        self.steps = self.steps.checked_sub(1).filter(|_| depth <= MAX_DEPTH)?;
        if let Some((scalar, size)) = scalar(entry.type_id) {
            return self
                .emit(entry, scalar_value(scalar, bytes.get(..size)?))
                .map(|()| size);
        }
        let (members, end) = match (self.schemas)(entry.type_id)? {
            Schema::Enumeration { size, names } => {
                let value = integer(bytes.get(..*size)?);
                let mask = u64::MAX >> (64 - 8 * size.clamp(&1, &8));
                let name = names
                    .iter()
                    .find(|(named, _)| named & mask == value)
                    .map(|(_, name)| &name[..]);
                return self
                    .emit(entry, Value::Enumeration(value, name))
                    .map(|()| *size);
            }
            Schema::Struct(members) => (members, self.members(members, bytes, depth + 1)?),
            Schema::Union(members) => (members, self.union(members, bytes, chosen, depth + 1)?),
        };
        let size = match members.size {
            0 if depth > 0 => end.next_multiple_of(self.alignment(entry, depth)?),
            size => size.max(end),
        };
        Some(size.min(bytes.len()))
    }

    fn members(&mut self, members: &Members, bytes: &[u8], depth: usize) -> Option<usize> {
        let (mut end, mut earlier) = (
            0usize,
            Vec::with_capacity(members.entries.len().min(MAX_VALUES)),
        );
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
        let chosen = match members
            .entries
            .iter()
            .find(|entry| entry.type_id == UNION_SELECTOR)
        {
            Some(selector) => integer(bytes.get(selector.offset as usize..)?.get(..4)?) as usize,
            None => chosen?,
        };
        let entry = members.entries.get(chosen)?;
        let start = entry.offset as usize;
        let size = self.member(chosen, entry, bytes.get(start..)?, &[], depth)?;
        Some(start + size)
    }

    fn member(
        &mut self,
        index: usize,
        entry: &Entry,
        bytes: &[u8],
        earlier: &[u64],
        depth: usize,
    ) -> Option<usize> {
        self.steps = self.steps.checked_sub(1)?;
        let stem = self.name.len();
        self.name.extend((stem > 0).then_some(b'.'));
        self.name.extend_from_slice(&entry.name);
        if entry.name.is_empty() {
            write!(self.name, "{index}").ok()?;
        }
        let size = self.entry(entry, bytes, earlier, depth);
        self.name.truncate(stem);
        size
    }
}

impl Members {
    fn pack(&self, alignment: usize) -> usize {
        if self.packing == 0 {
            alignment
        } else {
            alignment.min(self.packing)
        }
    }
}
