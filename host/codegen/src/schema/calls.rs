//! The categories of API calls, and the patterns that name their functions.

use std::fmt;

use anyhow::{Error, Result, ensure};
use serde::Deserialize;

pub struct CallCategory {
    pub name: String,
    pub doc: String,
    pub functions: Vec<Pattern>,
}

impl CallCategory {
    /// The category of every function that no pattern matches.
    pub fn other() -> Self {
        CallCategory {
            name: "other".into(),
            doc: "Any other function.".into(),
            functions: Vec::new(),
        }
    }
}

/// Names API functions. Each pattern is a glob that a subscription accepts, but only these two
/// forms are allowed, so that no SDK needs a glob library to match one.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub enum Pattern {
    /// One function.
    Name(String),
    /// Every function whose name starts with this. It is written with a `*` at its end.
    Prefix(String),
}

impl Pattern {
    pub fn matches(&self, function: &str) -> bool {
        match self {
            Pattern::Name(name) => function == name,
            Pattern::Prefix(prefix) => function.starts_with(prefix),
        }
    }

    /// Whether some name, of today's CUDA or a later one, would match both patterns.
    pub fn overlaps(&self, other: &Pattern) -> bool {
        self.matches(other.stem()) || other.matches(self.stem())
    }

    /// The shortest name that matches.
    fn stem(&self) -> &str {
        match self {
            Pattern::Name(stem) | Pattern::Prefix(stem) => stem,
        }
    }

    /// The pattern as a string literal, which is the same in each of the SDKs' languages.
    pub fn literal(&self) -> String {
        format!("\"{self}\"")
    }

    /// The patterns as string literals, with commas between them.
    pub fn literals(patterns: &[Pattern]) -> String {
        let literals: Vec<_> = patterns.iter().map(Pattern::literal).collect();
        literals.join(", ")
    }
}

impl TryFrom<String> for Pattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Pattern> {
        let pattern = match text.strip_suffix('*') {
            Some(prefix) => Pattern::Prefix(prefix.into()),
            None => Pattern::Name(text),
        };
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        ensure!(
            pattern.stem().chars().all(is_plain),
            "{pattern} must be a function's name, or the start of one followed by `*`"
        );
        Ok(pattern)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Pattern::Name(name) => write!(f, "{name}"),
            Pattern::Prefix(prefix) => write!(f, "{prefix}*"),
        }
    }
}
