//! Reads the values in which a piece of work differs from its neighbours.

use cuhost_sdk::prelude::*;
use cuhost_sdk::{GpuWork, Values};

#[derive(Clone, Copy)]
pub struct OwnValues<'a> {
    pub start: u64,
    pub end: u64,
    pub launch_time: Option<u64>,
    pub stream: u64,
    /// Only a page needs it.
    pub stream_number: u32,
    pub correlation_id: u32,
    pub line: Option<Text<'a>>,
}

impl<'a> OwnValues<'a> {
    /// There are none for work that has no times.
    pub fn of(row: impl GpuWork<'a>, is_for_page: bool) -> Option<Self> {
        Some(OwnValues {
            start: row.start()?,
            end: row.end()?,
            launch_time: row.launch_time(),
            stream: row.stream(),
            stream_number: if is_for_page { row.stream_id() } else { 0 },
            correlation_id: row.correlation_id(),
            line: row.line(),
        })
    }
}

/// A column that may have nulls, and is quickest where it has none.
struct Nullable<'a, T> {
    /// It is empty where some row may be null.
    whole: &'a [T],
    values: &'a Values<T>,
}

impl<'a, T: Copy> Nullable<'a, T> {
    #[inline(always)]
    fn of(values: &'a Values<T>) -> Self {
        let whole: &[T] = if values.has_nulls() { &[] } else { values };
        Nullable { whole, values }
    }

    #[inline(always)]
    fn at(&self, row: usize) -> Option<T> {
        match self.whole.get(row) {
            Some(&value) => Some(value),
            None => self.values.at(row),
        }
    }
}

/// The kernels of a batch. A row's accessors would find each column anew for each kernel.
pub struct KernelColumns<'a> {
    batch: &'a Batch,
    start: Nullable<'a, u64>,
    end: Nullable<'a, u64>,
    launch_time: Nullable<'a, u64>,
    stream: &'a [u64],
    /// It is empty unless a page needs it.
    stream_number: &'a [u32],
    correlation_id: &'a [u32],
    line: Nullable<'a, u32>,
    grid: [&'a [u32]; 3],
}

impl<'a> KernelColumns<'a> {
    #[inline(always)]
    pub fn of(batch: &'a Batch, is_for_page: bool) -> Self {
        let columns = batch.kernels().columns();
        KernelColumns {
            batch,
            start: Nullable::of(columns.start()),
            end: Nullable::of(columns.end()),
            launch_time: Nullable::of(columns.launch_time()),
            stream: columns.stream(),
            stream_number: if is_for_page {
                columns.stream_id()
            } else {
                &[]
            },
            correlation_id: columns.correlation_id(),
            line: Nullable::of(columns.line()),
            grid: [columns.grid_x(), columns.grid_y(), columns.grid_z()],
        }
    }

    /// As [`OwnValues::of`].
    #[inline(always)]
    pub fn own_values(&self, row: usize) -> Option<OwnValues<'a>> {
        Some(OwnValues {
            start: self.start.at(row)?,
            end: self.end.at(row)?,
            launch_time: self.launch_time.at(row),
            stream: self.stream[row],
            stream_number: self.stream_number.get(row).copied().unwrap_or(0),
            correlation_id: self.correlation_id[row],
            line: self.line.at(row).map(|id| self.batch.text(id)),
        })
    }

    #[inline(always)]
    pub fn blocks(&self, row: usize) -> u32 {
        let [x, y, z] = self.grid;
        x[row].saturating_mul(y[row]).saturating_mul(z[row])
    }
}
