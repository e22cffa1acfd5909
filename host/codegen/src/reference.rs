//! Writes `docs/reference/events.md`, the event reference.

use std::fmt::{self, Write};

use crate::MARK;
use crate::schema::{Column, Kind, Pattern, Role, Schema, Type};

const COLUMNS_HEAD: &str = "
| Column | Type | Meaning |
|---|---|---|
";

const ENUMERATIONS_HEAD: &str = "
## Enumerations

A newer CUPTI may give values that are not listed.

| Name | Meaning | Values |
|---|---|---|
";

const CALL_CATEGORIES_HEAD: &str = "
## Call categories

Each function of the driver and runtime APIs has one category. It follows from the function's name, as `api_call` and
`api_activity` give it, so it holds for any recording. [Every SDK](sdks.md) can look it up: in Rust, with
`CallCategory::of(&call.name())`. A later release may give a category to a function that is `other` now.

| Category | Meaning | Functions |
|---|---|---|
";

const BLOCKING_CALLS_HEAD: &str = "
These driver calls can hold up a GPU. `--record` collects them by default, and the SDKs list them as `BLOCKING_CALLS`:
";

pub fn write(out: &mut String, schema: &Schema) -> fmt::Result {
    writeln!(out, "<!-- {MARK} -->")?;
    out.push_str(include_str!("reference_head.md.in"));
    for kind in &schema.kinds {
        write_kind(out, kind)?;
    }
    write_enumerations(out, schema)?;
    write_calls(out, schema)
}

fn write_kind(out: &mut String, kind: &Kind) -> fmt::Result {
    write!(out, "\n### {}\n\n{}", kind.name, kind.doc)?;
    let role = match kind.role {
        Role::Event => "event",
        Role::Run => "run, so always delivered",
        Role::Child => "child",
        Role::Lookup => "lookup, so always delivered",
    };
    write!(out, " Role: {role}.")?;
    if !kind.cupti.is_empty() {
        write!(out, " From CUPTI's {}.", kind.cupti.join(" and "))?;
    }
    writeln!(out, " In the SDKs: `{}`.", kind.plural)?;

    out.push_str(COLUMNS_HEAD);
    for column in &kind.columns {
        let ty = column_type(column);
        writeln!(out, "| `{}` | {ty} | {} |", column.name, column.doc)?;
    }
    Ok(())
}

fn column_type(column: &Column) -> String {
    match &column.ty {
        Type::Enum(name) if column.optional => format!("[{name}](#enumerations)?"),
        Type::Enum(name) => format!("[{name}](#enumerations)"),
        _ => column.spelling.clone(),
    }
}

fn write_enumerations(out: &mut String, schema: &Schema) -> fmt::Result {
    out.push_str(ENUMERATIONS_HEAD);
    for enumeration in &schema.enumerations {
        let mut values = Vec::new();
        for (name, number) in &enumeration.values {
            values.push(format!("{number} `{name}`"));
        }
        let name = &enumeration.name;
        let values = values.join(", ");
        writeln!(out, "| {name} | {} | {values} |", enumeration.doc)?;
    }
    Ok(())
}

fn write_calls(out: &mut String, schema: &Schema) -> fmt::Result {
    out.push_str(CALL_CATEGORIES_HEAD);
    for category in &schema.call_categories {
        let name = &category.name;
        let functions = code_list(&category.functions);
        writeln!(out, "| `{name}` | {} | {functions} |", category.doc)?;
    }
    out.push_str(BLOCKING_CALLS_HEAD);
    writeln!(out, "{}.", code_list(&schema.blocking_calls))
}

fn code_list(patterns: &[Pattern]) -> String {
    let mut items = Vec::new();
    for pattern in patterns {
        items.push(format!("`{pattern}`"));
    }
    items.join(", ")
}
