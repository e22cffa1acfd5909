//! The batch resource: `wit/events.wit`.

use crate::MARK;
use crate::schema::{Schema, Type};

pub fn events(schema: &Schema) -> String {
    let mut out = format!("// {MARK}\n{}", include_str!("events_head.wit.in"));
    for kind in &schema.kinds {
        out += &format!("\n        // {}: {}\n\n", kind.name, kind.doc);
        for column in &kind.columns {
            let values = match &column.ty {
                Type::Enum(name) => format!(" A value of `{name}`."),
                Type::Row(kind) => format!(" A row of `{kind}`."),
                _ => String::new(),
            };
            let nulls = if column.optional { " May be null." } else { "" };
            out += &format!("        /// {}{values}{nulls}\n", column.doc);
            out += &format!(
                "        {}: func() -> list<{}>;\n",
                kind.function(column),
                element(&column.ty)
            );
        }
    }
    out + "    }\n}\n"
}

fn element(ty: &Type) -> &'static str {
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
