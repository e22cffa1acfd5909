//! Decodes NVTX extended payloads into named values, by the schemas that the app registered.
//!
//! The decoder reads only the payload's own bytes, so a wrong schema can't make it fault. The
//! [`Output`] resolves string pointers and handles.

mod decoder;
mod scalar;

pub use decoder::decode;

/// The most values that one payload gives.
pub const MAX_VALUES: usize = 256;

/// An `nvtxPayloadSchemaEntry_t`.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub flags: u64,
    /// A predefined type, or a schema id.
    pub type_id: u64,
    pub name: Vec<u8>,
    /// A length, or the index of the entry that holds a length or selects a union's member.
    pub detail: u64,
    /// The offset in bytes, or 0 where it follows from the entries before.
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

/// The entries of a struct or union.
#[derive(Clone, Debug, Default)]
pub struct Members {
    pub entries: Vec<Entry>,
    /// The size in bytes, or 0 where it varies or was not given.
    pub size: usize,
    /// The greatest alignment, or 0 for no limit.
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

/// Receives a payload's values.
pub trait Output {
    /// `name` is the path to the value, such as `points[1].x`.
    fn value(&mut self, name: &[u8], value: Value<'_>, role: Role);
}
