//! The JavaScript SDK's types, and the schema that it builds rows from: `sdk/js/generated.ts`.

use heck::ToLowerCamelCase;

use crate::MARK;
use crate::schema::{Column, Kind, Schema, Type, row_type};

pub fn kinds(schema: &Schema) -> String {
    let mut out = format!(
        "// {MARK}\n\nimport type {{ Row, Scoped, Span, Table, Valued }} from \"./rows.ts\";\n\n"
    );
    for enumeration in &schema.enums {
        let names = list(
            enumeration
                .values
                .iter()
                .map(|(name, _)| format!("{name:?}")),
            " | ",
        );
        out += &format!(
            "{}export type {} = {names} | `${{number}}`;\n",
            comment(&enumeration.doc),
            enumeration.name
        );
    }
    for kind in &schema.kinds {
        out += &format!(
            "\n{}export interface {} extends {} {{\n",
            comment(&kind.doc),
            row_type(&kind.name),
            bases(kind)
        );
        for column in &kind.columns {
            let name = column.name.to_lower_camel_case();
            out += &format!(
                "  {}readonly {name}: {};\n",
                comment(&column.doc),
                annotation(column)
            );
        }
        for (name, child) in schema.children(kind) {
            out += &format!("  readonly {name}: readonly {}[];\n", row_type(&child.name));
        }
        out += "}\n";
    }
    out += "\n/** A table for each kind. */\nexport interface Tables {\n";
    for kind in &schema.kinds {
        out += &format!(
            "  readonly {}: Table<{}>;\n",
            kind.plural.to_lower_camel_case(),
            row_type(&kind.name)
        );
    }
    out += "}\n\nexport const KINDS = {\n";
    for kind in &schema.kinds {
        let spell = |c: &Column| {
            format!(
                "{}: \"{}{}\"",
                c.name,
                c.spelling,
                if c.optional { "?" } else { "" }
            )
        };
        let columns = list(kind.columns.iter().map(spell), ", ");
        let children = list(
            schema
                .children(kind)
                .map(|(name, child)| format!("{name}: {:?}", child.name)),
            ", ",
        );
        let (name, plural) = (&kind.name, kind.plural.to_lower_camel_case());
        out += &format!(
            "  {name}: {{ plural: {plural:?}, children: {{{children}}}, columns: {{ {columns} }} }},\n"
        );
    }
    out += "};\n\nexport const ENUMERATIONS: Record<string, Record<number, string>> = {\n";
    for enumeration in &schema.enums {
        let values = list(
            enumeration
                .values
                .iter()
                .map(|(name, value)| format!("{value}: {name:?}")),
            ", ",
        );
        out += &format!("  {}: {{ {values} }},\n", enumeration.name);
    }
    out + "};\n"
}

fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

fn comment(doc: &str) -> String {
    format!("/** {} */ ", doc.replace("*/", "* /"))
}

fn bases(kind: &Kind) -> String {
    let span = if kind.has_optional_span() {
        "Span<number | null>"
    } else {
        "Span<number>"
    };
    let bases = [
        ("Row", true),
        (span, kind.has_span()),
        ("Scoped", kind.has_scope()),
        ("Valued", kind.has_value()),
    ];
    list(
        bases
            .into_iter()
            .filter_map(|(name, present)| present.then_some(name))
            .map(String::from),
        ", ",
    )
}

fn annotation(column: &Column) -> String {
    let value = match &column.ty {
        Type::Bool => "boolean".into(),
        Type::Id(_) => "bigint".into(),
        Type::String => "string".into(),
        Type::Row(kind) => row_type(kind),
        Type::Enum(name) => name.clone(),
        Type::U32 | Type::U64 | Type::I64 | Type::F64 | Type::Timestamp => "number".into(),
    };
    if column.optional {
        value + " | null"
    } else {
        value
    }
}
