//! Writes `calls.rs`, the categories of API calls, by filling the gaps of `calls.rs.in`.
//!
//! The host and the Rust SDK each get the same file. They cannot share it, since a plugin's project
//! holds a copy of the SDK alone.

use std::fmt::{self, Write};

use heck::ToUpperCamelCase;

use crate::MARK;
use crate::schema::{Pattern, Schema};

pub fn write(out: &mut String, schema: &Schema) -> fmt::Result {
    let mut blocking_calls = String::new();
    for pattern in &schema.blocking_calls {
        writeln!(blocking_calls, "    {},", pattern.literal())?;
    }

    let mut variants = String::new();
    let mut name_arms = String::new();
    let mut functions_arms = String::new();
    for category in &schema.call_categories {
        let variant = category.name.to_upper_camel_case();
        let arm = format!("            Self::{variant} =>");
        let functions = Pattern::literals(&category.functions);
        writeln!(variants, "    /// {}\n    {variant},", category.doc)?;
        writeln!(name_arms, "{arm} {:?},", category.name)?;
        writeln!(functions_arms, "{arm} &[{functions}],")?;
    }

    let text = include_str!("calls.rs.in")
        .replace("{blocking_calls}", &blocking_calls)
        .replace("{variants}", &variants)
        .replace("{arms_by_function}", &arms_by_function(schema)?)
        .replace("{name_arms}", &name_arms)
        .replace("{functions_arms}", &functions_arms);
    write!(out, "// {MARK}\n{text}")
}

/// The arms of `CallCategory::of`. Plugins call it for each row, and a `match` on literals compiles
/// to a few integer comparisons for each, where a loop over a table would call `memcmp`.
fn arms_by_function(schema: &Schema) -> Result<String, fmt::Error> {
    let mut arms = String::new();
    for category in &schema.call_categories {
        let variant = category.name.to_upper_camel_case();
        for pattern in &category.functions {
            let test = match pattern {
                Pattern::Name(name) => format!("{name:?}"),
                Pattern::Prefix(prefix) => format!("_ if function.starts_with({prefix:?})"),
            };
            writeln!(arms, "            {test} => Self::{variant},")?;
        }
    }
    Ok(arms)
}
