//! The rows of one kind in one batch.

use crate::{Col, ColumnData, ColumnId, KindId, Scalar, Values};

/// Rows of one kind, by column. A column that was never written is null in every row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    kind: KindId,
    rows: usize,
    columns: Vec<Option<ColumnData>>,
}

impl Table {
    /// A table of `rows` rows, null throughout.
    pub fn new(kind: KindId, rows: usize) -> Self {
        Table {
            kind,
            rows,
            columns: vec![None; kind.schema().columns.len()],
        }
    }

    pub fn kind(&self) -> KindId {
        self.kind
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn column(&self, column: ColumnId) -> Option<&ColumnData> {
        debug_assert_eq!(column.kind, self.kind);
        self.columns[column.index()].as_ref()
    }

    /// The columns that are present.
    pub fn columns(&self) -> impl Iterator<Item = (ColumnId, &ColumnData)> {
        self.kind
            .columns()
            .zip(&self.columns)
            .filter_map(|(id, data)| Some((id, data.as_ref()?)))
    }

    pub fn columns_mut(&mut self) -> impl Iterator<Item = (ColumnId, &mut ColumnData)> {
        self.kind
            .columns()
            .zip(&mut self.columns)
            .filter_map(|(id, data)| Some((id, data.as_mut()?)))
    }

    pub fn get<T: Scalar>(&self, column: Col<T>, row: usize) -> Option<T> {
        let data = self.column(column.id)?;
        data.is_valid(row).then(|| T::view(&data.values)[row])
    }

    /// Replaces a whole column. Panics unless it has the schema's width and the table's length.
    pub fn set_column(&mut self, column: ColumnId, data: ColumnData) {
        assert_eq!(
            data.values.width(),
            column.schema().ty.width(),
            "the width of {column}"
        );
        assert_eq!(data.values.len(), self.rows, "the length of {column}");
        assert!(
            data.validity.is_empty() || data.validity.len() == self.rows,
            "the validity of {column}"
        );
        self.columns[column.index()] = Some(data);
    }

    /// Makes the other columns null throughout, and frees their memory.
    pub fn retain_columns(&mut self, keep: impl Fn(ColumnId) -> bool) {
        for (column, data) in self.kind.columns().zip(&mut self.columns) {
            if data.is_some() && !keep(column) {
                *data = None;
            }
        }
    }

    /// Adds a row, null until its columns are set.
    #[inline]
    pub fn push_row(&mut self) -> RowWriter<'_> {
        let row = self.add_rows(1);
        RowWriter { table: self, row }
    }

    /// Adds `count` rows and returns the first, to be filled through [`Table::append_to`].
    #[inline]
    pub fn add_rows(&mut self, count: usize) -> usize {
        self.rows += count;
        self.rows - count
    }

    /// A column padded with nulls up to `row`, so that the next value appended is that row's.
    #[inline]
    pub fn append_to(&mut self, column: ColumnId, row: usize) -> &mut ColumnData {
        debug_assert_eq!(column.kind, self.kind);
        let data = self.columns[column.index()]
            .get_or_insert_with(|| Values::zeros(column.schema().ty.width(), 0).into());
        data.pad(row);
        debug_assert_eq!(data.values.len(), row, "{column} was set twice");
        data
    }

    /// Gives a column valid values from `row` on.
    #[inline]
    pub fn fill<T: Scalar>(
        &mut self,
        column: Col<T>,
        row: usize,
        values: impl IntoIterator<Item = T>,
    ) -> &mut Self {
        let data = self.append_to(column.id, row);
        T::extend(&mut data.values, values);
        if !data.validity.is_empty() {
            data.validity.resize(data.values.len(), 1);
        }
        self
    }

    /// Takes the rows so far. The next batch is likely to be alike, so the columns that were used
    /// get room for as many rows again, and are not grown step by step.
    pub(crate) fn take(&mut self) -> Table {
        let mut next = Table::new(self.kind, 0);
        for (column, data) in self.columns() {
            if !data.values.is_empty() {
                let mut values = Values::zeros(data.values.width(), 0);
                values.reserve(self.rows);
                next.columns[column.index()] = Some(values.into());
            }
        }
        std::mem::replace(self, next)
    }

    /// Pads every column that was written to the table's length, and drops the others.
    pub(crate) fn seal(&mut self) {
        for slot in &mut self.columns {
            match slot {
                Some(data) if !data.values.is_empty() => data.pad(self.rows),
                _ => *slot = None,
            }
        }
    }

    /// The rows whose byte in `mask` is not 0.
    pub(crate) fn compact(&self, mask: &[u8]) -> Table {
        Table {
            kind: self.kind,
            rows: mask.iter().filter(|keep| **keep != 0).count(),
            columns: self
                .columns
                .iter()
                .map(|data| Some(data.as_ref()?.compact(mask)))
                .collect(),
        }
    }

    /// The memory that it holds. A table of one row is mostly the slots of its columns.
    pub fn byte_size(&self) -> usize {
        let mut bytes = size_of_val(self.columns.as_slice());
        for data in self.columns.iter().flatten() {
            bytes += data.values.bytes().len() + data.validity.len();
        }
        bytes
    }
}

/// Fills the newest row of a table. Set each column at most once.
pub struct RowWriter<'a> {
    table: &'a mut Table,
    row: usize,
}

impl RowWriter<'_> {
    pub fn index(&self) -> u32 {
        self.row as u32
    }

    #[inline(always)]
    pub fn set<T: Scalar>(&mut self, column: Col<T>, value: T) -> &mut Self {
        // Nearly every column has a value in every row, and then this is a plain push.
        match &mut self.table.columns[column.id.index()] {
            Some(data) if data.validity.is_empty() && T::view(&data.values).len() == self.row => {
                T::extend(&mut data.values, [value]);
                self
            }
            _ => self.set_bits(column.id, value.to_bits()),
        }
    }

    #[inline(always)]
    pub fn set_some<T: Scalar>(&mut self, column: Col<T>, value: Option<T>) -> &mut Self {
        match value {
            Some(value) => self.set(column, value),
            None => self,
        }
    }

    #[inline(never)]
    pub fn set_bits(&mut self, column: ColumnId, bits: u64) -> &mut Self {
        self.table.append_to(column, self.row).push(bits);
        self
    }
}
