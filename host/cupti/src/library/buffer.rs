//! The buffers that CUPTI fills with activity records.

use std::ffi::c_void;
use std::ptr;

use super::error::code;
use super::functions::call;
use crate::{Cupti, Error};

pub type BufferRequested =
    unsafe extern "C" fn(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize);
pub type BufferCompleted = unsafe extern "C" fn(
    context: *mut c_void,
    stream_id: u32,
    buffer: *mut u8,
    size: usize,
    valid_size: usize,
);

impl Cupti {
    /// Returns the records in the valid part of a completed buffer.
    pub fn records<'a>(&'a self, buffer: &'a [u8]) -> Records<'a> {
        let mut records = Records {
            cupti: self,
            buffer,
            next: ptr::null_mut(),
            error: None,
        };
        records.advance();
        records
    }
}

/// Has CUPTI walk a buffer, one record ahead. The distance to the next record is then each one's
/// true length, even in a version newer than the tables.
pub struct Records<'a> {
    cupti: &'a Cupti,
    buffer: &'a [u8],
    /// This is null at the end.
    next: *mut u8,
    error: Option<Error>,
}

impl Records<'_> {
    /// Returns why the walk ended before the buffer did.
    pub fn error(&self) -> Option<Error> {
        self.error
    }

    fn advance(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        let start = self.buffer.as_ptr().cast_mut();
        let length = self.buffer.len();
        let result = call!(
            self.cupti,
            cuptiActivityGetNextRecord(start, length, &raw mut self.next)
        );
        if let Err(error) = result {
            self.next = ptr::null_mut();
            // This code is how CUPTI says that the buffer has ended.
            if error.code != Some(code::MAX_LIMIT_REACHED) {
                self.error = Some(error);
            }
        }
    }

    fn next_offset(&self) -> Option<usize> {
        self.next.addr().checked_sub(self.buffer.as_ptr().addr())
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let start = self.next_offset()?;
        self.advance();
        let end = self.next_offset().unwrap_or(self.buffer.len());
        self.buffer
            .get(start..end)
            .filter(|record| !record.is_empty())
    }
}
