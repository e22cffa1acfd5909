//! Tells the host which of PyTorch's operators made each launch, and with what arguments.
//!
//! Observing every operator would slow a launch-bound step too much. So PyTorch calls back only until the
//! program repeats itself. From then on a launch is recognised by the way that led to it.
//!
//! | Module | Job |
//! |---|---|
//! | `torch` | PyTorch's callbacks, and the layout of its values |
//! | `calls` | The operators that each thread is inside, while they are observed |
//! | `nodes` | Tells the host which of autograd's nodes each thread runs |
//! | `compiled` | The origins of the lines that Inductor generated |
//! | `trail` | Names each launch by what came before it |
//! | `recall` | Remembers descriptions by those names, and decides when to observe |

mod calls;
mod compiled;
mod nodes;
mod recall;
mod torch;
mod trail;
mod values;

use std::cell::RefCell;
use std::ffi::c_char;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use cuhost_wire::message::{LaunchOperator, XlaOperation, operator_flag};
use cuhost_wire::{Lost, TextId, Writer};

use crate::ffi::{c_bytes, guarded};
use crate::process::thread;
use crate::sync::lock;
use calls::Calls;
pub use nodes::{SentNode, send_running_node};
use recall::{Observation, Recall, Sighting};
use trail::Trail;

/// Set once the hook has installed PyTorch's callbacks.
static ARE_WANTED: AtomicBool = AtomicBool::new(false);

/// A fork may leave this locked. So only launches wait for it, which a forked child can't make.
static RECALL: LazyLock<Mutex<Recall>> = LazyLock::new(|| Mutex::new(Recall::new(Instant::now())));

#[derive(Default)]
struct ThreadState {
    calls: Calls,
    trail: Trail,
    /// Scratch space for a description.
    text: Vec<u8>,
}

thread_local! {
    static STATE: RefCell<ThreadState> = RefCell::default();
}

/// Gives `None` while the thread ends, and inside another such call.
fn with_state<T>(body: impl FnOnce(&mut ThreadState) -> T) -> Option<T> {
    let attempt = |cell: &RefCell<_>| Some(body(&mut *cell.try_borrow_mut().ok()?));
    STATE.try_with(attempt).ok()?
}

/// Changes the recall unless another thread has it, and then has PyTorch follow its decision.
fn try_recall(change: impl FnOnce(&mut Recall)) {
    if let Ok(mut recall) = RECALL.try_lock() {
        change(&mut recall);
        torch::observe(recall.is_observing());
    }
}

/// What tells one launch from another.
#[derive(Clone, Copy, Hash)]
pub struct Signature {
    /// The kernel's handle, or else the driver function's number.
    pub what: u64,
    /// A hash of its grid, or its size.
    pub amount: u64,
}

pub struct Launch {
    pub correlation_id: u32,
    pub signature: Signature,
    pub line: TextId,
    pub is_captured: bool,
}

#[inline]
pub fn are_wanted() -> bool {
    ARE_WANTED.load(Relaxed)
}

/// Sends the operator of a launch, where it is known. Gives `None` if there was no room for it.
pub fn send_for(launch: &Launch, writer: &mut Writer) -> Option<()> {
    let sent = with_state(|state| {
        let key = state.trail.advance(launch.signature, launch.line);
        let is_observed = torch::is_observing();
        let mut observation = None;
        if is_observed {
            observation = Some(observe(&mut state.calls, &mut state.text));
        }
        let sighting = Sighting {
            key,
            kernel: launch.signature.what,
            is_captured: launch.is_captured,
            observation,
        };

        let mut recall = lock(&RECALL);
        let known = recall.see(&sighting, Instant::now);
        torch::observe(recall.is_observing());
        let Some(known) = known else {
            return Some(());
        };
        let mut flags = 0;
        if known.is_observed {
            flags |= operator_flag::OBSERVED;
        }
        if known.begins_call {
            flags |= operator_flag::BEGINS_CALL;
        }
        let message = LaunchOperator {
            correlation_id: launch.correlation_id,
            description: recall.text_id(known.description, writer)?,
            flags,
        };
        writer.send_ahead(&message, &[])
    });
    sent.unwrap_or(Some(()))
}

/// Describes what the calling thread is launching now, in `text`.
#[cold]
fn observe<'t>(calls: &'t mut Calls, text: &'t mut Vec<u8>) -> Observation<'t> {
    text.clear();
    text.push(b'{');
    let has_origin = compiled::write_origin(text);
    let call = calls.write_innermost(torch::period(), has_origin, text);
    if has_origin || call.is_some() {
        // Each member has ended with a comma.
        text.pop();
        text.push(b'}');
    } else {
        text.clear();
    }
    Observation {
        own_bytes: call.map_or(text.len(), |call| call.own_end - 1),
        description: text,
        name: call.map_or(&[], |call| call.name),
        begins_call: call.is_none_or(|call| call.is_first_launch),
        operators: torch::take_operator_count(),
    }
}

/// A graph's nodes are described once for all of its replays, so a capture is always observed.
pub fn begin_capture() {
    if are_wanted() {
        let mut recall = lock(&RECALL);
        recall.insist();
        torch::observe(true);
    }
}

/// The hook calls this as a top-level module or an optimizer begins. `seed` is a hash of what it is and of its
/// inputs' shapes.
pub fn enter_pass(seed: u64) {
    enter(seed, false);
}

pub fn leave_pass() {
    with_state(|state| state.trail.leave());
}

pub fn enter_backward() {
    nodes::begin_pass();
    enter(0, true);
}

pub fn leave_backward() {
    leave_pass();
    nodes::end_pass();
}

fn enter(seed: u64, is_backward: bool) {
    if let Some(key) = with_state(|state| state.trail.enter(seed, is_backward)) {
        try_recall(|recall| recall.enter(key, Instant::now));
    }
}

/// The number that the calling thread's next autograd node will get, once the hook has given PyTorch's functions.
pub fn next_node() -> Option<u64> {
    torch::installed().map(torch::Torch::next_node)
}

/// The JAX hook calls this for each operation of a compiled program, and then with no name.
///
/// # Safety
/// The texts are C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuhost_describe_xla_operation(
    program: *const c_char,
    name: *const c_char,
    description: *const c_char,
) {
    guarded(|| {
        // SAFETY: the caller promises C strings.
        let (program, name, description) =
            unsafe { (c_bytes(program)?, c_bytes(name)?, c_bytes(description)?) };
        thread::with_outbox(|outbox| {
            outbox.send_or_count(Lost::Other, |outbox| {
                let operation = XlaOperation {
                    program: outbox.writer.text(program)?,
                    name: outbox.writer.text(name)?,
                    description: outbox.writer.text(description)?,
                };
                outbox.writer.send(&operation, &[])
            })
        })
    });
}
