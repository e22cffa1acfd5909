//! One column's values.
//!
//! Whatever their type, they are coded as 64-bit integers, in wrapping arithmetic. The writer
//! subtracts a base column, then the previous row, and then the minimum. The small numbers that are
//! left are split into planes: every row's lowest byte, every row's next byte, and so on. The
//! higher planes are nearly constant, so they compress to almost nothing.

use std::io;

use cuhost_events::{ColumnData, ColumnType, Values, vectorised};

use super::block::{self, FOR_NOISE, FOR_PATTERNS, FOR_SPEED, Packer, Unpacker};
use super::coding::{Coding, significant_bits};
use super::varint::{self, Input};
use super::{Parsed, require};

/// A column's first byte, which says how the rest is coded.
#[derive(Default)]
struct Flags {
    has_nulls: bool,
    delta: bool,
    planes: u8,
}

impl Flags {
    const HAS_NULLS: u8 = 0b0001;
    const DELTA: u8 = 0b0010;
    const RESERVED: u8 = 0b1100;
    const PLANES_SHIFT: u8 = 4;

    fn to_byte(&self) -> u8 {
        let mut byte = self.planes << Self::PLANES_SHIFT;
        if self.has_nulls {
            byte |= Self::HAS_NULLS;
        }
        if self.delta {
            byte |= Self::DELTA;
        }
        byte
    }

    fn from_byte(byte: u8) -> Parsed<Flags> {
        let planes = byte >> Self::PLANES_SHIFT;
        let is_known = planes <= 8 && byte & Self::RESERVED == 0;
        require(is_known, "a column has an unknown coding")?;
        Ok(Flags {
            has_nulls: byte & Self::HAS_NULLS != 0,
            delta: byte & Self::DELTA != 0,
            planes,
        })
    }
}

/// The value of a column that holds one value in every row, as most do.
pub fn constant(data: &ColumnData) -> Option<u64> {
    let bytes = data.values.bytes();
    let width = bytes.len() / data.values.len();
    if data.validity.is_empty() && block::repeats_its_start(bytes, width) {
        Some(data.values.bits(0))
    } else {
        None
    }
}

/// A constant is a minimum with no planes.
pub fn put_constant(out: &mut Vec<u8>, value: u64) {
    out.push(Flags::default().to_byte());
    varint::put_signed(out, value as i64);
}

/// Codes columns, and keeps its buffers from one to the next.
pub struct ColumnWriter {
    packer: Packer,
    time_packer: Packer,
    residuals: Vec<u64>,
    plane: Vec<u8>,
}

impl ColumnWriter {
    pub fn new() -> io::Result<Self> {
        Self::with_levels(FOR_PATTERNS, FOR_NOISE)
    }

    pub fn quick() -> io::Result<Self> {
        Self::with_levels(FOR_SPEED, FOR_SPEED)
    }

    fn with_levels(level: i32, time_level: i32) -> io::Result<Self> {
        Ok(ColumnWriter {
            packer: Packer::new(level)?,
            time_packer: Packer::new(time_level)?,
            residuals: Vec::new(),
            plane: Vec::new(),
        })
    }

    /// The packer that suits text too. Each takes megabytes, so it is worth sharing.
    pub fn packer(&mut self) -> &mut Packer {
        &mut self.packer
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
            combine(residuals, base.values, u64::wrapping_sub);
        }
        let has_nulls = data.validity.contains(&0);
        if has_nulls {
            drop_nulls(residuals, &data.validity);
        }
        let origin = if coding.delta {
            take_differences(residuals)
        } else {
            None
        };
        let minimum = subtract_minimum(residuals);

        let flags = Flags {
            has_nulls,
            delta: origin.is_some(),
            planes: significant_bits(union_of_bits(residuals)).div_ceil(8) as u8,
        };
        out.push(flags.to_byte());
        varint::put_signed(out, minimum);
        if let Some(origin) = origin {
            varint::put_signed(out, origin as i64);
        }
        if has_nulls {
            let validity = data.validity.iter().map(|&valid| u8::from(valid != 0));
            self.plane.clear();
            self.plane.extend(validity);
            self.packer.put(out, &self.plane)?;
        }

        let packer = match ty {
            ColumnType::Timestamp => &mut self.time_packer,
            _ => &mut self.packer,
        };
        for plane in 0..flags.planes {
            let bytes = residuals.iter().map(|value| (value >> (8 * plane)) as u8);
            self.plane.clear();
            self.plane.extend(bytes);
            packer.put(out, &self.plane)?;
        }
        Ok(())
    }
}

/// Replaces each slot with `apply` of itself and the value in the same row.
fn combine(slots: &mut [u64], values: &Values, apply: impl Fn(u64, u64) -> u64) {
    fn each<T: Copy + Into<u64>>(slots: &mut [u64], values: &[T], apply: impl Fn(u64, u64) -> u64) {
        for (slot, &value) in slots.iter_mut().zip(values) {
            *slot = apply(*slot, value.into());
        }
    }
    match values {
        Values::W8(values) => each(slots, values, apply),
        Values::W32(values) => each(slots, values, apply),
        Values::W64(values) => each(slots, values, apply),
    }
}

fn drop_nulls(values: &mut Vec<u64>, validity: &[u8]) {
    let mut kept = 0;
    for (row, &valid) in validity.iter().enumerate() {
        if valid != 0 {
            values[kept] = values[row];
            kept += 1;
        }
    }
    values.truncate(kept);
}

/// Replaces each value with its difference from the one before. Returns the origin, which stands
/// before the first, or `None` where there are too few values.
fn take_differences(values: &mut [u64]) -> Option<u64> {
    let [first, second, ..] = *values else {
        return None;
    };
    // The first difference is made to equal the second, so that a steady stride needs no planes.
    let origin = first.wrapping_sub(second.wrapping_sub(first));
    let mut previous = origin;
    for value in values {
        let present = *value;
        *value = present.wrapping_sub(previous);
        previous = present;
    }
    Some(origin)
}

/// Subtracts the least value, and returns it. Differences can be negative, so values count as signed.
fn subtract_minimum(values: &mut [u64]) -> i64 {
    let signed = values.iter().map(|&value| value as i64);
    let minimum = signed.min().unwrap_or(0);
    for value in values {
        *value = value.wrapping_sub(minimum as u64);
    }
    minimum
}

/// Every bit that is set in some value. It is as wide as the maximum, and quicker to find.
pub fn union_of_bits(values: &[u64]) -> u64 {
    values.iter().fold(0, |all, value| all | value)
}

/// A column before it is cut to the width of its type. Null rows hold 0.
pub struct Decoded {
    pub values: Vec<u64>,
    pub validity: Vec<u8>,
}

/// A quicker way to read the commonest column: one with no nulls, differences or base, whose values
/// are sure to fit in 32 bits. Returns `None` for any other.
pub fn get_small(
    mut input: Input,
    unpacker: &mut Unpacker,
    rows: usize,
) -> Parsed<Option<Vec<u32>>> {
    let flags = Flags::from_byte(input.byte()?)?;
    let minimum = input.signed()?;
    let must_fit = flags.planes <= 3 && (0..1 << 31).contains(&minimum);
    if flags.has_nulls || flags.delta || !must_fit {
        return Ok(None);
    }
    let minimum = minimum as u32;
    if flags.planes == 0 {
        return Ok(Some(vec![minimum; rows]));
    }
    let residuals = unpacker.get_planes(&mut input, flags.planes.into(), rows)?;
    let values = residuals.iter().map(|residual| minimum + residual);
    Ok(Some(vectorised(|| values.collect())))
}

/// Reads any column, by undoing the writer's steps from the last to the first.
pub fn get(
    mut input: Input,
    unpacker: &mut Unpacker,
    rows: usize,
    base: Option<&[u64]>,
) -> Parsed<Decoded> {
    let flags = Flags::from_byte(input.byte()?)?;
    let minimum = input.signed()? as u64;
    let origin = if flags.delta {
        Some(input.signed()? as u64)
    } else {
        None
    };

    let mut validity = Vec::new();
    let mut valid_rows = rows;
    if flags.has_nulls {
        validity = unpacker.get(&mut input, rows)?.to_vec();
        let all_bits = validity.iter().fold(0, |all, valid| all | valid);
        require(all_bits <= 1, "a validity byte is neither 0 nor 1")?;
        valid_rows = validity.iter().map(|&valid| usize::from(valid)).sum();
    }

    let mut values = get_residuals(&mut input, unpacker, flags.planes, valid_rows, minimum)?;
    if let Some(origin) = origin {
        sum_differences(&mut values, origin);
    }
    if valid_rows < rows {
        values = restore_nulls(values, &validity);
    }
    if let Some(base) = base {
        vectorised(|| add_base(&mut values, base, &validity));
    }
    Ok(Decoded { values, validity })
}

/// Reads `planes` planes of `count` numbers, and adds `minimum` to each.
fn get_residuals(
    input: &mut Input,
    unpacker: &mut Unpacker,
    planes: u8,
    count: usize,
    minimum: u64,
) -> Parsed<Vec<u64>> {
    if planes == 0 {
        return Ok(vec![minimum; count]);
    }
    let low_halves = unpacker.get_planes(input, planes.min(4).into(), count)?;
    let widen = |&low: &u32| minimum.wrapping_add(low.into());
    let mut values = vectorised(|| Vec::from_iter(low_halves.iter().map(widen)));
    if planes > 4 {
        let high_halves = unpacker.get_planes(input, (planes - 4).into(), count)?;
        for (value, &high) in values.iter_mut().zip(high_halves) {
            *value = value.wrapping_add(u64::from(high) << 32);
        }
    }
    Ok(values)
}

fn sum_differences(values: &mut [u64], origin: u64) {
    let mut sum = origin;
    for value in values {
        sum = sum.wrapping_add(*value);
        *value = sum;
    }
}

fn restore_nulls(valid_values: Vec<u64>, validity: &[u8]) -> Vec<u64> {
    let mut valid_values = valid_values.into_iter();
    let mut values = vec![0; validity.len()];
    for (value, &valid) in values.iter_mut().zip(validity) {
        if valid != 0 {
            *value = valid_values.next().unwrap_or(0);
        }
    }
    values
}

#[inline(always)]
fn add_base(values: &mut [u64], base: &[u64], validity: &[u8]) {
    for (value, base) in values.iter_mut().zip(base) {
        *value = value.wrapping_add(*base);
    }
    // Null rows go back to 0 in a pass of their own, so that neither loop has a branch.
    for (value, &valid) in values.iter_mut().zip(validity) {
        *value *= u64::from(valid);
    }
}
