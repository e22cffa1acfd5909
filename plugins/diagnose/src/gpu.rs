//! Goes through one GPU's work in order of start, and accounts for every nanosecond once.
//!
//! A cursor marks how far the accounts have come. Busy time is counted only up to the start of the newest work, because
//! work that has yet to come may overlap the rest, and may outrank it: a kernel takes the time from a copy.

use std::collections::BTreeSet;

use cuhost_threads::Threads;

use crate::accounts::Accounts;
use crate::blame::{GapExplainer, is_turnaround};
use crate::by_id::ById;
use crate::copy_out::CopyOut;
use crate::gap::{Gap, IdleInterval, LONG_GAP_NS, TimedCall, Verdict};
use crate::gap_samples::GapSamples;
use crate::problem::{Culprit, Problem, Reason};
use crate::range_runs::Contribution;
use crate::running::{Begun, Running, Waste};
use crate::slow_start::Preparation;
use crate::steps::{Phase, RecentSteps};
use crate::survey::HostDuringGap;
use crate::timeline::Timeline;
use crate::work::{Work, WorkClass, WorkSort};

/// Past this many streams, their latest launches are forgotten.
const MAX_STREAMS: usize = 4096;

/// A shorter kernel would gain nothing from more blocks.
const SHORTEST_SMALL_GRID_NS: u64 = 20_000;

/// A gap, and the problem that it is charged to, if any.
#[derive(Clone, Copy)]
pub struct ExplainedGap {
    pub gap: Gap,
    pub culprit: Option<Culprit>,
    is_launch_overhead: bool,
}

#[derive(Default)]
pub struct Gpu {
    pub multiprocessors: u32,
    pub accounts: Accounts,
    /// The ids of the processes that have given it work.
    pub processes: BTreeSet<u64>,
    /// The time of work that arrived after its turn, and that the accounts therefore lack.
    pub late_ns: u64,
    /// All time before this is accounted for. There is none before the first work, and between capture windows.
    cursor: Option<u64>,
    running: Running,
    /// When the first work began, or the latest gap ended that was no turnaround.
    busy_since: u64,
    /// The kernel that has the GPU to itself, if it can't fill it.
    small_grid: Option<Waste>,
    /// The latest copy, if it blocks the host.
    blocking_copy: Option<Waste>,
    copy_out: CopyOut,
    preparation: Preparation,
    /// By the id of a kernel's name.
    kernels_seen: Vec<bool>,
    /// By stream: when its latest work was launched.
    stream_launch_times: ById<u64, u64>,
    latest_launch: TimedCall,
    latest_process: Option<u64>,
}

impl Gpu {
    /// Accounts for the time up to the start of `work`, and for the gap that it ends, if any.
    /// `has_new_origin` may be false only where the process's previous event was work of the same origin.
    #[inline(always)]
    pub fn add(
        &mut self,
        work: &Work,
        has_new_origin: bool,
        explainer: &mut GapExplainer,
        mut timeline: Option<&mut Timeline>,
        threads: &Threads,
    ) -> Contribution {
        // The accounts open at the process's first call, so that start-up includes the time before the first work.
        let first_call = explainer.history.first_start().unwrap_or(work.start);
        let is_first_work = self.cursor.is_none();
        let cursor = *self.cursor.get_or_insert(first_call.min(work.start));
        let idle_from = self.running.end_of_all_work().max(cursor);
        self.late_ns += cursor.min(work.end).saturating_sub(work.start);
        self.advance(work.start);

        let is_first_run = self.note_kernel(work);
        if is_first_run {
            self.accounts.unlabelled.cut();
        }
        if has_new_origin {
            self.note_process(work.origin.process);
            self.accounts.count_step(work, &explainer.steps);
        }
        let launch_time = work.launched_at;
        let previous_launch_time = self.note_launch(work.stream, launch_time);
        explainer.observe(work);

        let idle_ns = work.start.saturating_sub(idle_from);
        let mut launch_overhead_ns = 0;
        if idle_ns > 0 {
            let idle = IdleInterval {
                start: idle_from,
                next: work,
                is_first_run,
                is_mid_graph: work.in_graph && launch_time == self.latest_launch.time,
                previous_launch_time,
            };
            // The first two branches are shortcuts for what `add_gap` would do. One is for nearly every gap of a busy
            // GPU, and the other for nearly every gap of a launch-bound one.
            let is_usual = !is_first_work && timeline.is_none();
            let is_turnaround = is_turnaround(&idle);
            let is_steady = || phase_of_gap(&idle, &explainer.steps) == Some(Phase::Steady);
            let is_launch_overhead = if is_usual && is_turnaround && is_steady() {
                let before = &self.latest_launch.call;
                let ledger = self.accounts.ledger(Some(Phase::Steady));
                ledger.add_turnaround(idle_ns, || idle.as_turnaround(*before));
                false
            } else if is_usual && !is_turnaround && is_short_and_quiet(&idle, explainer) {
                // Most rules can't fit an empty survey, so the compiler leaves them out of this copy.
                let no_calls = HostDuringGap::default();
                let explained = self.explain_gap(&idle, &no_calls, explainer, threads);
                explained.is_launch_overhead
            } else {
                let explained = self.add_gap(idle, is_first_work, explainer, threads);
                if let Some(timeline) = &mut timeline {
                    timeline.add_gap(work, &explained);
                }
                explained.is_launch_overhead
            };
            if is_launch_overhead {
                launch_overhead_ns = idle_ns;
            }
        }
        if is_first_work {
            self.busy_since = work.start;
        }

        if is_first_run {
            self.preparation.forget();
        }
        self.begin(work, idle_from);
        if let Some(timeline) = timeline {
            timeline.add_work(work);
        }
        let launch = TimedCall {
            time: launch_time,
            call: work.call,
        };
        // The times alone nearly always decide.
        if launch.time > self.latest_launch.time || launch > self.latest_launch {
            self.latest_launch = launch;
        }

        Contribution {
            span_ns: work.end.saturating_sub(idle_from),
            idle_ns,
            launch_overhead_ns,
            start_up_ns: if is_first_run { idle_ns } else { 0 },
        }
    }

    /// Leaves any idle time before `time` out of the accounts.
    pub fn skip_to(&mut self, time: u64) {
        self.advance(time);
        self.cursor.get_or_insert(time);
        self.busy_since = time;
    }

    /// Ends the accounts at the end of the last work.
    pub fn close(&mut self) {
        self.advance(self.running.end_of_all_work());
        self.cursor = None;
    }

    /// Returns whether the work is a kernel that has not run on this GPU before.
    fn note_kernel(&mut self, work: &Work) -> bool {
        let Some(kernel) = work.call.kernel else {
            return false;
        };
        let kernel = kernel.get() as usize;
        if kernel >= self.kernels_seen.len() {
            self.kernels_seen.resize(kernel + 1, false);
        }
        let is_new = !self.kernels_seen[kernel];
        self.kernels_seen[kernel] = true;
        is_new
    }

    /// Returns the time of the previous launch into the same stream.
    fn note_launch(&mut self, stream: u64, time: u64) -> u64 {
        if self.stream_launch_times.len() > MAX_STREAMS {
            self.stream_launch_times.clear();
        }
        std::mem::replace(self.stream_launch_times.entry(stream), time)
    }

    /// Accounts for the busy time up to `time`, and moves the cursor there.
    #[inline(always)]
    fn advance(&mut self, time: u64) {
        let Some(mut cursor) = self.cursor else {
            return;
        };
        // All known work has started by the cursor, so each class is busy from there without a break.
        // Classes go in the order of their priority. Most often there are only kernels.
        cursor = self.advance_through(WorkClass::Compute, cursor, time);
        if cursor < time && self.running.has_transfers() {
            cursor = self.advance_through_transfers(cursor, time);
        }
        self.cursor = Some(cursor.max(time));
    }

    #[inline(never)]
    fn advance_through_transfers(&mut self, mut cursor: u64, time: u64) -> u64 {
        cursor = self.advance_through(WorkClass::Communication, cursor, time);
        self.advance_through(WorkClass::Copy, cursor, time)
    }

    /// Accounts for one class's work from `cursor` on, and returns where that or the `time` ends.
    #[inline(always)]
    fn advance_through(&mut self, class: WorkClass, mut cursor: u64, time: u64) -> u64 {
        while cursor < time
            && let Some(work) = self.running.at(class, cursor)
        {
            let ns = work.end.min(time) - cursor;
            cursor += ns;
            let ledger = self.accounts.ledger(work.phase);
            ledger.add_busy(class, work.owner, ns);
            let waste = match class {
                WorkClass::Compute => self.small_grid.as_ref(),
                WorkClass::Communication => None,
                WorkClass::Copy => self.blocking_copy.as_ref(),
            };
            if let Some(waste) = waste {
                let recoverable_ns = (ns as f64 * waste.recoverable_share) as u64;
                ledger.cost(waste.culprit).recoverable_ns += recoverable_ns;
            }
        }
        cursor
    }

    #[inline(always)]
    fn gap_of(&self, idle: &IdleInterval, verdict: &Verdict) -> Gap {
        let before = match verdict.call_before {
            Some(call) => call.max(self.latest_launch),
            None => self.latest_launch,
        };
        Gap {
            start: idle.start,
            ns: idle.ns(),
            reason: verdict.reason,
            certain_ns: verdict.certain_ns,
            before: before.call,
            after: idle.next.call,
        }
    }

    /// Accounts for a gap of any sort.
    #[inline(never)]
    fn add_gap(
        &mut self,
        idle: IdleInterval,
        is_lead_in: bool,
        explainer: &mut GapExplainer,
        threads: &Threads,
    ) -> ExplainedGap {
        if is_lead_in {
            self.add_lead_in(&idle, explainer)
        } else if is_turnaround(&idle) {
            self.add_turnaround(&idle, phase_of_gap(&idle, &explainer.steps))
        } else {
            let host = HostDuringGap::survey(&explainer.history, &idle);
            self.explain_gap(&idle, &host, explainer, threads)
        }
    }

    /// Accounts for the wait for the first work.
    #[cold]
    fn add_lead_in(&mut self, idle: &IdleInterval, explainer: &mut GapExplainer) -> ExplainedGap {
        let host = HostDuringGap::survey(&explainer.history, idle);
        let verdict = explainer.explain(idle, &host);
        let gap = self.gap_of(idle, &verdict);
        self.accounts.lead_in.add_gap(gap);
        self.preparation.add_lead_in(gap, verdict.outside_cuda_ns);
        ExplainedGap {
            gap,
            culprit: None,
            is_launch_overhead: verdict.reason.is_launch_overhead(),
        }
    }

    /// Such a gap has no culprit, so only its time is counted.
    fn add_turnaround(&mut self, idle: &IdleInterval, phase: Option<Phase>) -> ExplainedGap {
        let gap = idle.as_turnaround(self.latest_launch.call);
        if phase.is_some_and(Phase::is_before_loop) {
            self.preparation.add_gap(gap, 0);
        }
        self.accounts.ledger_for_gap(phase).add_gap(gap);
        ExplainedGap {
            gap,
            culprit: None,
            is_launch_overhead: false,
        }
    }

    /// Accounts for any other gap, and charges it to its culprits.
    #[inline(always)]
    fn explain_gap(
        &mut self,
        idle: &IdleInterval,
        host: &HostDuringGap,
        explainer: &mut GapExplainer,
        threads: &Threads,
    ) -> ExplainedGap {
        let mut verdict = explainer.explain(idle, host);
        let is_launch_overhead = verdict.reason.is_launch_overhead();
        let phase = phase_of_gap(idle, &explainer.steps);
        if let Some(culprit) = self.copy_out.culprit
            && idle.ns() >= LONG_GAP_NS
        {
            verdict.blame_whole_gap(idle, culprit);
        }
        let gap = self.gap_of(idle, &verdict);
        if phase.is_some_and(Phase::is_before_loop) {
            self.preparation.add_gap(gap, verdict.outside_cuda_ns);
        }

        let ledger = self.accounts.ledger_for_gap(phase);
        ledger.add_gap(gap);
        ledger.charge(gap, &verdict);
        if gap.ns >= LONG_GAP_NS
            && let Some(row) = explainer.steps.at(idle.middle())
        {
            ledger.note_stalls(verdict, row.begin);
        }
        if !threads.is_empty()
            && let Some(samples) = GapSamples::of(idle, &explainer.history, threads)
        {
            ledger.charge_samples(&samples, verdict);
        }

        let busy_before_ns = idle.start.saturating_sub(self.busy_since);
        if verdict.had_slack {
            ledger.busy_with_slack_ns += busy_before_ns;
        }
        if let Some(delay_ns) = idle.launch_delay_ns()
            && verdict.reason == Reason::Problem(Problem::LaunchBound)
        {
            ledger.launch_pace.add_late(busy_before_ns, delay_ns);
        }
        self.busy_since = idle.next.start;
        ExplainedGap {
            gap,
            culprit: verdict.blame.map(|blame| blame.culprit),
            is_launch_overhead,
        }
    }

    /// Makes `work` one of the things that are running. Earlier work lasts until `busy_until`.
    #[inline(always)]
    fn begin(&mut self, work: &Work, busy_until: u64) {
        let ledger = self.accounts.ledger(work.origin.phase);
        ledger.operations += 1;
        if work.call.kernel.is_some() {
            ledger.kernels += 1;
            self.copy_out.end();
            if !work.in_graph && work.launch_time().is_some_and(|time| time < busy_until) {
                ledger.launch_pace.add_early();
            }
        }

        if work.class == WorkClass::Compute {
            self.small_grid = self.count_small_grid(work);
        } else {
            self.note_transfer(work);
        }
        let begun = Begun {
            end: work.end,
            owner: work.owner(),
            phase: work.origin.phase,
        };
        self.running.add(work.class, begun);
    }

    #[inline(never)]
    fn note_transfer(&mut self, work: &Work) {
        if work.class == WorkClass::Copy {
            self.blocking_copy = self.count_blocking_copy(work);
        }
    }

    fn note_process(&mut self, process: u64) {
        if self.latest_process != Some(process) {
            self.latest_process = Some(process);
            self.processes.insert(process);
        }
    }

    /// A kernel that runs alone, with blocks for at most half of the SMs, wastes the share of the SMs that it leaves out.
    #[inline(always)]
    fn count_small_grid(&mut self, kernel: &Work) -> Option<Waste> {
        if kernel.end - kernel.start < SHORTEST_SMALL_GRID_NS {
            return None;
        }
        let partition = kernel.origin.partition;
        let multiprocessors = partition.multiprocessors(self.multiprocessors);
        let is_alone = self.running.busy_until(WorkClass::Compute) <= kernel.start;
        let is_small = (1..=multiprocessors / 2).contains(&kernel.blocks());
        if !(is_alone && is_small) {
            return None;
        }
        Some(self.charge_small_grid(kernel, multiprocessors))
    }

    #[inline(never)]
    fn charge_small_grid(&mut self, kernel: &Work, multiprocessors: u32) -> Waste {
        // The grid was chosen where the kernel was captured, not where its graph was replayed.
        let mut call = kernel.call;
        call.place.path = kernel.path;
        let problem = Problem::SmallGrid;
        let culprit = Culprit { problem, call };

        let blocks = kernel.blocks();
        let cost = self.accounts.ledger(kernel.origin.phase).cost(culprit);
        cost.occurrences += 1;
        cost.most_blocks = cost.most_blocks.max(blocks);
        cost.multiprocessors = cost.multiprocessors.max(multiprocessors);
        Waste {
            culprit,
            recoverable_share: 1.0 - f64::from(blocks) / f64::from(multiprocessors),
        }
    }

    /// A large copy that blocks the host wastes all of its time in which no kernel runs, since one could have.
    fn count_blocking_copy(&mut self, copy: &Work) -> Option<Waste> {
        let problem = copy.blocking.filter(|problem| problem.is_large_copy())?;
        let ledger = self.accounts.ledger(copy.origin.phase);
        if copy.sort == WorkSort::ToHost {
            self.copy_out.add(copy);
        } else if copy.origin.phase.is_some_and(Phase::is_before_loop) {
            self.preparation.charge(copy, ledger);
        }

        let call = copy.call;
        let culprit = self.copy_out.culprit.unwrap_or(Culprit { problem, call });
        let cost = ledger.cost(culprit);
        cost.occurrences += 1;
        cost.bytes = cost.bytes.saturating_add(copy.bytes());
        Some(Waste {
            culprit,
            recoverable_share: 1.0,
        })
    }
}

/// A gap is quiet if no call that was timed touches it.
#[inline(always)]
fn is_short_and_quiet(idle: &IdleInterval, explainer: &GapExplainer) -> bool {
    idle.ns() < LONG_GAP_NS && HostDuringGap::would_be_empty(&explainer.history, idle)
}

/// That of the step, or of the stretch between steps, that most of the gap lies in.
#[inline(always)]
fn phase_of_gap(idle: &IdleInterval, steps: &RecentSteps) -> Option<Phase> {
    let label = idle.next.origin.phase?;
    // The wait before teardown holds up no step.
    if label == Phase::Teardown {
        return Some(label);
    }
    Some(steps.phase_at(idle.middle()).unwrap_or(label))
}
