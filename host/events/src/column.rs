//! The values of one column.

use bytemuck::Pod;

use crate::Width;

/// A column's values. Signed and floating-point ones are held as their bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Values {
    W8(Vec<u8>),
    W32(Vec<u32>),
    W64(Vec<u64>),
}

macro_rules! with_vec {
    ($values:expr, $vec:ident => $body:expr) => {
        match $values {
            Values::W8($vec) => $body,
            Values::W32($vec) => $body,
            Values::W64($vec) => $body,
        }
    };
}

/// A type that a column can hold.
pub trait Scalar: Pod {
    fn to_bits(self) -> u64;
    /// Views `values` as this type. Panics if they have another width.
    fn view(values: &Values) -> &[Self];
    /// Appends to `values`. Panics if they have another width.
    fn extend(values: &mut Values, more: impl IntoIterator<Item = Self>);
}

macro_rules! scalar {
    ($($ty:ty: $width:ident, $bits:ty;)*) => {$(
        impl Scalar for $ty {
            #[inline]
            fn to_bits(self) -> u64 {
                bytemuck::cast::<$ty, $bits>(self).into()
            }

            #[inline(always)]
            fn view(values: &Values) -> &[Self] {
                match values {
                    Values::$width(vec) => bytemuck::cast_slice(vec),
                    _ => another_width(stringify!($ty)),
                }
            }

            #[inline(always)]
            fn extend(values: &mut Values, more: impl IntoIterator<Item = Self>) {
                match values {
                    Values::$width(vec) => vec.extend(more.into_iter().map(bytemuck::cast::<$ty, $bits>)),
                    _ => another_width(stringify!($ty)),
                }
            }
        }
    )*};
}

#[cold]
fn another_width(ty: &str) -> ! {
    panic!("a column of {ty} has another width")
}

scalar! {
    u8: W8, u8;
    u32: W32, u32;
    u64: W64, u64;
    i64: W64, u64;
    f64: W64, u64;
}

impl Values {
    pub fn zeros(width: Width, len: usize) -> Self {
        match width {
            Width::W8 => Self::W8(vec![0; len]),
            Width::W32 => Self::W32(vec![0; len]),
            Width::W64 => Self::W64(vec![0; len]),
        }
    }

    pub fn width(&self) -> Width {
        match self {
            Self::W8(_) => Width::W8,
            Self::W32(_) => Width::W32,
            Self::W64(_) => Width::W64,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        with_vec!(self, vec => vec.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> &[u8] {
        with_vec!(self, vec => bytemuck::cast_slice(vec))
    }

    /// The value of `row`, widened.
    #[inline]
    pub fn bits(&self, row: usize) -> u64 {
        with_vec!(self, vec => Scalar::to_bits(vec[row]))
    }

    /// Appends `bits`, cut to the column's width.
    #[inline]
    pub fn push(&mut self, bits: u64) {
        with_vec!(self, vec => vec.push(bits as _));
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        with_vec!(self, vec => vec.reserve_exact(more));
    }

    fn resize(&mut self, len: usize) {
        with_vec!(self, vec => vec.resize(len, 0));
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnData {
    /// One value a row. A null row holds 0.
    pub values: Values,
    /// 1 for a valid row and 0 for a null one; empty when all are valid.
    pub validity: Vec<u8>,
}

impl From<Values> for ColumnData {
    fn from(values: Values) -> Self {
        ColumnData {
            values,
            validity: Vec::new(),
        }
    }
}

impl ColumnData {
    #[inline]
    pub fn is_valid(&self, row: usize) -> bool {
        self.validity.get(row).is_none_or(|&valid| valid != 0)
    }

    #[inline]
    pub fn bits(&self, row: usize) -> Option<u64> {
        self.is_valid(row).then(|| self.values.bits(row))
    }

    /// Appends a valid value.
    #[inline]
    pub fn push(&mut self, bits: u64) {
        self.values.push(bits);
        if !self.validity.is_empty() {
            self.validity.push(1);
        }
    }

    /// Appends nulls up to `rows`.
    #[inline]
    pub fn pad(&mut self, rows: usize) {
        if self.values.len() < rows {
            self.validity.resize(self.values.len(), 1);
            self.validity.resize(rows, 0);
            self.values.resize(rows);
        }
    }

    /// The rows whose byte in `mask` is not 0.
    pub(crate) fn compact(&self, mask: &[u8]) -> ColumnData {
        fn kept<T: Copy>(values: &[T], mask: &[u8]) -> Vec<T> {
            values
                .iter()
                .zip(mask)
                .filter(|(_, keep)| **keep != 0)
                .map(|(value, _)| *value)
                .collect()
        }
        let values = match &self.values {
            Values::W8(vec) => Values::W8(kept(vec, mask)),
            Values::W32(vec) => Values::W32(kept(vec, mask)),
            Values::W64(vec) => Values::W64(kept(vec, mask)),
        };
        ColumnData {
            values,
            validity: kept(&self.validity, mask),
        }
    }
}
