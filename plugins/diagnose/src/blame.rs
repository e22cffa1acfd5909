//! Gives a gap its cause, from the work that ended it and from what the host did meanwhile.
//!
//! The host was *late* if that work had not been launched during at least half of the gap. Otherwise the work was
//! *queued*. The first of these rules that fits decides:
//!
//! 1. The launch was not seen. The cause is unknown.
//! 2. The work was queued, and the gap is tiny. This is the GPU moving on from one piece of work to the next, which no
//!    program can avoid.
//! 3. Calls that block the host cover a third of the gap. They are to blame. Failing that, if the gap is very long and
//!    code was loaded in it, the host was compiling.
//! 4. The host was late, and had recently waited for the GPU. That wait is to blame: see [`LostLead`].
//! 5. The host was late, or was still inside the launching call. It launches too slowly or, if the gap is long, was
//!    busy with something other than CUDA. Nothing is blamed for the launch of a large graph, which tracing slows.
//! 6. The work is a kernel's first run. The driver was loading it.
//! 7. The work's stream had been told to wait for an event. That wait is to blame.
//!
//! If none fits, the cause is unknown. That includes queued work that waited for no visible reason, as it does while
//! another process has the GPU.

use crate::doubt::Doubt;
use crate::gap::{Blame, IdleInterval, LONG_GAP_NS, LaunchTiming, Verdict};
use crate::history::HostHistory;
use crate::places::CallSite;
use crate::problem::{Culprit, Problem, Reason};
use crate::steps::RecentSteps;
use crate::survey::{GpuWait, HostDuringGap};
use crate::work::Work;

/// Queued work that follows this soon waited only for the work ahead of it in its stream.
const TURNAROUND_NS: u64 = 25_000;

/// The driver's queue holds about this many launches, so a host can get no further ahead.
const QUEUE_DEPTH: u32 = 1024;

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

/// Applies rule 2, which fits nearly every gap of a busy GPU.
#[inline(always)]
pub fn is_turnaround(idle: &IdleInterval) -> bool {
    idle.ns() <= TURNAROUND_NS && LaunchTiming::of(idle).is_some_and(|launch| !launch.was_late)
}

/// Explains the gaps that one process's work ends.
#[derive(Default)]
pub struct GapExplainer {
    pub history: HostHistory,
    pub steps: RecentSteps,
    /// Whether a setting makes each launch wait for its kernel.
    pub launches_block: bool,
    /// How many gaps were explained from only some of their calls, since this was last taken.
    pub crowded_gaps: u64,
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

    #[inline(always)]
    pub fn explain(&mut self, idle: &IdleInterval, host: &HostDuringGap) -> Verdict {
        let mut verdict = Verdict::default();
        let Some(launch) = LaunchTiming::of(idle) else {
            return verdict;
        };
        if is_turnaround(idle) {
            verdict.reason = Reason::Turnaround;
            return verdict;
        }

        self.crowded_gaps += u64::from(self.history.is_crowded_after(idle.start));
        verdict.call_before = host.call_before;
        verdict.outside_cuda_ns = launch.unlaunched_ns.saturating_sub(host.covered_ns());
        verdict.certain_ns[Doubt::Others] = launch.unlaunched_ns;
        if let Some(drained_at) = host.drained_at {
            let waiting_ns = drained_at.saturating_sub(idle.start);
            verdict.certain_ns[Doubt::Unseen] = launch.unlaunched_ns.saturating_sub(waiting_ns);
        }
        verdict.had_slack = launch.was_late && host.gpu_wait.is_none();
        if let Some(wait) = host.gpu_wait {
            verdict.blocking_call = Some(wait.culprit);
            self.lose_lead(wait);
        }

        if let Some(blame) = host.blame_blocking_calls(idle) {
            verdict.blocking_call = Some(blame.culprit);
            verdict.blame = Some(blame);
        } else if host.was_compiling(idle, launch) {
            let culprit = self.culprit_outside_cuda(idle, Problem::Recompilation);
            verdict.blame_whole_gap(idle, culprit);
        } else if let Some(blame) = self.blame_lost_lead(idle, launch) {
            verdict.blame = Some(blame);
        } else if host.was_launching_large_graph(idle) {
            verdict.reason = Reason::GraphLaunch;
        } else if let Some(culprit) = self.culprit_of_delay(idle, launch, host) {
            verdict.blame_whole_gap(idle, culprit);
        }
        if let Some(blame) = verdict.blame {
            verdict.reason = Reason::Problem(blame.culprit.problem);
            verdict.remainder = self.blame_remainder(idle, blame, verdict.outside_cuda_ns);
        }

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

    /// Blames the host's own work for the part of a long gap that would be left if `blame`'s culprit were cured.
    #[inline(always)]
    fn blame_remainder(
        &self,
        idle: &IdleInterval,
        blame: Blame,
        outside_cuda_ns: u64,
    ) -> Option<Blame> {
        let left_ns = outside_cuda_ns.min(idle.ns() - blame.recoverable_ns);
        if idle.next.origin.phase.is_none() || left_ns < LONG_GAP_NS {
            return None;
        }
        Some(Blame {
            culprit: self.culprit_outside_cuda(idle, Problem::HostGap),
            recoverable_ns: left_ns,
        })
    }

    /// The work after a long gap may be in a range that began only as the gap ended, and so has nothing to do with it.
    /// The culprit gets the range in which the gap was spent instead.
    #[inline(never)]
    fn culprit_outside_cuda(&self, idle: &IdleInterval, problem: Problem) -> Culprit {
        let next = idle.next;
        let thread = next.origin.launch_thread;
        let outermost_range = next.origin.outermost_range;
        // Autograd's threads work inside the ranges of the thread that called `backward`.
        let holder = outermost_range.map_or(thread, |range| range.thread);
        let ended_range = self
            .history
            .range_during([thread, holder], idle.start, next.start);
        // A range arrives when it ends, so one that is still open is known only from the work in it.
        let open_range = outermost_range.filter(|range| range.start <= idle.middle());
        let mut call = next.call;
        call.place.path = ended_range.or(open_range.map(|range| range.path));
        Culprit { problem, call }
    }

    /// Applies rules 5 to 7, where no blocking call is to blame.
    #[inline(always)]
    fn culprit_of_delay(
        &self,
        idle: &IdleInterval,
        launch: LaunchTiming,
        host: &HostDuringGap,
    ) -> Option<Culprit> {
        let call = idle.next.call;
        if launch.was_late || host.slow_launch_ns.is_some() {
            if launch.unlaunched_ns >= LONG_GAP_NS {
                return Some(self.culprit_outside_cuda(idle, Problem::HostGap));
            }
            let problem = if self.launches_block {
                Problem::BlockingLaunches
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
