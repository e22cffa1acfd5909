//! The Rust SDK's kinds and enumerations: `sdk/rust/src/generated.rs`.

use heck::{ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};

use crate::MARK;
use crate::schema::{Schema, Type, row_type};

pub fn kinds(schema: &Schema) -> String {
    let mut out = format!("// {MARK}\n\nuse crate::Text;\n\nkinds! {{\n");
    for kind in &schema.kinds {
        let row = row_type(&kind.name);
        let variant = kind.name.to_upper_camel_case();
        out += &format!(
            "    /// {}\n    {variant} {row} {variant}Columns {} {:?} {{\n",
            kind.doc, kind.plural, kind.name
        );
        for column in &kind.columns {
            let value = match &column.ty {
                Type::Bool => "bool".into(),
                Type::String => "Text<'a>".into(),
                Type::Row(kind) => format!("{}<'a>", row_type(kind)),
                Type::Enum(name) => name.clone(),
                other => other.scalar().into(),
            };
            let value = if column.optional {
                format!("Option<{value}>")
            } else {
                value
            };
            let (name, scalar, function) = (
                &column.name,
                column.ty.scalar(),
                kind.function(column).to_snake_case(),
            );
            out += &format!(
                "        /// {}\n        {name}: {value} = {function} {scalar},\n",
                column.doc
            );
        }
        out += "    }\n";
    }
    out += "}\n\nspans! {\n";
    for kind in schema.kinds.iter().filter(|kind| kind.has_span()) {
        out += &format!(
            "    {} {}\n",
            row_type(&kind.name),
            if kind.has_optional_span() {
                "optional"
            } else {
                "required"
            }
        );
    }
    out += "}\n\nenumerations! {\n";
    for enumeration in &schema.enums {
        out += &format!("    /// {}\n    {} {{\n", enumeration.doc, enumeration.name);
        for (name, value) in &enumeration.values {
            out += &format!(
                "        {} = {value} {name:?},\n",
                name.to_shouty_snake_case()
            );
        }
        out += "    }\n";
    }
    out + "}\n"
}
