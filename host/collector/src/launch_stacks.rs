//! Sends the stacks that make launches. The host gives their addresses names.
//!
//! Unwinding a stack of PyTorch takes as long as many launches, and a loop has the same stacks in every step. So a
//! thread remembers where each stack's return addresses lie. If they all lie there again, it is the same stack.

use std::ffi::{c_int, c_void};
use std::hash::Hasher;

use cuhost_wire::message::LaunchStack;
use cuhost_wire::{LaunchFrames, LaunchStacks, MAX_TAIL_BYTES, MAX_THREAD_STACKS};
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use crate::process::thread::Outbox;
use crate::python;

const MAX_NATIVE_FRAMES: usize = 512;
/// Further kernels don't get a stack for being new.
const MAX_KERNELS: usize = 1 << 14;
/// A thread's launch number N is chosen with a chance of this over N.
const EARLY_CHOICES: u64 = 200;
/// That chance never falls below one in this many.
const RAREST_CHOICE: u64 = 1024;

#[derive(Default)]
pub struct ThreadStacks {
    launches: u64,
    launched_before: FxHashSet<usize>,
    /// By a hash of the Python frames, the depth of the native stack, and what was launched.
    known: FxHashMap<u64, Vec<KnownStack>>,
    next_number: u32,
}

struct KnownStack {
    number: u32,
    returns: Vec<Return>,
}

#[derive(Clone, Copy)]
struct Return {
    address: usize,
    /// Where on the stack the call left that address.
    slot: *const usize,
}

impl Return {
    /// # Safety
    /// The frames inside this one are on the calling thread's stack, as they were when it was unwound.
    unsafe fn is_in_place(&self) -> bool {
        // SAFETY: the slot is in the frame next to those, so it is a part of the same stack.
        unsafe { self.slot.read_volatile() == self.address }
    }
}

/// `launched` tells one kernel, or one function that copies, from another. A stack that finds no room is left out, as
/// one that is not chosen would be.
#[inline(never)]
pub fn send_if_chosen(
    outbox: &mut Outbox,
    which: LaunchStacks,
    launched: usize,
    correlation_id: u32,
) {
    let stacks = &mut outbox.launch_stacks;
    if which == LaunchStacks::Sampled && !stacks.chooses(launched) {
        return;
    }
    let mut hasher = FxHasher::default();
    let depth = (&raw const hasher).addr();
    hasher.write_usize(depth);
    hasher.write_usize(launched);
    python::hash_frames(&mut hasher);
    let key = hasher.finish();

    let message = |number| LaunchStack {
        correlation_id,
        number,
    };
    // SAFETY: the key includes the stack's depth, and the innermost frame is checked first.
    let is_current =
        |known: &&KnownStack| known.returns.iter().all(|at| unsafe { at.is_in_place() });
    if let Some(known) = stacks
        .known
        .get(&key)
        .into_iter()
        .flatten()
        .find(is_current)
    {
        outbox.writer.send_ahead(&message(known.number), &[]);
        return;
    }

    let mut returns = unwind();
    let bytes = describe(&returns);
    let number = stacks.take_number();
    if outbox.writer.send_ahead(&message(number), &bytes).is_none() {
        return;
    }
    // What lies below this function's own frame is overwritten by its next call.
    returns.retain(|at| at.slot.addr() > depth);
    // SAFETY: these frames are on the stack now.
    let can_be_recognised = returns.iter().all(|at| unsafe { at.is_in_place() });
    if can_be_recognised && !returns.is_empty() {
        let known = KnownStack { number, returns };
        stacks.known.entry(key).or_default().push(known);
    }
}

impl ThreadStacks {
    fn chooses(&mut self, launched: usize) -> bool {
        self.launches += 1;
        let has_room = self.launched_before.len() < MAX_KERNELS;
        if has_room && self.launched_before.insert(launched) {
            return true;
        }
        let one_in = (self.launches / EARLY_CHOICES).clamp(1, RAREST_CHOICE);
        scrambled(self.launches).is_multiple_of(one_in)
    }

    fn take_number(&mut self) -> u32 {
        if self.next_number == MAX_THREAD_STACKS {
            self.next_number = 0;
            self.known.clear();
        }
        self.next_number += 1;
        self.next_number - 1
    }
}

/// Makes a count look random, so that the choice can't fall in step with a loop.
fn scrambled(count: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let spread = count.wrapping_mul(GOLDEN_RATIO);
    (spread ^ spread >> 32).wrapping_mul(GOLDEN_RATIO) >> 32
}

/// The outer Python frames of a stack that is too long for one message are left out.
fn describe(returns: &[Return]) -> Vec<u8> {
    let mut frames = LaunchFrames {
        return_addresses: returns.iter().map(|at| at.address as u64).collect(),
        python: python::named_frames(),
    };
    loop {
        let bytes = frames.to_bytes();
        if bytes.len() <= MAX_TAIL_BYTES {
            return bytes;
        }
        frames.python.truncate(frames.python.len() / 2);
    }
}

// The unwinder of C++ exceptions, which Rust's standard library links to as well.
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(context: *mut c_void, returns: *mut c_void) -> c_int,
        returns: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> *const usize;
}

/// Those of this thread, from the innermost.
pub fn return_addresses() -> impl Iterator<Item = usize> {
    unwind().into_iter().map(|at| at.address)
}

/// The innermost frame comes first.
fn unwind() -> Vec<Return> {
    const GO_ON: c_int = 0;
    const STOP: c_int = 5;

    unsafe extern "C" fn visit(context: *mut c_void, returns: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its context, and the vector that `unwind` gave it.
        let (address, top_of_callee, returns) = unsafe {
            let returns = &mut *returns.cast::<Vec<Return>>();
            (_Unwind_GetIP(context), _Unwind_GetCFA(context), returns)
        };
        if address == 0 || returns.len() == MAX_NATIVE_FRAMES {
            return STOP;
        }
        // That is where x86-64 has it. On another processor a stack is never recognised, and is unwound each time.
        let slot = top_of_callee.wrapping_sub(1);
        returns.push(Return { address, slot });
        GO_ON
    }

    let mut returns: Vec<Return> = Vec::new();
    // SAFETY: `visit` takes the pointer for what it is, and the vector outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut returns).cast()) };
    returns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_thin_out_and_favour_no_place_in_a_loop() {
        let mut stacks = ThreadStacks::default();
        let mut by_place = [0; 8];
        for launch in 0..1 << 20 {
            by_place[launch % 8] += u32::from(stacks.chooses(0));
        }
        let is_fair = |&count: &u32| (240..360).contains(&count);
        assert!(by_place.iter().all(is_fair), "{by_place:?}");
        assert!(stacks.chooses(1), "a new kernel is always chosen");
    }
}
