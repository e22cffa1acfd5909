//! The types that NVTX predefines for payload entries.

use super::Value;

/// The `NVTX_PAYLOAD_ENTRY_TYPE_*` values that mean more than their number format.
pub mod type_id {
    /// An array of these is text.
    pub const CHAR: u64 = 1;
    pub const CATEGORY: u64 = 68;
    pub const COLOR: u64 = 69;
    pub const UNION_SELECTOR: u64 = 100;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Unsigned,
    Signed,
    Float,
    Half,
    BrainFloat,
    Address,
    /// Plain bytes, or a number too wide to show as one.
    Opaque,
    /// One code unit of a string.
    Character,
    /// The handle of a registered string.
    Registered,
}

/// A predefined type, as it is on 64-bit Linux.
#[derive(Clone, Copy, PartialEq)]
pub struct Scalar {
    pub format: Format,
    /// Its size in bytes, which is also its alignment.
    pub size: usize,
}

impl Scalar {
    /// Looks up an `NVTX_PAYLOAD_ENTRY_TYPE_*`. Any other id may be that of a schema.
    pub fn of(id: u64) -> Option<Scalar> {
        use Format::*;
        use type_id::*;
        let (format, size) = match id {
            // C's integer types, and those of `stdint.h`.
            CHAR | 11 => (Signed, 1),
            2 | 12 => (Unsigned, 1),
            3 | 13 => (Signed, 2),
            4 | 14 => (Unsigned, 2),
            5 | 15 => (Signed, 4),
            6 | 16 => (Unsigned, 4),
            7 | 9 | 17 => (Signed, 8),
            8 | 10 | 18 | 22 => (Unsigned, 8),
            23 => (Address, 8),
            // `wchar_t`, `char8_t`, `char16_t` and `char32_t`.
            24 => (Signed, 4),
            25 => (Unsigned, 1),
            26 => (Unsigned, 2),
            27 => (Unsigned, 4),
            // Real numbers.
            19 | 43 | 52 => (Float, 4),
            20 | 44 => (Float, 8),
            42 => (Half, 2),
            50 => (BrainFloat, 2),
            // A byte, and the 128-bit numbers.
            32 => (Opaque, 1),
            21 | 33 | 34 | 45 => (Opaque, 16),
            // NVTX's own numbers, and the ids of scopes, processes and threads.
            CATEGORY | COLOR | UNION_SELECTOR | 71 | 73 => (Unsigned, 4),
            70 | 72 | 74 => (Unsigned, 8),
            // Strings: plain, UTF-8, UTF-16, UTF-32 and registered.
            75 | 76 => (Character, 1),
            77 => (Character, 2),
            78 => (Character, 4),
            80 => (Registered, 8),
            _ => return None,
        };
        Some(Scalar { format, size })
    }

    /// Reads a value from the start of `bytes`, where they are long enough.
    pub fn read(self, bytes: &[u8]) -> Option<Value<'_>> {
        let bytes = bytes.get(..self.size)?;
        let bits = integer(bytes);
        let value = match self.format {
            Format::Unsigned | Format::Character => Value::Unsigned(bits),
            Format::Signed => {
                let unused_bits = 64 - 8 * self.size;
                Value::Signed((bits << unused_bits) as i64 >> unused_bits)
            }
            Format::Float if self.size == 8 => Value::Real(f64::from_bits(bits)),
            Format::Float => Value::Real(f32::from_bits(bits as u32).into()),
            Format::BrainFloat => Value::Real(f32::from_bits((bits as u32) << 16).into()),
            Format::Half => Value::Real(half(bits)),
            Format::Address => Value::Pointer(bits),
            Format::Registered => Value::Registered(bits),
            Format::Opaque => Value::Bytes(bytes),
        };
        Some(value)
    }
}

/// Reads a little-endian integer from up to eight bytes.
pub fn integer(bytes: &[u8]) -> u64 {
    let mut value = 0;
    for &byte in bytes.iter().take(8).rev() {
        value = value << 8 | u64::from(byte);
    }
    value
}

/// Converts an IEEE 754 half-precision number.
fn half(bits: u64) -> f64 {
    let is_negative = bits >> 15 == 1;
    let exponent = (bits >> 10 & 31) as i32;
    let fraction = (bits & 1023) as f64 / 1024.0;
    let magnitude = match exponent {
        0 => fraction * 2f64.powi(-14),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1.0 + fraction) * 2f64.powi(exponent - 15),
    };
    if is_negative { -magnitude } else { magnitude }
}
