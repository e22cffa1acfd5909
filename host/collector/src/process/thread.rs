//! What each of the app's threads keeps.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_wire::message::{Field, Message};
use cuhost_wire::{Lost, Writer};

use super::Collector;
use crate::cuda::{GatePass, GraphCall, OpenCall, SpareBlocks};
use crate::launch_stacks::ThreadStacks;
use crate::nvtx::RangeStacks;
use crate::operators::SentNode;
use crate::python::Lines;

/// A thread looks for the host after this many calls, so that it doesn't fill memory that nobody
/// reads. Looking takes system calls, which are too slow for every call.
const CALLS_BETWEEN_CHECKS: u32 = 1 << 14;

#[derive(Default)]
pub struct Thread {
    /// This is `None` where there is no host to write to.
    pub outbox: Option<Outbox>,
    /// These are kept even without a host, since NVTX's functions return the depth.
    pub ranges: RangeStacks,
    /// How many calls of PyTorch's modules the thread is inside.
    pub module_depth: u64,
    /// This is set while the thread is inside a launch.
    pub gate_pass: Option<GatePass>,
    spare_blocks: SpareBlocks,
    calls_until_check: u32,
    /// What [`joined`](super::joined) gave at the last check. Each attach makes a new one.
    checked_collector: Option<&'static Collector>,
}

/// A thread's writer, and what it needs to build its messages.
pub struct Outbox {
    pub collector: &'static Collector,
    pub writer: Writer,
    /// Scratch space, kept so that a call allocates nothing.
    pub bytes: Vec<u8>,
    /// Scratch space for the fields of one message.
    pub fields: Vec<Field>,
    pub open_calls: Vec<OpenCall>,
    pub graph_call: Option<GraphCall>,
    pub launch_stacks: ThreadStacks,
    pub lines: Lines,
    pub sent_node: SentNode,
}

impl Outbox {
    fn new(collector: &'static Collector) -> Self {
        let thread_id = rustix::thread::gettid().as_raw_pid() as u32;
        Self {
            collector,
            writer: Writer::new(collector.region.clone(), thread_id),
            bytes: Vec::new(),
            fields: Vec::new(),
            open_calls: Vec::new(),
            graph_call: None,
            launch_stacks: ThreadStacks::default(),
            lines: Lines::default(),
            sent_node: SentNode::default(),
        }
    }

    /// Sends a message with no text or tail, or counts it as lost.
    #[inline]
    pub fn send(&mut self, message: &impl Message) {
        self.send_or_count(Lost::Other, |outbox| outbox.writer.send(message, &[]));
    }

    /// Runs `send`, whose messages all get the present time.
    #[inline(always)]
    pub fn at_one_time<T>(&mut self, send: impl FnOnce(&mut Self) -> T) -> T {
        self.writer.hold_time();
        let result = send(self);
        self.writer.release_time();
        result
    }

    /// Runs `send`, and counts a loss if it finds no room. Returns whether it was sent.
    #[inline(always)]
    pub fn send_or_count(
        &mut self,
        what: Lost,
        send: impl FnOnce(&mut Self) -> Option<()>,
    ) -> bool {
        let sent = send(self).is_some();
        if !sent {
            self.collector.region.count_lost(what, 1);
        }
        sent
    }
}

thread_local! {
    // This has no destructor, so that it is still there when the destructors of the app's own
    // thread-locals call NVTX or CUDA. A pthread key frees the state instead, which happens later.
    static THREAD: Cell<*const RefCell<Thread>> = const { Cell::new(ptr::null()) };
}

#[inline(always)]
fn existing() -> Option<&'static RefCell<Thread>> {
    // SAFETY: the pointer is null, or a box that is freed only as this thread ends. A `RefCell`
    // can't be shared with another thread, and no caller keeps the reference.
    unsafe { THREAD.get().as_ref() }
}

/// Runs `body` with the calling thread's state. It gives `None` inside another such call, as in a
/// signal handler or in a callback that the collector itself provoked.
#[inline]
pub fn with<T>(body: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    let cell = existing().unwrap_or_else(create);
    let thread = &mut *cell.try_borrow_mut().ok()?;
    if thread.calls_until_check == 0 || thread.collector_has_changed() {
        thread.check_host();
    }
    thread.calls_until_check -= 1;
    Some(body(thread))
}

/// Like [`with`], but gives `None` where the state would have to be made or the host looked for.
#[inline(always)]
pub fn with_if_ready<T>(body: impl FnOnce(&mut Thread) -> Option<T>) -> Option<T> {
    let thread = &mut *existing()?.try_borrow_mut().ok()?;
    if thread.collector_has_changed() {
        return None;
    }
    thread.calls_until_check = thread.calls_until_check.checked_sub(1)?;
    body(thread)
}

/// Like [`with`], but it never looks for the host, since CUPTI may hold its locks.
#[inline]
pub fn with_spare_blocks<T>(body: impl FnOnce(&mut SpareBlocks) -> T) -> Option<T> {
    let cell = existing().unwrap_or_else(create);
    Some(body(&mut cell.try_borrow_mut().ok()?.spare_blocks))
}

/// Like [`with`], for a thread that has a host to write to.
#[inline]
pub fn with_outbox<T>(body: impl FnOnce(&mut Outbox) -> T) -> Option<T> {
    with(|thread| thread.outbox.as_mut().map(body))?
}

/// [`Outbox::send`], from the calling thread.
pub fn send(message: &impl Message) {
    with_outbox(|outbox| outbox.send(message));
}

impl Thread {
    #[inline(always)]
    fn collector_has_changed(&self) -> bool {
        let address = |collector: Option<&Collector>| collector.map_or(ptr::null(), ptr::from_ref);
        address(super::joined()) != address(self.checked_collector)
    }

    #[cold]
    fn check_host(&mut self) {
        self.calls_until_check = CALLS_BETWEEN_CHECKS;
        let collector = super::collector();
        if collector.map(ptr::from_ref) != self.checked_collector.map(ptr::from_ref) {
            self.checked_collector = collector;
            self.outbox = None;
        }
        match collector {
            Some(collector) if !collector.host_is_gone() => {
                self.outbox.get_or_insert_with(|| Outbox::new(collector));
            }
            _ => self.outbox = None,
        }
    }
}

#[cold]
fn create() -> &'static RefCell<Thread> {
    let cell = Box::leak(Box::default());
    THREAD.set(cell);
    if let Some(key) = destructor_key() {
        // SAFETY: the key exists, and `destroy` expects a pointer from `Box::leak`.
        unsafe { libc::pthread_setspecific(key, THREAD.get().cast()) };
    }
    cell
}

/// Returns a key whose value is given to [`destroy`] as its thread ends.
///
/// Threads that race here make a key each. That is harmless, and avoids a lock that a `fork` could
/// leave held.
fn destructor_key() -> Option<libc::pthread_key_t> {
    const NO_KEY: u32 = u32::MAX;
    static KEY: AtomicU32 = AtomicU32::new(NO_KEY);
    let mut key = KEY.load(Relaxed);
    if key == NO_KEY {
        // SAFETY: `key` is valid to write, and the library that holds `destroy` is never unloaded.
        let status = unsafe { libc::pthread_key_create(&mut key, Some(destroy)) };
        if status != 0 {
            return None;
        }
        KEY.store(key, Relaxed);
    }
    Some(key)
}

unsafe extern "C" fn destroy(cell: *mut c_void) {
    THREAD.set(ptr::null());
    // SAFETY: `create` leaked this box, and nothing else leads to it now.
    drop(unsafe { Box::from_raw(cell.cast::<RefCell<Thread>>()) });
}

/// Makes the one thread of a forked child give up its parent's writer, and join at its next call.
pub fn forget_parent() {
    if let Some(cell) = existing()
        && let Ok(mut thread) = cell.try_borrow_mut()
    {
        // Dropping the writer would close a chunk that the parent is still filling.
        std::mem::forget(thread.outbox.take());
        thread.calls_until_check = 0;
    }
}
