//! Waits and locks that can't hang the app.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

/// Calls `attempt` until it gives a value or `timeout` has passed.
///
/// It polls because only reading the clock and sleeping are safe in a signal handler. The sleeps
/// grow with the wait, so a short wait ends promptly and a long one costs little.
fn retry<T>(timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    if let Some(value) = attempt() {
        return Some(value);
    }
    let start = Instant::now();
    while start.elapsed() < timeout {
        std::thread::sleep((start.elapsed() / 4).clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
        if let Some(value) = attempt() {
            return Some(value);
        }
    }
    None
}

/// Returns whether `is_done` came true within `timeout`. It is safe in a signal handler.
pub fn wait_until(timeout: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    retry(timeout, || is_done().then_some(())).is_some()
}

/// Takes a lock whose holder may be stuck inside CUPTI, waiting for the caller.
pub fn lock_or_give_up<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    retry(LOCK_TIMEOUT, || match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    })
}

/// Takes a lock that is only ever held briefly.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
