//! Sends the stacks that make launches. The host gives their addresses names.
//!
//! Unwinding a stack of PyTorch takes as long as many launches, and a loop has the same stacks in every step. So a
//! thread remembers where each stack's return addresses lie. If they all lie there again, it is the same stack.
//! Many Python stacks, such as those of a model's layers, lead to one native stack, so the two are remembered apart.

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
const EARLY_CHOICES: u64 = 100;
/// That chance never falls below one in this many.
const RAREST_CHOICE: u64 = 1024;

#[derive(Default)]
pub struct ThreadStacks {
    launches: u64,
    launched_before: FxHashSet<usize>,
    /// By the depth of the native stack, and what was launched.
    native: FxHashMap<(usize, usize), Vec<NativeStack>>,
    next_number: u32,
}

struct NativeStack {
    /// The innermost frame comes first.
    addresses: Vec<u64>,
    /// Those by which it is recognised. This is empty if it can't be.
    returns: Vec<Return>,
    /// The numbers of the whole stacks that have been sent, by a hash of their Python frames.
    numbers: FxHashMap<u64, u32>,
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
#[inline]
pub fn send_if_chosen(
    outbox: &mut Outbox,
    which: LaunchStacks,
    launched: usize,
    correlation_id: u32,
) {
    if which != LaunchStacks::Sampled || outbox.launch_stacks.chooses(launched) {
        send(outbox, launched, correlation_id);
    }
}

#[cold]
#[inline(never)]
fn send(outbox: &mut Outbox, launched: usize, correlation_id: u32) {
    let stacks = &mut outbox.launch_stacks;
    // Unwinding may take long, and the launch is made only after it.
    outbox.writer.release_time();
    if stacks.next_number == MAX_THREAD_STACKS {
        stacks.next_number = 0;
        stacks.native.clear();
    }
    let mut hasher = FxHasher::default();
    python::hash_frames(&mut hasher);
    let depth = (&raw const hasher).addr();

    let candidates = stacks.native.entry((depth, launched)).or_default();
    // SAFETY: they were all unwound at this depth.
    let known = candidates
        .iter()
        .position(|known| unsafe { known.is_current() });
    let place = known.unwrap_or_else(|| {
        candidates.push(NativeStack::above(depth));
        candidates.len() - 1
    });
    let native = &mut candidates[place];

    let message = |number| LaunchStack {
        correlation_id,
        number,
    };
    if let Some(&number) = native.numbers.get(&hasher.finish()) {
        outbox.writer.send_ahead(&message(number), &[]);
        return;
    }
    let number = stacks.next_number;
    stacks.next_number += 1;
    let bytes = describe(&native.addresses);
    if outbox.writer.send_ahead(&message(number), &bytes).is_some() {
        native.numbers.insert(hasher.finish(), number);
    }
    if native.returns.is_empty() {
        candidates.pop();
    }
}

impl NativeStack {
    /// Unwinds the calling thread. What lies below `depth` is overwritten by the caller's next call.
    fn above(depth: usize) -> NativeStack {
        let mut returns = unwind();
        let addresses = returns.iter().map(|at| at.address as u64).collect();
        returns.retain(|at| at.slot.addr() > depth);
        // SAFETY: these frames are on the stack now.
        let can_be_recognised = returns.iter().all(|at| unsafe { at.is_in_place() });
        if !can_be_recognised {
            returns.clear();
        }
        NativeStack {
            addresses,
            returns,
            numbers: FxHashMap::default(),
        }
    }

    /// # Safety
    /// The calling thread unwound it, at the depth that its stack has now.
    unsafe fn is_current(&self) -> bool {
        // SAFETY: the innermost frame is checked first.
        self.returns.iter().all(|at| unsafe { at.is_in_place() })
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
}

/// Makes a count look random, so that the choice can't fall in step with a loop.
fn scrambled(count: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let spread = count.wrapping_mul(GOLDEN_RATIO);
    (spread ^ spread >> 32).wrapping_mul(GOLDEN_RATIO) >> 32
}

/// The outer Python frames of a stack that is too long for one message are left out.
fn describe(addresses: &[u64]) -> Vec<u8> {
    let mut frames = LaunchFrames {
        return_addresses: addresses.into(),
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
        let is_fair = |&count: &u32| (176..264).contains(&count);
        assert!(by_place.iter().all(is_fair), "{by_place:?}");
        assert!(stacks.chooses(1), "a new kernel is always chosen");
    }
}
