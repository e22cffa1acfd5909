//! Helpers for the border with C.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs code that C called. A panic gives the default value, where it would otherwise abort the
/// app.
#[inline]
pub fn guarded<T: Default>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_default()
}

/// # Safety
/// `text` is null, or a C string that outlives `'a`.
#[inline]
pub unsafe fn c_bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    if text.is_null() {
        return None;
    }
    // SAFETY: it is not null, so the caller promises a C string.
    Some(unsafe { CStr::from_ptr(text) }.to_bytes())
}
