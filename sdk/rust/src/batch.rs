//! A batch and its rows.
//!
//! A row is only a batch and a position in it. Its accessors, which [`macros`](crate::macros) adds,
//! index a column that is fetched from the host when it is first read. A plugin therefore pays for
//! no column that it does not read.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::iter;
use std::marker::PhantomData;
use std::ops::Range;
use std::rc::Rc;

use crate::generated::{FetchedColumns, Kernel, Scope};
use crate::host::HostBatch;
use crate::values::Read;
use crate::{Text, Values};

/// Unordered events of the kinds that the plugin subscribed to, with a method for each kind.
pub struct Batch {
    pub(crate) host: HostBatch,
    pub(crate) columns: FetchedColumns,
    /// What `columns` points at, so nothing must ever be removed.
    pub(crate) kept_columns: RefCell<Vec<Rc<dyn Any>>>,
    /// The strings that have been fetched, by id. [`Batch::fetch_text`] lends them out for as long
    /// as the batch lives, so an entry must never be changed or removed.
    texts: RefCell<BTreeMap<u32, String>>,
}

impl Batch {
    pub(crate) fn new(host: HostBatch) -> Self {
        Batch {
            host,
            columns: FetchedColumns::default(),
            kept_columns: RefCell::default(),
            texts: RefCell::default(),
        }
    }

    /// Later batches should hold nothing that ended before this time. It never falls.
    pub fn watermark(&self) -> u64 {
        self.host.watermark()
    }

    /// Returns the wall clock at timestamp 0, in nanoseconds since 1970. A scenario has none.
    pub fn start_unix_ns(&self) -> Option<u64> {
        Some(self.host.start_unix_ns()).filter(|&ns| ns != 0)
    }

    /// Returns how many rows a kind has in this batch. Like every way to read a kind, this is
    /// [a mistake](crate::Manifest::strict) without a subscription.
    pub fn rows(&self, kind: impl AsRef<str>) -> usize {
        self.host.rows(kind.as_ref()) as usize
    }

    /// Returns whether the plugin may read a kind, for code that several plugins share.
    pub fn is_subscribed(&self, kind: impl AsRef<str>) -> bool {
        crate::host::is_subscribed(kind.as_ref())
    }

    /// Returns the names of the kinds that have rows in this batch.
    pub fn kinds(&self) -> Vec<String> {
        self.host.kinds()
    }

    /// Returns any column by its name, such as `kernel.start`, widened to 64 bits.
    pub fn raw_values(&self, column: &str) -> Values<u64> {
        Values::new(self.host.raw_values(column), self.host.validity(column))
    }

    /// Returns the text of an id from a string column.
    #[inline]
    pub fn text(&self, id: u32) -> Text<'_> {
        Text::new(self, id)
    }

    /// Asks the host for a string, unless this batch has done so already.
    pub(crate) fn fetch_text(&self, id: u32) -> &str {
        let mut texts = self.texts.borrow_mut();
        let text = texts.entry(id).or_insert_with(|| self.host.text(id));
        let text: *const str = text.as_str();
        // SAFETY: A `String` keeps its bytes on the heap, where they stay when the map moves its
        // entries. No entry is changed or removed until the batch is dropped, and the result
        // borrows the batch.
        unsafe { &*text }
    }
}

/// An iterator over the rows of one kind.
#[derive(Clone)]
pub struct Rows<'a, Row> {
    pub(crate) batch: &'a Batch,
    /// The positions that are yet to be visited. Its end is the number of rows.
    remaining: Range<u32>,
    row: PhantomData<Row>,
}

impl<'a, Row: Read<'a, u32>> Rows<'a, Row> {
    pub(crate) fn new(batch: &'a Batch, count: usize) -> Self {
        Rows {
            batch,
            remaining: 0..count as u32,
            row: PhantomData,
        }
    }

    /// Returns the row at this position in the batch, however far the iterator has come.
    pub fn get(&self, row: usize) -> Option<Row> {
        if row < self.remaining.end as usize {
            Some(Row::from_raw(self.batch, row as u32))
        } else {
            None
        }
    }
}

impl<'a, Row: Read<'a, u32>> Iterator for Rows<'a, Row> {
    type Item = Row;

    #[inline]
    fn next(&mut self) -> Option<Row> {
        let row = self.remaining.next()?;
        Some(Row::from_raw(self.batch, row))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.remaining.size_hint()
    }
}

impl<'a, Row: Read<'a, u32>> ExactSizeIterator for Rows<'a, Row> {}

impl<'a> Scope<'a> {
    /// Returns this range and every range around it, innermost first.
    pub fn outwards(self) -> impl Iterator<Item = Scope<'a>> {
        iter::successors(Some(self), |scope| scope.parent())
    }
}

impl<'a> Kernel<'a> {
    /// Returns the range closest to the kernel. For a kernel of a graph, that is the range in which
    /// it was captured, if there was one, and otherwise the range around the graph's launch.
    pub fn innermost_range(self) -> Option<Scope<'a>> {
        self.capture_scope().or(self.scope())
    }
}
