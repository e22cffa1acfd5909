//! Which column of a row each word of its line means.

use cuhost_events::enums::value_type;
use cuhost_events::{ColumnId, ColumnType, Enumeration, KindId};

use super::row::{Row, Value};
use super::words::Word;
use super::{Checked, shown, suggest, values};

/// Keys that any line takes, beside its kind's columns.
const COMMON_KEYS: [&str; 5] = ["at", "duration", "thread", "device", "stream"];

/// The columns that a bare name can be meant for, with the likeliest first.
const NAME_COLUMNS: [&str; 4] = ["name", "text", "subject", "message"];

impl Row {
    /// A field, parameter or metric value, from `name=value`.
    pub fn child(kind: KindId, word: &Word) -> Checked<Row> {
        let Some(name) = word.key.as_deref() else {
            return Err(format!("write {} as `name=value`", shown(&word.text)));
        };
        let mut row = Row::new(kind);
        row.fill("name", name);
        // A metric has one `value` column. A field or parameter has a column for each type.
        if let Some(column) = kind.column("value") {
            row.fill("value", values::bits(word, column.schema().ty, 0)?);
        }
        if let Some(number) = values::typed_number(word) {
            let column = if number.ty == value_type::REAL {
                "real"
            } else {
                "integer"
            };
            row.fill("value_type", number.ty);
            row.fill(column, number.bits);
        } else {
            row.fill("value_type", value_type::TEXT);
            row.fill("text", word.text.as_str());
        }
        Ok(row)
    }

    /// Gives a column the value that the line states for it.
    pub fn state(&mut self, column: ColumnId, value: Value) -> Checked<()> {
        if self.is_stated(column) {
            return Err(format!("`{}` is given twice; remove one", column.name()));
        }
        self.values[column.index()] = Some(value);
        Ok(())
    }

    pub fn state_duration(&mut self, duration: u64) -> Checked<()> {
        if !self.is_span() {
            let kind = self.kind.name();
            return Err(format!(
                "a {kind} has no duration; place it with `at=`, or `wait` after it"
            ));
        }
        if self.duration.is_some() {
            return Err("it has two durations; remove one".into());
        }
        self.duration = Some(duration);
        Ok(())
    }

    /// Takes a word with no key: a duration, a size, the name of an enumeration's value, or the
    /// row's name.
    pub fn state_keyless(&mut self, word: &Word) -> Checked<()> {
        if let Some(text) = word.bare() {
            if let Some(duration) = values::duration(text) {
                return self.state_duration(duration);
            }
            if let Some(size) = values::size(text)
                && let Some(column) = self.column("bytes")
            {
                return self.state(column, size.into());
            }
            refuse_number(text)?;
        }

        // A kernel may be called `pageable`, so where a kind is known by its name, a word is one.
        let name_column = self.name_column();
        let is_known_by_name =
            name_column.is_some_and(|column| !column.schema().optional || self.has("call"));
        if !is_known_by_name && let Some((column, value)) = self.enumerated(word) {
            return self.state(column, value.into());
        }

        let Some(column) = name_column else {
            return Err(self.meaningless(word));
        };
        if self.is_stated(column) {
            return Err(format!(
                "{} would be a second name; put a name that has spaces in quotes, \
                 and write a duration as 1.5ms",
                shown(&word.text)
            ));
        }
        self.state(column, word.text.as_str().into())
    }

    fn is_stated(&self, column: ColumnId) -> bool {
        self.values[column.index()].is_some()
    }

    fn name_column(&self) -> Option<ColumnId> {
        let mut columns = NAME_COLUMNS.iter().filter_map(|name| self.column(name));
        columns.find(|column| column.schema().ty == ColumnType::String)
    }

    /// The columns of enumerations that are still to be stated.
    fn open_enumerations(&self) -> impl Iterator<Item = (ColumnId, &'static Enumeration)> {
        let unstated = self
            .kind
            .columns()
            .filter(|&column| !self.is_stated(column));
        unstated.filter_map(|column| match column.schema().ty {
            ColumnType::Enum(name) => Some((column, Enumeration::named(name)?)),
            _ => None,
        })
    }

    /// The first such column that has a value named `word`, and that value.
    fn enumerated(&self, word: &Word) -> Option<(ColumnId, u32)> {
        let name = word.bare()?;
        for (column, enumeration) in self.open_enumerations() {
            if let Some(value) = enumeration.value_of(name) {
                return Some((column, value));
            }
        }
        None
    }

    /// The message for a word that can only be a name, in a kind that has none.
    fn meaningless(&self, word: &Word) -> String {
        let mut choices = Vec::new();
        for (_, enumeration) in self.open_enumerations() {
            choices.extend(values::value_names(enumeration));
        }
        choices.push("column=value");
        let hint = suggest(&word.text, choices);
        let kind = self.kind.name();
        format!(
            "a {kind} has no name, so {} means nothing; {hint}",
            shown(&word.text)
        )
    }
}

/// A number on its own is more likely a duration that lacks its unit than a name.
fn refuse_number(text: &str) -> Checked<()> {
    let has_digit = text.contains(|next: char| next.is_ascii_digit());
    if has_digit && text.replace(',', ".").parse::<f64>().is_ok() {
        return Err(format!(
            "{} needs a unit, as in 1.5ms, a column, as in grid=8, or quotes to be a name",
            shown(text)
        ));
    }
    Ok(())
}

/// The columns that `key=word` sets, each with its own word: `grid=4,2` sets `grid_x` and `grid_y`.
pub fn columns_for(kind: KindId, key: &str, word: &Word) -> Checked<Vec<(ColumnId, Word)>> {
    if let Some(column) = kind.column(key) {
        return Ok(vec![(column, word.clone())]);
    }
    let mut axes = Vec::new();
    for axis in ["x", "y", "z"] {
        axes.extend(kind.column(&format!("{key}_{axis}")));
    }
    if axes.is_empty() {
        let keys = kind.columns().map(ColumnId::name).chain(COMMON_KEYS);
        let hint = suggest(key, keys);
        return Err(format!(
            "a {} has no column {}; {hint}",
            kind.name(),
            shown(key)
        ));
    }

    let mut parts = Vec::new();
    for part in word.text.split(',') {
        let text = part.into();
        parts.push(Word {
            text,
            ..word.clone()
        });
    }
    if parts.len() > axes.len() {
        return Err(format!(
            "`{key}` takes up to three numbers, as in {key}=8,4,1"
        ));
    }
    Ok(axes.into_iter().zip(parts).collect())
}
