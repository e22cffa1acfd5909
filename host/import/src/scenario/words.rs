//! Splits one line into words.

use super::{Checked, shown};

/// `text`, or `key=text`.
#[derive(Clone, Debug)]
pub struct Word {
    pub key: Option<String>,
    pub text: String,
    pub quoted: bool,
}

impl Word {
    /// The text, unless quotes have made it nothing but text.
    pub fn bare(&self) -> Option<&str> {
        if self.quoted { None } else { Some(&self.text) }
    }

    /// The text of a word that has neither quotes nor a key, such as a verb or a count.
    pub fn plain(&self) -> Option<&str> {
        self.bare().filter(|_| self.key.is_none())
    }

    pub fn is_null(&self) -> bool {
        self.bare() == Some("null")
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.key.as_deref() == Some(key)
    }

    /// Replaces a placeholder with a count, in both the key and the text.
    pub fn substitute(&mut self, placeholder: &str, count: u64) {
        for text in self.key.iter_mut().chain([&mut self.text]) {
            if text.contains(placeholder) {
                *text = text.replace(placeholder, &count.to_string());
            }
        }
    }
}

/// The words of a line, up to its comment.
pub fn split(mut rest: &str) -> Checked<Vec<Word>> {
    let mut words = Vec::new();
    loop {
        rest = rest.trim_start();
        if rest.is_empty() || rest.starts_with('#') {
            return Ok(words);
        }
        words.push(take_word(&mut rest)?);
    }
}

fn take_word(rest: &mut &str) -> Checked<Word> {
    let mut word = take_text(rest, |next| next.is_whitespace() || next == '=')?;
    if let Some(after_key) = rest.strip_prefix('=') {
        let key = word.text;
        *rest = after_key;
        // A value may have a `=` of its own.
        word = take_text(rest, char::is_whitespace)?;
        word.key = Some(key);
    }
    if word.bare() == Some("") || word.has_key("") {
        return Err("write `column=value` with no space around the `=`, \
                    and put a name that has one in quotes"
            .into());
    }
    if rest.starts_with(|next: char| !next.is_whitespace()) {
        let rest = shown(rest);
        return Err(format!(
            "put a space after the closing quote, before {rest}"
        ));
    }
    Ok(word)
}

/// Takes quoted text, or else bare text up to the first character that `ends` it.
fn take_text(rest: &mut &str, ends: fn(char) -> bool) -> Checked<Word> {
    let first = rest.chars().next();
    let text = match first {
        Some('"') => take_double_quoted(rest)?,
        Some('\'') => take_single_quoted(rest)?,
        Some('“' | '”' | '„' | '‘' | '’') => {
            return Err("use straight quotes (\"), not curly ones".into());
        }
        _ => {
            let length = rest.find(ends).unwrap_or(rest.len());
            let (text, after) = rest.split_at(length);
            *rest = after;
            text.into()
        }
    };
    Ok(Word {
        key: None,
        text,
        quoted: matches!(first, Some('"' | '\'')),
    })
}

fn take_double_quoted(rest: &mut &str) -> Checked<String> {
    let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
    let Some(Ok(text)) = strings.next() else {
        let message =
            r#"text in "..." needs a closing quote, and takes JSON's escapes; '...' takes none"#;
        return Err(message.into());
    };
    *rest = &rest[strings.byte_offset()..];
    Ok(text)
}

fn take_single_quoted(rest: &mut &str) -> Checked<String> {
    let Some((text, after)) = rest[1..].split_once('\'') else {
        return Err("text in '...' needs a closing quote".into());
    };
    *rest = after;
    Ok(text.into())
}
