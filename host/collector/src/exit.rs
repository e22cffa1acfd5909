//! The last flush: at `exit`, `_exit` and `exec`.
//!
//! The collector's own thread does the flushing. The app may be leaving from a signal handler that interrupted CUDA,
//! where a call into CUPTI would never return; a wait for another thread can give up.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};
use std::time::Duration;

use cuhost_wire::message::{Finished, Resumed};

use crate::imports::{self, Hook};
use crate::session::{self, Session};
use crate::wait_for;

const PATIENCE: Duration = Duration::from_secs(5);

const RUNNING: u8 = 0;
const EXITING: u8 = 1;
const EXECUTING: u8 = 2;

/// A process's way out, shared by the thread that leaves and the collector's.
#[derive(Default)]
pub struct Departure {
    /// Each is a count of requests, times two, plus one where the latest is for `exec`.
    requested: AtomicU32,
    served: AtomicU32,
    state: AtomicU8,
}

impl Departure {
    /// On the collector's thread: calls `flush` if the app is waiting for that.
    pub fn serve(&self, session: &Session, flush: impl FnOnce() -> bool) {
        let request = self.requested.load(Acquire);
        if request != self.served.load(Relaxed) {
            let exec = request & 1;
            self.state.store(if exec == 1 { EXECUTING } else { EXITING }, Release);
            if flush() {
                session.report(|_| Some(Finished { exec }));
            }
            self.served.store(request, Release);
        }
    }

    /// Whether exit handlers may be taking CUPTI apart.
    pub fn is_exiting(&self) -> bool {
        self.state.load(Acquire) == EXITING
    }

    /// Notes new work. After the last flush, that calls for another.
    #[inline]
    pub fn note_work(&self, session: &Session) {
        if self.state.load(Relaxed) != RUNNING {
            self.resume(session);
        }
    }

    #[cold]
    fn resume(&self, session: &Session) {
        // Threads that launch while another exits never stop, so exit is put off only for the exiting thread's work.
        let exiting = self.is_exiting();
        if exiting && EXITING_THREAD.load(Relaxed) != thread_id() {
            return;
        }
        if self.state.swap(RUNNING, AcqRel) != RUNNING {
            session.report(|_| Some(Resumed {}));
            if exiting {
                flush_at_exit();
            }
        }
    }
}

static EXITING_THREAD: AtomicUsize = AtomicUsize::new(0);

fn thread_id() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// Safe in a signal handler and after `vfork`.
extern "C" fn depart(exec: u32) {
    let Some(session) = session::existing().filter(|session| session.pid == std::process::id()) else { return };
    let Some(tracer) = session.tracer.get() else { return };
    let departure = &tracer.departure;
    let next = |request: u32| (request | 1).wrapping_add(1) | exec;
    let (Ok(before) | Err(before)) = departure.requested.fetch_update(AcqRel, Acquire, |request| Some(next(request)));
    session.region.ring();
    wait_for(PATIENCE, || (departure.served.load(Acquire) >= next(before)).then_some(()));
}

/// A handler that is added while the process exits runs next.
fn flush_at_exit() {
    extern "C" fn handler() {
        EXITING_THREAD.store(thread_id(), Relaxed);
        depart(0);
    }
    // SAFETY: the handler is a function of a library that is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// Calls `depart`, then jumps to the real function with every argument in place, a variadic list included.
#[cfg(target_arch = "x86_64")]
macro_rules! trampoline {
    ($exec:literal, $real:ident) => {
        naked_asm!(
            "endbr64",
            "push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9",
            "mov edi, {exec}",
            "call {depart}",
            "pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax",
            "jmp qword ptr [rip + {real}]",
            exec = const $exec, depart = sym depart, real = sym $real,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! trampoline {
    ($exec:literal, $real:ident) => {
        naked_asm!(
            "hint #34",
            "stp x29, x30, [sp, #-80]!",
            "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
            "mov w0, #{exec}",
            "bl {depart}",
            "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]",
            "ldp x29, x30, [sp], #80",
            "adrp x16, {real}",
            "ldr x16, [x16, :lo12:{real}]",
            "br x16",
            exec = const $exec, depart = sym depart, real = sym $real,
        )
    };
}

macro_rules! hooks {
    ($($name:literal $exec:literal)*) => {
        [$({
            static REAL: AtomicUsize = AtomicUsize::new(0);
            #[unsafe(naked)]
            extern "C" fn replacement() {
                trampoline!($exec, REAL)
            }
            let name: &CStr = $name;
            Hook { name, replacement: replacement as *const () as usize, real: &REAL }
        }),*]
    };
}

pub fn install() {
    flush_at_exit();
    imports::redirect(&hooks! {
        c"_exit" 0 c"_Exit" 0 c"quick_exit" 0
        c"execve" 1 c"execv" 1 c"execvp" 1 c"execvpe" 1 c"execveat" 1 c"fexecve" 1
        c"execl" 1 c"execle" 1 c"execlp" 1
    });
}
