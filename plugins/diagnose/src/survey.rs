//! Surveys what the host's threads did during one gap.

use crate::gap::{Blame, IdleInterval, LONG_GAP_NS, LaunchTiming, TimedCall};
use crate::history::{Activity, HostHistory, HostSpan, MAX_SPANS, RECENT_SPANS};
use crate::places::CallSite;
use crate::problem::{Cause, Culprit, Problem};

/// A graph whose launch takes this long has many nodes.
const LARGE_GRAPH_LAUNCH_NS: u64 = 50_000;

/// Compiling a kernel takes at least this long.
const SHORTEST_COMPILATION_NS: u64 = 20_000_000;

/// The GPU's clock may run this far ahead of the host's, so a sync can seem to return before the work that it waited for ends.
const CLOCK_SLACK_NS: u64 = 5_000;

/// A call in which the launching thread waited until the GPU had nothing left to do.
#[derive(Clone, Copy)]
pub struct GpuWait {
    pub culprit: Culprit,
    /// How long it waited while the GPU was still busy.
    pub ns: u64,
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
pub struct HostDuringGap {
    covers: Vec<Cover>,
    pub gpu_wait: Option<GpuWait>,
    /// When a sync or a blocking copy first returned, after which the GPU is known to have had no work of this thread.
    pub drained_at: Option<u64>,
    /// How long the call that launched the next work lasted, if it took up half of the gap.
    pub slow_launch_ns: Option<u64>,
    loaded_code: bool,
    pub call_before: Option<TimedCall>,
}

#[inline(always)]
fn survey_start(idle: &IdleInterval) -> u64 {
    idle.start.saturating_sub(CLOCK_SLACK_NS)
}

impl HostDuringGap {
    /// Whether a survey is sure to find nothing. A kernel's launch is not timed, so that holds for most gaps.
    #[inline(always)]
    pub fn would_be_empty(history: &HostHistory, idle: &IdleInterval) -> bool {
        !history.has_spans_since(survey_start(idle))
    }

    pub fn survey(history: &HostHistory, idle: &IdleInterval) -> HostDuringGap {
        let mut host = HostDuringGap::default();
        let Some(launch) = LaunchTiming::of(idle) else {
            return host;
        };
        // One long call on another thread must not make every short gap read the whole history.
        let reach = if idle.ns() < LONG_GAP_NS {
            RECENT_SPANS
        } else {
            MAX_SPANS
        };
        for span in history.touching(survey_start(idle), idle.next.start, reach) {
            host.add(span, idle, launch);
        }
        host
    }

    fn add(&mut self, span: &HostSpan, idle: &IdleInterval, launch: LaunchTiming) {
        let is_the_launch = span.correlation_id == Some(idle.next.correlation_id);
        let on_launching_thread = span.thread == idle.next.origin.launch_thread;
        let is_beside_the_launch = on_launching_thread && !is_the_launch;
        let overlap_ns = idle.overlap_ns(span);

        let is_call = span.correlation_id.is_some();
        if is_call && is_beside_the_launch && span.start < launch.time.min(idle.middle()) {
            self.call_before = self.call_before.max(Some(TimedCall {
                time: span.start,
                call: span.call,
            }));
        }

        self.loaded_code |= span.loads_code;
        let Activity::Blocked(problem) = span.activity else {
            if is_the_launch && overlap_ns >= idle.ns() / 2 {
                self.slow_launch_ns = Some(span.end.saturating_sub(span.start));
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
            // The latest span comes first.
            if problem.cause() == Cause::SyncOrCopy {
                self.drained_at = Some(span.end);
            }
        }
    }

    pub fn covered_ns(&self) -> u64 {
        self.covers.iter().map(|cover| cover.total_ns).sum()
    }

    /// Only steps tell recompilation from the compilation that starts every run, so a run without them has neither.
    pub fn was_compiling(&self, idle: &IdleInterval, launch: LaunchTiming) -> bool {
        idle.next.origin.phase.is_some()
            && self.loaded_code
            && launch.unlaunched_ns >= SHORTEST_COMPILATION_NS
    }

    /// Tracing a graph's nodes makes its launch several times slower, so such a gap may not be the program's fault.
    pub fn was_launching_large_graph(&self, idle: &IdleInterval) -> bool {
        let is_slow = self
            .slow_launch_ns
            .is_some_and(|ns| ns >= LARGE_GRAPH_LAUNCH_NS);
        idle.next.origin.phase.is_some() && idle.next.in_graph && is_slow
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

    /// Picks the most specific problem that covers half of the gap, or else the one that covers most.
    #[inline(always)]
    pub fn blame_blocking_calls(&self, idle: &IdleInterval) -> Option<Blame> {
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
