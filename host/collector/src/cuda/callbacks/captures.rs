//! Tells whether a graph capture takes a launch. Such a launch runs nothing, so the host must not
//! wait for its record.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_cupti::api::Function;
use cuhost_cupti::callback::ApiData;

use super::arguments::{pointer_argument, read_pointer};

/// The type of `cuStreamIsCapturing` in cuda.h.
type IsCapturing = unsafe extern "C" fn(stream: *mut c_void, status: *mut c_int) -> u32;

/// The handles that stand for default streams. The legacy stream can't be captured.
pub const DEFAULT_STREAM: usize = 0;
pub const LEGACY_STREAM: usize = 1;
pub const PER_THREAD_STREAM: usize = 2;

/// The offset of `hStream` in a `CUlaunchConfig`.
const STREAM_IN_LAUNCH_CONFIG: usize = 32;

pub struct StreamCaptures {
    under_way: AtomicU32,
    is_capturing: Option<IsCapturing>,
}

impl StreamCaptures {
    pub fn new() -> Self {
        // SAFETY: the driver is loaded, since it loaded the collector. The symbol is null or has
        // this type.
        let is_capturing = unsafe {
            let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
            let address = libc::dlsym(driver, c"cuStreamIsCapturing".as_ptr());
            std::mem::transmute::<*mut c_void, Option<IsCapturing>>(address)
        };
        Self {
            under_way: AtomicU32::new(0),
            is_capturing,
        }
    }

    pub fn note_begin(&self) {
        self.under_way.fetch_add(1, Relaxed);
    }

    pub fn note_end(&self) {
        // The count stays at zero for a capture that began before CUPTI was attached.
        let decrement = |count: u32| count.checked_sub(1);
        let _ = self.under_way.fetch_update(Relaxed, Relaxed, decrement);
    }

    #[inline]
    pub fn is_any_under_way(&self) -> bool {
        self.under_way.load(Relaxed) > 0
    }

    /// Returns whether a capture takes the call.
    ///
    /// Other streams can join a capture through events, so only the driver knows. It is asked only
    /// while some capture is under way, which keeps the usual launch to one load.
    ///
    /// # Safety
    /// `data` is that of a running callback for `function`.
    #[inline]
    pub unsafe fn takes(&self, function: &Function, data: &ApiData) -> bool {
        // SAFETY: the caller's promise is the same.
        self.is_any_under_way() && unsafe { self.asks_driver(function, data) }
    }

    /// Like [`takes`](Self::takes), even where no capture is known to be under way.
    ///
    /// # Safety
    /// As for `takes`.
    #[cold]
    pub unsafe fn asks_driver(&self, function: &Function, data: &ApiData) -> bool {
        // SAFETY: the caller's promise is the same.
        let stream = match unsafe { stream_of(function, data) } {
            Some(DEFAULT_STREAM) if function.per_thread_stream => PER_THREAD_STREAM,
            None | Some(DEFAULT_STREAM | LEGACY_STREAM) => return false,
            Some(stream) => stream,
        };
        let Some(is_capturing) = self.is_capturing else {
            return false;
        };
        let mut status = 0;
        // SAFETY: the driver is about to be given the same stream, and `status` is valid to write.
        let result = unsafe { is_capturing(stream as *mut c_void, &mut status) };
        result == 0 && status != 0
    }
}

/// Returns the stream that a call names.
///
/// # Safety
/// `data` is that of a running callback for `function`.
pub unsafe fn stream_of(function: &Function, data: &ApiData) -> Option<usize> {
    // SAFETY: these parameters are pointers, and a `config` is null or a `CUlaunchConfig`.
    unsafe {
        for name in ["hStream", "stream"] {
            if let Some(stream) = pointer_argument(function, data, name) {
                return Some(stream);
            }
        }
        let config = pointer_argument(function, data, "config")?;
        read_pointer(config, STREAM_IN_LAUNCH_CONFIG)
    }
}
