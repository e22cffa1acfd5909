//! The text of files that people write: scenarios, configurations and plugins' option files.

/// A file that is in no encoding that cuhost reads.
#[derive(Debug, thiserror::Error)]
#[error("it is not valid UTF-8 text; save it as UTF-8")]
pub struct NotText;

/// Decodes UTF-8, or the UTF-16 that a byte order mark announces, as Windows tools write it. The
/// mark is no part of the result.
pub fn decode_text(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(NotText);
    }
    Ok(text.into_owned())
}
