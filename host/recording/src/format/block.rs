//! A run of bytes whose length the reader knows: one byte repeated, stored as it is, or compressed.

use std::io;

use cuhost_events::vectorised;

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
    planes: [Vec<u8>; 4],
    joined: Vec<u32>,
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
        unpack(&mut self.zstd, stored, length, &mut self.bytes)?;
        Ok(&self.bytes)
    }

    /// Reads `count` blocks of `length` bytes, up to four, and joins them as the bytes of numbers, lowest first.
    pub fn get_planes(&mut self, input: &mut Input, count: usize, length: usize) -> Parsed<&[u32]> {
        for (place, plane) in self.planes.iter_mut().enumerate() {
            let stored = if place < count { input.bytes()? } else { &[0] };
            unpack(&mut self.zstd, stored, length, plane)?;
        }
        self.joined.resize(length, 0);
        let [first, second, third, fourth] = &self.planes;
        vectorised(|| join(&mut self.joined, [first, second], [third, fourth]));
        Ok(&self.joined)
    }
}

#[inline(always)]
fn join(numbers: &mut [u32], low_planes: [&[u8]; 2], high_planes: [&[u8]; 2]) {
    let half = |(&low, &high): (&u8, &u8)| u32::from(u16::from_le_bytes([low, high]));
    let low_halves = low_planes[0].iter().zip(low_planes[1]).map(half);
    let high_halves = high_planes[0].iter().zip(high_planes[1]).map(half);
    for (number, (low, high)) in numbers.iter_mut().zip(low_halves.zip(high_halves)) {
        *number = low | high << 16;
    }
}

/// Replaces what `bytes` holds with the `length` bytes that a block stands for.
fn unpack(
    zstd: &mut zstd::bulk::Decompressor,
    stored: &[u8],
    length: usize,
    bytes: &mut Vec<u8>,
) -> Parsed<()> {
    bytes.clear();
    if stored.len() == length {
        bytes.extend_from_slice(stored);
    } else if let [byte] = stored {
        bytes.resize(length, *byte);
    } else {
        bytes.reserve(length);
        let unpacked = zstd.decompress_to_buffer(stored, bytes);
        if unpacked.ok() != Some(length) {
            return Err(Malformed("a block does not decompress to its stated size"));
        }
    }
    Ok(())
}
