//! Typed values, for the child tables of payload fields and call parameters.

use std::fmt::Write;

use cuhost_cupti::api;
use cuhost_events::enums::value_type;
use cuhost_events::kinds::{api_parameter, mark_field, range_field};
use cuhost_events::{Col, RowWriter, StringId};
use cuhost_wire::{TextId, message};

use crate::output::Output;
use crate::text::{Text, Texts};

/// The columns that the schema's `value` group gives a kind.
pub struct ValueTable {
    parent: Col<u32>,
    name: Col<StringId>,
    value_type: Col<u32>,
    integer: Col<u64>,
    real: Col<f64>,
    text: Col<StringId>,
}

macro_rules! value_table {
    ($kind:ident) => {
        ValueTable {
            parent: $kind::PARENT,
            name: $kind::NAME,
            value_type: $kind::VALUE_TYPE,
            integer: $kind::INTEGER,
            real: $kind::REAL,
            text: $kind::TEXT,
        }
    };
}

pub const RANGE_FIELDS: ValueTable = value_table!(range_field);
pub const MARK_FIELDS: ValueTable = value_table!(mark_field);
pub const PARAMETERS: ValueTable = value_table!(api_parameter);

/// A payload field, kept until its range ends.
#[derive(Debug)]
pub struct Field {
    name: Option<Text>,
    value_type: u32,
    bits: u64,
    text: Option<Text>,
}

impl Field {
    pub fn all(fields: &[message::Field], texts: &Texts) -> Vec<Field> {
        let own = |field: &message::Field| {
            let is_text = matches!(field.value_type, value_type::TEXT | value_type::BYTES);
            let text = texts
                .get(if is_text {
                    TextId(field.value as u32)
                } else {
                    field.label
                })
                .cloned();
            Field {
                name: texts.get(field.name).cloned(),
                value_type: field.value_type,
                bits: field.value,
                text,
            }
        };
        fields.iter().map(own).collect()
    }

    fn name(&self) -> &str {
        self.name.as_ref().map_or("payload", Text::as_str)
    }

    fn value(&self) -> api::Value<'_> {
        let bytes = self.text.as_ref().map_or(&[][..], Text::bytes);
        match self.value_type {
            value_type::SIGNED => api::Value::Signed(self.bits as i64),
            value_type::REAL => api::Value::Real(f64::from_bits(self.bits)),
            value_type::TEXT => api::Value::Text(bytes),
            value_type::POINTER => api::Value::Pointer(self.bits),
            value_type::ENUMERATION => api::Value::Enumeration(self.bits, None),
            value_type::BYTES => api::Value::Bytes(bytes),
            _ => api::Value::Unsigned(self.bits),
        }
    }
}

impl ValueTable {
    pub fn add<'o>(
        &self,
        parent: u32,
        name: &str,
        value: api::Value,
        out: &'o mut Output,
    ) -> RowWriter<'o> {
        let (value_type, integer, real, text) = match value {
            api::Value::Unsigned(number) => (value_type::UNSIGNED, Some(number), None, None),
            api::Value::Signed(number) => (value_type::SIGNED, Some(number as u64), None, None),
            api::Value::Real(number) => (value_type::REAL, None, Some(number), None),
            api::Value::Pointer(address) => (value_type::POINTER, Some(address), None, None),
            api::Value::Enumeration(number, name) => (
                value_type::ENUMERATION,
                Some(number),
                None,
                name.map(|name| out.intern(name)),
            ),
            api::Value::Text(bytes) => (
                value_type::TEXT,
                None,
                None,
                Some(out.intern(&String::from_utf8_lossy(bytes))),
            ),
            api::Value::Bytes(bytes) => (
                value_type::BYTES,
                None,
                None,
                Some(out.intern(&hexadecimal(bytes))),
            ),
        };
        let name = out.intern(name);
        let mut row = out.row(self.parent.id.kind);
        row.set(self.parent, parent)
            .set(self.name, name)
            .set(self.value_type, value_type);
        row.set_some(self.integer, integer)
            .set_some(self.real, real)
            .set_some(self.text, text);
        row
    }

    pub fn add_field<'o>(&self, parent: u32, field: &Field, out: &'o mut Output) -> RowWriter<'o> {
        let label = field
            .text
            .as_ref()
            .filter(|_| field.value_type == value_type::ENUMERATION)
            .map(|label| label.id(out));
        let mut row = self.add(parent, field.name(), field.value(), out);
        row.set_some(self.text, label);
        row
    }

    pub fn add_fields(&self, parent: u32, fields: &[Field], out: &mut Output) {
        for field in fields {
            self.add_field(parent, field, out);
        }
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
