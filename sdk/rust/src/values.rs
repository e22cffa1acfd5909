//! One column of a batch, and how its raw numbers become what a row's accessors return.

use std::cell::OnceCell;
use std::ops::Deref;
use std::ptr::NonNull;
use std::rc::Rc;

use crate::Batch;
use crate::generated::FetchedColumns;

/// One column. It derefs to a slice, in which a null reads as 0.
pub struct Values<T> {
    values: Vec<T>,
    /// A byte for each row, which is 0 for a null. It is empty where no row is null.
    validity: Vec<u8>,
}

impl<T> Values<T> {
    pub(crate) fn new(values: Vec<T>, validity: Vec<u8>) -> Self {
        Values { values, validity }
    }
}

impl<T: Copy> Values<T> {
    /// Returns the value of a row, unless it is null.
    #[inline]
    pub fn at(&self, row: usize) -> Option<T> {
        match self.validity.get(row) {
            Some(0) => None,
            _ => Some(self.values[row]),
        }
    }

    /// Returns whether any row may be null.
    pub fn has_nulls(&self) -> bool {
        !self.validity.is_empty()
    }
}

impl<T: Copy + PartialEq> Values<T> {
    /// Sets `changed[row]` for each row that differs from the one before, and leaves the other entries as they are.
    ///
    /// Many columns keep one value for hundreds of rows, so a plugin can read them once for each such stretch.
    /// `changed` must have an entry for each row.
    pub fn mark_changes(&self, changed: &mut [bool]) {
        mark_changes(&self.values, changed);
        mark_changes(&self.validity, changed);
    }
}

fn mark_changes<T: Copy + PartialEq>(values: &[T], changed: &mut [bool]) {
    /// Comparing this many values in one turn of the loop takes a fraction of the time.
    const BLOCK: usize = 16;

    for first in (1..values.len()).step_by(BLOCK) {
        let is_as_before = |&value: &T| value == values[first - 1];
        let block = values[first..].first_chunk::<BLOCK>();
        if block.is_some_and(|block| block.iter().all(is_as_before)) {
            continue;
        }
        for row in first..values.len().min(first + BLOCK) {
            changed[row] |= values[row] != values[row - 1];
        }
    }
}

impl<T> Deref for Values<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

/// Where a column is, once it has been fetched. The batch owns it.
#[derive(Default)]
pub(crate) struct Fetched<T>(OnceCell<NonNull<Values<T>>>);

impl Batch {
    /// The column that `field` picks. Only the first use in each batch calls `fetch`.
    #[inline(always)]
    pub(crate) fn fetch_once<T: 'static>(
        &self,
        field: impl FnOnce(&FetchedColumns) -> &Fetched<T>,
        fetch: impl FnOnce() -> Values<T>,
    ) -> &Values<T> {
        let place = field(&self.columns).0.get_or_init(|| self.keep(fetch()));
        // SAFETY: Only this function fills a field of a batch, with a place that the same batch keeps.
        // Nothing that is kept moves, changes or is dropped before the batch, and the result borrows the batch.
        unsafe { place.as_ref() }
    }

    #[inline(never)]
    fn keep<T: 'static>(&self, values: Values<T>) -> NonNull<Values<T>> {
        let kept = Rc::new(values);
        let place = NonNull::from_ref(&*kept);
        self.kept_columns.borrow_mut().push(kept);
        place
    }

    /// Completes a column that has just been fetched, by asking the host which rows are null.
    pub(crate) fn with_validity<T>(
        &self,
        column: &str,
        values: Vec<T>,
        optional: bool,
    ) -> Values<T> {
        let validity = if optional {
            self.host.validity(column)
        } else {
            Vec::new()
        };
        Values::new(values, validity)
    }
}

/// A type that a row's accessor can return from a column of `Raw` numbers.
///
/// For example, a `u32` column can be read as a number, as a [`Text`](crate::Text), as an
/// enumeration, as a row of another table, or as an `Option` of any of these. With this trait, one
/// line of `kinds!` serves them all.
pub trait Read<'a, Raw: Copy>: Sized {
    /// Whether the column can hold nulls.
    const OPTIONAL: bool = false;

    /// Converts a value that is not null.
    fn from_raw(batch: &'a Batch, raw: Raw) -> Self;

    /// Reads one row of `column`.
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
        let raw = column.at(row)?;
        Self::from_raw(batch, raw)
    }
}

/// Implements [`Read`] for numbers that need no conversion.
macro_rules! read_unchanged {
    ($($number:ty),*) => {$(
        impl Read<'_, $number> for $number {
            #[inline]
            fn from_raw(_: &Batch, raw: $number) -> Self {
                raw
            }
        }
    )*};
}

read_unchanged!(u32, u64, i64, f64);

impl Read<'_, u8> for bool {
    #[inline]
    fn from_raw(_: &Batch, raw: u8) -> Self {
        raw != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_value_or_of_validity_is_marked_in_any_row() {
        const ROWS: usize = 40;
        for change in 1..ROWS {
            let is_after = Vec::from_iter((0..ROWS).map(|row| u8::from(row >= change)));
            let expected = Vec::from_iter((0..ROWS).map(|row| row == change));
            let by_value = Values::new(is_after.clone(), Vec::new());
            let by_validity = Values::new(vec![0; ROWS], is_after);
            for column in [by_value, by_validity] {
                let mut changed = vec![false; ROWS];
                column.mark_changes(&mut changed);
                assert_eq!(changed, expected);
            }
        }
    }
}
