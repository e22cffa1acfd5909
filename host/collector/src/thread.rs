//! What each of the app's threads keeps.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_wire::message::Field;
use cuhost_wire::{Lost, Writer};

use crate::cuda::{Instantiation, OpenCall};
use crate::nvtx::Stacks;
use crate::session::{self, Session};

/// A thread looks for the host after this many calls, so that it doesn't fill memory that nobody reads.
const CALLS_BETWEEN_CHECKS: u32 = 1 << 14;

#[derive(Default)]
pub struct Thread {
    /// `None` where there is no host to write to.
    pub link: Option<Link>,
    pub stacks: Stacks,
    calls_until_check: u32,
}

/// A thread's stream of messages, and scratch space for building them.
pub struct Link {
    pub session: &'static Session,
    pub writer: Writer,
    pub bytes: Vec<u8>,
    pub fields: Vec<Field>,
    pub open_calls: Vec<OpenCall>,
    pub instantiation: Option<Instantiation>,
}

impl Link {
    /// Runs `send`, and counts a loss if it finds no room. Returns whether it was sent.
    #[inline(always)]
    pub fn send_or_count(
        &mut self,
        what: Lost,
        send: impl FnOnce(&mut Self) -> Option<()>,
    ) -> bool {
        let sent = send(self).is_some();
        if !sent {
            self.session.region.count_lost(what, 1);
        }
        sent
    }
}

thread_local! {
    // With no destructor, so that it outlives the app's own: a pthread key frees it instead.
    static THREAD: Cell<*const RefCell<Thread>> = const { Cell::new(ptr::null()) };
}

/// Runs `body` with the calling thread's state. Gives `None` inside another such call, as in a signal handler or a
/// callback that the collector itself provoked.
#[inline]
pub fn with<T>(body: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    // SAFETY: the pointer is null, or a box that is freed only as this thread ends.
    let cell = unsafe { THREAD.get().as_ref() }.unwrap_or_else(create);
    let thread = &mut *cell.try_borrow_mut().ok()?;
    if thread.calls_until_check == 0 {
        thread.check_link();
    }
    thread.calls_until_check -= 1;
    Some(body(thread))
}

/// Like [`with`], but gives `None` rather than do any upkeep.
#[inline(always)]
pub fn with_as_it_is<T>(body: impl FnOnce(&mut Thread) -> Option<T>) -> Option<T> {
    // SAFETY: as in `with`.
    let thread = &mut *unsafe { THREAD.get().as_ref() }?.try_borrow_mut().ok()?;
    thread.calls_until_check = thread.calls_until_check.checked_sub(1)?;
    body(thread)
}

/// Like [`with`], for a thread that has a host to write to.
#[inline]
pub fn with_link<T>(body: impl FnOnce(&mut Link) -> T) -> Option<T> {
    with(|thread| thread.link.as_mut().map(body))?
}

impl Thread {
    #[cold]
    fn check_link(&mut self) {
        self.calls_until_check = CALLS_BETWEEN_CHECKS;
        let Some(session) = session::current().filter(|session| !session.host_is_gone()) else {
            self.link = None;
            return;
        };
        if self.link.is_none() {
            let writer = Writer::new(
                session.region.clone(),
                rustix::thread::gettid().as_raw_pid() as u32,
            );
            self.link = Some(Link {
                session,
                writer,
                bytes: Vec::new(),
                fields: Vec::new(),
                open_calls: Vec::new(),
                instantiation: None,
            });
        }
    }
}

#[cold]
fn create() -> &'static RefCell<Thread> {
    const NO_KEY: u32 = u32::MAX;
    static KEY: AtomicU32 = AtomicU32::new(NO_KEY);
    let cell = Box::leak(Box::default());
    THREAD.set(cell);
    // SAFETY: `key` is valid to write, and `destroy` gets a pointer from `Box::leak`. Threads that race make a key each.
    unsafe {
        let mut key = KEY.load(Relaxed);
        if key != NO_KEY || libc::pthread_key_create(&mut key, Some(destroy)) == 0 {
            KEY.store(key, Relaxed);
            libc::pthread_setspecific(key, THREAD.get().cast());
        }
    }
    cell
}

unsafe extern "C" fn destroy(cell: *mut c_void) {
    THREAD.set(ptr::null());
    // SAFETY: `create` leaked this box, and nothing else leads to it now.
    drop(unsafe { Box::from_raw(cell.cast::<RefCell<Thread>>()) });
}

/// Makes the one thread of a forked child leave its parent's stream as it is.
pub fn forget_parent() {
    // SAFETY: as in `with`.
    if let Some(Ok(mut thread)) = unsafe { THREAD.get().as_ref() }.map(RefCell::try_borrow_mut) {
        std::mem::forget(thread.link.take());
        thread.calls_until_check = 0;
    }
}
