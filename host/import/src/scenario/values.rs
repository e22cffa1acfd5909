//! Words as numbers, sizes, times and names of enumerations.

use bytesize::ByteSize;
use cuhost_events::enums::value_type;
use cuhost_events::{ColumnType, Enumeration};

use super::words::Word;
use super::{Checked, shown, suggest};

/// About 30 years. It keeps the sum of a few times from overflowing.
pub const MAX_TIME: u64 = 1_000_000_000_000_000_000;

/// How a duration may end. Units above an hour are left out: `2d` is more likely a name.
const TIME_ENDINGS: [&str; 4] = ["s", "m", "min", "h"];

fn integer(text: &str) -> Option<u64> {
    let text = text.replace('_', "");
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}

/// A number with a unit of size, such as `4MiB`.
pub fn size(text: &str) -> Option<u64> {
    if !starts_with_digit(text) || !text.ends_with('B') {
        return None;
    }
    let size: ByteSize = text.parse().ok()?;
    Some(size.as_u64())
}

/// A number with a unit of time, such as `2.5ms`, in nanoseconds.
pub fn duration(text: &str) -> Option<u64> {
    if !starts_with_digit(text) || !TIME_ENDINGS.iter().any(|ending| text.ends_with(ending)) {
        return None;
    }
    // The micro sign and the Greek letter look alike, and keyboards give either.
    let text = text.replace(['µ', 'μ'], "u");
    let duration = humantime::parse_duration(&text).ok()?;
    let ns = u64::try_from(duration.as_nanos()).ok()?;
    (ns <= MAX_TIME).then_some(ns)
}

/// A duration, or a count of nanoseconds. A leading `+` counts from `now`.
pub fn time(word: &Word, now: u64) -> Checked<u64> {
    let (origin, text) = match word.text.strip_prefix('+') {
        Some(offset) => (now, offset),
        None => (0, word.text.as_str()),
    };
    match duration(text).or_else(|| integer(text)) {
        Some(time) if time <= MAX_TIME => Ok(origin + time),
        _ => Err(is_not(word, "a time, such as 1.5ms or +20us")),
    }
}

/// An amount that fits in 32 bits.
pub fn number(word: &Word) -> Checked<u32> {
    let number = amount(word)?;
    u32::try_from(number).map_err(|_| format!("{number} is too large; the most is {}", u32::MAX))
}

/// A whole number, a size or a duration.
fn amount(word: &Word) -> Checked<u64> {
    let text = &word.text;
    let amount = integer(text)
        .or_else(|| size(text))
        .or_else(|| duration(text));
    amount.ok_or_else(|| is_not(word, "a whole number, such as 128, 0x80 or 4MiB"))
}

fn is_not(word: &Word, expected: &str) -> String {
    format!("{} is not {expected}", shown(&word.text))
}

/// The bits of a column of numbers, times, truth values or an enumeration.
pub fn bits(word: &Word, ty: ColumnType, now: u64) -> Checked<u64> {
    let text = &word.text;
    match ty {
        ColumnType::Bool => match text.to_lowercase().parse::<bool>() {
            Ok(truth) => Ok(truth.into()),
            Err(_) => Err(is_not(word, "true or false")),
        },
        ColumnType::I64 => match text.parse::<i64>() {
            Ok(number) => Ok(number.cast_unsigned()),
            Err(_) => Err(is_not(word, "a whole number, such as -5")),
        },
        ColumnType::F64 => match text.parse::<f64>() {
            Ok(number) => Ok(number.to_bits()),
            Err(_) => Err(is_not(word, "a number, such as 0.75")),
        },
        ColumnType::U32 => number(word).map(u64::from),
        ColumnType::Enum(name) => enumerated(word, name).map(u64::from),
        ColumnType::Timestamp => time(word, now),
        _ => amount(word),
    }
}

/// A value of an enumeration, by its name or its number.
fn enumerated(word: &Word, enumeration_name: &str) -> Checked<u32> {
    let enumeration = Enumeration::named(enumeration_name).expect("the schema is checked");
    let named = enumeration.value_of(&word.text);
    named.or_else(|| number(word).ok()).ok_or_else(|| {
        let problem = is_not(word, &format!("a {enumeration_name}"));
        let hint = suggest(&word.text, value_names(enumeration));
        format!("{problem}; {hint}")
    })
}

pub fn value_names(enumeration: &Enumeration) -> impl Iterator<Item = &'static str> {
    enumeration.values.iter().map(|&(_, name)| name)
}

/// The value of a field or parameter that is not text.
pub struct TypedNumber {
    /// A `ValueType`.
    pub ty: u32,
    pub bits: u64,
}

/// Tells a number's type from its spelling. Returns `None` for text.
pub fn typed_number(word: &Word) -> Option<TypedNumber> {
    let text = word.bare()?;
    // Rust would parse `inf` and `nan`, which are more likely names.
    if !starts_with_digit(text) && !text.starts_with(['-', '.']) {
        return None;
    }
    let typed = |ty, bits| Some(TypedNumber { ty, bits });
    if let Some(bits) = integer(text).or_else(|| size(text)) {
        let ty = if text.starts_with("0x") {
            value_type::POINTER
        } else {
            value_type::UNSIGNED
        };
        return typed(ty, bits);
    }
    if let Ok(number) = text.parse::<i64>() {
        return typed(value_type::SIGNED, number.cast_unsigned());
    }
    let real: f64 = text.parse().ok()?;
    typed(value_type::REAL, real.to_bits())
}
