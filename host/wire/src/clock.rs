//! The clock that stamps messages, and its conversion to monotonic nanoseconds.

use std::sync::OnceLock;

/// `CLOCK_MONOTONIC`, the axis of every time that a [`Reader`](crate::Reader) gives.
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
    /// The counter where the kernel trusts it to agree between cores.
    pub fn fastest() -> Self {
        static CHOICE: OnceLock<Clock> = OnceLock::new();
        *CHOICE.get_or_init(|| {
            let path = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
            let sources = std::fs::read_to_string(path).unwrap_or_default();
            let trusted = sources.split_whitespace().any(|source| source == "tsc");
            if trusted {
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

#[derive(Clone, Copy)]
struct Pair {
    ticks: u64,
    ns: u64,
}

impl Pair {
    /// The tightest of a few readings, since any one may be interrupted.
    fn read(clock: Clock) -> Self {
        let readings = (0..3).map(|_| {
            let (before, ns, after) = (clock.ticks(), monotonic_ns(), clock.ticks());
            let width = after.wrapping_sub(before);
            (
                width,
                Self {
                    ticks: before.wrapping_add(width / 2),
                    ns,
                },
            )
        });
        readings
            .min_by_key(|(width, _)| *width)
            .expect("there are readings")
            .1
    }
}

/// Converts ticks by interpolating between readings of both clocks on either side of them.
pub(crate) struct Timebase {
    clock: Clock,
    from: Pair,
    next_from: Pair,
    ns_per_tick: f64,
}

impl Timebase {
    /// Readings closer than this would give a noisy rate.
    const MIN_SPAN_NS: u64 = 20_000_000;

    pub fn new(clock: Clock) -> Self {
        let now = Pair::read(clock);
        Self {
            clock,
            from: now,
            next_from: now,
            ns_per_tick: 1.0,
        }
    }

    /// Takes a new reading. Call it before converting ticks that were stamped since the last one.
    pub fn advance(&mut self) {
        if self.clock == Clock::Monotonic {
            return;
        }
        let now = Pair::read(self.clock);
        if now.ns - self.next_from.ns >= Self::MIN_SPAN_NS {
            self.from = std::mem::replace(&mut self.next_from, now);
        }
        let ticks = now.ticks.wrapping_sub(self.from.ticks).max(1);
        self.ns_per_tick = (now.ns - self.from.ns) as f64 / ticks as f64;
    }

    #[inline]
    pub fn ns(&self, ticks: u64) -> u64 {
        if self.clock == Clock::Monotonic {
            return ticks;
        }
        let elapsed = ticks.wrapping_sub(self.from.ticks) as i64 as f64 * self.ns_per_tick;
        self.from.ns.saturating_add_signed(elapsed as i64)
    }
}
