//! Values as wire fields: the payloads of annotations, and the parameters of NVTX calls.

use std::ffi::c_void;

use cuhost_wire::message::{ABSENT, ApiEnter, ApiExit, Field, value_type};
use cuhost_wire::payload::{MAX_VALUES, Value};
use cuhost_wire::{Lost, TextId};

use super::registry;
use super::types::{Attributes, Handle, Narrow, Resource, SyncUser, Text, Wide};
use crate::c_bytes;
use crate::thread::Link;

/// CUPTI's number for the NVTX callback domain.
const NVTX_DOMAIN: u32 = 5;

/// The id of a value that is some form of text.
pub fn text_of(link: &mut Link, value: Value) -> Option<TextId> {
    link.writer.optional_text(match value {
        Value::Text(bytes) | Value::Bytes(bytes) => Some(bytes),
        // SAFETY: the app's schema says that this is null or a C string.
        Value::TextAt(address) => unsafe { c_bytes(address as *const _) },
        Value::Registered(handle) => registry::text(Handle(handle as usize)),
        _ => None,
    })
}

/// Adds to the link's fields, up to the limit for one message.
pub fn add_field(link: &mut Link, name: &[u8], value: Value) -> Option<()> {
    if link.fields.len() >= MAX_VALUES {
        return Some(());
    }
    let mut label = TextId::NONE;
    let (value_type, value) = match value {
        Value::Unsigned(value) => (value_type::UNSIGNED, value),
        Value::Signed(value) => (value_type::SIGNED, value as u64),
        Value::Real(value) => (value_type::REAL, value.to_bits()),
        Value::Pointer(value) => (value_type::POINTER, value),
        Value::Enumeration(value, name) => {
            label = link.writer.optional_text(name)?;
            (value_type::ENUMERATION, value)
        }
        Value::Bytes(_) => (value_type::BYTES, text_of(link, value)?.0.into()),
        Value::Text(_) | Value::TextAt(_) | Value::Registered(_) => {
            (value_type::TEXT, text_of(link, value)?.0.into())
        }
    };
    let name = link.writer.text(name)?;
    link.fields.push(Field {
        name,
        value_type,
        value,
        label,
        padding: 0,
    });
    Some(())
}

fn add_text(link: &mut Link, name: &str, text: Text) -> Option<()> {
    add_field(
        link,
        name.as_bytes(),
        text.as_deref().map_or(Value::Pointer(0), Value::Text),
    )
}

/// An argument of an NVTX function.
pub trait Parameter {
    fn add(&self, link: &mut Link, name: &str) -> Option<()>;
}

macro_rules! parameters {
    ($($type:ty => |$this:ident, $link:ident, $name:ident| $add:expr;)*) => {$(
        impl Parameter for $type {
            fn add(&self, $link: &mut Link, $name: &str) -> Option<()> {
                let $this = self;
                $add
            }
        }
    )*};
}

parameters! {
    u32 => |value, link, name| u64::from(*value).add(link, name);
    u64 => |value, link, name| add_field(link, name.as_bytes(), Value::Unsigned(*value));
    i32 => |value, link, name| add_field(link, name.as_bytes(), Value::Signed((*value).into()));
    *mut c_void => |value, link, name| add_field(link, name.as_bytes(), Value::Pointer(*value as u64));
    Handle => |value, link, name| add_field(link, name.as_bytes(), Value::Pointer(value.0 as u64));
    Narrow => |value, link, name| add_text(link, name, value.text());
    Wide => |value, link, name| add_text(link, name, value.text());
    SyncUser => |value, link, name| add_text(link, &format!("{name}.message"), value.message().text());
    Resource => |value, link, name| {
        value.kind.add(link, &format!("{name}.identifierType"))?;
        value.handle.add(link, &format!("{name}.identifier"))?;
        add_text(link, &format!("{name}.message"), value.message.text())
    };
    Attributes => |value, link, name| {
        value.category.add(link, &format!("{name}.category"))?;
        if let Some(color) = value.color() {
            color.add(link, &format!("{name}.color"))?;
        }
        if let Some(payload) = value.scalar() {
            add_field(link, format!("{name}.payload").as_bytes(), payload)?;
        }
        add_text(link, &format!("{name}.message"), value.message.text())
    };
}

impl<T: Parameter> Parameter for Option<&T> {
    fn add(&self, link: &mut Link, name: &str) -> Option<()> {
        match self {
            Some(value) => value.add(link, name),
            None => add_field(link, name.as_bytes(), Value::Pointer(0)),
        }
    }
}

/// Reports an NVTX function as an API call, which takes no time.
#[cold]
pub fn report_call(
    link: &mut Link,
    callback_id: u32,
    name: &str,
    parameters: &[(&str, &dyn Parameter)],
) {
    let depth = link.open_calls.len() as u32;
    let entered = link.send_or_count(Lost::ApiCall, |link| {
        link.fields.clear();
        if link.session.nvtx.with_parameters >> callback_id & 1 == 1 {
            parameters
                .iter()
                .try_for_each(|(name, parameter)| parameter.add(link, name))?;
        }
        let entry = ApiEnter {
            domain: NVTX_DOMAIN,
            callback_id,
            name: link.writer.text(name.as_bytes())?,
            correlation_id: ABSENT,
            context_id: ABSENT,
            depth,
            ..Default::default()
        };
        link.writer.send(&entry, bytemuck::cast_slice(&link.fields))
    });
    if entered {
        link.send_or_count(Lost::ApiExit, |link| {
            link.writer.send(
                &ApiExit {
                    depth,
                    result: ABSENT,
                },
                &[],
            )
        });
    }
}
