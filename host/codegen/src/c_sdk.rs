//! The C SDK's rows and enumerations, as uses of the macros in `cuhost_rows.h`: `sdk/c/cuhost_generated.h`.

use heck::{ToShoutySnakeCase, ToSnakeCase};

use crate::MARK;
use crate::schema::{Schema, Type};

pub fn kinds(schema: &Schema) -> String {
    let mut out = format!("// {MARK}\n// clang-format off\n\n");
    for enumeration in &schema.enums {
        let prefix = enumeration.name.to_shouty_snake_case();
        let constant = |(name, value): &(String, u32)| {
            format!("CUHOST_{prefix}_{} = {value}", name.to_shouty_snake_case())
        };
        let constants: Vec<_> = enumeration.values.iter().map(constant).collect();
        let name = enumeration.name.to_snake_case();
        out += &format!(
            "/// {}\ntypedef enum {{ {} }} cuhost_{name}_e;\n",
            enumeration.doc,
            constants.join(", ")
        );
    }
    out += "\n";
    for kind in &schema.kinds {
        out += &format!("CUHOST_KIND({}) ///< {}\n", kind.name, kind.doc);
    }
    for kind in &schema.kinds {
        out += "\n";
        for column in &kind.columns {
            let (accessor, argument) = match &column.ty {
                Type::String => ("TEXT", String::new()),
                Type::Row(target) => ("LINK", format!(", {target}")),
                Type::Enum(name) => (
                    "NUMBER",
                    format!(", uint32_t, cuhost_{}_e", name.to_snake_case()),
                ),
                Type::Bool => ("NUMBER", ", uint8_t, bool".into()),
                Type::U32 => ("NUMBER", ", uint32_t, uint32_t".into()),
                Type::I64 => ("NUMBER", ", int64_t, int64_t".into()),
                Type::F64 => ("NUMBER", ", double, double".into()),
                Type::U64 | Type::Timestamp | Type::Id(_) => {
                    ("NUMBER", ", uint64_t, uint64_t".into())
                }
            };
            let nulls = if column.optional { " May be null." } else { "" };
            out += &format!(
                "CUHOST_{accessor}({}, {}{argument}) ///< {}{nulls}\n",
                kind.name, column.name, column.doc
            );
        }
        if kind.has_span() {
            out += &format!("CUHOST_SPAN({})\n", kind.name);
        }
    }
    out
}
