//! Words as numbers, sizes, times and names of enumerations.

use bytesize::ByteSize;
use cuhost_events::enums::value_type;
use cuhost_events::{ColumnType, Enumeration};

use super::syntax::Word;
use super::{Checked, shown, suggest};

/// About 30 years. It keeps the sum of a few times from overflowing.
pub const MAX_TIME: u64 = 1_000_000_000_000_000_000;

pub fn integer(text: &str) -> Option<u64> {
    let text = text.replace('_', "");
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
        .ok()
}

fn has_unit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit()) && text.ends_with(char::is_alphabetic)
}

/// A number with a unit of size, such as `4MiB`.
pub fn size(text: &str) -> Option<u64> {
    (has_unit(text) && text.ends_with('B'))
        .then(|| text.parse::<ByteSize>().ok())
        .flatten()
        .map(|size| size.0)
}

/// A number with a unit of time, such as `2.5ms`. Units above an hour are left out: `2d` is more likely a name.
pub fn duration(text: &str) -> Option<u64> {
    let text = text.replace(['µ', 'μ'], "u");
    let is_time = has_unit(&text)
        && ["s", "m", "min", "h"]
            .iter()
            .any(|unit| text.ends_with(unit));
    let nanoseconds = is_time
        .then(|| humantime::parse_duration(&text).ok())??
        .as_nanos();
    (nanoseconds <= MAX_TIME.into()).then_some(nanoseconds as u64)
}

/// A duration, or a count of nanoseconds. A leading `+` counts from `now`.
pub fn time(word: &Word, now: u64) -> Checked<u64> {
    let (text, origin) = word
        .text
        .strip_prefix('+')
        .map_or((&word.text[..], 0), |text| (text, now));
    let time = duration(text)
        .or_else(|| integer(text))
        .filter(|&time| time <= MAX_TIME);
    time.map(|time| origin + time).ok_or_else(|| {
        format!(
            "{} is not a time, such as 1.5ms or +20us",
            shown(&word.text)
        )
    })
}

pub fn number(word: &Word) -> Checked<u32> {
    let number = amount(word)?;
    number
        .try_into()
        .map_err(|_| format!("{number} is too large; the most is {}", u32::MAX))
}

fn amount(word: &Word) -> Checked<u64> {
    let amount = integer(&word.text)
        .or_else(|| size(&word.text))
        .or_else(|| duration(&word.text));
    amount.ok_or_else(|| {
        format!(
            "{} is not a whole number, such as 128, 0x80 or 4MiB",
            shown(&word.text)
        )
    })
}

/// The bits of a column of numbers, times, truth values or an enumeration.
pub fn bits(word: &Word, ty: ColumnType, now: u64) -> Checked<u64> {
    let text = &word.text;
    let wrong = |expected: &str| format!("{} is not {expected}", shown(text));
    match ty {
        ColumnType::Bool => text
            .to_lowercase()
            .parse()
            .map(|truth: bool| truth.into())
            .map_err(|_| wrong("true or false")),
        ColumnType::U32 => number(word).map(u64::from),
        ColumnType::I64 => text
            .parse()
            .map(i64::cast_unsigned)
            .map_err(|_| wrong("a whole number, such as -5")),
        ColumnType::F64 => text
            .parse()
            .map(f64::to_bits)
            .map_err(|_| wrong("a number, such as 0.75")),
        ColumnType::Timestamp => time(word, now),
        ColumnType::Enum(name) => {
            let values = Enumeration::named(name).map_or(&[][..], |enumeration| enumeration.values);
            let named = values
                .iter()
                .find(|(_, name)| name == text)
                .map(|(value, _)| *value);
            let hint = || {
                format!(
                    "{}; {}",
                    wrong(&format!("a {name}")),
                    suggest(text, values.iter().map(|value| value.1))
                )
            };
            named
                .or_else(|| number(word).ok())
                .map(u64::from)
                .ok_or_else(hint)
        }
        _ => amount(word),
    }
}

/// The type of a field or parameter, as it is spelled, and its bits unless it is text.
pub fn typed(word: &Word) -> (u32, Option<u64>) {
    let looks_numeric = |text: &&str| {
        text.starts_with(|first: char| first.is_ascii_digit() || "-.".contains(first))
    };
    let numeric = word.bare().filter(looks_numeric).and_then(|text| {
        let whole = if text.starts_with("0x") {
            value_type::POINTER
        } else {
            value_type::UNSIGNED
        };
        (integer(text)
            .or_else(|| size(text))
            .map(|bits| (whole, bits)))
        .or_else(|| {
            Some((
                value_type::SIGNED,
                text.parse::<i64>().ok()?.cast_unsigned(),
            ))
        })
        .or_else(|| Some((value_type::REAL, text.parse::<f64>().ok()?.to_bits())))
    });
    numeric.map_or((value_type::TEXT, None), |(ty, bits)| (ty, Some(bits)))
}
