//! Tells the host which of autograd's nodes each thread runs. By its number, the host finds the modules that made it.
//!
//! A callback for each node costs a launch-bound step over 2%. So where a program's backward passes have proved
//! plain, the callback rests, and a launch or an allocation asks PyTorch for its node instead.
//!
//! A pass is plain if it is inside no other, and the nodes that accumulate gradients give the GPU no work. Asking could
//! not tell whose gradient such a node has, nor where it ends and a hook such as DDP's begins.

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use cuhost_wire::message::{AccumulationBegins, AccumulationEnds, AutogradNode};

use super::torch::{self, Record, RunningNode, Torch};
use crate::ffi::guarded;
use crate::process::thread::{self, Outbox};
use crate::python::hook_rests;

/// This many passes must have been plain. One would not do: gradient accumulation adds nothing in its first pass.
const TRIAL_PASSES: u32 = 4;

/// The number of a node that no module made.
const NO_NODE: i64 = -1;

/// How many backward passes have begun, and how many of them have not ended.
static PASSES: AtomicU32 = AtomicU32::new(0);
static OPEN_PASSES: AtomicU32 = AtomicU32::new(0);
/// Whether every pass so far has been plain. Once false, it stays so.
static ARE_ALL_PLAIN: AtomicBool = AtomicBool::new(true);
/// Whether asking has given a node's number as its callback did, which shows that the layout is right.
static IS_ASKING_PROVEN: AtomicBool = AtomicBool::new(false);

/// The node that a thread last sent after asking.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SentNode {
    pass: u32,
    number: i64,
}

pub fn begin_pass() {
    let earlier_passes = PASSES.fetch_add(1, Relaxed);
    if OPEN_PASSES.fetch_add(1, Relaxed) > 0 {
        ARE_ALL_PLAIN.store(false, Relaxed);
    }
    let can_ask = earlier_passes >= TRIAL_PASSES
        && ARE_ALL_PLAIN.load(Relaxed)
        && IS_ASKING_PROVEN.load(Relaxed);
    switch_callback(!can_ask);
}

pub fn end_pass() {
    let _ = OPEN_PASSES.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1));
}

/// The app's own threads switch the callback, since the collector's may run while PyTorch is torn down.
fn switch_callback(on: bool) {
    /// A fork may leave this locked, so nobody waits for it. The next pass switches again.
    static SWITCHING: Mutex<()> = Mutex::new(());
    if let Some(torch) = torch::installed()
        && torch.follows_nodes() != on
        && let Ok(_switching) = SWITCHING.try_lock()
    {
        torch.follow_nodes(on);
    }
}

/// Call this before a message that may belong to a node's modules.
#[inline]
pub fn send_running_node(outbox: &mut Outbox) {
    if OPEN_PASSES.load(Relaxed) > 0 && ARE_ALL_PLAIN.load(Relaxed) {
        ask_for_node(outbox);
    }
}

fn ask_for_node(outbox: &mut Outbox) {
    let Some(torch) = torch::installed() else {
        return;
    };
    let pass = PASSES.load(Relaxed);
    // While the callback sends the numbers, asking only checks that the pass is plain.
    let callback_rests = !torch.follows_nodes();
    let number = match torch.running_node() {
        RunningNode::Numbered(number) => number,
        // What autograd queued for the end of the pass follows from no node.
        RunningNode::None if outbox.sent_node.pass == pass => NO_NODE,
        RunningNode::None => return,
        // The callback takes over from the next node. This one's work gets no module, rather than a wrong one.
        RunningNode::Other => {
            ARE_ALL_PLAIN.store(false, Relaxed);
            switch_callback(true);
            NO_NODE
        }
    };
    let node = SentNode { pass, number };
    if callback_rests && outbox.sent_node != node {
        outbox.sent_node = node;
        outbox.send(&AutogradNode { number });
    }
}

pub extern "C" fn on_start(record: Record) {
    guarded(|| {
        if hook_rests() {
            switch_callback(false);
            return None;
        }
        let torch = torch::installed()?;
        // SAFETY: this is the record's callback, which is on only once the layout has proved right.
        let Some(number) = (unsafe { torch.node_number(record) }) else {
            thread::send(&AccumulationBegins {});
            return None;
        };
        prove_asking(torch, number);
        thread::send(&AutogradNode { number });
        Some(())
    });
}

pub extern "C" fn on_end(record: Record, _context: *mut c_void) {
    guarded(|| {
        // SAFETY: as in `on_start`.
        if unsafe { torch::installed()?.node_number(record) }.is_none() {
            thread::send(&AccumulationEnds {});
        }
        Some(())
    });
}

/// One match is proof, unless the number is so small that a wrong offset could read it by chance. A mismatch proves
/// nothing: where one node calls another, asking gives the outer one.
fn prove_asking(torch: &Torch, number: i64) {
    const LEAST_TELLING: i64 = 4;
    let is_due =
        number >= LEAST_TELLING && ARE_ALL_PLAIN.load(Relaxed) && !IS_ASKING_PROVEN.load(Relaxed);
    if is_due && torch.running_node() == RunningNode::Numbered(number) {
        IS_ASKING_PROVEN.store(true, Relaxed);
    }
}
