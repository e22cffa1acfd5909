//! What one process's threads did lately, and from that, why its GPU had nothing to do.

use std::collections::VecDeque;

use crate::input::{Activity, HostSpan, Work};
use crate::ledger::{Call, Cause, Problem, Site};

const MAX_SPANS: usize = 8192;
/// Work that starts this soon after its call was entered did not queue.
const LAUNCH_LATENCY_NS: u64 = 25_000;
/// Queued work that follows this soon waited only for the work ahead of it in its stream.
const TURNAROUND_NS: u64 = 25_000;
/// A longer wait for a launch is the app doing something else, rather than the cost of launching.
pub const LONG_GAP_NS: u64 = 1_000_000;
/// How far the GPU's clock may run ahead of the host's.
const DRAIN_SLACK_NS: u64 = 5_000;
/// The driver's queue holds about this many launches, so a host can get no further ahead.
const QUEUE_DEPTH: u32 = 1024;

/// An idle interval, and the work that ended it.
pub struct Idle<'a> {
    pub start: u64,
    pub next: &'a Work,
    pub first_run: bool,
    /// Whether `next` is a later node of a graph that has begun.
    pub mid_graph: bool,
    /// When the work ahead of `next` in its stream was launched.
    pub previous_launch: u64,
}

#[derive(Default)]
pub struct Verdict {
    pub cause: Cause,
    /// What to blame, and the time that changing it would win.
    pub blamed: Option<(Site, u64)>,
    /// What happened once here, whether or not it is to blame.
    pub occurred: Option<Site>,
    /// The latest call that had begun when the GPU ran dry, or that came in the first half of the gap.
    pub last_call: Option<(u64, Call)>,
}

impl Verdict {
    fn blame(&mut self, site: Site, ns: u64) {
        (self.cause, self.blamed) = (site.problem.cause(), Some((site, ns)));
    }
}

/// Time that a thread spent blocked while the GPU was busy. Without the wait it would have been that far ahead,
/// so the waits for launches that follow are the wait's fault until the lead is used up.
#[derive(Clone, Copy)]
struct LostLead {
    site: Site,
    ns: u64,
    launches_left: u32,
}

/// The spans that touch a gap.
#[derive(Default)]
struct Survey {
    /// For each problem: the time that it covers, and its longest span's time and call.
    covered: Vec<(Problem, u64, u64, Call)>,
    /// The call in which the launching thread waited for the GPU to run dry, and for how long.
    blocker: Option<(Site, u64)>,
    still_launching: bool,
    last_call: Option<(u64, Call)>,
}

#[derive(Default)]
pub struct Host {
    /// In order of start, each with the latest end so far.
    spans: VecDeque<(HostSpan, u64)>,
    stream_waits: VecDeque<HostSpan>,
    lead: Option<LostLead>,
    first_call: Option<u64>,
}

impl Host {
    pub fn add(&mut self, span: HostSpan) {
        self.first_call.get_or_insert(span.start);
        if span.activity == Activity::StreamWait {
            self.stream_waits
                .drain(..(self.stream_waits.len() + 1).saturating_sub(MAX_SPANS));
            self.stream_waits.push_back(span);
        } else {
            let latest_end = self.spans.back().map_or(0, |(_, end)| *end).max(span.end);
            self.spans
                .drain(..(self.spans.len() + 1).saturating_sub(MAX_SPANS));
            self.spans.push_back((span, latest_end));
        }
    }

    pub fn first_call(&self) -> Option<u64> {
        self.first_call
    }

    /// Called for all work, before its gap is explained. Only a copy's own record tells whether its call blocked.
    pub fn note(&mut self, work: &Work) {
        self.lead = self.lead.and_then(|lead| {
            Some(LostLead {
                launches_left: lead.launches_left.checked_sub(1)?,
                ..lead
            })
        });
        let Some(problem) = work.blocking else { return };
        let mut recent = self.spans.iter_mut().rev().take(64).map(|(span, _)| span);
        if let Some(span) = recent.find(|span| span.correlation_id == Some(work.correlation_id)) {
            span.activity = Activity::Holding(problem);
        }
    }

    pub fn explain(&mut self, idle: &Idle) -> Verdict {
        let (work, gap) = (idle.next, idle.next.start - idle.start);
        let mut verdict = Verdict::default();
        let Some(launch_time) = work.launch_time else {
            return verdict;
        };
        let unlaunched = launch_time
            .saturating_add(LAUNCH_LATENCY_NS)
            .clamp(idle.start, work.start)
            - idle.start;
        let host_was_late = !idle.mid_graph && unlaunched >= gap.div_ceil(2);
        if !host_was_late && gap <= TURNAROUND_NS {
            return Verdict {
                cause: Cause::StreamDependency,
                ..verdict
            };
        }

        let survey = self.survey(idle, launch_time, host_was_late);
        verdict.last_call = survey.last_call;
        if let Some((site, ns)) = survey.blocker {
            verdict.occurred = Some(site);
            if self
                .lead
                .is_none_or(|lead| lead.site == site || ns > lead.ns)
            {
                self.lead = Some(LostLead {
                    site,
                    ns,
                    launches_left: QUEUE_DEPTH,
                });
            }
        }
        // The first that covers half, else the one that covers most.
        let covering = survey
            .covered
            .iter()
            .min_by_key(|(problem, ns, ..)| (gap / 2 - (gap / 2).min(*ns), *problem));
        let own_site = |problem| Site {
            problem,
            call: work.call,
        };
        if let Some(&(problem, ns, _, call)) = covering.filter(|(_, ns, ..)| *ns >= gap.div_ceil(3))
        {
            let site = Site { problem, call };
            // Where the same call also drained the queue, the rest of the gap is its fault too.
            let drained = survey
                .blocker
                .filter(|(blocker, _)| blocker.problem == problem)
                .map_or(0, |(_, ns)| ns);
            verdict.blame(site, gap.min(ns + drained));
            verdict.occurred = Some(site);
        } else if let Some(lead) = self
            .lead
            .as_mut()
            .filter(|lead| host_was_late && lead.ns >= gap.div_ceil(3))
        {
            verdict.blame(lead.site, gap.min(lead.ns));
        } else {
            let site = if host_was_late || survey.still_launching {
                Some(own_site(match work.in_graph {
                    _ if unlaunched >= LONG_GAP_NS => Problem::HostGap,
                    true => Problem::ShortGraphs,
                    false => Problem::LaunchBound,
                }))
            } else if idle.first_run {
                // The driver loads a kernel inside its first launch.
                Some(own_site(Problem::ModuleLoadInLoop))
            } else {
                self.stream_wait(idle, launch_time).map(|call| Site {
                    problem: Problem::StreamDependency,
                    call,
                })
            };
            match site {
                Some(site) => verdict.blame(site, gap),
                None if work.in_graph => verdict.cause = Cause::StreamDependency,
                None => {}
            }
        }
        if let Some(lead) = &mut self.lead {
            lead.ns = lead.ns.saturating_sub(gap);
        }
        verdict
    }

    fn survey(&self, idle: &Idle, launch_time: u64, host_was_late: bool) -> Survey {
        let work = idle.next;
        let (gap, drained) = (
            work.start - idle.start,
            idle.start.saturating_sub(DRAIN_SLACK_NS),
        );
        // One long call on another thread must not make every short gap read the whole history.
        let reach = if gap < LONG_GAP_NS { 64 } else { MAX_SPANS };
        let recent = self
            .spans
            .iter()
            .rev()
            .take(reach)
            .take_while(|(_, latest_end)| *latest_end >= drained);
        let mut survey = Survey::default();
        for (span, _) in recent.filter(|(span, _)| span.end >= drained && span.start < work.start) {
            let overlap = span
                .end
                .min(work.start)
                .saturating_sub(span.start.max(idle.start));
            let (same_thread, own) = (
                span.thread == work.thread,
                span.correlation_id == Some(work.correlation_id),
            );
            let is_call = span.correlation_id.is_some();
            if is_call && same_thread && !own && span.start < launch_time.min(idle.start + gap / 2)
            {
                survey.last_call = survey.last_call.max(Some((span.start, span.call)));
            }
            let Activity::Holding(problem) = span.activity else {
                survey.still_launching |= own && overlap >= gap / 2;
                continue;
            };
            // Collection holds the GIL, and loads and allocations hold the driver's locks: they stop other threads too.
            let stops_all = problem <= Problem::AllocationInLoop;
            if own
                || host_was_late && (same_thread || stops_all)
                || problem == Problem::ModuleLoadInLoop
            {
                survey.cover(problem, overlap, span.call);
            }
            let waits_for_gpu =
                problem.cause() == Cause::SyncOrCopy || problem == Problem::AllocationInLoop;
            if host_was_late && same_thread && !own && span.end <= launch_time && waits_for_gpu {
                let waited = idle.start.saturating_sub(span.start);
                if survey.blocker.is_none_or(|(_, longest)| waited >= longest) {
                    survey.blocker = Some((
                        Site {
                            problem,
                            call: span.call,
                        },
                        waited,
                    ));
                }
            }
        }
        survey
    }

    /// The latest `cuStreamWaitEvent` since the previous launch into the same stream.
    fn stream_wait(&self, idle: &Idle, launch_time: u64) -> Option<Call> {
        let earlier = self
            .stream_waits
            .partition_point(|wait| wait.start <= launch_time);
        let wait = self.stream_waits.get(earlier.checked_sub(1)?)?;
        (wait.start >= idle.previous_launch).then_some(Call {
            kernel: idle.next.call.kernel,
            ..wait.call
        })
    }
}

impl Survey {
    fn cover(&mut self, problem: Problem, ns: u64, call: Call) {
        match self
            .covered
            .iter_mut()
            .find(|(known, ..)| *known == problem)
        {
            Some((_, total, longest, longest_call)) => {
                *total += ns;
                if ns > *longest {
                    (*longest, *longest_call) = (ns, call);
                }
            }
            None => self.covered.push((problem, ns, ns, call)),
        }
    }
}
