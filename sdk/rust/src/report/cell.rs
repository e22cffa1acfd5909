//! One value of a report, and the types that convert to it.

use crate::Text;

/// A value in a table, or a finding's evidence. [`cells!`](crate::cells) makes a row of them.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Cell {
    Null,
    Unsigned(u64),
    Signed(i64),
    Real(f64),
    Text(String),
}

impl Cell {
    /// Returns the value, if it is a number of any sort.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Cell::Unsigned(value) => Some(value as f64),
            Cell::Signed(value) => Some(value as f64),
            Cell::Real(value) => Some(value),
            Cell::Null | Cell::Text(_) => None,
        }
    }
}

/// Makes an array of [`Cell`]s from numbers, text and `Option`s of them.
///
/// `cells![name, calls]` expands to `[Cell::from(name), Cell::from(calls)]`.
#[macro_export]
macro_rules! cells {
    ($($value:expr),* $(,)?) => {
        [$($crate::Cell::from($value)),*]
    };
}

/// Expands each `value: T => cell;` to an `impl From<T> for Cell` with `cell` as its body.
macro_rules! cell_from {
    ($($value:ident: $ty:ty => $cell:expr;)*) => {$(
        impl From<$ty> for Cell {
            fn from($value: $ty) -> Cell {
                $cell
            }
        }
    )*};
}

cell_from! {
    value: u64 => Cell::Unsigned(value);
    value: u32 => Cell::Unsigned(value.into());
    value: usize => Cell::Unsigned(value as u64);
    value: i64 => Cell::Signed(value);
    value: i32 => Cell::Signed(value.into());
    value: String => Cell::Text(value);
    value: &String => Cell::Text(value.clone());
    value: &str => Cell::Text(value.into());
    value: Text<'_> => Cell::Text(value.to_string());
}

/// Infinity and NaN become null, so a plugin can divide without first testing for zero.
impl From<f64> for Cell {
    fn from(value: f64) -> Cell {
        if value.is_finite() {
            Cell::Real(value)
        } else {
            Cell::Null
        }
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Cell {
        match value {
            Some(value) => value.into(),
            None => Cell::Null,
        }
    }
}
