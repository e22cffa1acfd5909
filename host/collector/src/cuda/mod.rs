//! The CUPTI subscription: attaching, and starting and stopping collection. `cuptiFinalize` is never called.

mod buffers;
mod calls;
mod graphs;
mod kinds;
mod pool;
mod resources;
mod worker;

use std::ffi::{CString, c_void};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use cuhost_cupti::{Cupti, Search, Subscriber, callback};
use cuhost_wire::message::{ABSENT, Attached, Deferred};

pub use calls::OpenCall;
pub use graphs::Instantiation;

use crate::exit::{self, Departure};
use crate::hook::{Hook, hooks};
use crate::session::{self, Session};
use crate::window::{self, Cuda};
use crate::{guarded, imports, wait_for};

/// How long the work that is in flight as a window closes has to finish. After that it arrives untimed.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);

pub struct Tracer {
    session: &'static Session,
    cupti: Cupti,
    subscriber: Subscriber,
    calls: calls::Calls,
    kinds: kinds::Kinds,
    buffers: buffers::Buffers,
    pub departure: Departure,
    /// True from the opening of a window until its last record is sent.
    collecting: AtomicBool,
    windows_opened: AtomicU32,
    has_launched: AtomicBool,
    /// Set when CUPTI has shut itself down.
    failed: AtomicBool,
}

#[inline]
pub fn tracer() -> Option<&'static Tracer> {
    session::existing()?.tracer.get()
}

/// Attaches as CUDA starts, or arranges for the first window to.
pub fn begin(session: &'static Session) {
    let Some(mut window) = window::lock(session).filter(|window| window.cuda == Cuda::NotStarted)
    else {
        return;
    };
    window.cuda = Cuda::Settled;
    if let Err(error) = worker::spawn(session) {
        return session.not_collected(&format!("the collector's thread could not start: {error}"));
    }
    if session.config.late_attach && !window.open {
        session.report(|_| Some(Deferred {}));
        window.defer_attaching();
    } else if let Some(tracer) = attach(session, false).filter(|_| window.open) {
        tracer.start();
    }
}

/// Needs the window's lock. `late` says that the driver has started already.
pub fn attach(session: &'static Session, late: bool) -> Option<&'static Tracer> {
    let host = std::fs::read_link(format!("/proc/{}/exe", session.host_pid())).ok();
    let search = Search {
        explicit: session.config.cupti.clone(),
        cuhost: host,
    };
    let found = Cupti::find(&search, |cupti| cupti.subscribe(on_callback));
    let (cupti, subscriber) = found
        .inspect_err(|error| session.not_collected(&error.to_string()))
        .ok()?;
    session.report(|writer| {
        let path = writer.text(cupti.path().as_os_str().as_encoded_bytes())?;
        Some(Attached {
            cupti_version: cupti.version().0,
            driver_version: cupti.driver_version(),
            path,
        })
    });
    let tracer = session.tracer.get_or_init(|| Tracer {
        calls: calls::Calls::new(&session.config),
        kinds: kinds::Kinds::new(&session.config, cupti.version()),
        buffers: buffers::Buffers::new(session),
        departure: Departure::default(),
        collecting: AtomicBool::new(false),
        windows_opened: AtomicU32::new(0),
        has_launched: AtomicBool::new(false),
        failed: AtomicBool::new(false),
        session,
        cupti,
        subscriber,
    });
    // Should it refuse, it zeroes them again.
    let _ = tracer.cupti.promise_zeroed_buffers();
    if let Err(error) = tracer
        .cupti
        .register_buffers(buffers::requested, buffers::completed)
    {
        tracer.failed.store(true, Relaxed);
        session.not_collected(&error.to_string());
        return None;
    }
    tracer.send_clock();
    tracer.prepare_kinds(late);
    tracer.enable_lasting_calls(true);
    tracer.enable_lasting_resources(true);
    imports::redirect(&Vec::from_iter(
        exit::prepare()
            .into_iter()
            .chain(rival_hooks(&tracer.cupti)),
    ));
    Some(tracer)
}

/// CUPTI refuses a second subscriber without telling the first, so the app's own calls are watched.
fn rival_hooks(cupti: &Cupti) -> impl Iterator<Item = Hook> {
    extern "C" fn explain() {
        static EXPLAINED: AtomicBool = AtomicBool::new(false);
        if let Some(tracer) = tracer().filter(|_| !EXPLAINED.swap(true, Relaxed)) {
            tracer.session.notice(
                "the app tried to start a CUPTI profiler of its own, such as torch.profiler, which gets no GPU events \
                 while cuhost holds the process's one subscription. Pass --leave-alone for this program to let it work",
            );
        }
    }
    let path = CString::new(cupti.path().as_os_str().as_encoded_bytes()).unwrap_or_default();
    // SAFETY: this only finds a library that is loaded for good.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let hooks = hooks! { explain: c"cuptiSubscribe" c"cuptiSubscribe_v2"; };
    hooks
        .into_iter()
        .filter(move |_| !library.is_null())
        .map(move |hook| Hook { library, ..hook })
}

unsafe extern "C" fn on_callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    guarded(|| {
        // The end of the driver's start comes with no data.
        let null = std::ptr::null_mut();
        let nothing = callback::ResourceData {
            context: null,
            stream: null,
            descriptor: null,
        };
        let is_start = domain == callback::RESOURCE && id == callback::resource::CU_INIT_FINISHED;
        let data = if is_start {
            (&raw const nothing).cast()
        } else {
            data
        };
        let tracer = tracer().filter(|_| !data.is_null())?;
        // SAFETY: the domain fixes the type of the data, which lives until this returns.
        unsafe {
            match domain {
                callback::DRIVER | callback::RUNTIME => tracer.on_call(domain, id, &*data.cast()),
                callback::RESOURCE => tracer.on_resource(id, &*data.cast()),
                callback::SYNCHRONIZE => tracer.on_synchronized(id, &*data.cast()),
                callback::STATE => tracer.on_state(id, &*data.cast()),
                _ => None,
            }
        }
    });
}

/// Each of these but `stream_id` needs the window's lock.
impl Tracer {
    /// Callbacks come first and go last, so that no record lacks its launch.
    pub fn start(&self) {
        if self.is_usable() {
            self.windows_opened.fetch_add(1, Relaxed);
            self.collecting.store(true, SeqCst);
            self.enable_window_calls(true);
            self.enable_window_resources(true);
            self.enable_window_kinds(true);
        }
    }

    /// Stops collecting, and sends the records of all that was launched.
    pub fn stop(&self) {
        if self.is_usable() {
            self.enable_window_kinds(false);
            self.enable_window_resources(false);
            self.enable_window_calls(false);
            let drained = || {
                (!self.flush(false) || pool::all_returned() || self.session.host_is_gone())
                    .then_some(())
            };
            if wait_for(DRAIN_PATIENCE, drained).is_none() {
                self.flush(true);
            }
        }
        self.collecting.store(false, SeqCst);
    }

    fn flush(&self, forced: bool) -> bool {
        !self.failed.load(Relaxed) && self.cupti.flush(forced).is_ok()
    }

    fn is_usable(&self) -> bool {
        !self.failed.load(Relaxed) && !self.departure.is_exiting()
    }

    /// CUPTI's number for a stream, or [`ABSENT`].
    ///
    /// # Safety
    /// Each handle is null or alive.
    pub unsafe fn stream_id(&self, context: *mut c_void, stream: *mut c_void) -> u32 {
        // SAFETY: as above.
        unsafe { self.cupti.stream_id(context, stream, false) }.unwrap_or(ABSENT)
    }
}
