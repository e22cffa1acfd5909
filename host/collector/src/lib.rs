//! The library that the CUDA driver and NVTX load into the traced program.
//!
//! It copies events to the host, and on request measures kernels. It prints nothing, lets no panic out, and
//! never waits without a bound. It is inert unless the environment names a host's socket, or a
//! host attaches.
//!
//! | Module | Job |
//! |---|---|
//! | `process` | The link to the host, each thread's state, the window, `fork`, signals and exit |
//! | `attaching` | Joins from a process that was already running, entered through the stub |
//! | `cuda` | The CUPTI subscription, entered through [`InitializeInjection`] |
//! | `nvtx` | NVTX, which has entry points of its own and needs no CUPTI |
//! | `hooks` | Intercepts a few of the app's calls, such as `_exit` |
//! | `launch_stacks` | Sends the stacks that make launches |
//! | `operators` | Tells which of PyTorch's operators made a launch, and with what arguments |
//! | `python` | Finds the Python line that made a call, and serves the start-up hook |
#![cfg(target_os = "linux")]

mod attaching;
mod cuda;
mod ffi;
mod globs;
mod hooks;
mod launch_stacks;
mod loop_map;
mod nvtx;
mod operators;
mod process;
mod python;
mod sync;

use std::ffi::c_int;

/// The driver calls this once, as CUDA starts. It always reports success, since the app must run
/// whether or not it can be traced.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    ffi::guarded(|| {
        if let Some(collector) = process::collector() {
            cuda::on_driver_start(collector);
        }
    });
    1
}
