//! Writes `sdk/c/cuhost_generated.h`: the enumerations, the call categories, and for each kind and
//! column one use of a macro from `cuhost_rows.h`, which expands to its accessors.

use std::fmt::{self, Write};

use heck::{ToShoutySnakeCase, ToSnakeCase};

use crate::schema::{CallCategory, Column, Enumeration, Kind, Pattern, Schema, Type};
use crate::{BLOCKING_CALLS_DOC, MARK};

pub fn write(out: &mut String, schema: &Schema) -> fmt::Result {
    writeln!(out, "// {MARK}\n// clang-format off\n")?;
    for enumeration in &schema.enumerations {
        write_enumeration(out, enumeration)?;
    }

    // A column can link to any kind, so all row types come before the first accessor.
    writeln!(out)?;
    for kind in &schema.kinds {
        writeln!(out, "CUHOST_KIND({}) ///< {}", kind.name, kind.doc)?;
    }
    for kind in &schema.kinds {
        writeln!(out)?;
        for column in &kind.columns {
            write_column(out, kind, column)?;
        }
        if kind.span().is_some() {
            writeln!(out, "CUHOST_SPAN({})", kind.name)?;
        }
    }
    write_calls(out, schema)
}

fn enumeration_type(name: &str) -> String {
    format!("cuhost_{}_e", name.to_snake_case())
}

fn write_enumeration(out: &mut String, enumeration: &Enumeration) -> fmt::Result {
    let prefix = enumeration.name.to_shouty_snake_case();
    let mut constants = Vec::new();
    for (name, number) in &enumeration.values {
        let name = name.to_shouty_snake_case();
        constants.push(format!("CUHOST_{prefix}_{name} = {number}"));
    }
    let ty = enumeration_type(&enumeration.name);
    writeln!(out, "/// {}", enumeration.doc)?;
    writeln!(out, "typedef enum {{ {} }} {ty};", constants.join(", "))
}

fn write_column(out: &mut String, kind: &Kind, column: &Column) -> fmt::Result {
    let names = format!("{}, {}", kind.name, column.name);
    let number = |stored: &str, read: &str| format!("CUHOST_NUMBER({names}, {stored}, {read})");
    let accessors = match &column.ty {
        Type::String => format!("CUHOST_TEXT({names})"),
        Type::Row(target) => format!("CUHOST_LINK({names}, {target})"),
        Type::Enum(name) => number("uint32_t", &enumeration_type(name)),
        Type::Bool => number("uint8_t", "bool"),
        Type::U32 => number("uint32_t", "uint32_t"),
        Type::I64 => number("int64_t", "int64_t"),
        Type::F64 => number("double", "double"),
        Type::U64 | Type::Timestamp | Type::Id(_) => number("uint64_t", "uint64_t"),
    };
    write!(out, "{accessors} ///< {}", column.doc)?;
    if column.optional {
        write!(out, " May be null.")?;
    }
    writeln!(out)
}

fn category_constant(category: &CallCategory) -> String {
    let name = category.name.to_shouty_snake_case();
    format!("CUHOST_CALL_CATEGORY_{name}")
}

fn write_calls(out: &mut String, schema: &Schema) -> fmt::Result {
    writeln!(out, "\n/// What an API function does.\ntypedef enum {{")?;
    for category in &schema.call_categories {
        let constant = category_constant(category);
        writeln!(out, "  {constant}, ///< {}", category.doc)?;
    }
    writeln!(out, "}} cuhost_call_category_e;")?;

    out.push_str("\n/// The name and functions of each category, by its number.\n");
    out.push_str("static const cuhost_call_category CUHOST_CALL_CATEGORIES[] = {\n");
    for category in &schema.call_categories {
        // C has no empty array.
        let functions = if category.functions.is_empty() {
            "NULL".into()
        } else {
            let literals = Pattern::literals(&category.functions);
            format!("(const char *const[]){{{literals}}}")
        };
        let count = category.functions.len();
        writeln!(out, "  {{{:?}, {functions}, {count}}},", category.name)?;
    }
    writeln!(out, "}};")?;

    let blocking = Pattern::literals(&schema.blocking_calls);
    let count = schema.blocking_calls.len();
    writeln!(out, "\n/// {BLOCKING_CALLS_DOC}")?;
    write!(out, "static const char *const CUHOST_BLOCKING_CALLS[] = ")?;
    writeln!(out, "{{{blocking}}};")?;
    writeln!(out, "enum {{ CUHOST_BLOCKING_CALL_COUNT = {count} }};")
}
