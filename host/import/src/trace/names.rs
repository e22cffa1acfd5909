//! The text of a trace. Most of it repeats, so items hold numbers in its place.

use cuhost_join::Text;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Field, Value};

/// Longer text is cut.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// The table takes this much memory at most. Later text stays in its item, and so on disk.
const TABLE_BYTES: usize = 32 << 20;

/// What an entry of the table takes beside its two copies of the text.
const ENTRY_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Name {
    Listed(u32),
    Spelled(Box<str>),
}

#[derive(Default)]
pub struct Names {
    texts: Vec<Text>,
    numbers: FxHashMap<Box<str>, u32>,
    used_bytes: usize,
    /// How many texts were too long.
    pub cut_count: u64,
}

impl Names {
    pub fn add(&mut self, text: &str) -> Name {
        if text.len() <= MAX_TEXT_BYTES {
            return self.add_short(text);
        }
        self.cut_count += 1;
        // The checksum keeps different texts apart.
        let start = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        let checksum = crc32fast::hash(text.as_bytes());
        self.add_short(&format!("{start}…#{checksum:08x}"))
    }

    fn add_short(&mut self, text: &str) -> Name {
        if let Some(&number) = self.numbers.get(text) {
            return Name::Listed(number);
        }
        let used_bytes = self.used_bytes + 2 * text.len() + ENTRY_BYTES;
        if used_bytes > TABLE_BYTES {
            return Name::Spelled(text.into());
        }
        self.used_bytes = used_bytes;
        let number = self.texts.len() as u32;
        self.texts.push(Text::new(text));
        self.numbers.insert(text.into(), number);
        Name::Listed(number)
    }

    pub fn str<'a>(&'a self, name: &'a Name) -> &'a str {
        match name {
            Name::Listed(number) => self.texts[*number as usize].as_str(),
            Name::Spelled(text) => text,
        }
    }

    pub fn text(&self, name: &Name) -> Text {
        match name {
            Name::Listed(number) => self.texts[*number as usize].clone(),
            Name::Spelled(text) => Text::new(text.clone()),
        }
    }

    pub fn fields(&self, fields: &[Field<Name>]) -> Vec<Field<Text>> {
        let mut spelled = Vec::with_capacity(fields.len());
        for field in fields {
            let value = match &field.value {
                Value::Unsigned(number) => Value::Unsigned(*number),
                Value::Signed(number) => Value::Signed(*number),
                Value::Real(number) => Value::Real(*number),
                Value::Text(name) => Value::Text(self.text(name)),
            };
            let name = self.text(&field.name);
            spelled.push(Field { name, value });
        }
        spelled
    }
}

/// A kernel's name as a live run spells it, where `symbol` is a C++ one.
pub fn demangle(symbol: &str) -> Option<String> {
    // Without the prefix, a C name such as `f` would read as the type `float`.
    if !symbol.starts_with("_Z") || symbol.len() > MAX_TEXT_BYTES {
        return None;
    }
    let mut name = Bounded(String::new());
    let options = cpp_demangle::DemangleOptions::default();
    let symbol = cpp_demangle::Symbol::new(symbol).ok()?;
    symbol.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

/// A short symbol can stand for an enormous name, since its parts may refer to one another.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, part: &str) -> std::fmt::Result {
        if self.0.len() + part.len() > MAX_TEXT_BYTES {
            return Err(std::fmt::Error);
        }
        self.0.push_str(part);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_past_the_table_is_kept_and_long_texts_stay_apart() {
        let mut names = Names::default();
        let long = |ending: usize| format!("{}{ending}", "é".repeat(MAX_TEXT_BYTES));
        let added = Vec::from_iter((0..70).map(|ending| names.add(&long(ending))));
        assert!(matches!(added[69], Name::Spelled(_)));
        assert_ne!(names.str(&added[68]), names.str(&added[69]));
        assert_eq!(names.add(&long(0)), added[0]);
        assert_eq!(names.cut_count, 71);
    }
}
