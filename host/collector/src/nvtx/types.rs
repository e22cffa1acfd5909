//! NVTX's C types. A value of one of them comes only from the app, during a call, so the pointers in it are valid.

use std::borrow::Cow;
use std::ffi::{c_char, c_void};
use std::slice;

use cuhost_wire::payload::Value;
use cuhost_wire::{TextId, Writer};

use super::registry;
use crate::c_bytes;

pub type Text<'a> = Option<Cow<'a, [u8]>>;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Narrow(*const c_char);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Wide(*const libc::wchar_t);

/// A domain or a registered string: a number from the registry, or 0.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

/// The default domain.
pub const DEFAULT: Handle = Handle(0);

impl Narrow {
    #[inline]
    pub fn text(&self) -> Text<'_> {
        // SAFETY: NVTX takes null or a C string.
        unsafe { c_bytes(self.0) }.map(Cow::Borrowed)
    }

    #[inline(always)]
    pub fn id(self, writer: &mut Writer) -> Option<TextId> {
        // SAFETY: NVTX takes null or a C string.
        unsafe { writer.c_text(self.0) }
    }

    pub fn to_vec(self) -> Vec<u8> {
        self.text().unwrap_or_default().into_owned()
    }
}

impl Wide {
    pub fn text(&self) -> Text<'static> {
        // SAFETY: NVTX takes null or a terminated string, which is UTF-32 on Linux.
        let units = (!self.0.is_null()).then(|| unsafe {
            slice::from_raw_parts(self.0.cast::<u32>(), libc::wcslen(self.0))
        })?;
        let text: String = units
            .iter()
            .map(|&unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect();
        Some(Cow::Owned(text.into_bytes()))
    }
}

/// A `messageType` and its `nvtxMessageValue_t`.
#[repr(C)]
pub struct Message {
    kind: i32,
    value: *const c_void,
}

impl Message {
    #[inline]
    pub fn text(&self) -> Text<'_> {
        match self.kind {
            // SAFETY: this kind of message is null or a C string.
            1 => unsafe { c_bytes(self.value.cast()) }.map(Cow::Borrowed),
            2 => Wide(self.value.cast()).text(),
            3 => registry::text(Handle(self.value as usize)).map(Cow::Borrowed),
            _ => None,
        }
    }
}

/// An `nvtxEventAttributes_t`.
#[repr(C)]
pub struct Attributes {
    version: u16,
    size: u16,
    pub category: u32,
    color_kind: i32,
    color: u32,
    payload_kind: u32,
    payload_count: i32,
    payload: u64,
    pub message: Message,
}

impl Attributes {
    pub fn color(&self) -> Option<u32> {
        (self.color_kind == 1).then_some(self.color)
    }

    pub fn has_payload(&self) -> bool {
        self.payload_kind != 0
    }

    pub fn scalar(&self) -> Option<Value<'static>> {
        let low = self.payload as u32;
        Some(match self.payload_kind {
            1 => Value::Unsigned(self.payload),
            2 => Value::Signed(self.payload as i64),
            3 => Value::Real(f64::from_bits(self.payload)),
            4 => Value::Unsigned(low.into()),
            5 => Value::Signed((low as i32).into()),
            6 => Value::Real(f32::from_bits(low).into()),
            _ => return None,
        })
    }

    pub fn extended(&self) -> &[Payload] {
        const EXTENDED: u32 = 0xDFBD_0009;
        let count = if self.payload_kind == EXTENDED {
            self.payload_count.max(0) as usize
        } else {
            0
        };
        List(self.payload as *const Payload).items(count)
    }
}

/// A pointer to an array whose length comes separately.
#[repr(transparent)]
pub struct List<T>(*const T);

impl<T> List<T> {
    pub fn items<'a>(&self, count: usize) -> &'a [T] {
        // SAFETY: NVTX takes null, or an array of the length given with it.
        if self.0.is_null() || count == 0 {
            &[]
        } else {
            unsafe { slice::from_raw_parts(self.0, count) }
        }
    }
}

/// An `nvtxPayloadData_t`.
#[repr(C)]
pub struct Payload {
    pub schema_id: u64,
    /// `usize::MAX` where the schema gives it.
    pub size: usize,
    pub bytes: List<u8>,
}

/// An `nvtxResourceAttributes_t`.
#[repr(C)]
pub struct Resource {
    version: u16,
    size: u16,
    pub kind: u32,
    pub handle: u64,
    pub message: Message,
}

/// An `nvtxSyncUserAttributes_t`.
#[repr(C)]
pub struct SyncUser {
    version: u16,
    size: u16,
    message_kind: i32,
    message: *const c_void,
}

impl SyncUser {
    pub fn message(&self) -> Message {
        Message {
            kind: self.message_kind,
            value: self.message,
        }
    }
}

/// An `nvtxPayloadSchemaEntry_t`.
#[repr(C)]
pub struct SchemaEntry {
    pub flags: u64,
    pub type_id: u64,
    pub name: Narrow,
    description: Narrow,
    pub detail: u64,
    pub offset: u64,
    semantics: *const c_void,
    reserved: *const c_void,
}

/// The start of an `nvtxPayloadSchemaAttr_t`. A member is valid if its bit of `mask` is set, counting `name` as bit 1.
#[repr(C)]
pub struct SchemaAttributes {
    pub mask: u64,
    name: Narrow,
    pub kind: u64,
    flags: u64,
    pub entries: List<SchemaEntry>,
    pub entry_count: usize,
    pub size: usize,
    pub packing: usize,
    pub id: u64,
}

/// An `nvtxPayloadEnum_t`.
#[repr(C)]
pub struct Enumerator {
    pub name: Narrow,
    pub value: u64,
    is_flag: i8,
}

/// The start of an `nvtxPayloadEnumAttr_t`, with a mask like that of [`SchemaAttributes`].
#[repr(C)]
pub struct EnumAttributes {
    pub mask: u64,
    name: Narrow,
    pub entries: List<Enumerator>,
    pub entry_count: usize,
    pub size: usize,
    pub id: u64,
}
