//! Keeps text from the app or a plugin from acting on whatever shows it.

use std::borrow::Cow;

/// Whether a terminal would act on the character, or reorder the line around it, rather than show it.
pub(crate) fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with control characters spelled out: `\n`, `\u{1b}`.
pub fn plain(text: &str) -> Cow<'_, str> {
    escape_where(text, is_active)
}

pub(crate) fn escape_where(text: &str, needs_escape: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// Six hexadecimal digits that stand for the whole text.
pub(crate) fn fingerprint(text: &str) -> String {
    format!("{:06x}", crc32fast::hash(text.as_bytes()) & 0xff_ffff)
}
