//! The CUPTI subscription, and the starting and stopping of collection.
//!
//! Callbacks say who launched what, on the app's threads. Activity records say what the GPU did,
//! and come later in CUPTI's buffers. The host joins the two.
//!
//! Each callback and activity kind is either *permanent*, and on for the life of the process, or
//! *windowed*, and heeded only while a window is open. `cuptiFinalize` is never called, since it
//! crashes threads that are launching.

mod activity;
mod attach;
mod callbacks;
mod inspect;
mod launch_gate;
mod own_cupti;
mod subscription;
mod tensors;
mod worker;

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use cuhost_cupti::{Cupti, Subscriber};
use cuhost_wire::message::{ABSENT, CuptiClock};

pub use activity::recycling::SpareBlocks;
pub use attach::{AttachTime, attach, attach_running, on_driver_start};
pub use callbacks::{GraphCall, OpenCall};
pub use launch_gate::GatePass;
pub use worker::{spawn_thread, work};

use crate::process::exit::FinalFlush;
use crate::process::{self, Collector};
use crate::sync::wait_until;
use activity::{Buffers, Form, Kinds, SetUp, pool, recycling};
use callbacks::CallTable;
use launch_gate::LAUNCH_GATE;

/// How long the work that is in flight as a window closes has to finish. After that it arrives
/// untimed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The time that calls get to return which began before their callbacks were on.
const UNSEEN_CALLS: Duration = Duration::from_millis(1);
const SLOW_UNSEEN_CALLS: Duration = Duration::from_millis(30);

/// An attached CUPTI, and what is collected through it.
pub struct Tracer {
    collector: &'static Collector,
    cupti: Cupti,
    subscriber: Subscriber,
    calls: CallTable,
    kinds: Kinds,
    form: Form,
    buffers: Buffers,
    stream_captures: callbacks::StreamCaptures,
    inspector: inspect::Inspector,
    pub final_flush: FinalFlush,
    /// This is true from the opening of a window until its last record is sent.
    is_collecting: AtomicBool,
    windows_opened: AtomicU32,
    /// This is true while a plugin has every call reported.
    probes_calls: AtomicBool,
    watches_launches: AtomicBool,
    heeds_windowed_calls: AtomicBool,
    /// How many threads are waiting for the GPU in a call that has a callback.
    open_waits: AtomicU32,
    has_launched: AtomicBool,
    /// This is set when CUPTI has shut itself down, or the subscription has been given up.
    has_failed: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Flush {
    /// Takes the buffers in which every record is finished.
    Finished,
    /// Takes all buffers. Work that is still running arrives untimed.
    Forced,
}

#[inline]
fn tracer() -> Option<&'static Tracer> {
    process::joined()?.tracer.get()
}

/// These need the window's lock, because CUPTI's switches must not be called concurrently.
impl Tracer {
    /// Starts collecting. Callbacks come first and go last, so that no record lacks its launch.
    pub fn start(&self) {
        if !self.is_usable() {
            return;
        }
        self.windows_opened.fetch_add(1, Relaxed);
        self.start_inspecting();
        self.is_collecting.store(true, SeqCst);
        self.watch_launches();
        self.switch_windowed_resources(true);
        LAUNCH_GATE.while_empty(|| {
            std::thread::sleep(UNSEEN_CALLS);
            self.switch_windowed_kinds(true);
        });
    }

    /// Like [`start`](Self::start), for a window that the host has yet to open. So there is time
    /// to let even a call return whose thread has lost its processor.
    fn start_at_leisure(&self) {
        if self.is_usable() {
            self.watch_launches();
            std::thread::sleep(SLOW_UNSEEN_CALLS);
        }
        self.start();
    }

    /// Turns on the callbacks through which launches pass the gate, unless they are on.
    fn watch_launches(&self) {
        let was_watching = self.watches_launches.swap(true, Relaxed);
        if !was_watching {
            LAUNCH_GATE.begin_round();
            self.switch_windowed_calls(true);
        }
    }

    /// Stops collecting, and sends the records of all that was launched.
    pub fn stop(&'static self) {
        if self.is_usable() {
            self.stop_inspecting(DRAIN_TIMEOUT);
            // A graph's record that CUPTI still holds can take its times from a later replay.
            self.flush(Flush::Finished);
            LAUNCH_GATE.while_empty(|| self.switch_windowed_kinds(false));
            self.switch_windowed_resources(false);
            self.switch_call_probe(false);
            self.switch_windowed_calls(false);
            self.watches_launches.store(false, Relaxed);
            self.drain();
        }
        self.is_collecting.store(false, SeqCst);
    }

    fn drain(&self) {
        if !self.wait_for_records(DRAIN_TIMEOUT) {
            self.flush(Flush::Forced);
        }
    }

    /// Flushes until CUPTI holds no buffer, which shows that all traced work has finished. Unlike a
    /// device synchronize, this can give up on a kernel that hangs.
    fn wait_for_records(&self, timeout: Duration) -> bool {
        wait_until(timeout, || {
            let flushed = self.flush(Flush::Finished);
            !flushed || pool::all_returned() || self.collector.host_is_gone()
        })
    }

    /// The last flush, as the process leaves. Returns whether it succeeded.
    fn flush_finally(&'static self) -> bool {
        // A process that a signal is ending has about a second in all.
        self.stop_inspecting(Duration::from_millis(200));
        self.explain_lack_of_results();
        self.flush(Flush::Forced)
    }

    /// Turns off all that can be and unsubscribes, so that an app that outlives the host stops
    /// paying for it, and can be profiled again. The window must be closed.
    fn leave(&self) {
        self.flush(Flush::Finished);
        self.disable_permanent_kinds();
        self.flush(Flush::Forced);
        self.restore_options();
        // A launch that looks for subscribers just as one goes can crash CUPTI.
        self.watch_launches();
        // And a thread that is waiting would be lost to the next subscriber. With launches held, waits end.
        let none_waits = || self.open_waits.load(Relaxed) == 0;
        LAUNCH_GATE.while_empty_and(none_waits, || {
            std::thread::sleep(UNSEEN_CALLS);
            // This turns off every callback too. If it fails, they find no tracer and do nothing.
            let _ = self.cupti.unsubscribe(self.subscriber);
        });
        self.has_failed.store(true, Relaxed);
        self.buffers.free(self.collector);
        recycling::free_spares();
    }

    /// Returns whether the flush succeeded.
    fn flush(&self, flush: Flush) -> bool {
        if self.has_failed.load(Relaxed) {
            return false;
        }
        self.cupti.flush(flush == Flush::Forced).is_ok()
    }
}

impl Tracer {
    fn new(collector: &'static Collector, set_up: SetUp, subscriber: Subscriber) -> Self {
        let SetUp { cupti, form } = set_up;
        Self {
            calls: CallTable::new(&collector.config),
            stream_captures: callbacks::StreamCaptures::new(),
            kinds: Kinds::new(&collector.config, cupti.version()),
            buffers: Buffers::new(collector, cupti.version()),
            inspector: inspect::Inspector::new(&collector.config),
            final_flush: FinalFlush::default(),
            is_collecting: AtomicBool::new(false),
            windows_opened: AtomicU32::new(0),
            probes_calls: AtomicBool::new(false),
            watches_launches: AtomicBool::new(false),
            heeds_windowed_calls: AtomicBool::new(false),
            open_waits: AtomicU32::new(0),
            has_launched: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            collector,
            cupti,
            form,
            subscriber,
        }
    }

    /// CUPTI is left alone after a fatal error, and while exit handlers may be taking it apart.
    fn is_usable(&self) -> bool {
        !self.has_failed.load(Relaxed) && !self.final_flush.is_exiting()
    }

    /// Sends CUPTI's time in a message, whose stamp then pairs it with the host's clock. CUPTI uses
    /// the wall clock, which can step, so the host needs a fresh pair for each buffer.
    fn send_clock(&self) {
        // A pair is only as good as its two readings are close, so one reading first warms the
        // path.
        let reading = self.cupti.timestamp().and_then(|_| self.cupti.timestamp());
        if let Ok(cupti_ns) = reading {
            self.collector.send_status(CuptiClock { cupti_ns });
        }
    }

    /// Returns CUPTI's number for a stream, or [`ABSENT`].
    ///
    /// # Safety
    /// Each handle is null or alive.
    pub unsafe fn stream_id(&self, context: *mut c_void, stream: *mut c_void) -> u32 {
        // SAFETY: the caller promises that the handles are null or alive.
        unsafe { self.cupti.stream_id(context, stream, false) }.unwrap_or(ABSENT)
    }
}
