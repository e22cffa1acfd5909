//! Keeps the collector's signal handler out of the app's sight.
//!
//! The app might call it from a handler of its own, or take it for a sign that the signal is in use.
//! So the functions that set and read handlers are hooked, and show the default action in its place.

use std::ffi::{CStr, c_int};
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

use libc::{SIG_DFL, sighandler_t};

use super::{default_action, own_handler, replace_default};
use crate::hooks::Hook;

type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
type SetHandler = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;

/// The functions that are called as `signal` is. Strict ISO C turns `signal` into the second.
const SETTERS: [&CStr; 3] = [c"signal", c"__sysv_signal", c"sigset"];

static REAL_SIGACTION: AtomicUsize = AtomicUsize::new(0);
static REAL_SETTERS: [AtomicUsize; SETTERS.len()] = [const { AtomicUsize::new(0) }; SETTERS.len()];

pub fn hiding_hooks() -> Vec<Hook> {
    let mut hooks = vec![Hook {
        name: c"sigaction",
        replacement: hiding_sigaction as Sigaction as usize,
        real: &REAL_SIGACTION,
        library: libc::RTLD_DEFAULT,
    }];
    let replacements: [SetHandler; SETTERS.len()] =
        [hiding_setter::<0>, hiding_setter::<1>, hiding_setter::<2>];
    for (index, replacement) in replacements.into_iter().enumerate() {
        hooks.push(Hook {
            name: SETTERS[index],
            replacement: replacement as usize,
            real: &REAL_SETTERS[index],
            library: libc::RTLD_DEFAULT,
        });
    }
    hooks
}

unsafe extern "C" fn hiding_sigaction(
    signal: c_int,
    action: *const libc::sigaction,
    replaced: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the function's address was stored before any call was redirected here.
    let real = unsafe { mem::transmute::<usize, Sigaction>(REAL_SIGACTION.load(Acquire)) };
    // SAFETY: these are the app's arguments to the same function.
    let status = unsafe { real(signal, action, replaced) };
    if status != 0 {
        return status;
    }
    // SAFETY: the pointer is null, or the call has just written through it.
    if let Some(replaced) = unsafe { replaced.as_mut() }
        && replaced.sa_sigaction == own_handler()
    {
        *replaced = default_action();
    }
    if !action.is_null() {
        replace_default(signal);
    }
    status
}

unsafe extern "C" fn hiding_setter<const INDEX: usize>(
    signal: c_int,
    handler: sighandler_t,
) -> sighandler_t {
    // SAFETY: the function's address was stored before any call was redirected here.
    let real = unsafe { mem::transmute::<usize, SetHandler>(REAL_SETTERS[INDEX].load(Acquire)) };
    // SAFETY: these are the app's arguments to the same function.
    let replaced = unsafe { real(signal, handler) };
    replace_default(signal);
    if replaced == own_handler() {
        SIG_DFL
    } else {
        replaced
    }
}
