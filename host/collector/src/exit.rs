//! The last flush: at `exit`, `_exit` and `exec`.
//!
//! The collector's own thread does the flushing. The app may be leaving from a signal handler that interrupted CUDA,
//! where a call into CUPTI would never return; a wait for another thread can give up.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};
use std::time::Duration;

use cuhost_wire::message::{Finished, Resumed};

use crate::hook::{Hook, hooks};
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
            self.state
                .store(if exec == 1 { EXECUTING } else { EXITING }, Release);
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
fn depart(exec: u32) {
    let Some(session) = session::existing().filter(|session| session.pid == std::process::id())
    else {
        return;
    };
    let Some(tracer) = session.tracer.get() else {
        return;
    };
    let departure = &tracer.departure;
    let next = |request: u32| (request | 1).wrapping_add(1) | exec;
    let (Ok(before) | Err(before)) = departure
        .requested
        .fetch_update(AcqRel, Acquire, |request| Some(next(request)));
    session.region.ring();
    wait_for(PATIENCE, || {
        (departure.served.load(Acquire) >= next(before)).then_some(())
    });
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

/// Arranges the last flush. The hooks are for the caller to install.
pub fn prepare() -> [Hook; 12] {
    extern "C" fn exit() {
        depart(0);
    }
    extern "C" fn exec() {
        depart(1);
    }
    flush_at_exit();
    hooks! {
        exit: c"_exit" c"_Exit" c"quick_exit";
        exec: c"execve" c"execv" c"execvp" c"execvpe" c"execveat" c"fexecve" c"execl" c"execle" c"execlp";
    }
}
