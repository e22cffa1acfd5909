//! The checksummed frames that follow a file's preamble.

use std::io::{self, Read};
use std::ops::Range;

use super::{MAX_FRAME_BYTES, Malformed, ReadError, too_large};

// The tags of frames.
pub const HEADER: u8 = b'H';
pub const BATCH: u8 = b'B';
pub const END: u8 = b'E';

// A frame's head, which its payload follows.
const TAG: usize = 0;
const LENGTH: Range<usize> = 1..5;
const CHECKSUM: Range<usize> = 5..9;
const HEAD_BYTES: usize = CHECKSUM.end;

/// The most that is read at once.
const READ_BYTES: usize = 1 << 20;

/// The checksum covers the frame's number, so that a missing or repeated frame is noticed.
fn checksum(number: u64, head: &[u8], payload: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&number.to_le_bytes());
    crc.update(&head[..CHECKSUM.start]);
    crc.update(payload);
    crc.finalize().to_le_bytes()
}

/// Starts a frame in `out`. Append the payload, then call [`seal`].
pub fn begin(out: &mut Vec<u8>, tag: u8) {
    out.clear();
    out.resize(HEAD_BYTES, 0);
    out[TAG] = tag;
}

/// Fills in the length and the checksum of a file's `number`th frame.
pub fn seal(frame: &mut [u8], number: u64) -> io::Result<()> {
    let (head, payload) = frame.split_at_mut(HEAD_BYTES);
    if payload.len() > MAX_FRAME_BYTES {
        return Err(too_large("data"));
    }
    let length = payload.len() as u32;
    head[LENGTH].copy_from_slice(&length.to_le_bytes());
    let checksum = checksum(number, head, payload);
    head[CHECKSUM].copy_from_slice(&checksum);
    Ok(())
}

/// Where a reader stands in a file.
pub struct Position {
    pub offset: u64,
    /// The number of the next frame.
    pub frame: u64,
}

impl Position {
    /// Reads the next frame's payload, and returns its tag.
    pub fn read(&mut self, input: &mut impl Read, payload: &mut Vec<u8>) -> Result<u8, ReadError> {
        let mut head = [0; HEAD_BYTES];
        self.read_exact(input, &mut head)?;
        let length = head[LENGTH].try_into().expect("a length has four bytes");
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(Malformed("a frame's length is past the format's limit").at(self.offset));
        }

        // The length is unchecked as yet, so the buffer grows only as real bytes arrive. What the
        // previous frame left in it is overwritten, which saves clearing it.
        payload.truncate(length);
        for start in (0..length).step_by(READ_BYTES) {
            let end = length.min(start + READ_BYTES);
            if payload.len() < end {
                payload.resize(end, 0);
            }
            self.read_exact(input, &mut payload[start..end])?;
        }

        if head[CHECKSUM] != checksum(self.frame, &head, payload) {
            return Err(Malformed("a checksum does not match").at(self.offset));
        }
        self.offset += (HEAD_BYTES + length) as u64;
        self.frame += 1;
        Ok(head[TAG])
    }

    fn read_exact(&self, input: &mut impl Read, buffer: &mut [u8]) -> Result<(), ReadError> {
        let offset = self.offset;
        input
            .read_exact(buffer)
            .map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => ReadError::CutOff { offset },
                _ => error.into(),
            })
    }
}
