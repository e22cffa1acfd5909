//! LEB128 integers, and byte strings that begin with their length.

use super::{Malformed, Parsed, require};

const SHORT: Malformed = Malformed("a frame ends too soon");

pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_size(out: &mut Vec<u8>, size: usize) {
    put(out, size as u64);
}

pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    put(out, zigzag(value));
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_size(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// Makes numbers near zero small, whatever their sign: 0, -1, 1, -2 become 0, 1, 2, 3.
pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

/// The unread part of a frame.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> Parsed<u8> {
        self.0.split_off_first().copied().ok_or(SHORT)
    }

    pub fn unsigned(&mut self) -> Parsed<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("an integer is too long"))
    }

    pub fn signed(&mut self) -> Parsed<i64> {
        self.unsigned().map(unzigzag)
    }

    /// Reads a count, a length or an index, which may be `limit` at most.
    pub fn size(&mut self, limit: usize) -> Parsed<usize> {
        let size = self.unsigned()?;
        require(size <= limit as u64, "a size is past the format's limit")?;
        Ok(size as usize)
    }

    pub fn bytes(&mut self) -> Parsed<&'a [u8]> {
        let length = usize::try_from(self.unsigned()?).map_err(|_| SHORT)?;
        self.0.split_off(..length).ok_or(SHORT)
    }
}
