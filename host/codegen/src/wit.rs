//! Writes `wit/events.wit`: the batch resource, with a function for each column.

use std::fmt::{self, Write};

use crate::MARK;
use crate::schema::{Column, Kind, Schema, Type};

pub fn write(out: &mut String, schema: &Schema) -> fmt::Result {
    writeln!(out, "// {MARK}")?;
    // The head ends inside the resource, which is inside the interface.
    out.push_str(include_str!("events_head.wit.in"));
    for kind in &schema.kinds {
        writeln!(out, "\n        // {}: {}\n", kind.name, kind.doc)?;
        for column in &kind.columns {
            write_function(out, kind, column)?;
        }
    }
    writeln!(out, "    }}")?;
    writeln!(out, "}}")
}

fn write_function(out: &mut String, kind: &Kind, column: &Column) -> fmt::Result {
    write!(out, "        /// {}", column.doc)?;
    match &column.ty {
        Type::Enum(name) => write!(out, " A value of `{name}`.")?,
        Type::Row(target) => write!(out, " A row of `{target}`.")?,
        _ => {}
    }
    if column.optional {
        write!(out, " May be null.")?;
    }
    writeln!(out)?;

    let function = kind.function(column);
    let element = wit_type(&column.ty);
    writeln!(out, "        {function}: func() -> list<{element}>;")
}

fn wit_type(ty: &Type) -> &'static str {
    match ty {
        Type::Bool => "flag",
        Type::I64 => "s64",
        Type::Timestamp => "timestamp",
        Type::String => "string-id",
        Type::Id(_) => "id",
        Type::Row(_) => "row-index",
        Type::U32 | Type::U64 | Type::F64 | Type::Enum(_) => ty.scalar(),
    }
}
