//! A run of bytes whose length the reader knows: one byte repeated, stored as it is, or compressed.

use std::io;

use super::varint::{self, Input};
use super::{Malformed, Parsed};

/// zstd's level for times, in which there are few repeats to find.
pub const FOR_NOISE: i32 = 1;

/// zstd's level for text, and for the columns that repeat with each step of a program.
pub const FOR_PATTERNS: i32 = 6;

/// zstd's level for a recording that is read once and then thrown away. It does no entropy coding.
pub const FOR_SPEED: i32 = -1;

/// Below this length, a zstd frame's own header outweighs what it saves.
const SHORTEST_COMPRESSED: usize = 32;

/// Writes blocks.
pub struct Packer {
    zstd: zstd::bulk::Compressor<'static>,
    packed: Vec<u8>,
}

impl Packer {
    pub fn new(level: i32) -> io::Result<Self> {
        Ok(Packer {
            zstd: zstd::bulk::Compressor::new(level)?,
            packed: Vec::new(),
        })
    }

    /// Appends the shortest form of `bytes`. The reader tells the forms apart by their length.
    pub fn put(&mut self, out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
        let mut stored = bytes;
        if bytes.len() > 1 && repeats_its_start(bytes, 1) {
            stored = &bytes[..1];
        } else if bytes.len() >= SHORTEST_COMPRESSED {
            let most_bytes = zstd::zstd_safe::compress_bound(bytes.len());
            self.packed.clear();
            self.packed.reserve(most_bytes);
            self.zstd.compress_to_buffer(bytes, &mut self.packed)?;
            if self.packed.len() < bytes.len() {
                stored = &self.packed;
            }
        }
        varint::put_bytes(out, stored);
        Ok(())
    }
}

/// Whether `bytes` is its first `period` bytes over and over. That holds exactly when it equals
/// itself shifted by `period`, which takes one `memcmp`.
pub fn repeats_its_start(bytes: &[u8], period: usize) -> bool {
    bytes[period..] == bytes[..bytes.len() - period]
}

/// Reads blocks. What it returns lasts until its next use.
#[derive(Default)]
pub struct Unpacker {
    zstd: zstd::bulk::Decompressor<'static>,
    bytes: Vec<u8>,
}

impl Unpacker {
    /// Reads a block of `length` bytes. The caller has checked `length` against a limit.
    pub fn get<'a, 'input: 'a>(
        &'a mut self,
        input: &mut Input<'input>,
        length: usize,
    ) -> Parsed<&'a [u8]> {
        let stored = input.bytes()?;
        if stored.len() == length {
            return Ok(stored);
        }
        self.bytes.clear();
        if let [byte] = stored {
            self.bytes.resize(length, *byte);
        } else {
            self.bytes.reserve(length);
            let unpacked = self.zstd.decompress_to_buffer(stored, &mut self.bytes);
            if unpacked.ok() != Some(length) {
                return Err(Malformed("a block does not decompress to its stated size"));
            }
        }
        Ok(&self.bytes)
    }
}
