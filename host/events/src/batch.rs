//! The unit in which events travel.

use std::sync::Arc;

use crate::{
    Col, ColumnId, Interner, KindId, Label, LabelName, Role, RowWriter, Scalar, StringId, Strings,
    Table,
};

/// About how many rows of a kind a source puts in one batch.
pub const BATCH_ROWS: usize = 2048;

/// Unordered rows of any kinds, with the scopes and strings that they name. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Batch {
    /// Later batches should hold nothing that ended before this time. It never falls.
    pub watermark: u64,
    pub strings: Strings,
    tables: Vec<Arc<Table>>,
    /// Only plugins add these, so no source or recording has any.
    labels: Vec<Arc<Label>>,
}

impl Batch {
    pub fn new(watermark: u64, strings: Strings) -> Self {
        Batch {
            watermark,
            strings,
            tables: Vec::new(),
            labels: Vec::new(),
        }
    }

    /// The tables that have rows, in the order of their kinds.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().map(Arc::as_ref)
    }

    pub fn tables_mut(&mut self) -> impl Iterator<Item = &mut Table> {
        self.tables.iter_mut().map(Arc::make_mut)
    }

    pub fn table(&self, kind: KindId) -> Option<&Table> {
        self.tables().find(|table| table.kind() == kind)
    }

    /// Whether it tells anything to a reader that has come to `watermark`.
    pub fn is_news_after(&self, watermark: u64) -> bool {
        !self.tables.is_empty() || self.watermark > watermark
    }

    pub fn rows(&self, kind: KindId) -> usize {
        self.table(kind).map_or(0, Table::rows)
    }

    /// The rows of one kind, one at a time. Hot paths read whole columns instead.
    pub fn each_row(&self, kind: KindId) -> impl Iterator<Item = Row<'_>> {
        let strings = &self.strings;
        self.table(kind).into_iter().flat_map(move |table| {
            (0..table.rows()).map(move |index| Row {
                table,
                strings,
                index,
            })
        })
    }

    /// Adds a table, in place of any of its kind and of that one's labels.
    pub fn insert(&mut self, mut table: Table) {
        self.retain(|kind| kind != table.kind());
        if table.rows() > 0 {
            table.seal();
            let place = self
                .tables
                .partition_point(|other| other.kind() < table.kind());
            self.tables.insert(place, Arc::new(table));
        }
    }

    /// Moves in all the rows of tables that are being built.
    pub fn take_rows(&mut self, tables: &mut [Table]) {
        for table in tables.iter_mut().filter(|table| table.rows() > 0) {
            self.insert(table.take());
        }
    }

    pub fn retain(&mut self, keep: impl Fn(KindId) -> bool) {
        self.tables.retain(|table| keep(table.kind()));
        self.labels.retain(|label| keep(label.name.kind));
    }

    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.labels.iter().map(Arc::as_ref)
    }

    pub fn label(&self, name: &LabelName) -> Option<&Label> {
        self.labels().find(|label| label.name == *name)
    }

    /// Where the batch has a label of that name, it stays on the rows to which this one gives no text.
    /// Panics unless the label has an entry for each row.
    pub fn add_label(&mut self, label: Label) {
        assert_eq!(label.rows.len(), self.rows(label.name.kind));
        match self.labels.iter_mut().find(|old| old.name == label.name) {
            Some(earlier) => *earlier = Arc::new(label.over(earlier)),
            None => self.labels.push(Arc::new(label)),
        }
    }

    /// The text in a string column.
    pub fn text(&self, column: Col<StringId>, row: usize) -> Option<Arc<str>> {
        self.strings
            .get(self.table(column.id.kind)?.get(column, row)?)
    }

    /// Counts rows, leaving out child tables and those that describe the run.
    pub fn events(&self) -> u64 {
        let is_event = |kind: KindId| kind.role() == Role::Event;
        self.tables()
            .filter(|table| is_event(table.kind()))
            .map(|table| table.rows() as u64)
            .sum()
    }

    pub fn byte_size(&self) -> usize {
        let local_text: usize = self.strings.local().iter().map(|text| text.len()).sum();
        let tables: usize = self.tables().map(Table::byte_size).sum();
        let labels: usize = self.labels().map(Label::byte_size).sum();
        size_of::<Batch>() + local_text + tables + labels
    }
}

/// One row of a batch.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: &'a Table,
    strings: &'a Strings,
    index: usize,
}

impl Row<'_> {
    /// The value in `column`, or `None` for a null.
    pub fn get<T: Scalar>(&self, column: Col<T>) -> Option<T> {
        self.table.get(column, self.index)
    }

    /// The value in a column of any type, widened to 64 bits.
    pub fn bits(&self, column: ColumnId) -> Option<u64> {
        self.table.column(column)?.bits(self.index)
    }

    /// The text in a string column.
    pub fn text(&self, column: Col<StringId>) -> Option<Arc<str>> {
        self.strings.get(self.get(column)?)
    }
}

/// Builds a stream of batches that share their stable strings.
#[derive(Debug)]
pub struct BatchBuilder {
    pub strings: Interner,
    tables: Vec<Table>,
    watermark: u64,
    batches_finished: u64,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        let tables = KindId::all().map(|kind| Table::new(kind, 0)).collect();
        BatchBuilder {
            strings: Interner::default(),
            tables,
            watermark: 0,
            batches_finished: 0,
        }
    }
}

impl BatchBuilder {
    /// A builder whose strings are all batch-local, so that its batches can join any stream.
    pub fn standalone() -> Self {
        BatchBuilder {
            strings: Interner::with_room(0),
            ..Self::default()
        }
    }

    #[inline]
    pub fn intern(&mut self, text: &str) -> StringId {
        self.strings.intern(text)
    }

    #[inline]
    pub fn table(&mut self, kind: KindId) -> &mut Table {
        &mut self.tables[kind.index()]
    }

    #[inline]
    pub fn row(&mut self, kind: KindId) -> RowWriter<'_> {
        self.table(kind).push_row()
    }

    #[inline]
    pub fn batches_finished(&self) -> u64 {
        self.batches_finished
    }

    /// Whether any kind has reached [`BATCH_ROWS`].
    pub fn is_full(&self) -> bool {
        self.tables.iter().any(|table| table.rows() >= BATCH_ROWS)
    }

    /// Takes the rows added so far. A watermark below the previous one is raised to it.
    pub fn finish(&mut self, watermark: u64) -> Batch {
        self.watermark = self.watermark.max(watermark);
        self.batches_finished += 1;
        let mut batch = Batch::new(self.watermark, self.strings.finish_batch());
        batch.take_rows(&mut self.tables);
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::kernel;

    #[test]
    fn unset_values_are_null_wherever_they_fall() {
        let mut builder = BatchBuilder::default();
        let starts = [None, Some(5), None, Some(0), None];
        for start in starts {
            builder
                .row(kernel::KIND)
                .set_some(kernel::START, start)
                .set(kernel::GRID_X, 2);
        }
        let batch = builder.finish(9);
        let table = batch.table(kernel::KIND).unwrap();
        assert_eq!(
            [0, 1, 2, 3, 4].map(|row| table.get(kernel::START, row)),
            starts
        );
        assert!(table.column(kernel::GRID_X.id).unwrap().validity.is_empty());
        assert_eq!(table.get(kernel::END, 1), None);
        let next = builder.finish(3);
        assert_eq!((next.watermark, next.events(), batch.events()), (9, 0, 5));
    }
}
