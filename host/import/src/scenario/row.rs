//! One row as a line states it, before it joins a batch.

use std::rc::Rc;
use std::sync::LazyLock;

use cuhost_events::enums::value_type;
use cuhost_events::{ColumnId, ColumnType, Enumeration, KindId};
use rustc_hash::FxHashMap;

use super::syntax::Word;
use super::{Checked, shown, suggest, values};

/// Keys that any line takes, beside its kind's columns.
pub const COMMON_KEYS: [&str; 5] = ["at", "duration", "thread", "device", "stream"];

#[derive(Clone)]
pub enum Value {
    Null,
    Bits(u64),
    Text(String),
    /// The ranges that are open, as this thread sees them.
    Scope(Rc<OpenRange>, u32),
}

pub struct OpenRange {
    pub outer: Option<Rc<OpenRange>>,
    pub id: u64,
    pub name: String,
    pub domain: String,
    pub start: u64,
    pub process: u64,
    pub thread: u32,
}

#[derive(Clone)]
pub struct Row {
    pub kind: KindId,
    /// By column; `None` where nothing has been said yet.
    pub values: Vec<Option<Value>>,
    pub duration: Option<u64>,
    /// Fields, parameters or metric values.
    pub children: Vec<Row>,
}

impl From<u64> for Value {
    fn from(bits: u64) -> Self {
        Value::Bits(bits)
    }
}

impl From<u32> for Value {
    fn from(bits: u32) -> Self {
        Value::Bits(bits.into())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Value::Text(text.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Null, Into::into)
    }
}

impl Row {
    pub fn new(kind: KindId) -> Row {
        Row {
            kind,
            values: vec![None; kind.schema().columns.len()],
            duration: None,
            children: Vec::new(),
        }
    }

    /// A field, parameter or metric value, from `name=value`.
    pub fn child(kind: KindId, word: &Word) -> Checked<Row> {
        let name = word
            .key
            .as_deref()
            .ok_or_else(|| format!("write {} as `name=value`", shown(&word.text)))?;
        let mut row = Row::new(kind);
        row.fill("name", name);
        if let Some(column) = kind.column("value") {
            row.fill("value", values::bits(word, column.schema().ty, 0)?);
        }
        match values::typed(word) {
            (ty, None) => row.fill("value_type", ty).fill("text", &word.text[..]),
            (ty @ value_type::REAL, bits) => row.fill("value_type", ty).fill("real", bits),
            (ty, bits) => row.fill("value_type", ty).fill("integer", bits),
        };
        Ok(row)
    }

    /// Gives a column a value, if the kind has that column, of such a type, and nothing has been said of it.
    pub fn fill(&mut self, name: &str, value: impl Into<Value>) -> &mut Self {
        if let Some(column) = self.column(name) {
            let value = value.into();
            let fits = match (&value, column.schema().ty) {
                (Value::Null, _)
                | (Value::Text(_), ColumnType::String)
                | (Value::Scope(..), ColumnType::Row(_)) => true,
                (Value::Bits(_), ty) => !matches!(ty, ColumnType::String | ColumnType::Row(_)),
                _ => false,
            };
            if fits {
                self.values[column.index()].get_or_insert(value);
            }
        }
        self
    }

    pub fn column(&self, name: &str) -> Option<ColumnId> {
        static BY_NAME: LazyLock<Vec<FxHashMap<&str, ColumnId>>> = LazyLock::new(|| {
            KindId::all()
                .map(|kind| {
                    kind.columns()
                        .map(|column| (column.name(), column))
                        .collect()
                })
                .collect()
        });
        BY_NAME[self.kind.index()].get(name).copied()
    }

    pub fn has(&self, name: &str) -> bool {
        self.column(name).is_some()
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values[self.column(name)?.index()].as_ref()
    }

    pub fn is_null(&self, name: &str) -> bool {
        matches!(self.get(name), Some(Value::Null))
    }

    pub fn bits(&self, name: &str) -> Option<u64> {
        if let Value::Bits(bits) = self.get(name)? {
            Some(*bits)
        } else {
            None
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Value::Text(text) = self.get(name)? {
            Some(text)
        } else {
            None
        }
    }

    /// Takes a word with no key: a duration, a size, the name of an enumeration's value, or the row's name.
    pub fn state_bare(&mut self, word: &Word) -> Checked<()> {
        let kind = self.kind.name();
        if let Some(text) = word.bare() {
            if let Some(duration) = values::duration(text) {
                return self.state_duration(duration);
            }
            if let Some((size, column)) = values::size(text).zip(self.column("bytes")) {
                return self.state(column, size.into());
            }
            if text.replace(',', ".").parse::<f64>().is_ok()
                && text.contains(|digit: char| digit.is_ascii_digit())
            {
                let text = shown(text);
                return Err(format!(
                    "{text} needs a unit, as in 1.5ms, a column, as in grid=8, or quotes to be a name"
                ));
            }
        }
        let is_text = |column: &ColumnId| column.schema().ty == ColumnType::String;
        let is_named = |column: &ColumnId| !column.schema().optional || self.has("call");
        let name = ["name", "text", "subject", "message"]
            .iter()
            .filter_map(|name| self.column(name))
            .find(is_text);
        if let Some((column, value)) = self
            .enumerated(word)
            .filter(|_| !name.as_ref().is_some_and(is_named))
        {
            return self.state(column, value.into());
        }
        match name {
            Some(column) if self.values[column.index()].is_none() => {
                self.state(column, word.text[..].into())
            }
            Some(_) => Err(format!(
                "{} would be a second name; put a name that has spaces in quotes, and write a duration as 1.5ms",
                shown(&word.text)
            )),
            None => {
                let names = self
                    .enumerations()
                    .flat_map(|(_, enumeration)| enumeration.values)
                    .map(|value| value.1);
                let hint = suggest(&word.text, names.chain(["column=value"]));
                Err(format!(
                    "a {kind} has no name, so {} means nothing; {hint}",
                    shown(&word.text)
                ))
            }
        }
    }

    /// The columns of enumerations that are still to be stated.
    fn enumerations(&self) -> impl Iterator<Item = (ColumnId, &'static Enumeration)> {
        self.kind
            .columns()
            .filter(|column| self.values[column.index()].is_none())
            .filter_map(|column| {
                let ColumnType::Enum(name) = column.schema().ty else {
                    return None;
                };
                Some((column, Enumeration::named(name)?))
            })
    }

    fn enumerated(&self, word: &Word) -> Option<(ColumnId, u32)> {
        self.enumerations()
            .find_map(|(column, enumeration)| Some((column, enumeration.value_of(word.bare()?)?)))
    }

    pub fn state_duration(&mut self, duration: u64) -> Checked<()> {
        if !(self.has("start") && self.has("end")) {
            return Err(format!(
                "a {} has no duration; place it with `at=`, or `wait` after it",
                self.kind.name()
            ));
        }
        self.duration
            .replace(duration)
            .map_or(Ok(()), |_| Err("it has two durations; remove one".into()))
    }

    pub fn state(&mut self, column: ColumnId, value: Value) -> Checked<()> {
        let earlier = self.values[column.index()].replace(value);
        earlier.map_or(Ok(()), |_| {
            Err(format!("`{}` is given twice; remove one", column.name()))
        })
    }
}

/// The columns that `key=word` sets, each with its own word: `grid=4,2` sets `grid_x` and `grid_y`.
pub fn columns_for(kind: KindId, key: &str, word: &Word) -> Checked<Vec<(ColumnId, Word)>> {
    if let Some(column) = kind.column(key) {
        return Ok(vec![(column, word.clone())]);
    }
    let axes: Vec<ColumnId> = ["x", "y", "z"]
        .iter()
        .filter_map(|axis| kind.column(&format!("{key}_{axis}")))
        .collect();
    if axes.is_empty() {
        let keys = kind
            .schema()
            .columns
            .iter()
            .map(|column| column.name)
            .chain(COMMON_KEYS);
        return Err(format!(
            "a {} has no column {}; {}",
            kind.name(),
            shown(key),
            suggest(key, keys)
        ));
    }
    let parts: Vec<Word> = word
        .text
        .split(',')
        .map(|part| Word {
            text: part.into(),
            ..word.clone()
        })
        .collect();
    if parts.len() > axes.len() {
        return Err(format!(
            "`{key}` takes up to three numbers, as in {key}=8,4,1"
        ));
    }
    Ok(axes.into_iter().zip(parts).collect())
}
