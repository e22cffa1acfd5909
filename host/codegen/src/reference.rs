//! The event reference: `docs/reference/events.md`.

use crate::MARK;
use crate::schema::{Role, Schema, Type};

pub fn page(schema: &Schema) -> String {
    let mut out = format!("<!-- {MARK} -->\n{}", include_str!("reference_head.md.in"));
    for kind in &schema.kinds {
        out += &format!("\n### {}\n\n{}", kind.name, kind.doc);
        if matches!(kind.role, Role::Run | Role::Lookup) {
            out += " Always delivered.";
        }
        if !kind.cupti.is_empty() {
            out += &format!(" From CUPTI's {}.", kind.cupti.join(" and "));
        }
        out += &format!(
            " In the SDKs: `{}`.\n\n| Column | Type | Meaning |\n|---|---|---|\n",
            kind.plural
        );
        for column in &kind.columns {
            let ty = match &column.ty {
                Type::Enum(name) => format!("[{name}](#enumerations)"),
                _ => column.spelling.clone(),
            };
            out += &format!(
                "| `{}` | {ty}{} | {} |\n",
                column.name,
                if column.optional { "?" } else { "" },
                column.doc
            );
        }
    }
    out += "\n## Enumerations\n\nA newer CUPTI may give values that are not listed.\n\n| Name | Meaning | Values |\n|---|---|---|\n";
    for enumeration in &schema.enums {
        let values: Vec<_> = enumeration
            .values
            .iter()
            .map(|(name, value)| format!("{value} `{name}`"))
            .collect();
        out += &format!(
            "| {} | {} | {} |\n",
            enumeration.name,
            enumeration.doc,
            values.join(", ")
        );
    }
    out
}
