//! One column's values. Whatever their type, they are coded as 64-bit integers, in wrapping arithmetic:
//! less a sibling column, less the previous row, less the minimum, and then split into byte planes.

use std::io;

use cuhost_events::{ColumnData, ColumnType, Values};

use super::block::{FOR_NOISE, FOR_PATTERNS, Packer, Unpacker};
use super::varint::{self, Input};
use super::{Parsed, require};

const HAS_NULLS: u8 = 1;
const DELTA: u8 = 2;
const PLANES_SHIFT: u8 = 4;

/// How many rows are looked at to choose a coding.
const SAMPLES: usize = 48;

pub struct ColumnWriter {
    pub packer: Packer,
    time_packer: Packer,
    residuals: Vec<u64>,
    plane: Vec<u8>,
}

/// How a column is to be coded.
#[derive(Clone, Copy)]
pub struct Coding<'a> {
    pub base: Option<&'a Values>,
    delta: bool,
}

impl<'a> Coding<'a> {
    pub fn copy_of(base: &'a Values) -> Self {
        Coding {
            base: Some(base),
            delta: false,
        }
    }

    /// The coding that leaves the fewest bits in a sample of the rows.
    pub fn choose(data: &ColumnData, sibling: Option<&'a Values>, drifts: bool) -> Self {
        let plain = Coding {
            base: None,
            delta: false,
        };
        if !drifts {
            return plain;
        }
        let with = |base| [false, true].map(|delta| Coding { base, delta });
        let candidates = with(None)
            .into_iter()
            .chain(sibling.into_iter().flat_map(|base| with(Some(base))));
        candidates
            .min_by_key(|coding| coding.cost(data))
            .unwrap_or(plain)
    }

    fn cost(&self, data: &ColumnData) -> u32 {
        let residual = |row| {
            data.values
                .bits(row)
                .wrapping_sub(self.base.map_or(0, |base| base.bits(row)))
        };
        let rows = data.values.len();
        let sample = (1..rows)
            .step_by((rows / SAMPLES) | 1)
            .filter(|&row| data.is_valid(row) && data.is_valid(row - 1));
        let mut first = None;
        let bits = |row| {
            let reference = if self.delta {
                residual(row - 1)
            } else {
                *first.get_or_insert(residual(row))
            };
            // Differences widen a small alphabet, so they have to earn their place.
            significant_bits(varint::zigzag(residual(row).wrapping_sub(reference) as i64))
                + 3 * u32::from(self.delta)
        };
        sample.map(bits).sum()
    }
}

fn significant_bits(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Calls `apply` on each slot with the value of the same row.
fn combine(slots: &mut [u64], values: &Values, apply: impl Fn(u64, u64) -> u64) {
    fn each<T: Copy + Into<u64>>(slots: &mut [u64], values: &[T], apply: impl Fn(u64, u64) -> u64) {
        slots
            .iter_mut()
            .zip(values)
            .for_each(|(slot, &value)| *slot = apply(*slot, value.into()));
    }
    match values {
        Values::W8(values) => each(slots, values, apply),
        Values::W32(values) => each(slots, values, apply),
        Values::W64(values) => each(slots, values, apply),
    }
}

/// The value of a column that holds one value in every row, as most do.
pub fn constant(data: &ColumnData) -> Option<u64> {
    let bytes = data.values.bytes();
    let width = bytes.len() / data.values.len();
    (data.validity.is_empty() && bytes[width..] == bytes[..bytes.len() - width])
        .then(|| data.values.bits(0))
}

pub fn put_constant(out: &mut Vec<u8>, value: u64) {
    out.push(0);
    varint::put_signed(out, value as i64);
}

impl ColumnWriter {
    pub fn new() -> io::Result<Self> {
        let (packer, time_packer) = (Packer::new(FOR_PATTERNS)?, Packer::new(FOR_NOISE)?);
        Ok(ColumnWriter {
            packer,
            time_packer,
            residuals: Vec::new(),
            plane: Vec::new(),
        })
    }

    pub fn put(
        &mut self,
        out: &mut Vec<u8>,
        data: &ColumnData,
        ty: ColumnType,
        coding: Coding,
    ) -> io::Result<()> {
        let residuals = &mut self.residuals;
        residuals.resize(data.values.len(), 0);
        combine(residuals, &data.values, |_, value| value);
        if let Some(base) = coding.base {
            combine(residuals, base, u64::wrapping_sub);
        }
        let has_nulls = data.validity.contains(&0);
        if has_nulls {
            let mut validity = data.validity.iter();
            residuals.retain(|_| validity.next() != Some(&0));
        }

        // The first difference is made to equal the second, so that a steady stride needs no planes.
        let origin = match residuals[..] {
            [first, second, ..] if coding.delta => {
                Some(first.wrapping_sub(second.wrapping_sub(first)))
            }
            _ => None,
        };
        if let Some(mut previous) = origin {
            residuals.iter_mut().for_each(|value| {
                *value = value.wrapping_sub(std::mem::replace(&mut previous, *value))
            });
        }
        let minimum = residuals
            .iter()
            .map(|&value| value as i64)
            .min()
            .unwrap_or(0);
        residuals
            .iter_mut()
            .for_each(|value| *value = value.wrapping_sub(minimum as u64));
        let planes =
            significant_bits(residuals.iter().fold(0, |all, value| all | value)).div_ceil(8) as u8;

        out.push(
            planes << PLANES_SHIFT
                | if has_nulls { HAS_NULLS } else { 0 }
                | origin.map_or(0, |_| DELTA),
        );
        varint::put_signed(out, minimum);
        if let Some(origin) = origin {
            varint::put_signed(out, origin as i64);
        }
        if has_nulls {
            self.plane.clear();
            self.plane
                .extend(data.validity.iter().map(|&valid| u8::from(valid != 0)));
            self.packer.put(out, &self.plane)?;
        }
        let packer = if ty == ColumnType::Timestamp {
            &mut self.time_packer
        } else {
            &mut self.packer
        };
        for plane in 0..planes {
            self.plane.clear();
            self.plane
                .extend(residuals.iter().map(|value| (value >> (8 * plane)) as u8));
            packer.put(out, &self.plane)?;
        }
        Ok(())
    }
}

/// A column before it is cut to the width of its type. Null rows hold 0.
pub struct Decoded {
    pub values: Vec<u64>,
    pub validity: Vec<u8>,
}

/// A quicker way for the commonest column: one with no nulls, differences or base, that must fit in 32 bits.
pub fn get_small(
    mut input: Input,
    unpacker: &mut Unpacker,
    rows: usize,
) -> Parsed<Option<Vec<u32>>> {
    let (flags, minimum) = (input.byte()?, input.signed()?);
    let planes = flags >> PLANES_SHIFT;
    if flags != planes << PLANES_SHIFT || planes > 3 || !(0..1 << 31).contains(&minimum) {
        return Ok(None);
    }
    let mut values = vec![minimum as u32; rows];
    for plane in 0..planes {
        for (value, &byte) in values.iter_mut().zip(unpacker.get(&mut input, rows)?) {
            *value += u32::from(byte) << (8 * plane);
        }
    }
    Ok(Some(values))
}

pub fn get(
    mut input: Input,
    unpacker: &mut Unpacker,
    rows: usize,
    base: Option<&[u64]>,
) -> Parsed<Decoded> {
    let flags = input.byte()?;
    let planes = flags >> PLANES_SHIFT;
    require(
        planes <= 8 && flags & 0xf & !(HAS_NULLS | DELTA) == 0,
        "a column has an unknown coding",
    )?;
    let minimum = input.signed()? as u64;
    let origin = (flags & DELTA != 0).then(|| input.signed()).transpose()?;
    let validity = if flags & HAS_NULLS != 0 {
        unpacker.get(&mut input, rows)?.to_vec()
    } else {
        Vec::new()
    };
    require(
        validity.iter().fold(0, |all, valid| all | valid) <= 1,
        "a validity byte is neither 0 nor 1",
    )?;
    let present = if validity.is_empty() {
        rows
    } else {
        validity.iter().map(|&valid| usize::from(valid)).sum()
    };

    let mut values = vec![minimum; present];
    for plane in 0..planes {
        for (value, &byte) in values.iter_mut().zip(unpacker.get(&mut input, present)?) {
            *value = value.wrapping_add(u64::from(byte) << (8 * plane));
        }
    }
    if let Some(origin) = origin {
        let mut sum = origin as u64;
        for value in &mut values {
            sum = sum.wrapping_add(*value);
            *value = sum;
        }
    }
    if present < rows {
        let mut dense = values.into_iter();
        values = validity
            .iter()
            .map(|&valid| {
                if valid == 0 {
                    0
                } else {
                    dense.next().unwrap_or(0)
                }
            })
            .collect();
    }
    if let Some(base) = base {
        values
            .iter_mut()
            .zip(base)
            .for_each(|(value, base)| *value = value.wrapping_add(*base));
        values
            .iter_mut()
            .zip(&validity)
            .for_each(|(value, &valid)| *value *= u64::from(valid));
    }
    Ok(Decoded { values, validity })
}
