//! Turns values into the wire's fields: the payloads of ranges, and the parameters of NVTX calls.
//!
//! Each function returns `None` where a text finds no room in the queue.

use std::ffi::c_void;

use cuhost_cupti::callback;
use cuhost_wire::message::{ABSENT, ApiEnter, ApiExit, Field, value_type};
use cuhost_wire::payload::{MAX_VALUES, Value};
use cuhost_wire::{Lost, TextId};

use super::registry;
use super::types::{Attributes, Handle, Message, Narrow, Resource, SyncUser, Text, Wide};
use crate::ffi::c_bytes;
use crate::process::thread::Outbox;

/// Returns the id of a value that is some form of text, and [`TextId::NONE`] for any other.
pub fn text_of(outbox: &mut Outbox, value: Value) -> Option<TextId> {
    let bytes = match value {
        Value::Text(bytes) | Value::Bytes(bytes) => Some(bytes),
        // SAFETY: the app's schema says that this is null or a C string.
        Value::TextAt(address) => unsafe { c_bytes(address as *const _) },
        Value::Registered(handle) => registry::text(Handle(handle as usize)),
        _ => None,
    };
    outbox.writer.optional_text(bytes)
}

/// Adds to the outbox's fields, up to the limit for one message.
pub fn add_field(outbox: &mut Outbox, name: &[u8], value: Value) -> Option<()> {
    if outbox.fields.len() >= MAX_VALUES {
        return Some(());
    }
    let mut label = TextId::NONE;
    let (value_type, value) = match value {
        Value::Unsigned(value) => (value_type::UNSIGNED, value),
        Value::Signed(value) => (value_type::SIGNED, value as u64),
        Value::Real(value) => (value_type::REAL, value.to_bits()),
        Value::Pointer(value) => (value_type::POINTER, value),
        Value::Enumeration(value, name) => {
            label = outbox.writer.optional_text(name)?;
            (value_type::ENUMERATION, value)
        }
        Value::Bytes(_) => (value_type::BYTES, text_of(outbox, value)?.0.into()),
        Value::Text(_) | Value::TextAt(_) | Value::Registered(_) => {
            (value_type::TEXT, text_of(outbox, value)?.0.into())
        }
    };
    let name = outbox.writer.text(name)?;
    outbox.fields.push(Field {
        name,
        value_type,
        value,
        label,
        padding: 0,
    });
    Some(())
}

/// An argument of an NVTX function.
pub trait Parameter {
    /// Adds the argument to the outbox's fields. A struct adds one for each member.
    fn add(&self, outbox: &mut Outbox, name: &str) -> Option<()>;
}

impl Parameter for Value<'_> {
    fn add(&self, outbox: &mut Outbox, name: &str) -> Option<()> {
        add_field(outbox, name.as_bytes(), *self)
    }
}

impl Parameter for Text<'_> {
    fn add(&self, outbox: &mut Outbox, name: &str) -> Option<()> {
        let value = self.as_deref().map_or(Value::Pointer(0), Value::Text);
        value.add(outbox, name)
    }
}

/// Implements [`Parameter`] for types that are reported as another type.
macro_rules! reported_as {
    ($($type:ty => |$this:ident| $other:expr;)*) => {$(
        impl Parameter for $type {
            fn add(&self, outbox: &mut Outbox, name: &str) -> Option<()> {
                let $this = self;
                $other.add(outbox, name)
            }
        }
    )*};
}

reported_as! {
    u32 => |number| Value::Unsigned((*number).into());
    u64 => |number| Value::Unsigned(*number);
    i32 => |number| Value::Signed((*number).into());
    *mut c_void => |pointer| Value::Pointer(*pointer as u64);
    Handle => |handle| Value::Pointer(handle.0 as u64);
    Narrow => |string| string.text();
    Wide => |string| string.text();
    Message => |message| message.text();
}

impl Parameter for SyncUser {
    fn add(&self, outbox: &mut Outbox, name: &str) -> Option<()> {
        self.message().add(outbox, &format!("{name}.message"))
    }
}

impl Parameter for Resource {
    fn add(&self, outbox: &mut Outbox, name: &str) -> Option<()> {
        self.kind.add(outbox, &format!("{name}.identifierType"))?;
        self.handle.add(outbox, &format!("{name}.identifier"))?;
        self.message.add(outbox, &format!("{name}.message"))
    }
}

impl Parameter for Attributes {
    fn add(&self, outbox: &mut Outbox, name: &str) -> Option<()> {
        self.category.add(outbox, &format!("{name}.category"))?;
        if let Some(color) = self.color() {
            color.add(outbox, &format!("{name}.color"))?;
        }
        if let Some(payload) = self.scalar_payload() {
            payload.add(outbox, &format!("{name}.payload"))?;
        }
        self.message.add(outbox, &format!("{name}.message"))
    }
}

impl<T: Parameter> Parameter for Option<&T> {
    fn add(&self, outbox: &mut Outbox, name: &str) -> Option<()> {
        match self {
            Some(target) => target.add(outbox, name),
            None => Value::Pointer(0).add(outbox, name),
        }
    }
}

/// Reports an NVTX function as an API call, which takes no time.
#[cold]
pub fn report_call(
    outbox: &mut Outbox,
    callback_id: u32,
    function: &str,
    parameters: &[(&str, &dyn Parameter)],
) {
    let depth = outbox.open_calls.len() as u32;
    let entered = outbox.send_or_count(Lost::ApiCall, |outbox| {
        outbox.fields.clear();
        if outbox.collector.nvtx.with_parameters.contains(callback_id) {
            for (name, parameter) in parameters {
                parameter.add(outbox, name)?;
            }
        }
        let entry = ApiEnter {
            domain: callback::NVTX,
            callback_id,
            name: outbox.writer.text(function.as_bytes())?,
            correlation_id: ABSENT,
            context_id: ABSENT,
            depth,
            ..Default::default()
        };
        let tail = bytemuck::cast_slice(&outbox.fields);
        outbox.writer.send(&entry, tail)
    });
    if entered {
        let exit = ApiExit {
            depth,
            result: ABSENT,
        };
        outbox.send_or_count(Lost::ApiExit, |outbox| outbox.writer.send(&exit, &[]));
    }
}
