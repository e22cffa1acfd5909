//! A batch, read by rows or by columns. A column is fetched from the host when it is first read.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use crate::generated::{Fetched, Kernel, Scope};
use crate::host::Source;

/// Unordered events of the kinds that the plugin subscribed to, with a method for each kind.
pub struct Batch {
    pub(crate) source: Source,
    pub(crate) fetched: Fetched,
    texts: RefCell<BTreeMap<u32, String>>,
}

impl Batch {
    pub(crate) fn new(source: Source) -> Self {
        Batch {
            source,
            fetched: Fetched::default(),
            texts: RefCell::default(),
        }
    }

    /// Later batches should hold nothing that ended before this time. It never falls.
    pub fn watermark(&self) -> u64 {
        self.source.watermark()
    }

    /// How many rows a kind has here.
    pub fn rows(&self, kind: impl AsRef<str>) -> usize {
        self.source.rows(kind.as_ref()) as usize
    }

    /// The names of the kinds that have rows here.
    pub fn kinds(&self) -> Vec<String> {
        self.source.kinds()
    }

    /// Any column by name, such as `kernel.start`, widened to 64 bits.
    pub fn raw_values(&self, column: &str) -> Values<u64> {
        *self.with_validity(column, self.source.raw_values(column), true)
    }

    /// The text of an id from a string column.
    pub fn text(&self, id: u32) -> Text<'_> {
        Text { batch: self, id }
    }

    pub(crate) fn with_validity<T>(
        &self,
        column: &str,
        values: Vec<T>,
        optional: bool,
    ) -> Box<Values<T>> {
        let validity = if optional {
            self.source.validity(column)
        } else {
            Vec::new()
        };
        Box::new(Values { values, validity })
    }
}

/// One column. As a slice it holds 0 for a null.
pub struct Values<T> {
    values: Vec<T>,
    validity: Vec<u8>,
}

impl<T: Copy> Values<T> {
    /// The value of a row, unless it is null.
    #[inline]
    pub fn at(&self, row: usize) -> Option<T> {
        self.validity
            .get(row)
            .is_none_or(|&valid| valid != 0)
            .then(|| self.values[row])
    }

    /// Whether any row may be null.
    pub fn has_nulls(&self) -> bool {
        !self.validity.is_empty()
    }
}

impl<T> Deref for Values<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

/// Turns what a column holds into what a row's accessor returns.
pub trait Read<'a, Raw: Copy>: Sized {
    const OPTIONAL: bool = false;

    fn from_raw(batch: &'a Batch, raw: Raw) -> Self;

    #[inline]
    fn read(batch: &'a Batch, column: &Values<Raw>, row: usize) -> Self {
        Self::from_raw(batch, column[row])
    }
}

impl<'a, Raw: Copy, T: Read<'a, Raw>> Read<'a, Raw> for Option<T> {
    const OPTIONAL: bool = true;

    #[inline]
    fn from_raw(batch: &'a Batch, raw: Raw) -> Self {
        Some(T::from_raw(batch, raw))
    }

    #[inline]
    fn read(batch: &'a Batch, column: &Values<Raw>, row: usize) -> Self {
        Self::from_raw(batch, column.at(row)?)
    }
}

macro_rules! read_as_is {
    ($($ty:ty)*) => {$(
        impl Read<'_, $ty> for $ty {
            #[inline]
            fn from_raw(_: &Batch, raw: $ty) -> Self {
                raw
            }
        }
    )*};
}
read_as_is!(u32 u64 i64 f64);

impl Read<'_, u8> for bool {
    #[inline]
    fn from_raw(_: &Batch, raw: u8) -> Self {
        raw != 0
    }
}

/// The rows of one kind.
#[derive(Clone)]
pub struct Rows<'a, Row> {
    pub(crate) batch: &'a Batch,
    left: Range<u32>,
    row: PhantomData<Row>,
}

impl<'a, Row: Read<'a, u32>> Rows<'a, Row> {
    pub(crate) fn new(batch: &'a Batch, rows: usize) -> Self {
        Rows {
            batch,
            left: 0..rows as u32,
            row: PhantomData,
        }
    }

    /// The row at this position in the batch.
    pub fn get(&self, row: usize) -> Option<Row> {
        (row < self.left.end as usize).then(|| Row::from_raw(self.batch, row as u32))
    }
}

impl<'a, Row: Read<'a, u32>> Iterator for Rows<'a, Row> {
    type Item = Row;

    #[inline]
    fn next(&mut self) -> Option<Row> {
        Some(Row::from_raw(self.batch, self.left.next()?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.left.size_hint()
    }
}

impl<'a, Row: Read<'a, u32>> ExactSizeIterator for Rows<'a, Row> {}

/// A string in a batch. It derefs to `str`; to group by it quickly, use [`ByName`](crate::ByName).
#[derive(Clone, Copy)]
pub struct Text<'a> {
    batch: &'a Batch,
    id: u32,
}

impl<'a> Text<'a> {
    /// An id that names this text for the whole run. Past a stated amount of text, new strings have none.
    #[inline]
    pub fn stable_id(self) -> Option<u32> {
        (self.id < 1 << 31).then_some(self.id)
    }

    pub fn as_str(self) -> &'a str {
        let mut texts = self.batch.texts.borrow_mut();
        let text: *const str = texts
            .entry(self.id)
            .or_insert_with(|| self.batch.source.text(self.id))
            .as_str();
        // SAFETY: a string's bytes don't move with the map, and none is changed or removed while the batch lives.
        unsafe { &*text }
    }
}

impl<'a> Read<'a, u32> for Text<'a> {
    #[inline]
    fn from_raw(batch: &'a Batch, id: u32) -> Self {
        Text { batch, id }
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self.as_str(), f)
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl<'a> Scope<'a> {
    /// This range and every range around it, innermost first.
    pub fn outwards(self) -> impl Iterator<Item = Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.parent())
    }
}

impl<'a> Kernel<'a> {
    /// The range closest to the kernel: in a graph, the one in which it was captured, if any.
    pub fn innermost_range(self) -> Option<Scope<'a>> {
        self.capture_scope().or(self.scope())
    }
}

/// What a filter passes on to the plugins after it. With no call, every row passes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// Masks by kind, with one byte a row.
    pub rows: Vec<(String, Vec<u8>)>,
    pub scopes: Option<Vec<u8>>,
}

impl Selection {
    /// Keeps the rows of `kind` for which `keep` gives true, whatever their scope. Give one value a row.
    pub fn keep_rows(&mut self, kind: impl AsRef<str>, keep: impl IntoIterator<Item = bool>) {
        self.rows.push((
            kind.as_ref().into(),
            keep.into_iter().map(u8::from).collect(),
        ));
    }

    /// In every kind, keeps only what is inside a kept scope, at any depth. Give one value for each of `batch.scopes()`.
    pub fn keep_scopes(&mut self, keep: impl IntoIterator<Item = bool>) {
        self.scopes = Some(keep.into_iter().map(u8::from).collect());
    }
}
