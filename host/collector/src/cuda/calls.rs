//! Driver and runtime callbacks: launches, reported calls, and the few calls that steer the collector.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_cupti::ActivityKind as Kind;
use cuhost_cupti::api::{self, Domain, Function, Work};
use cuhost_cupti::callback::{ApiData, SITE_ENTER};
use cuhost_wire::message::{ABSENT, ApiEnter, ApiExit, Launch, LaunchFailed, work};
use cuhost_wire::{Config, Lost, TextId, Trigger};

use super::{Tracer, graphs};
use crate::session::matcher;
use crate::thread::{self, Link};
use crate::{c_bytes, window};

/// Driver calls that give no work, but whose records are joined to them like work to its launch.
const JOINED: [(&[Kind], &[&str]); 3] = [
    (
        &[Kind::MEMORY2, Kind::MEMORY_POOL],
        &[
            "cuMemAlloc*",
            "cuMemFree*",
            "cuMemHostAlloc",
            "cuMemHost*egister",
            "cuMemCreate",
            "cuMemRelease",
            "cuMemPoolCreate",
            "cuMemPoolDestroy",
            "cuMemPoolTrimTo",
            "cuMemPoolImportPointer",
            "cu*Array*Create",
            "cu*ArrayDestroy",
        ],
    ),
    (
        &[Kind::SYNCHRONIZATION],
        &[
            "cu*Synchronize",
            "cu*WaitEvent",
            "cuEventQuery",
            "cuStreamQuery",
        ],
    ),
    (
        &[Kind::CUDA_EVENT],
        &["cuEventRecord*", "cu*CtxRecordEvent"],
    ),
];

const CUDA_ERROR_NOT_READY: u32 = 600;

/// What a call means to the collector itself.
#[derive(Clone, Copy, PartialEq)]
enum Steering {
    OpenWindow,
    CloseWindow,
    BeginCapture,
    EndCapture,
    Instantiate,
    /// The records of a context are flushed while it still exists.
    DestroyContext,
}

struct Call {
    function: &'static Function,
    /// One of [`work`], for a call that is sent as a launch.
    launch: Option<u32>,
    reported: bool,
    with_parameters: bool,
    steering: Option<Steering>,
}

/// A reported call that has not returned.
pub struct OpenCall {
    function: &'static Function,
    window: u32,
}

pub struct Calls {
    /// By domain less one, then by callback id.
    table: [Vec<Option<Call>>; 2],
    /// How many graph captures are under way.
    captures: AtomicU32,
    stream_is_capturing: Option<unsafe extern "C" fn(*mut c_void, *mut c_int) -> u32>,
}

impl Calls {
    pub fn new(config: &Config) -> Self {
        let collected =
            |kinds: &[Kind]| kinds.iter().any(|kind| config.activities.contains(&kind.0));
        let joined = JOINED
            .iter()
            .filter(|(kinds, _)| collected(kinds))
            .flat_map(|(_, globs)| *globs);
        let joined = matcher(&joined.map(|&glob| glob.into()).collect::<Vec<_>>());
        let (reported, with_parameters) = (
            matcher(&config.api_calls.functions),
            matcher(&config.api_calls.parameters),
        );
        let mut table = [Vec::new(), Vec::new()];
        for function in api::functions() {
            let launch = function
                .work
                .map(|work| work as u32)
                .or_else(|| joined(function.name).then_some(work::NONE));
            let with_parameters = with_parameters(function.name);
            let call = Call {
                function,
                launch: launch.filter(|_| config.launches && function.domain == Domain::Driver),
                reported: with_parameters || reported(function.name),
                with_parameters,
                steering: steering(function.name, config),
            };
            if call.launch.is_some() || call.reported || call.steering.is_some() {
                let calls: &mut Vec<_> = &mut table[function.domain as usize - 1];
                calls.resize_with(function.id as usize, || None);
                calls.push(Some(call));
            }
        }
        // SAFETY: the driver is loaded, since it loaded the collector, and this is the function's type in cuda.h.
        let stream_is_capturing = unsafe {
            let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
            std::mem::transmute::<
                *mut c_void,
                Option<unsafe extern "C" fn(*mut c_void, *mut c_int) -> u32>,
            >(libc::dlsym(driver, c"cuStreamIsCapturing".as_ptr()))
        };
        Self {
            table,
            captures: AtomicU32::new(0),
            stream_is_capturing,
        }
    }

    /// Whether a graph capture takes the call. The driver is asked only while some capture is under way.
    ///
    /// # Safety
    /// `data` is that of a running callback for `function`.
    #[inline]
    unsafe fn is_captured(&self, function: &Function, data: &ApiData) -> bool {
        const LEGACY: usize = 1;
        const PER_THREAD: usize = 2;
        if self.captures.load(Relaxed) == 0 {
            return false;
        }
        // SAFETY: as above.
        let stream = match unsafe { stream(function, data) } {
            Some(0) if function.per_thread_stream => PER_THREAD,
            None | Some(0 | LEGACY) => return false,
            Some(stream) => stream,
        };
        let mut status = 0;
        // SAFETY: the driver is about to be given the same stream.
        self.stream_is_capturing
            .is_some_and(|ask| unsafe { ask(stream as *mut c_void, &mut status) } == 0)
            && status != 0
    }
}

/// The stream that a call names.
///
/// # Safety
/// `data` is that of a running callback for `function`.
unsafe fn stream(function: &Function, data: &ApiData) -> Option<usize> {
    /// The offset of `hStream` in a `CUlaunchConfig`.
    const IN_CONFIG: usize = 32;
    // SAFETY: each caller passes null, or a struct with a pointer at that offset.
    let read = |base: usize, offset: usize| {
        (base != 0).then(|| unsafe { *((base + offset) as *const usize) })
    };
    let parameter = |name| read(data.parameters as usize, function.parameter(name)?.offset);
    parameter("hStream")
        .or_else(|| parameter("stream"))
        .or_else(|| read(parameter("config")?, IN_CONFIG))
}

fn steering(name: &str, config: &Config) -> Option<Steering> {
    let profiler_api = config.trigger == Some(Trigger::ProfilerApi);
    Some(match name {
        "cuProfilerStart" | "cudaProfilerStart" if profiler_api => Steering::OpenWindow,
        "cuProfilerStop" | "cudaProfilerStop" if profiler_api => Steering::CloseWindow,
        "cuStreamEndCapture" => Steering::EndCapture,
        _ if config.graph_nodes && name.starts_with("cuGraphInstantiate") => Steering::Instantiate,
        "cuCtxDestroy" | "cuDevicePrimaryCtxReset" | "cudaDeviceReset" => Steering::DestroyContext,
        _ if name.starts_with("cuStreamBegin") && name.contains("apture") => Steering::BeginCapture,
        _ => return None,
    })
}

impl Tracer {
    pub(super) fn enable_lasting_calls(&self, on: bool) {
        self.enable_calls(false, on);
    }

    pub(super) fn enable_window_calls(&self, on: bool) {
        self.enable_calls(true, on);
    }

    fn enable_calls(&self, windowed: bool, on: bool) {
        let lasts = |call: &Call| {
            call.steering.is_some()
                || (call.launch.is_some()
                    && call
                        .function
                        .work
                        .is_some_and(|work| self.kinds.always_traces(work)))
        };
        for call in self
            .calls
            .table
            .iter()
            .flatten()
            .flatten()
            .filter(|call| lasts(call) != windowed)
        {
            // The tables cover every version, so this CUPTI may not know the function.
            let _ = self.cupti.enable_callback(
                self.subscriber,
                call.function.domain as u32,
                call.function.id,
                on,
            );
        }
    }

    /// # Safety
    /// `data` is that of a running callback for this domain and id.
    #[inline]
    pub(super) unsafe fn on_call(&self, domain: u32, id: u32, data: &ApiData) -> Option<()> {
        let call = self
            .calls
            .table
            .get(domain as usize - 1)?
            .get(id as usize)?
            .as_ref()?;
        // SAFETY: as above.
        unsafe {
            if data.site == SITE_ENTER {
                self.enter(call, data)
            } else {
                self.leave(call, data)
            }
        }
    }

    #[inline]
    unsafe fn enter(&self, call: &Call, data: &ApiData) -> Option<()> {
        if let Some(steering) = call.steering {
            self.steer_at_entry(steering);
        }
        if call.launch.is_some_and(|work| work != work::NONE) {
            self.departure.note_work(self.session);
            // Devices are described in one thread's buffer, which must reach the host before any other's work.
            if !self.has_launched.load(Relaxed) {
                self.flush_from_call();
                self.has_launched.store(true, Relaxed);
            }
        }
        // SAFETY: the callback is running, so its data is valid.
        thread::with_link(|link| unsafe {
            if call.reported {
                // A call that was open as the last window closed never showed its exit.
                let window = self.windows_opened.load(Relaxed);
                link.open_calls.retain(|open| open.window == window);
                let sent = self.collecting.load(Relaxed)
                    && link.send_or_count(Lost::ApiCall, |link| send_entry(link, call, data));
                link.open_calls.extend(sent.then_some(OpenCall {
                    function: call.function,
                    window,
                }));
            }
            if let Some(work) = call.launch {
                let captured = self.calls.is_captured(call.function, data);
                link.send_or_count(Lost::Launch, |link| {
                    send_launch(link, call, data, work, captured)
                });
            }
        })
    }

    #[inline]
    unsafe fn leave(&self, call: &Call, data: &ApiData) -> Option<()> {
        // SAFETY: this is the call's exit callback.
        let result = unsafe { call.function.result(data.return_value) };
        let failure = result.filter(|&result| result != 0);
        if let Some(result) =
            failure.filter(|&result| call.launch.is_some() && result != CUDA_ERROR_NOT_READY)
        {
            let failed = LaunchFailed {
                correlation_id: data.correlation_id,
                result,
            };
            thread::with_link(|link| {
                link.send_or_count(Lost::Other, |link| link.writer.send(&failed, &[]))
            });
        }
        if call.reported {
            // SAFETY: as above.
            thread::with_link(|link| unsafe { send_exit(link, call, data, result) });
        }
        self.steer_at_exit(call.steering?, failure);
        Some(())
    }

    #[cold]
    fn flush_from_call(&self) {
        if self.is_usable()
            && let Some(_window) = window::lock(self.session)
        {
            self.flush(false);
        }
    }

    fn steer_at_entry(&self, steering: Steering) {
        match steering {
            Steering::CloseWindow => window::trigger(self.session, false),
            Steering::DestroyContext => self.flush_from_call(),
            Steering::Instantiate => graphs::begin_instantiation(),
            _ => {}
        }
    }

    fn steer_at_exit(&self, steering: Steering, failure: Option<u32>) {
        /// Ending a capture that an error spoilt ends it all the same.
        const CAPTURE_INVALIDATED: u32 = 901;
        let captures = &self.calls.captures;
        match (steering, failure) {
            (Steering::OpenWindow, _) => window::trigger(self.session, true),
            (Steering::Instantiate, _) => self.end_instantiation(failure.is_none()),
            (Steering::BeginCapture, None) => drop(captures.fetch_add(1, Relaxed)),
            (Steering::EndCapture, None | Some(CAPTURE_INVALIDATED)) => {
                let _ = captures.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
            }
            _ => {}
        }
    }
}

/// # Safety
/// `data` is that of a running callback for `call`.
unsafe fn symbol(link: &mut Link, call: &Call, data: &ApiData) -> Option<TextId> {
    // SAFETY: a kernel launch's symbol is null or a C string; other calls leave it undefined.
    let symbol =
        (call.function.work == Some(Work::Kernel)).then(|| unsafe { c_bytes(data.symbol_name) });
    link.writer.optional_text(symbol.flatten())
}

#[inline]
fn python_line(link: &mut Link) -> Option<TextId> {
    let found = link.session.config.python_lines && crate::python::current_line(&mut link.bytes);
    link.writer.optional_text(found.then_some(&link.bytes))
}

/// # Safety
/// As for [`symbol`].
#[inline]
unsafe fn send_launch(
    link: &mut Link,
    call: &Call,
    data: &ApiData,
    work: u32,
    captured: bool,
) -> Option<()> {
    let launch = Launch {
        correlation_id: data.correlation_id,
        function: call.function.id,
        // SAFETY: as above.
        symbol: if link.session.config.launch_symbols {
            unsafe { symbol(link, call, data) }?
        } else {
            TextId::NONE
        },
        line: python_line(link)?,
        work,
        captured: captured.into(),
    };
    link.writer.send(&launch, &[])
}

/// # Safety
/// As for [`symbol`].
unsafe fn send_entry(link: &mut Link, call: &Call, data: &ApiData) -> Option<()> {
    let entry = ApiEnter {
        domain: call.function.domain as u32,
        callback_id: call.function.id,
        name: link.writer.text(call.function.name.as_bytes())?,
        correlation_id: data.correlation_id,
        context_id: if data.context.is_null() {
            ABSENT
        } else {
            data.context_id
        },
        // SAFETY: as above.
        symbol: unsafe { symbol(link, call, data) }?,
        line: python_line(link)?,
        depth: link.open_calls.len() as u32,
    };
    link.bytes.clear();
    if call.with_parameters {
        // SAFETY: as above.
        unsafe {
            call.function
                .capture_inputs(data.parameters, &mut link.bytes)
        };
    }
    link.writer.send(&entry, &link.bytes)
}

/// # Safety
/// `data` is that of a running exit callback for `call`.
unsafe fn send_exit(link: &mut Link, call: &Call, data: &ApiData, result: Option<u32>) {
    // An exit with no entry is that of a call that was lost, or entered before the window opened.
    let Some(depth) = link
        .open_calls
        .iter()
        .rposition(|open| std::ptr::eq(open.function, call.function))
    else {
        return;
    };
    link.open_calls.truncate(depth);
    link.bytes.clear();
    if call.with_parameters && result.is_none_or(|result| result == 0) {
        // SAFETY: as above, and the call succeeded.
        unsafe {
            call.function
                .capture_outputs(data.parameters, &mut link.bytes)
        };
    }
    let exit = ApiExit {
        depth: depth as u32,
        result: result.unwrap_or(ABSENT),
    };
    link.send_or_count(Lost::ApiExit, |link| link.writer.send(&exit, &link.bytes));
}
