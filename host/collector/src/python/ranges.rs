//! The ranges that the start-up hook pushes. The host is told what each stands for, just before its push.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_wire::message::{HookPush, ModuleReturns, hook_range};

use super::watch::hook_rests;
use crate::process::thread::{self, Thread};
use crate::{nvtx, operators};

/// Returns how many calls of modules the thread is then inside.
pub fn enter_module(label: &[u8], next_node: u64) -> u64 {
    let announcement = HookPush {
        next_node,
        role: hook_range::MODULE,
        flags: 0,
    };
    let depth = thread::with(|thread| {
        announce_and_push(thread, &announcement, label);
        if let Some(outbox) = &mut thread.outbox {
            outbox.lines.enter_module();
        }
        thread.module_depth += 1;
        thread.module_depth
    });
    depth.unwrap_or(0)
}

pub fn leave_module(next_node: u64) {
    thread::with(|thread| {
        if let Some(outbox) = &mut thread.outbox {
            outbox.send(&ModuleReturns { next_node });
            outbox.lines.leave_module();
        }
        nvtx::pop_range(thread);
        thread.module_depth = thread.module_depth.saturating_sub(1);
    });
}

/// For a range that is not a module's. `role` and `flags` are of [`hook_range`].
pub fn push(label: &[u8], role: u32, flags: u32) {
    let announcement = HookPush {
        next_node: 0,
        role,
        flags,
    };
    thread::with(|thread| announce_and_push(thread, &announcement, label));
}

pub fn pop() {
    thread::with(nvtx::pop_range);
}

fn announce_and_push(thread: &mut Thread, announcement: &HookPush, label: &[u8]) {
    if let Some(outbox) = &mut thread.outbox {
        // Checkpointing calls modules, and whole backward passes, from inside a node.
        operators::send_running_node(outbox);
        outbox.send(announcement);
    }
    nvtx::push_range(thread, label);
}

/// Puts a range around each run of the garbage collector.
pub fn mark_collection(is_start: bool, generation: u64) {
    /// A window may open or close during a collection. Only one runs at a time.
    static HAS_SKIPPED: AtomicBool = AtomicBool::new(false);
    if is_start {
        HAS_SKIPPED.store(hook_rests(), Relaxed);
    }
    if HAS_SKIPPED.load(Relaxed) {
        return;
    }
    if is_start {
        let label = format!("gc: generation {generation}");
        push(label.as_bytes(), hook_range::OTHER, 0);
    } else {
        pop();
    }
}
