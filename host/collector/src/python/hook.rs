//! What the start-up hook says of itself, through `ctypes`.

use std::ffi::c_char;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_wire::message::HookOff;

use crate::ffi::{c_bytes, guarded};
use crate::hooks;
use crate::process::{self, Collector};

const MAX_TEXT_BYTES: usize = 500;
const MISSING: &str = "PyTorch was imported without cuhost's start-up hook, so its work has no \
    --pytorch ranges. Run Python without -I, -E and -S, and keep cuhost's folder first in PYTHONPATH";

/// A forked child inherits both of these, as it does the hook.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
/// A fork may leave this locked, so nobody waits for it.
static TURNED_OFF: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// The hook calls this just before PyTorch is imported.
#[unsafe(no_mangle)]
pub extern "C" fn cuhost_hook_started() {
    HAS_STARTED.store(true, Relaxed);
}

/// # Safety
/// `text` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuhost_hook_turned_off(text: *const c_char) {
    guarded(|| {
        // SAFETY: the caller promises a C string.
        let text = unsafe { c_bytes(text) }?;
        let text = &text[..text.len().min(MAX_TEXT_BYTES)];
        if let Ok(mut texts) = TURNED_OFF.try_lock()
            && !texts.iter().any(|known| known == text)
        {
            texts.push(text.into());
        }
        send_hook_off(process::collector()?, text);
        Some(())
    });
}

/// # Safety
/// `text` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuhost_hook_note(text: *const c_char) {
    guarded(|| {
        // SAFETY: the caller promises a C string.
        let text = unsafe { c_bytes(text) }?;
        let text = &text[..text.len().min(MAX_TEXT_BYTES)];
        process::collector()?.send_notice(&String::from_utf8_lossy(text));
        Some(())
    });
}

/// Tells the host what this process lacks of the hook. Call it as CUDA starts.
pub fn check_hook(collector: &Collector) {
    extern "C" fn check_at_exit() {
        guarded(|| process::joined().map(send_if_missing));
    }

    // These may have been turned off in a parent that never started CUDA.
    if let Ok(texts) = TURNED_OFF.try_lock() {
        for text in texts.iter() {
            send_hook_off(collector, text);
        }
    }
    if collector.config.pytorch_ranges {
        send_if_missing(collector);
        // Another library may have started CUDA, with PyTorch still to come.
        // SAFETY: the handler is a function of a library that is never unloaded.
        unsafe { libc::atexit(check_at_exit) };
    }
}

/// A Python without PyTorch has no use for the hook, however it was started.
fn send_if_missing(collector: &Collector) {
    if !HAS_STARTED.load(Relaxed) && hooks::is_loaded("libtorch_python.so") {
        send_hook_off(collector, MISSING.as_bytes());
    }
}

fn send_hook_off(collector: &Collector, text: &[u8]) {
    collector.send_status_with(|writer| {
        let text = writer.text(text)?;
        Some(HookOff { text })
    });
}
