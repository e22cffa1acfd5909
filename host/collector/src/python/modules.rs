//! The range around each call of a PyTorch module. A step makes hundreds of such calls, so their labels are kept here.

use std::sync::{LazyLock, Mutex};

use cuhost_wire::SentText;
use cuhost_wire::message::{HookPush, ModuleReturns, hook_range};

use crate::loop_map::LoopMap;
use crate::process::thread::{self, Thread};
use crate::sync::lock;
use crate::{nvtx, operators};

/// A map keeps at least this many entries of modules that are gone, since new ones often get their addresses.
const KEPT_UNLABELLED: usize = 1024;

/// Whoever holds this has the GIL and runs no Python, so a fork can't leave it locked.
static MODULES: LazyLock<Mutex<Modules>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Modules {
    by_address: LoopMap<Module>,
    forgotten_since_purge: usize,
}

#[derive(Default)]
struct Module {
    label: Option<Box<[u8]>>,
    sent_label: SentText,
}

pub fn label(address: u64, label: &[u8]) {
    *lock(&MODULES).by_address.visit(address) = Module {
        label: Some(label.into()),
        sent_label: SentText::default(),
    };
}

pub fn forget(address: u64) {
    let mut modules = lock(&MODULES);
    modules.by_address.visit(address).label = None;
    modules.forgotten_since_purge += 1;
    if modules.forgotten_since_purge > KEPT_UNLABELLED.max(modules.by_address.len() / 2) {
        modules.by_address.retain(|module| module.label.is_some());
        modules.forgotten_since_purge = 0;
    }
}

/// Returns how many calls of modules the thread is then inside. For a module with no label, it does nothing.
pub fn enter(address: u64, next_node: u64) -> Option<u64> {
    thread::with(|thread| enter_on(thread, address, next_node))?
}

/// As [`enter`], but it also does nothing for a call that is inside no other, since that begins a pass.
pub fn enter_inner(address: u64, next_node: u64) -> Option<u64> {
    thread::with(|thread| match thread.module_depth {
        0 => None,
        _ => enter_on(thread, address, next_node),
    })?
}

fn enter_on(thread: &mut Thread, address: u64, next_node: u64) -> Option<u64> {
    let mut modules = lock(&MODULES);
    let module = modules.by_address.visit(address);
    let label = module.label.as_deref()?;
    if let Some(outbox) = &mut thread.outbox {
        // Checkpointing calls modules from inside a node.
        operators::send_running_node(outbox);
        if outbox.collector.config.python_lines {
            outbox.lines.enter_module();
        }
        outbox.send(&HookPush {
            next_node,
            role: hook_range::MODULE,
            flags: 0,
        });
    }
    nvtx::push_kept_name(thread, label, &mut module.sent_label);
    thread.module_depth += 1;
    Some(thread.module_depth)
}

pub fn leave(next_node: u64) {
    thread::with(|thread| {
        if let Some(outbox) = &mut thread.outbox {
            outbox.send(&ModuleReturns { next_node });
            outbox.lines.leave_module();
        }
        nvtx::pop_range(thread);
        thread.module_depth = thread.module_depth.saturating_sub(1);
    });
}
