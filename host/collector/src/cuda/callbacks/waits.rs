//! Reports waits from their calls' callbacks, in place of CUPTI's records.
//!
//! To write those records, CUPTI steps into every call of the driver and the runtime, and goes on doing so after the kind
//! is disabled. That triples the cost of tracing a launch-bound PyTorch step.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_cupti::api::Function;
use cuhost_cupti::callback::ApiData;
use cuhost_wire::message::{ABSENT, WaitEnds, wait_type};

use super::calls::context_id;
use super::captures::{DEFAULT_STREAM, LEGACY_STREAM, PER_THREAD_STREAM, stream_of};
use crate::cuda::Tracer;
use crate::process::thread;

/// One of [`wait_type`], for a driver function that CUPTI would give a record.
pub fn type_of(function: &str) -> Option<u32> {
    match function {
        "cuEventSynchronize" | "cuEventQuery" => Some(wait_type::EVENT),
        "cuStreamSynchronize" | "cuStreamQuery" => Some(wait_type::STREAM),
        "cuCtxSynchronize" => Some(wait_type::CONTEXT),
        _ if function.ends_with("WaitEvent") => Some(wait_type::STREAM_FOR_EVENT),
        _ => None,
    }
}

impl Tracer {
    pub(super) fn count_wait(&self, begins: bool) {
        if begins {
            self.open_waits.fetch_add(1, Relaxed);
        } else {
            // A wait may have begun before its callback was on.
            let _ = self
                .open_waits
                .fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1));
        }
    }

    /// # Safety
    /// `data` is that of the running exit callback of `function`.
    #[cold]
    pub(super) unsafe fn send_wait(
        &self,
        function: &Function,
        wait_type: u32,
        data: &ApiData,
        error: Option<u32>,
    ) {
        let mut wait = WaitEnds {
            correlation_id: data.correlation_id,
            wait_type,
            context_id: context_id(data),
            stream_id: ABSENT,
            result: error.unwrap_or(0),
        };
        // A call that failed may have named no real stream.
        if error.is_none() {
            // SAFETY: the callback is still running, and the driver has just accepted the stream.
            wait.stream_id = unsafe { self.waited_stream(function, data) }.unwrap_or(ABSENT);
        }
        thread::send(&wait);
    }

    unsafe fn waited_stream(&self, function: &Function, data: &ApiData) -> Option<u32> {
        // SAFETY: the caller promises a running callback.
        let (stream, is_per_thread) = match unsafe { stream_of(function, data) }? {
            DEFAULT_STREAM => (DEFAULT_STREAM, function.per_thread_stream),
            LEGACY_STREAM => (DEFAULT_STREAM, false),
            PER_THREAD_STREAM => (DEFAULT_STREAM, true),
            stream => (stream, false),
        };
        let stream = stream as *mut c_void;
        // SAFETY: the caller promises that the stream is alive, and the callback's context is.
        unsafe { self.cupti.stream_id(data.context, stream, is_per_thread) }.ok()
    }
}
