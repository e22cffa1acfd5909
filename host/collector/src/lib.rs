//! The library that the CUDA driver and NVTX load into the traced program.
//!
//! It copies events to the host and does nothing else. It installs no signal handler, prints nothing, lets no panic
//! out, and never waits without a bound. Without the host's socket in the environment it is inert.
#![cfg(target_os = "linux")]

mod cuda;
mod exit;
mod hook;
mod identity;
mod imports;
mod nvtx;
mod python;
mod session;
mod thread;
mod window;

use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

/// Called by the driver, once, as CUDA starts.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    guarded(|| session::current().map(cuda::begin));
    1
}

/// Runs code that C called. A panic gives the default value.
#[inline]
fn guarded<T: Default>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_default()
}

/// Asks `ready` until it gives a value or `patience` runs out. Safe in a signal handler.
fn wait_for<T>(patience: Duration, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
    ready().or_else(|| {
        let start = Instant::now();
        while start.elapsed() < patience {
            std::thread::sleep(
                (start.elapsed() / 4).clamp(Duration::from_micros(20), Duration::from_millis(5)),
            );
            if let Some(value) = ready() {
                return Some(value);
            }
        }
        None
    })
}

/// Takes a lock whose holder may be stuck inside CUPTI, waiting for the caller.
fn lock_or_give_up<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    wait_for(Duration::from_secs(5), || match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    })
}

/// Takes a lock that is only ever held briefly.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// # Safety
/// `text` is null, or a C string that outlives `'a`.
#[inline]
unsafe fn c_bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: as above.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}
