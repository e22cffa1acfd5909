//! Keeps launches out of CUPTI while it is switched.
//!
//! CUPTI does not expect a switch in the middle of a launch. The thread of such a launch may get no
//! kernel records ever after, or the process crashes. So new launches wait in their entry callbacks,
//! and the switch is made once those under way have returned.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crate::sync::wait_until;

/// How long the gate stays closed for the sake of a call that has not returned. A blocking copy or a
/// full queue can hold one for long, so the others then get to run before the next try.
const ONE_TRY: Duration = Duration::from_millis(15);
const BETWEEN_TRIES: Duration = Duration::from_millis(15);
/// After this long the switch is made regardless, as it must be when the GPU hangs.
const ALL_TRIES: Duration = Duration::from_secs(2);
/// No launch waits longer, even if the switch turns out to wait for that launch.
const LONGEST_WAIT: Duration = Duration::from_millis(40);

const COUNT_BITS: u32 = 32;

/// The process has one, so that a pass from the time of an earlier host counts for nothing.
pub static LAUNCH_GATE: LaunchGate = LaunchGate {
    is_closed: AtomicBool::new(false),
    inside: AtomicU64::new(0),
};

#[derive(Default)]
pub struct LaunchGate {
    is_closed: AtomicBool,
    /// The number of the round, above the count of the calls that entered in it and have not left.
    inside: AtomicU64,
}

/// What a thread holds while it is inside a call.
#[derive(Clone, Copy)]
pub struct GatePass {
    round: u64,
}

impl LaunchGate {
    /// Call this as callbacks are heeded again. Calls that were inside as that ended never left.
    pub fn begin_round(&self) {
        let next = (self.inside.load(SeqCst) >> COUNT_BITS) + 1;
        self.inside.store(next << COUNT_BITS, SeqCst);
    }

    #[inline]
    pub fn enter(&self) -> GatePass {
        let pass = self.count_in();
        if self.is_closed.load(SeqCst) {
            return self.enter_later(pass);
        }
        pass
    }

    #[cold]
    fn enter_later(&self, mut pass: GatePass) -> GatePass {
        let deadline = Instant::now() + LONGEST_WAIT;
        while self.is_closed.load(SeqCst) && Instant::now() < deadline {
            self.leave(pass);
            let patience = deadline.saturating_duration_since(Instant::now());
            wait_until(patience, || !self.is_closed.load(SeqCst));
            pass = self.count_in();
        }
        pass
    }

    #[inline]
    fn count_in(&self) -> GatePass {
        let round = self.inside.fetch_add(1, SeqCst) >> COUNT_BITS;
        GatePass { round }
    }

    #[inline]
    pub fn leave(&self, pass: GatePass) {
        let count_out = |inside: u64| (inside >> COUNT_BITS == pass.round).then(|| inside - 1);
        let _ = self.inside.fetch_update(SeqCst, SeqCst, count_out);
    }

    /// Runs `switch` while no call is inside, if that can be had.
    pub fn while_empty(&self, switch: impl FnOnce()) {
        self.while_empty_and(|| true, switch);
    }

    /// Like [`while_empty`](Self::while_empty), but `is_ready` must hold too.
    pub fn while_empty_and(&self, is_ready: impl Fn() -> bool, switch: impl FnOnce()) {
        let began = Instant::now();
        loop {
            self.is_closed.store(true, SeqCst);
            let can_switch = || self.inside.load(SeqCst) as u32 == 0 && is_ready();
            if wait_until(ONE_TRY, can_switch) || began.elapsed() > ALL_TRIES {
                break;
            }
            self.is_closed.store(false, SeqCst);
            std::thread::sleep(BETWEEN_TRIES);
        }
        switch();
        self.is_closed.store(false, SeqCst);
    }
}

#[test]
fn a_switch_waits_for_a_call_of_this_round_only() {
    let gate = LaunchGate::default();
    let never_left = gate.enter();
    gate.begin_round();
    let pass = gate.enter();
    gate.leave(never_left);
    assert_eq!(gate.inside.load(SeqCst) as u32, 1);

    let has_left = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            has_left.store(true, SeqCst);
            gate.leave(pass);
        });
        gate.while_empty(|| assert!(has_left.load(SeqCst)));
    });
}
