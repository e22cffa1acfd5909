//! One entry of `traceEvents`. Its values stay text until they are needed, so a number keeps every digit.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::trace::{Field, Name, Names, Value};

/// An event has this many arguments at most. Further ones are left out.
const MAX_ARGS: usize = 256;

/// Arguments that only number the profiler's own records.
const BOOKKEEPING: [&str; 7] = [
    "External id",
    "external id",
    "Ev Idx",
    "Record function id",
    "Device",
    "Trace name",
    "Trace iteration",
];

#[derive(Deserialize)]
pub struct TraceEvent<'a> {
    #[serde(borrow, default)]
    pub ph: Cow<'a, str>,
    #[serde(borrow, default)]
    pub cat: Cow<'a, str>,
    #[serde(borrow, default)]
    pub name: Cow<'a, str>,
    #[serde(borrow)]
    pid: Option<&'a RawValue>,
    #[serde(borrow)]
    tid: Option<&'a RawValue>,
    #[serde(borrow)]
    ts: Option<&'a RawValue>,
    #[serde(borrow)]
    dur: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub args: Args<'a>,
}

impl TraceEvent<'_> {
    pub fn pid(&self) -> Option<u32> {
        id_in(self.pid?)
    }

    pub fn tid(&self) -> u32 {
        self.tid.and_then(id_in).unwrap_or(0)
    }

    pub fn start(&self) -> Option<i64> {
        nanoseconds(self.ts?.get())
    }

    pub fn duration(&self) -> Option<i64> {
        nanoseconds(self.dur?.get())
    }
}

/// Reads `7`, `"7"` or `"stream 7"`. Some threads have the low half of a pointer, with a sign.
fn id_in(value: &RawValue) -> Option<u32> {
    let text = unquoted(value.get());
    let number: i128 = text.strip_prefix("stream ").unwrap_or(text).parse().ok()?;
    Some(number as u32)
}

/// Some releases write numbers as strings.
fn unquoted(json: &str) -> &str {
    let inside = json
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    inside.unwrap_or(json)
}

/// Reads microseconds exactly. An `f64` has too few digits for the nanoseconds of a time since 1970.
pub fn nanoseconds(microseconds: &str) -> Option<i64> {
    let text = unquoted(microseconds);
    let whole_bytes = text.bytes().position(|byte| byte == b'.');
    let (whole, fraction) = whole_bytes.map_or((text, ""), |end| (&text[..end], &text[end + 1..]));
    let is_decimal = fraction.bytes().all(|byte| byte.is_ascii_digit());
    let (Ok(whole_us), true) = (whole.parse::<i64>(), is_decimal) else {
        // With an exponent, the number has been through an `f64` already.
        let number: f64 = text.parse().ok()?;
        return Some((number * 1000.0).round() as i64);
    };
    let mut tenths_of_ns = 0;
    for place in 0..4 {
        let digit = fraction.as_bytes().get(place).unwrap_or(&b'0');
        tenths_of_ns = tenths_of_ns * 10 + i64::from(digit - b'0');
    }
    let sign = if whole.starts_with('-') { -1 } else { 1 };
    let whole_ns = whole_us.checked_mul(1000)?;
    whole_ns.checked_add(sign * ((tenths_of_ns + 5) / 10))
}

/// The members of a JSON object, in order.
#[derive(Default)]
pub struct Args<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Args<'a> {
    pub fn get(&self, key: &str) -> Option<&'a str> {
        let found = self.0.iter().find(|(name, _)| name == key);
        found.map(|(_, value)| value.get())
    }

    pub fn number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        unquoted(self.get(key)?).parse().ok()
    }

    pub fn text(&self, key: &str) -> Option<Cow<'a, str>> {
        string_in(self.get(key)?)
    }

    /// Reads `[4, 1, 1]`.
    pub fn triple(&self, key: &str) -> Option<[u32; 3]> {
        serde_json::from_str(self.get(key)?).ok()
    }

    /// The members for which `keep` holds, under their own names.
    pub fn fields(&self, names: &mut Names, keep: impl Fn(&str) -> bool) -> Vec<Field<Name>> {
        let mut fields = Vec::new();
        for (key, value) in &self.0 {
            if value.get() != "null" && !BOOKKEEPING.contains(&key.as_ref()) && keep(key) {
                fields.push(Field {
                    name: names.add(key),
                    value: value_of(value.get(), names),
                });
            }
        }
        fields
    }
}

/// A list or an object becomes text, without the white space that some files have in it.
fn value_of(json: &str, names: &mut Names) -> Value<Name> {
    if let Some(text) = string_in(json) {
        Value::Text(names.add(&text))
    } else if json.starts_with(['[', '{']) {
        Value::Text(names.add(&compact(json)))
    } else if let Ok(number) = json.parse() {
        Value::Unsigned(number)
    } else if let Ok(number) = json.parse() {
        Value::Signed(number)
    } else if let Ok(number) = json.parse() {
        Value::Real(number)
    } else {
        Value::Unsigned(u64::from(json == "true"))
    }
}

fn string_in(json: &str) -> Option<Cow<'_, str>> {
    let inside = json.strip_prefix('"')?.strip_suffix('"')?;
    if !inside.contains('\\') {
        return Some(inside.into());
    }
    // Half of a surrogate pair is no text, and stays as it was written.
    Some(serde_json::from_str::<String>(json).map_or(inside.into(), Cow::Owned))
}

fn compact(json: &str) -> String {
    let mut kept = Vec::with_capacity(json.len());
    let mut is_in_string = false;
    let mut is_escaped = false;
    for byte in json.bytes() {
        if is_in_string || !byte.is_ascii_whitespace() {
            kept.push(byte);
        }
        is_in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    String::from_utf8(kept).expect("only whole characters were dropped")
}

impl<'de: 'a, 'a> Deserialize<'de> for Args<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ArgsVisitor)
    }
}

struct ArgsVisitor;

/// serde borrows a `Cow` only where it is a field.
#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for ArgsVisitor {
    type Value = Args<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<Args<'de>, E> {
        Ok(Args::default())
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Args<'de>, M::Error> {
        let mut members = Vec::with_capacity(16);
        while let Some((Key(key), value)) = map.next_entry()? {
            if members.len() < MAX_ARGS {
                members.push((key, value));
            }
        }
        Ok(Args(members))
    }
}

/// How long the event at the start of `window` is, if it is plainly an arrow from a call to its work.
/// Those only repeat what correlation ids say, and are up to half of all events, so they are not parsed.
pub fn length_of_launch_flow(window: &str) -> Option<usize> {
    let members = window.strip_prefix('{')?.trim_ascii_start();
    let phase = members.strip_prefix(r#""ph":"#)?.trim_ascii_start();
    if !phase.starts_with(r#""s""#) && !phase.starts_with(r#""f""#) {
        return None;
    }
    let event = &window[..=window.find('}')?];
    let is_flat = !event[1..].contains('{');
    let has_known_end = [r#""ac2g""#, r#""bp": "e""#]
        .iter()
        .any(|end| event[..event.len() - 1].trim_ascii_end().ends_with(end));
    (is_flat && has_known_end).then_some(event.len())
}

/// How long the event at the start of `window` seems to be, where it is not valid JSON. It ends
/// before the next event, or before the end of the list.
pub fn length_of_invalid(window: &str) -> Option<usize> {
    static BOUNDARY: LazyLock<Regex> = LazyLock::new(|| {
        let next_event = r#",\s*\{\s*"(?:ph|name|cat)"\s*:"#;
        let end_of_list = r#"\]\s*(?:,\s*"|\})"#;
        let pattern = format!(r"\}}\s*(?:{next_event}|{end_of_list})");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    BOUNDARY.find(window).map(|boundary| boundary.start() + 1)
}

/// Mends what releases of the profiler have written that is not JSON: `inf`, `N/A` or nothing for a
/// value, and control characters in names.
pub fn mended(event: &str) -> String {
    static NO_VALUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"":\s*(?:N/A|-?inf|-?nan|NaN|-?Infinity)?\s*([,}])"#)
            .expect("the pattern is valid")
    });
    let event = event.replace(|character: char| character < ' ', " ");
    NO_VALUE.replace_all(&event, r#"":null$1"#).into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn times_have_any_of_the_forms_of_a_number() {
        let cases = [
            ("1712195495519689.047", Some(1712195495519689047)),
            ("12", Some(12_000)),
            ("-0.5", Some(-500)),
            ("0.0009999", Some(1)),
            ("1e-3", Some(1)),
            ("\"7.25\"", Some(7250)),
            ("99999999999999999", None),
            ("[]", None),
        ];
        for (text, expected) in cases {
            assert_eq!(nanoseconds(text), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_nanosecond_is_read_back(time in 0..i64::MAX) {
            let text = format!("{}.{:03}", time / 1000, time % 1000);
            prop_assert_eq!(nanoseconds(text.trim_end_matches('0')), Some(time));
        }

        #[test]
        fn compacting_keeps_the_value(texts in prop::collection::vec(r#"[ a"\\é\n]{0,6}"#, 0..5)) {
            let pretty = serde_json::to_string_pretty(&texts).unwrap();
            prop_assert_eq!(compact(&pretty), serde_json::to_string(&texts).unwrap());
        }
    }
}
