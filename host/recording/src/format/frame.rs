//! The checksummed frames that follow a file's preamble.

use std::io::{self, Read};

use super::{MAX_FRAME_BYTES, ReadError, too_large};

pub const HEADER: u8 = b'H';
pub const BATCH: u8 = b'B';
pub const END: u8 = b'E';

/// A frame's tag, the length of its payload, and its checksum.
const HEAD_BYTES: usize = 9;

/// The most that is read at once.
const READ_BYTES: usize = 1 << 20;

/// The checksum covers the frame's number, so that a missing or repeated frame is noticed.
fn checksum(number: u64, head: &[u8], payload: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&number.to_le_bytes());
    crc.update(&head[..5]);
    crc.update(payload);
    crc.finalize().to_le_bytes()
}

/// Starts a frame in `out`. Append the payload, then call [`seal`].
pub fn begin(out: &mut Vec<u8>, tag: u8) {
    out.clear();
    out.resize(HEAD_BYTES, 0);
    out[0] = tag;
}

pub fn seal(frame: &mut [u8], number: u64) -> io::Result<()> {
    let (head, payload) = frame.split_at_mut(HEAD_BYTES);
    if payload.len() > MAX_FRAME_BYTES {
        return Err(too_large("data"));
    }
    head[1..5].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    let checksum = checksum(number, head, payload);
    head[5..].copy_from_slice(&checksum);
    Ok(())
}

/// Where a reader stands in a file.
pub struct Position {
    pub offset: u64,
    pub frame: u64,
}

impl Position {
    /// Reads the next frame's payload, and returns its tag. `payload` grows only as real bytes arrive.
    pub fn read(&mut self, input: &mut impl Read, payload: &mut Vec<u8>) -> Result<u8, ReadError> {
        let offset = self.offset;
        let mut head = [0; HEAD_BYTES];
        let cut_off = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => ReadError::CutOff { offset },
            _ => error.into(),
        };
        input.read_exact(&mut head).map_err(cut_off)?;
        let length = u32::from_le_bytes([head[1], head[2], head[3], head[4]]) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(ReadError::Damaged {
                offset,
                cause: "a frame's length is past the format's limit",
            });
        }
        payload.truncate(length);
        for start in (0..length).step_by(READ_BYTES) {
            let end = length.min(start + READ_BYTES);
            payload.resize(payload.len().max(end), 0);
            input
                .read_exact(&mut payload[start..end])
                .map_err(cut_off)?;
        }
        if head[5..] != checksum(self.frame, &head, payload) {
            return Err(ReadError::Damaged {
                offset,
                cause: "a checksum does not match",
            });
        }
        self.offset += (HEAD_BYTES + length) as u64;
        self.frame += 1;
        Ok(head[0])
    }
}
