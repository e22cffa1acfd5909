//! The Python SDK's rows and enumerations: `sdk/python/cuhost/generated.py`.

use heck::ToShoutySnakeCase;

use crate::MARK;
use crate::schema::{Column, Kind, Schema, Type, row_type};

const HEAD: &str = "# fmt: off
from __future__ import annotations

from .rows import Children, Column, Enumeration, Row, Scoped, Span, TableOf, Valued
";

const KEYWORDS: &str = "and as assert async await break class continue def del elif else except finally for from \
    global if import in is lambda nonlocal not or pass raise return try while with yield";

pub fn kinds(schema: &Schema) -> String {
    let mut out = format!("# {MARK}\n{HEAD}\n");
    for enumeration in &schema.enums {
        out += &format!(
            "\nclass {}(Enumeration):\n    {:?}\n",
            enumeration.name, enumeration.doc
        );
        for (name, value) in &enumeration.values {
            out += &format!("    {} = {value}\n", name.to_shouty_snake_case());
        }
    }
    for kind in &schema.kinds {
        out += &format!(
            "\nclass {}({}, kind={:?}):\n",
            row_type(&kind.name),
            bases(kind),
            kind.name
        );
        out += &format!("    {:?}\n    __slots__ = ()\n", kind.doc);
        for column in &kind.columns {
            let is_keyword = KEYWORDS.split(' ').any(|keyword| keyword == column.name);
            let name = format!("{}{}", column.name, if is_keyword { "_" } else { "" });
            let ty = format!(
                "{}{}",
                column.spelling,
                if column.optional { "?" } else { "" }
            );
            out += &format!(
                "    {name}: Column[{}] = Column({ty:?}, {:?})\n",
                annotation(column),
                column.doc
            );
        }
        for (name, child) in schema.children(kind) {
            out += &format!(
                "    {name}: Children[{}] = Children({:?})\n",
                row_type(&child.name),
                child.name
            );
        }
    }
    out += "\nclass Tables:\n    \"A table for each kind.\"\n";
    for kind in &schema.kinds {
        out += &format!("    {} = TableOf({})\n", kind.plural, row_type(&kind.name));
    }
    out
}

fn bases(kind: &Kind) -> String {
    let span = if kind.has_optional_span() {
        "Span[int | None]"
    } else {
        "Span[int]"
    };
    let mixins = [
        (span, kind.has_span()),
        ("Scoped", kind.has_scope()),
        ("Valued", kind.has_value()),
    ];
    let bases: Vec<_> = mixins
        .into_iter()
        .filter_map(|(name, present)| present.then_some(name))
        .collect();
    if bases.is_empty() {
        "Row".into()
    } else {
        bases.join(", ")
    }
}

fn annotation(column: &Column) -> String {
    let value = match &column.ty {
        Type::Bool => "bool".into(),
        Type::F64 => "float".into(),
        Type::String => "str".into(),
        Type::Row(kind) => row_type(kind),
        Type::Enum(name) => name.clone(),
        Type::U32 | Type::U64 | Type::I64 | Type::Timestamp | Type::Id(_) => "int".into(),
    };
    if column.optional {
        value + " | None"
    } else {
        value
    }
}
