//! The strings that a batch brings: new stable ones, and its local ones.

use std::io;
use std::sync::Arc;

use cuhost_events::{StringLog, Strings};
use rustc_hash::FxHashSet;

use super::block::{Packer, Unpacker};
use super::varint::{self, Input};
use super::{MAX_BATCH_TEXT_BYTES, MAX_STABLE_TEXT_BYTES, Malformed, Parsed, too_large};

/// What a string counts against a limit, beyond its text.
const STRING_OVERHEAD: usize = 64;

pub struct TextWriter {
    stable_count: u32,
    stable_room: usize,
}

impl Default for TextWriter {
    fn default() -> Self {
        TextWriter {
            stable_count: 1,
            stable_room: MAX_STABLE_TEXT_BYTES,
        }
    }
}

impl TextWriter {
    pub fn put(
        &mut self,
        out: &mut Vec<u8>,
        packer: &mut Packer,
        strings: &Strings,
    ) -> io::Result<()> {
        let stable: Vec<_> = (self.stable_count..strings.stable_count())
            .filter_map(|id| strings.get(id))
            .collect();
        self.stable_count += stable.len() as u32;
        put_list(out, packer, &stable, &mut self.stable_room)?;
        put_list(out, packer, strings.local(), &mut { MAX_BATCH_TEXT_BYTES })
    }
}

fn put_list(
    out: &mut Vec<u8>,
    packer: &mut Packer,
    texts: &[Arc<str>],
    room: &mut usize,
) -> io::Result<()> {
    let mut list = Vec::new();
    for text in texts {
        *room = room
            .checked_sub(text.len() + STRING_OVERHEAD)
            .ok_or_else(|| too_large("text"))?;
        varint::put_bytes(&mut list, text.as_bytes());
    }
    varint::put_size(out, list.len());
    packer.put(out, &list)
}

/// One copy of each stable string, for the files of a merge, which mostly hold the same names.
#[derive(Default)]
pub struct Pool(FxHashSet<Arc<str>>);

impl Pool {
    fn share(&mut self, text: &str) -> Arc<str> {
        self.0.get(text).cloned().unwrap_or_else(|| {
            let text: Arc<str> = text.into();
            self.0.insert(text.clone());
            text
        })
    }
}

pub struct TextReader {
    log: StringLog,
    stable_room: usize,
}

impl Default for TextReader {
    fn default() -> Self {
        TextReader {
            log: StringLog::default(),
            stable_room: MAX_STABLE_TEXT_BYTES,
        }
    }
}

impl TextReader {
    pub fn get(
        &mut self,
        input: &mut Input,
        unpacker: &mut Unpacker,
        pool: &mut Pool,
    ) -> Parsed<Strings> {
        let stable = get_list(input, unpacker, &mut self.stable_room, |text| {
            pool.share(text)
        })?;
        let local = get_list(input, unpacker, &mut { MAX_BATCH_TEXT_BYTES }, |text| {
            text.into()
        })?;
        Ok(self.log.next_batch(stable, local))
    }
}

fn get_list(
    input: &mut Input,
    unpacker: &mut Unpacker,
    room: &mut usize,
    mut keep: impl FnMut(&str) -> Arc<str>,
) -> Parsed<Vec<Arc<str>>> {
    let length = input.size(*room)?;
    let mut list = Input(unpacker.get(input, length)?);
    let mut texts = Vec::new();
    while !list.0.is_empty() {
        let text = str::from_utf8(list.bytes()?).map_err(|_| Malformed("a string is not UTF-8"))?;
        *room = room
            .checked_sub(text.len() + STRING_OVERHEAD)
            .ok_or(Malformed("text is past the format's limit"))?;
        texts.push(keep(text));
    }
    Ok(texts)
}
