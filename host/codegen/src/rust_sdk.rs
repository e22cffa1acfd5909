//! Writes `sdk/rust/src/generated.rs`. It holds only calls to the macros of `macros.rs` beside it,
//! which explains their syntax.

use std::fmt::{self, Write};

use heck::{ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};

use crate::MARK;
use crate::schema::{Column, Kind, Schema, Span, Type, row_type};

pub fn write(out: &mut String, schema: &Schema) -> fmt::Result {
    writeln!(out, "// {MARK}\n\nuse crate::Text;")?;
    writeln!(out, "\nkinds! {{")?;
    for kind in &schema.kinds {
        write_kind(out, kind)?;
    }
    writeln!(out, "}}")?;
    write_spans(out, schema)?;
    write_enumerations(out, schema)
}

fn write_kind(out: &mut String, kind: &Kind) -> fmt::Result {
    let Kind { name, plural, .. } = kind;
    let variant = name.to_upper_camel_case();
    let row = row_type(name);
    let columns = format!("{variant}Columns");
    writeln!(out, "    /// {}", kind.doc)?;
    writeln!(out, "    {variant} {row} {columns} {plural} {name:?} {{")?;
    for column in &kind.columns {
        let name = &column.name;
        let value = value_type(column);
        let function = kind.function(column).to_snake_case();
        let scalar = column.ty.scalar();
        writeln!(out, "        /// {}", column.doc)?;
        writeln!(out, "        {name}: {value} = {function} {scalar},")?;
    }
    writeln!(out, "    }}")
}

/// The type that a row's accessor returns.
fn value_type(column: &Column) -> String {
    let value = match &column.ty {
        Type::Bool => "bool".into(),
        Type::String => "Text<'a>".into(),
        Type::Row(kind) => format!("{}<'a>", row_type(kind)),
        Type::Enum(name) => name.clone(),
        number => number.scalar().into(),
    };
    if column.optional {
        format!("Option<{value}>")
    } else {
        value
    }
}

fn write_spans(out: &mut String, schema: &Schema) -> fmt::Result {
    writeln!(out, "\nspans! {{")?;
    for kind in &schema.kinds {
        let row = row_type(&kind.name);
        match kind.span() {
            Some(Span::Required) => writeln!(out, "    {row} required")?,
            Some(Span::Optional) => writeln!(out, "    {row} optional")?,
            None => {}
        }
    }
    writeln!(out, "}}")
}

fn write_enumerations(out: &mut String, schema: &Schema) -> fmt::Result {
    writeln!(out, "\nenumerations! {{")?;
    for enumeration in &schema.enumerations {
        writeln!(out, "    /// {}", enumeration.doc)?;
        writeln!(out, "    {} {{", enumeration.name)?;
        for (name, number) in &enumeration.values {
            let constant = name.to_shouty_snake_case();
            writeln!(out, "        {constant} = {number} {name:?},")?;
        }
        writeln!(out, "    }}")?;
    }
    writeln!(out, "}}")
}
