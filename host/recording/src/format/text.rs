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

/// How much more text the format allows.
struct Room(usize);

impl Room {
    /// Counts a string against the limit. Returns `None` if it does not fit.
    fn take(&mut self, text: &str) -> Option<()> {
        self.0 = self.0.checked_sub(text.len() + STRING_OVERHEAD)?;
        Some(())
    }
}

pub struct TextWriter {
    /// The first stable id that the file lacks. It starts at 1, since the empty string is implied.
    next_stable_id: u32,
    stable_room: Room,
}

impl Default for TextWriter {
    fn default() -> Self {
        TextWriter {
            next_stable_id: 1,
            stable_room: Room(MAX_STABLE_TEXT_BYTES),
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
        let new_ids = self.next_stable_id..strings.stable_count();
        let stable: Vec<_> = new_ids.filter_map(|id| strings.get(id)).collect();
        self.next_stable_id += stable.len() as u32;
        put_list(out, packer, &stable, &mut self.stable_room)?;

        let mut local_room = Room(MAX_BATCH_TEXT_BYTES);
        put_list(out, packer, strings.local(), &mut local_room)
    }
}

fn put_list(
    out: &mut Vec<u8>,
    packer: &mut Packer,
    texts: &[Arc<str>],
    room: &mut Room,
) -> io::Result<()> {
    let mut list = Vec::new();
    for text in texts {
        room.take(text).ok_or_else(|| too_large("text"))?;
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
        if let Some(shared) = self.0.get(text) {
            return shared.clone();
        }
        let shared: Arc<str> = text.into();
        self.0.insert(shared.clone());
        shared
    }
}

pub struct TextReader {
    log: StringLog,
    stable_room: Room,
}

impl Default for TextReader {
    fn default() -> Self {
        TextReader {
            log: StringLog::default(),
            stable_room: Room(MAX_STABLE_TEXT_BYTES),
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
        let share = |text: &str| pool.share(text);
        let stable = get_list(input, unpacker, &mut self.stable_room, share)?;

        let mut local_room = Room(MAX_BATCH_TEXT_BYTES);
        let local = get_list(input, unpacker, &mut local_room, |text| text.into())?;
        Ok(self.log.next_batch(stable, local))
    }
}

/// Reads a list of strings. `keep` makes the lasting copy of each.
fn get_list(
    input: &mut Input,
    unpacker: &mut Unpacker,
    room: &mut Room,
    mut keep: impl FnMut(&str) -> Arc<str>,
) -> Parsed<Vec<Arc<str>>> {
    let length = input.size(room.0)?;
    let mut list = Input(unpacker.get(input, length)?);
    let mut texts = Vec::new();
    while !list.0.is_empty() {
        let bytes = list.bytes()?;
        let text = str::from_utf8(bytes).map_err(|_| Malformed("a string is not UTF-8"))?;
        room.take(text)
            .ok_or(Malformed("text is past the format's limit"))?;
        texts.push(keep(text));
    }
    Ok(texts)
}
