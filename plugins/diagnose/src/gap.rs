//! A gap in a GPU's work, and the verdict on it.

use crate::doubt::{ByDoubt, Doubt};
use crate::history::HostSpan;
use crate::places::CallSite;
use crate::problem::{Culprit, Reason};
use crate::work::Work;

/// A launch takes about this long to reach the GPU, so until then its work does not count as queued.
const LAUNCH_LATENCY_NS: u64 = 25_000;

/// A longer wait for a launch is the app doing something else, rather than the cost of launching.
pub const LONG_GAP_NS: u64 = 1_000_000;

/// An unbroken stretch of idle time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gap {
    pub start: u64,
    pub ns: u64,
    pub reason: Reason,
    /// How much of it no blind spot of each sort could explain.
    pub certain_ns: ByDoubt<u64>,
    /// The calls on either side of it. The code between them is where to look.
    pub before: CallSite,
    pub after: CallSite,
}

impl Gap {
    #[inline(always)]
    pub fn is_mostly_doubtful(&self, doubt: Doubt) -> bool {
        self.certain_ns[doubt] < self.ns / 2
    }
}

/// A gap that has yet to be explained.
pub struct IdleInterval<'a> {
    pub start: u64,
    /// The work whose start ends the gap.
    pub next: &'a Work,
    /// Whether `next` is a kernel that has not run on this GPU before.
    pub is_first_run: bool,
    /// Whether `next` is a later node of a graph that has already begun.
    pub is_mid_graph: bool,
    /// When the work ahead of `next` in its stream was launched.
    pub previous_launch_time: u64,
}

impl IdleInterval<'_> {
    pub fn ns(&self) -> u64 {
        self.next.start - self.start
    }

    pub fn middle(&self) -> u64 {
        self.start + self.ns() / 2
    }

    /// The gap as a turnaround, which follows the call `before`.
    pub fn as_turnaround(&self, before: CallSite) -> Gap {
        Gap {
            start: self.start,
            ns: self.ns(),
            reason: Reason::Turnaround,
            certain_ns: ByDoubt::default(),
            before,
            after: self.next.call,
        }
    }

    /// How long after the gap began the next work was launched, unless it was launched before.
    pub fn launch_delay_ns(&self) -> Option<u64> {
        self.next.launch_time()?.checked_sub(self.start)
    }

    /// How much of a span lies in the gap.
    pub fn overlap_ns(&self, span: &HostSpan) -> u64 {
        let start = span.start.max(self.start);
        let end = span.end.min(self.next.start);
        end.saturating_sub(start)
    }

    /// Whether so much time is enough to take the blame for the whole gap.
    pub fn is_explained_by(&self, ns: u64) -> bool {
        ns >= self.ns().div_ceil(3)
    }
}

/// A call, and when it was made. The later of two is the greater.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimedCall {
    pub time: u64,
    pub call: CallSite,
}

#[derive(Clone, Copy)]
pub struct Blame {
    pub culprit: Culprit,
    /// How much of the gap would go if the culprit were cured.
    pub recoverable_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Verdict {
    pub reason: Reason,
    /// There is none where the user could change nothing, or the cause is unknown.
    pub blame: Option<Blame>,
    /// In a run with steps, the host's own work in a gap that `blame` explains only in part.
    pub remainder: Option<Blame>,
    /// How much of the gap the host spent outside any call that was seen, while the next work was not launched.
    pub outside_cuda_ns: u64,
    /// How much of the gap no blind spot of each sort could explain.
    pub certain_ns: ByDoubt<u64>,
    /// Whether the host was late without having waited for the GPU, so that faster work would have gained nothing.
    pub had_slack: bool,
    /// A blocking call at this gap, to be counted as one occurrence whether or not it is to blame.
    pub blocking_call: Option<Culprit>,
    /// The launching thread's last call before the middle of the gap, which tells the user where the gap begins.
    pub call_before: Option<TimedCall>,
}

impl Verdict {
    pub fn blame_whole_gap(&mut self, idle: &IdleInterval, culprit: Culprit) {
        self.reason = Reason::Problem(culprit.problem);
        self.blame = Some(Blame {
            culprit,
            recoverable_ns: idle.ns(),
        });
        self.remainder = None;
    }
}

/// When the work that ended a gap was launched, relative to the gap.
#[derive(Clone, Copy)]
pub struct LaunchTiming {
    pub time: u64,
    /// The part of the gap during which the work had not yet reached the GPU's queue.
    pub unlaunched_ns: u64,
    pub was_late: bool,
}

impl LaunchTiming {
    pub fn of(idle: &IdleInterval) -> Option<LaunchTiming> {
        let time = idle.next.launch_time()?;
        let queued_at = time.saturating_add(LAUNCH_LATENCY_NS);
        let unlaunched_ns = queued_at.clamp(idle.start, idle.next.start) - idle.start;
        // A graph is launched whole, so once it has begun the host can't be late for any of its nodes.
        let was_late = !idle.is_mid_graph && unlaunched_ns >= idle.ns().div_ceil(2);
        Some(LaunchTiming {
            time,
            unlaunched_ns,
            was_late,
        })
    }
}
