//! The clock that stamps messages, and its conversion to monotonic nanoseconds.
//!
//! Reading the clock is most of the cost of an NVTX range. So the app stamps messages with the
//! processor's raw counter where it can, and the host converts the stamps later.

use std::sync::OnceLock;

/// Reads `CLOCK_MONOTONIC`, the axis of every time that a [`Reader`](crate::Reader) gives.
#[inline]
pub fn monotonic_ns() -> u64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is a valid place to write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// A clock that every process of a machine reads alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    Monotonic,
    /// The processor's time-stamp counter, which is cheaper to read.
    Counter,
}

impl Clock {
    /// Chooses the counter where it agrees between cores. The kernel tests that, and takes a
    /// counter that fails off its list of clock sources.
    pub fn fastest() -> Self {
        const SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
        static CHOICE: OnceLock<Clock> = OnceLock::new();
        *CHOICE.get_or_init(|| {
            let sources = std::fs::read_to_string(SOURCES).unwrap_or_default();
            if sources.split_whitespace().any(|source| source == "tsc") {
                Self::Counter
            } else {
                Self::Monotonic
            }
        })
    }

    #[inline]
    pub fn ticks(self) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Counter {
            // SAFETY: every x86-64 processor has the instruction.
            return unsafe { std::arch::x86_64::_rdtsc() };
        }
        monotonic_ns()
    }
}

/// A writer's clock, which can be held still.
pub(crate) struct Stamps {
    clock: Clock,
    /// This is `clock`, or `None` while that is held.
    running: Option<Clock>,
    held_ticks: u64,
}

impl Stamps {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            running: Some(clock),
            held_ticks: 0,
        }
    }

    #[inline(always)]
    pub fn next(&self) -> u64 {
        // The last line covers this case too, but with two tests. An NVTX range pays for each.
        if self.running == Some(Clock::Counter) {
            return Clock::Counter.ticks();
        }
        self.running.map_or(self.held_ticks, Clock::ticks)
    }

    #[inline(always)]
    pub fn hold(&mut self) {
        self.held_ticks = self.clock.ticks();
        self.running = None;
    }

    #[inline(always)]
    pub fn release(&mut self) {
        self.running = Some(self.clock);
    }
}

/// One moment, on both clocks.
#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    ns: u64,
    /// How many ticks the reading took, which bounds its error.
    duration: u64,
}

impl Reading {
    fn take(clock: Clock) -> Self {
        let before = clock.ticks();
        let ns = monotonic_ns();
        let duration = clock.ticks().wrapping_sub(before);
        Self {
            ticks: before.wrapping_add(duration / 2),
            ns,
            duration,
        }
    }

    /// Takes the quickest of three readings, since the thread may be interrupted in any one.
    fn take_best(clock: Clock) -> Self {
        let mut best = Self::take(clock);
        for _ in 0..2 {
            let next = Self::take(clock);
            if next.duration < best.duration {
                best = next;
            }
        }
        best
    }
}

/// Converts ticks to nanoseconds, by interpolating between a recent reading and the latest one.
///
/// A fixed rate would drift, because NTP keeps adjusting the speed of `CLOCK_MONOTONIC`.
pub(crate) struct Timebase {
    clock: Clock,
    /// The earlier end of the interpolation.
    anchor: Reading,
    /// Replaces the anchor once it is [`Self::MIN_SPAN_NS`] old.
    next_anchor: Reading,
    ns_per_tick: f64,
}

impl Timebase {
    /// Readings closer than this would give a noisy rate.
    const MIN_SPAN_NS: u64 = 20_000_000;

    pub fn new(clock: Clock) -> Self {
        let now = Reading::take_best(clock);
        Self {
            clock,
            anchor: now,
            next_anchor: now,
            ns_per_tick: 1.0,
        }
    }

    /// Takes a new reading. Call it before converting ticks that were stamped since the last one.
    pub fn advance(&mut self) {
        if self.clock == Clock::Monotonic {
            return;
        }
        let now = Reading::take_best(self.clock);
        if now.ns - self.next_anchor.ns >= Self::MIN_SPAN_NS {
            self.anchor = self.next_anchor;
            self.next_anchor = now;
        }
        let elapsed_ticks = now.ticks.wrapping_sub(self.anchor.ticks).max(1);
        let elapsed_ns = now.ns - self.anchor.ns;
        self.ns_per_tick = elapsed_ns as f64 / elapsed_ticks as f64;
    }

    #[inline]
    pub fn ns(&self, ticks: u64) -> u64 {
        if self.clock == Clock::Monotonic {
            return ticks;
        }
        // The difference is signed, since a message that waited may be older than the anchor.
        let elapsed_ticks = ticks.wrapping_sub(self.anchor.ticks) as i64;
        let elapsed_ns = elapsed_ticks as f64 * self.ns_per_tick;
        self.anchor.ns.saturating_add_signed(elapsed_ns as i64)
    }
}
