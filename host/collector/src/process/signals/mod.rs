//! The final flush before a signal ends the process, as `Pool.terminate` and schedulers do.
//!
//! Wherever the app leaves one of these signals at its default action, the collector puts a handler
//! that flushes and then dies of that same signal.
//!
//! All of this is safe in a signal handler, where apps often restore the default and raise again.

mod hiding;

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::Duration;
use std::{mem, ptr};

use libc::{SIG_DFL, SIGHUP, SIGINT, SIGTERM, sighandler_t, siginfo_t, ucontext_t};

use super::Collector;
use super::exit::{self, FinalFlush};
pub use hiding::hiding_hooks;

/// The signals that ask a program to end. Python dies of `SIGINT` after a `KeyboardInterrupt`.
const ENDING: [c_int; 3] = [SIGHUP, SIGINT, SIGTERM];

/// A flush that takes longer may be waiting for the thread that the signal interrupted.
const USUAL_FLUSH: Duration = Duration::from_millis(20);
/// The longest that the process's death is put off after that.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static IS_WANTED: AtomicBool = AtomicBool::new(false);
/// The signal of which the process is about to die, or 0.
static DYING_OF: AtomicI32 = AtomicI32::new(0);

/// Call this once [`hiding_hooks`] are installed.
pub fn flush_before_dying() {
    // The first process of a container is not ended by a signal that it doesn't handle.
    if std::process::id() == 1 {
        return;
    }
    IS_WANTED.store(true, Relaxed);
    for signal in ENDING {
        replace_default(signal);
    }
}

/// A child forked after CUDA has started can't use CUDA, so it has nothing to flush.
pub(super) fn forget_parent() {
    DYING_OF.store(0, Relaxed);
    let was_wanted = IS_WANTED.swap(false, Relaxed);
    if !was_wanted {
        return;
    }
    for signal in ENDING {
        if handler_of(signal) == own_handler() {
            set_action(signal, &default_action());
        }
    }
}

pub(super) fn die_if_signalled() {
    let signal = DYING_OF.load(SeqCst);
    if signal != 0 {
        die_of(signal);
    }
}

/// Lets the calling thread go no further in a process that is about to die.
pub(super) fn halt_if_signalled(collector: &Collector, final_flush: &FinalFlush) {
    if DYING_OF.load(SeqCst) != 0 {
        // The handler may be on another thread, and not have asked yet.
        final_flush.request_for_signal(collector);
        final_flush.wait(FLUSH_TIMEOUT);
        die_if_signalled();
    }
}

unsafe extern "C" fn on_signal(signal: c_int, info: *const siginfo_t, context: *const ucontext_t) {
    // Code that got past the hooks may call this from a handler of its own. It would not have
    // called the default action.
    if handler_of(signal) != own_handler() {
        return;
    }
    let Some(collector) = exit::own_collector() else {
        return die_of(signal);
    };
    let Some(tracer) = collector.tracer.get() else {
        return die_of(signal);
    };
    // SAFETY: this is the installed handler, so the kernel has called it. errno is the thread's own.
    let (info, context, errno) = unsafe { (&*info, &*context, &mut *libc::__errno_location()) };
    let saved_errno = *errno;
    if info.si_code == libc::SI_TIMER {
        die_if_signalled();
    }

    let final_flush = &tracer.final_flush;
    // Of several signals, the first would have ended the process.
    let _ = DYING_OF.compare_exchange(0, signal, SeqCst, SeqCst);
    final_flush.request_for_signal(collector);
    let is_flushed = final_flush.wait(USUAL_FLUSH);
    if !is_flushed && could_have_come_later(info, context) {
        // A thread that is launching holds a lock which the flush needs, so it must run on. The
        // collector's thread ends the process after the flush, and the timer does if that hangs.
        let has_deadline = send_later(signal, FLUSH_TIMEOUT);
        if has_deadline {
            *errno = saved_errno;
            return;
        }
    }
    halt_if_signalled(collector, final_flush);
}

/// Returns whether the thread, if it ran on, would have no sign that the signal has come. It has
/// one if it sent the signal itself, or if a system call is about to fail with `EINTR`.
fn could_have_come_later(info: &siginfo_t, context: &ucontext_t) -> bool {
    #[cfg(target_arch = "x86_64")]
    let call_result = context.uc_mcontext.gregs[libc::REG_RAX as usize];
    #[cfg(target_arch = "aarch64")]
    let call_result = context.uc_mcontext.regs[0] as i64;
    // SAFETY: the kernel fills in the whole struct, so any member can be read.
    let sender = unsafe { info.si_pid() };
    sender as u32 != std::process::id() && call_result != -i64::from(libc::EINTR)
}

/// Has the kernel send `signal` after `delay`. Returns whether it will.
fn send_later(signal: c_int, delay: Duration) -> bool {
    let mut timer: c_int = 0;
    // SAFETY: all zeros is valid for both structs, and each pointer leads to a live local. These are
    // bare system calls, because older versions of libc allocate for a timer.
    unsafe {
        let mut event: libc::sigevent = mem::zeroed();
        event.sigev_notify = libc::SIGEV_SIGNAL;
        event.sigev_signo = signal;
        let mut time: libc::itimerspec = mem::zeroed();
        time.it_value.tv_sec = delay.as_secs() as i64;
        time.it_value.tv_nsec = delay.subsec_nanos().into();

        let clock = libc::CLOCK_MONOTONIC;
        let status = libc::syscall(libc::SYS_timer_create, clock, &event, &mut timer);
        let no_earlier_time = ptr::null_mut::<libc::itimerspec>();
        status == 0 && libc::syscall(libc::SYS_timer_settime, timer, 0, &time, no_earlier_time) == 0
    }
}

fn own_handler() -> sighandler_t {
    on_signal as *const () as sighandler_t
}

fn die_of(signal: c_int) {
    set_action(signal, &default_action());
    // SAFETY: all zeros is a valid signal set, and it is valid to write.
    unsafe {
        let mut only_this = mem::zeroed();
        libc::sigaddset(&mut only_this, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only_this, ptr::null_mut());
        libc::raise(signal);
    }
}

/// Puts the collector's handler in place of the default action, if that is what `signal` has.
fn replace_default(signal: c_int) {
    let applies = IS_WANTED.load(Relaxed) && ENDING.contains(&signal);
    if !applies || exit::own_collector().is_none() || handler_of(signal) != SIG_DFL {
        return;
    }
    let mut action = default_action();
    action.sa_sigaction = own_handler();
    // Go's threads have no room for a handler on their own stacks.
    action.sa_flags = libc::SA_ONSTACK | libc::SA_RESTART | libc::SA_SIGINFO;
    // No handler of the app's may run on a thread that should be dead.
    // SAFETY: the set is valid to write.
    unsafe { libc::sigfillset(&mut action.sa_mask) };

    let replaced = set_action(signal, &action);
    if replaced.sa_sigaction != SIG_DFL {
        // Another thread was quicker.
        set_action(signal, &replaced);
    }
}

fn default_action() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, with `SIG_DFL` and no flags.
    unsafe { mem::zeroed() }
}

fn handler_of(signal: c_int) -> sighandler_t {
    let mut action = default_action();
    // SAFETY: with no new action, the call only writes the present one.
    unsafe { libc::sigaction(signal, ptr::null(), &mut action) };
    action.sa_sigaction
}

/// Returns the action that it replaces. The collector's own calls are not hooked.
fn set_action(signal: c_int, action: &libc::sigaction) -> libc::sigaction {
    let mut replaced = default_action();
    // SAFETY: the action is the default, the collector's, or one that the app had set.
    unsafe { libc::sigaction(signal, action, &mut replaced) };
    replaced
}
