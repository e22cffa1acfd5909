//! The start-up hook's ranges, other than those of modules. The host is told what each stands for, just before its push.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_wire::message::{HookPush, hook_range};

use super::lines;
use super::watch::hook_rests;
use crate::process::thread;
use crate::{nvtx, operators};

pub fn push(label: &[u8]) {
    push_as(label, hook_range::OTHER, 0);
}

/// `role` and `flags` are of [`hook_range`].
fn push_as(label: &[u8], role: u32, flags: u32) {
    thread::with(|thread| {
        if let Some(outbox) = &mut thread.outbox {
            // Checkpointing runs whole backward passes from inside a node.
            operators::send_running_node(outbox);
            outbox.send(&HookPush {
                next_node: 0,
                role,
                flags,
            });
        }
        nvtx::push_range(thread, label);
    });
}

pub fn pop() {
    thread::with(nvtx::pop_range);
}

pub fn begin_backward(flags: u32) {
    push_as(b"autograd.backward", hook_range::BACKWARD, flags);
    if operators::are_wanted() {
        operators::enter_backward();
    }
    lines::lend();
}

pub fn end_backward() {
    lines::take_back();
    if operators::are_wanted() {
        operators::leave_backward();
    }
    pop();
}

/// `optimizer` is its address.
pub fn begin_optimizer_step(optimizer: u64, flags: u32) {
    push_as(b"optimizer.step", hook_range::OPTIMIZER, flags);
    if operators::are_wanted() {
        operators::enter_pass(optimizer);
    }
}

pub fn end_optimizer_step() {
    if operators::are_wanted() {
        operators::leave_pass();
    }
    pop();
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
        push(label.as_bytes());
    } else {
        pop();
    }
}
