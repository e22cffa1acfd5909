//! The start-up hook under `--watch`. Between windows it rests, and only marks steps.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_wire::message::StepMark;

use crate::process::{self, thread};

static IS_WATCHED: AtomicBool = AtomicBool::new(false);
/// The hook reads this straight from memory, since a call would cost each module ten times as much.
static IS_IN_WINDOW: AtomicBool = AtomicBool::new(false);

pub fn note_window(is_open: bool) {
    IS_IN_WINDOW.store(is_open, Relaxed);
}

pub fn is_watched() -> bool {
    IS_WATCHED.load(Relaxed)
}

pub fn hook_rests() -> bool {
    is_watched() && !IS_IN_WINDOW.load(Relaxed)
}

/// Returns the address of a byte that is 1 while a window is open.
#[unsafe(no_mangle)]
pub extern "C" fn cuhost_follow_windows() -> *const bool {
    IS_WATCHED.store(true, Relaxed);
    IS_IN_WINDOW.as_ptr()
}

/// A process that uses neither CUDA nor NVTX, such as a DataLoader's worker, does not join for this.
pub fn mark_step(source: u32, subject: u64) {
    if process::joined().is_none() {
        return;
    }
    let mark = StepMark {
        subject,
        source,
        padding: 0,
    };
    thread::send(&mark);
}
