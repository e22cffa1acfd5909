//! Writes a row as one line of text or JSON.

use std::io::Write;
use std::str::FromStr;

use cuhost_sdk::prelude::*;
use serde_json::Value;

use crate::rows::Row;

#[derive(Clone, Copy, Default)]
pub enum Format {
    #[default]
    Text,
    JsonLines,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> std::result::Result<Format, Self::Err> {
        match name {
            "text" => Ok(Format::Text),
            "jsonl" => Ok(Format::JsonLines),
            _ => Err("choose text or jsonl"),
        }
    }
}

impl Format {
    pub fn file(self) -> OutputFile {
        match self {
            Format::Text => OutputFile::new("events.txt"),
            Format::JsonLines => OutputFile::new("events.jsonl"),
        }
    }

    pub fn write_line(self, out: &mut Vec<u8>, kind: &str, row: Row) -> Result {
        match self {
            Format::Text => {
                write!(out, "{kind}")?;
                for (name, value) in &row {
                    if !is_empty(value) {
                        write!(out, " {name}={}", for_terminal(value))?;
                    }
                }
            }
            Format::JsonLines => {
                let mut object = Row::new();
                object.insert("kind".into(), kind.into());
                object.extend(row);
                serde_json::to_writer(&mut *out, &object)?;
            }
        }
        out.push(b'\n');
        Ok(())
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

/// JSON escapes only the first 32 control characters, and terminals obey others too.
fn for_terminal(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        if character.is_control() {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}
