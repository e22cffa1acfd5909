//! Reads the rows of GPU work through whole columns, since every kernel of a run passes here.

use std::ops::Range;

use cuhost_events::kinds::kernel;
use cuhost_events::{Col, Scalar, StringId, Table};

use super::WorkColumns;
use super::timeline::{Call, Item, Sort};

/// One column. Where the table lacks it, every row is null.
pub(super) struct Cells<'a, T> {
    values: &'a [T],
    /// Empty where no row is null.
    validity: &'a [u8],
}

impl<'a, T: Scalar> Cells<'a, T> {
    pub fn of(table: &'a Table, column: Col<T>) -> Self {
        match table.column(column.id) {
            Some(data) => Cells {
                values: T::view(&data.values),
                validity: &data.validity,
            },
            None => Cells {
                values: &[],
                validity: &[],
            },
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<T> {
        let is_null = self.validity.get(row) == Some(&0);
        self.values.get(row).copied().filter(|_| !is_null)
    }
}

pub(super) struct WorkRows<'a> {
    start: Cells<'a, u64>,
    end: Cells<'a, u64>,
    launch_time: Cells<'a, u64>,
    launch_thread: Cells<'a, u32>,
    /// Only kernels have it.
    name: Option<Cells<'a, StringId>>,
}

impl<'a> WorkRows<'a> {
    pub fn of(work: &WorkColumns, table: &'a Table) -> Self {
        WorkRows {
            start: Cells::of(table, work.start),
            end: Cells::of(table, work.end),
            launch_time: Cells::of(table, work.launch_time),
            launch_thread: Cells::of(table, work.launch_thread),
            name: (work.kind == kernel::KIND).then(|| Cells::of(table, kernel::NAME)),
        }
    }

    /// Gives `None` for work with no times.
    #[inline]
    pub fn item(&self, row: usize) -> Option<Item> {
        let start = self.start.get(row)?;
        let end = self.end.get(row)?.max(start);
        let thread = self.launch_thread.get(row).unwrap_or(0);
        let call = self.launch_time.get(row).map(|time| Call { time, thread });
        let sort = match &self.name {
            Some(name) => Sort::Kernel(name.get(row).unwrap_or(0)),
            None => Sort::OtherWork,
        };
        Some(Item {
            start,
            end,
            call,
            sort,
        })
    }
}

/// Each run of neighbouring rows that have one process, so that it is looked up once for them all.
pub(super) fn runs_of_one_process(
    table: &Table,
    column: Col<u64>,
) -> Vec<(Option<u64>, Range<usize>)> {
    let ids = Cells::of(table, column);
    let mut runs = Vec::new();
    let mut start = 0;
    for end in 1..=table.rows() {
        if end == table.rows() || ids.get(end) != ids.get(start) {
            runs.push((ids.get(start), start..end));
            start = end;
        }
    }
    runs
}
