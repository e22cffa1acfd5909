//! Gives a gap its cause, from the work that ended it and from what the host did meanwhile.
//!
//! The host was *late* if that work had not been launched during at least half of the gap. Otherwise the work was
//! *queued*. The first of these rules that fits decides:
//!
//! 1. The launch was not seen. The cause is unknown.
//! 2. The work was queued, and the gap is tiny. This is the GPU moving on from one piece of work to the next, which no
//!    program can avoid.
//! 3. Calls that block the host cover a third of the gap. They are to blame.
//! 4. The host was late, and had recently waited for the GPU. That wait is to blame: see [`LostLead`].
//! 5. The host was late, or was still inside the launching call. It launches too slowly or, if the gap is long, was
//!    busy with something other than CUDA.
//! 6. The work is a kernel's first run. The driver was loading it.
//! 7. The work's stream had been told to wait for an event. That wait is to blame.
//! 8. The work is a node of a graph, and waited for the nodes that it depends on.
//!
//! If none fits, the cause is unknown.

use crate::history::{Activity, HostHistory, HostSpan, MAX_SPANS, RECENT_SPANS};
use crate::places::CallSite;
use crate::problem::{Cause, Culprit, Problem};
use crate::work::Work;

/// A launch takes about this long to reach the GPU, so until then its work does not count as queued.
const LAUNCH_LATENCY_NS: u64 = 25_000;

/// Queued work that follows this soon waited only for the work ahead of it in its stream.
const TURNAROUND_NS: u64 = 25_000;

/// A longer wait for a launch is the app doing something else, rather than the cost of launching.
pub const LONG_GAP_NS: u64 = 1_000_000;

/// The GPU's clock may run this far ahead of the host's, so a sync can seem to return before the work that it waited for ends.
const CLOCK_SLACK_NS: u64 = 5_000;

/// The driver's queue holds about this many launches, so a host can get no further ahead.
const QUEUE_DEPTH: u32 = 1024;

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

    /// How much of a span lies in the gap.
    fn overlap_ns(&self, span: &HostSpan) -> u64 {
        let start = span.start.max(self.start);
        let end = span.end.min(self.next.start);
        end.saturating_sub(start)
    }

    /// Whether so much time is enough to take the blame for the whole gap.
    fn is_explained_by(&self, ns: u64) -> bool {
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

#[derive(Default)]
pub struct Verdict {
    pub cause: Cause,
    /// There is none where the user could change nothing, or the cause is unknown.
    pub blame: Option<Blame>,
    /// A blocking call at this gap, to be counted as one occurrence whether or not it is to blame.
    pub blocking_call: Option<Culprit>,
    /// The launching thread's last call before the middle of the gap, which tells the user where the gap begins.
    pub call_before: Option<TimedCall>,
}

/// When the work that ended a gap was launched, relative to the gap.
#[derive(Clone, Copy)]
struct LaunchTiming {
    time: u64,
    /// The part of the gap during which the work had not yet reached the GPU's queue.
    unlaunched_ns: u64,
    was_late: bool,
}

impl LaunchTiming {
    fn of(idle: &IdleInterval) -> Option<LaunchTiming> {
        let time = idle.next.launch_time?;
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

/// A call in which the launching thread waited until the GPU had nothing left to do.
#[derive(Clone, Copy)]
struct GpuWait {
    culprit: Culprit,
    /// How long it waited while the GPU was still busy.
    ns: u64,
}

/// How far ahead of the GPU a thread would be, had it not waited for the GPU.
///
/// A thread that waits for 10 ms could have spent them queueing more work. So the next 10 ms of gaps in which the GPU
/// waits for a launch would not have happened, and are the wait's fault. This is what tells a costly `.item()` from one
/// in code that is launch-bound anyway: there the queue is already empty, the wait is short, and little is charged to it.
#[derive(Clone, Copy)]
struct LostLead {
    culprit: Culprit,
    /// Every gap uses up its own length of this.
    ns: u64,
    launches_left: u32,
}

/// Explains the gaps that one process's work ends.
#[derive(Default)]
pub struct GapExplainer {
    pub history: HostHistory,
    lost_lead: Option<LostLead>,
}

impl GapExplainer {
    /// Must see all of the process's work, each piece before the gap that it ends is explained.
    pub fn observe(&mut self, work: &Work) {
        if let Some(lead) = &mut self.lost_lead {
            if lead.launches_left == 0 {
                self.lost_lead = None;
            } else {
                lead.launches_left -= 1;
            }
        }
        // Whether a copy's call blocked depends on its size and memory, which only the copy's own row tells.
        if let Some(problem) = work.blocking {
            self.history.mark_blocked(work.correlation_id, problem);
        }
    }

    pub fn explain(&mut self, idle: &IdleInterval) -> Verdict {
        let mut verdict = Verdict::default();
        let Some(launch) = LaunchTiming::of(idle) else {
            return verdict;
        };
        if !launch.was_late && idle.ns() <= TURNAROUND_NS {
            verdict.cause = Cause::StreamDependency;
            return verdict;
        }

        let host = HostDuringGap::survey(&self.history, idle, launch);
        verdict.call_before = host.call_before;
        if let Some(wait) = host.gpu_wait {
            verdict.blocking_call = Some(wait.culprit);
            self.lose_lead(wait);
        }

        if let Some(blame) = host.blame_blocking_calls(idle) {
            verdict.blocking_call = Some(blame.culprit);
            verdict.blame = Some(blame);
        } else if let Some(blame) = self.blame_lost_lead(idle, launch) {
            verdict.blame = Some(blame);
        } else if let Some(culprit) = self.culprit_of_delay(idle, launch, &host) {
            verdict.blame = Some(Blame {
                culprit,
                recoverable_ns: idle.ns(),
            });
        }
        verdict.cause = match verdict.blame {
            Some(blame) => blame.culprit.problem.cause(),
            None if idle.next.in_graph => Cause::StreamDependency,
            None => Cause::Unknown,
        };

        if let Some(lead) = &mut self.lost_lead {
            lead.ns = lead.ns.saturating_sub(idle.ns());
        }
        verdict
    }

    /// A short wait that follows a long one is short only because the long one had emptied the queue. So the long one
    /// keeps the blame.
    fn lose_lead(&mut self, wait: GpuWait) {
        let replaces = |lead: LostLead| lead.culprit == wait.culprit || wait.ns > lead.ns;
        if self.lost_lead.is_none_or(replaces) {
            self.lost_lead = Some(LostLead {
                culprit: wait.culprit,
                ns: wait.ns,
                launches_left: QUEUE_DEPTH,
            });
        }
    }

    /// Applies rule 4.
    fn blame_lost_lead(&self, idle: &IdleInterval, launch: LaunchTiming) -> Option<Blame> {
        let lead = self.lost_lead?;
        if !launch.was_late || !idle.is_explained_by(lead.ns) {
            return None;
        }
        Some(Blame {
            culprit: lead.culprit,
            recoverable_ns: idle.ns().min(lead.ns),
        })
    }

    /// Applies rules 5 to 7, where no blocking call is to blame.
    fn culprit_of_delay(
        &self,
        idle: &IdleInterval,
        launch: LaunchTiming,
        host: &HostDuringGap,
    ) -> Option<Culprit> {
        let call = idle.next.call;
        if launch.was_late || host.was_still_launching {
            let problem = if launch.unlaunched_ns >= LONG_GAP_NS {
                Problem::HostGap
            } else if idle.next.in_graph {
                Problem::ShortGraphs
            } else {
                Problem::LaunchBound
            };
            return Some(Culprit { problem, call });
        }
        if idle.is_first_run {
            let problem = Problem::ModuleLoadInLoop;
            return Some(Culprit { problem, call });
        }

        // A wait from before the stream's previous launch has already been served.
        let wait = self.history.last_stream_wait(launch.time)?;
        if wait.start < idle.previous_launch_time {
            return None;
        }
        Some(Culprit {
            problem: Problem::StreamDependency,
            call: CallSite {
                kernel: call.kernel,
                ..wait.call
            },
        })
    }
}

/// The part of a gap that the calls with one problem cover.
struct Cover {
    problem: Problem,
    total_ns: u64,
    longest_ns: u64,
    longest_call: CallSite,
}

/// What the host's threads did around one gap.
#[derive(Default)]
struct HostDuringGap {
    covers: Vec<Cover>,
    gpu_wait: Option<GpuWait>,
    /// Whether the call that launched the next work itself took up half of the gap, as a large graph's launch can.
    was_still_launching: bool,
    call_before: Option<TimedCall>,
}

impl HostDuringGap {
    fn survey(history: &HostHistory, idle: &IdleInterval, launch: LaunchTiming) -> HostDuringGap {
        // One long call on another thread must not make every short gap read the whole history.
        let reach = if idle.ns() < LONG_GAP_NS {
            RECENT_SPANS
        } else {
            MAX_SPANS
        };
        let start = idle.start.saturating_sub(CLOCK_SLACK_NS);
        let mut host = HostDuringGap::default();
        for span in history.touching(start, idle.next.start, reach) {
            host.add(span, idle, launch);
        }
        host
    }

    fn add(&mut self, span: &HostSpan, idle: &IdleInterval, launch: LaunchTiming) {
        let is_the_launch = span.correlation_id == Some(idle.next.correlation_id);
        let on_launching_thread = span.thread == idle.next.launch_thread;
        let is_beside_the_launch = on_launching_thread && !is_the_launch;
        let overlap_ns = idle.overlap_ns(span);

        let middle = idle.start + idle.ns() / 2;
        let is_call = span.correlation_id.is_some();
        if is_call && is_beside_the_launch && span.start < launch.time.min(middle) {
            self.call_before = self.call_before.max(Some(TimedCall {
                time: span.start,
                call: span.call,
            }));
        }

        let Activity::Blocked(problem) = span.activity else {
            if is_the_launch && overlap_ns >= idle.ns() / 2 {
                self.was_still_launching = true;
            }
            return;
        };

        // A call that merely happens during the gap is not its cause. It must be the launch itself, or have kept the
        // launching thread from launching. The exception is a module load, which holds up even work that is queued.
        let delayed_the_launch =
            launch.was_late && (on_launching_thread || problem.stops_all_threads());
        if is_the_launch || delayed_the_launch || problem == Problem::ModuleLoadInLoop {
            self.add_cover(problem, overlap_ns, span.call);
        }

        let came_before_the_launch = is_beside_the_launch && span.end <= launch.time;
        if launch.was_late && came_before_the_launch && problem.waits_for_gpu() {
            let call = span.call;
            let wait = GpuWait {
                culprit: Culprit { problem, call },
                ns: idle.start.saturating_sub(span.start),
            };
            if self.gpu_wait.is_none_or(|longest| wait.ns >= longest.ns) {
                self.gpu_wait = Some(wait);
            }
        }
    }

    fn add_cover(&mut self, problem: Problem, ns: u64, call: CallSite) {
        let known = self.covers.iter_mut().find(|c| c.problem == problem);
        let Some(cover) = known else {
            self.covers.push(Cover {
                problem,
                total_ns: ns,
                longest_ns: ns,
                longest_call: call,
            });
            return;
        };
        cover.total_ns += ns;
        if ns > cover.longest_ns {
            cover.longest_ns = ns;
            cover.longest_call = call;
        }
    }

    /// Applies rule 3. It picks the most specific problem that covers half of the gap, or else the one that covers most.
    fn blame_blocking_calls(&self, idle: &IdleInterval) -> Option<Blame> {
        let short_of_half = |cover: &Cover| (idle.ns() / 2).saturating_sub(cover.total_ns);
        let cover = self
            .covers
            .iter()
            .min_by_key(|cover| (short_of_half(cover), cover.problem))?;
        if !idle.is_explained_by(cover.total_ns) {
            return None;
        }

        // Where the same problem also emptied the queue, the rest of the gap is its fault too.
        let lost_lead_ns = match self.gpu_wait {
            Some(wait) if wait.culprit.problem == cover.problem => wait.ns,
            _ => 0,
        };
        Some(Blame {
            culprit: Culprit {
                problem: cover.problem,
                call: cover.longest_call,
            },
            recoverable_ns: idle.ns().min(cover.total_ns + lost_lead_ns),
        })
    }
}
