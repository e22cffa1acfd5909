//! Finds the gaps in each GPU's work, and charges each to what the thread ran that ended it.
//!
//! A long gap is divided among its own samples. Most short gaps have none, so their time is pooled, and divided among
//! the samples that fell in any of them.

use cuhost_sdk::events::{Phase, ThreadState};
use cuhost_sdk::prelude::*;
use cuhost_threads::{FrameId, Sighting, StackId, Stacks, Threads};
use rustc_hash::FxHashMap;

use crate::Work;

/// A gap of this length has a sample of its own, at the default rate.
const LONG_GAP_NS: u64 = 15_000_000;

/// Idle time that no function is to blame for.
const QUEUED: &str = "[work was queued]";
const NOT_SAMPLED: &str = "[not sampled]";

/// The part of a run that a gap lies in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Part {
    Loop,
    /// Start-up and teardown.
    OutsideLoop,
    /// All of a process in which no loop has been found.
    Undivided,
}

/// What a stretch of idle time is charged to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Charge {
    /// The launching thread's stack, and inside that the stack of any thread that it waited for.
    stack: Option<StackId>,
    pub site: Option<FrameId>,
    /// That of the launching thread.
    pub state: Option<ThreadState>,
}

/// A charge with its time.
pub struct Charged {
    pub charge: Charge,
    pub ns: u64,
    pub is_outside_loop: bool,
}

#[derive(Default)]
struct Account {
    exact_ns: FxHashMap<Charge, u64>,
    /// The length of all short gaps whose thread was being sampled, and the time of the samples that fell in them.
    pooled_ns: u64,
    pooled_hits_ns: FxHashMap<Charge, u64>,
    queued_ns: u64,
    unsampled_ns: u64,
}

#[derive(Default)]
pub struct IdleTime {
    /// By device id: when all of its work so far ends.
    busy_until: FxHashMap<u64, u64>,
    /// By process id: when its first steady step began.
    loop_starts: FxHashMap<u64, u64>,
    /// When capture windows opened. Nothing is known of the time before each.
    window_starts: Vec<u64>,
    accounts: FxHashMap<(u64, Part), Account>,
    /// The stacks of the two remarks.
    queued: Option<StackId>,
    not_sampled: Option<StackId>,
}

impl IdleTime {
    pub fn learn(&mut self, batch: &Batch) {
        const MAX_WINDOWS: usize = 1 << 16;
        for step in batch.steps().filter(|step| step.phase() == Phase::STEADY) {
            self.loop_starts
                .entry(step.process())
                .or_insert(step.start());
        }
        for window in batch.windows().filter(|window| window.open()) {
            let place = self
                .window_starts
                .partition_point(|&start| start <= window.time());
            self.window_starts.insert(place, window.time());
        }
        self.window_starts
            .drain(..self.window_starts.len().saturating_sub(MAX_WINDOWS));
    }

    /// Work must come in order of start. Returns for how long it keeps a GPU busy that would otherwise be idle.
    pub fn add(&mut self, work: &Work, threads: &mut Threads) -> u64 {
        let busy_until = self.busy_until.entry(work.device).or_insert(work.start);
        let idle_from = *busy_until;
        *busy_until = idle_from.max(work.end);
        let windows_by = |time| self.window_starts.partition_point(|&start| start <= time);
        if idle_from < work.start && windows_by(idle_from) == windows_by(work.start) {
            self.add_gap(idle_from, work, threads);
        }
        work.end.saturating_sub(idle_from.max(work.start))
    }

    fn add_gap(&mut self, from: u64, next: &Work, threads: &mut Threads) {
        if self.queued.is_none() {
            self.queued = threads.stacks.push_remark(None, QUEUED);
            self.not_sampled = threads.stacks.push_remark(None, NOT_SAMPLED);
        }
        let part = match self.loop_starts.get(&next.process) {
            Some(&start) if start <= from && next.phase != Some(Phase::TEARDOWN) => Part::Loop,
            Some(_) => Part::OutsideLoop,
            None => Part::Undivided,
        };
        let account = self.accounts.entry((next.process, part)).or_default();
        let gap_ns = next.start - from;
        let Some(launch) = next.launch else {
            account.unsampled_ns += gap_ns;
            return;
        };
        // A launch takes some microseconds to reach the GPU.
        const LAUNCH_LATENCY_NS: u64 = 25_000;
        if launch.time.saturating_add(LAUNCH_LATENCY_NS) < from {
            account.queued_ns += gap_ns;
            return;
        }

        let covered_ns = threads.covered_ns(next.process, launch.thread, from, next.start);
        account.unsampled_ns += gap_ns - covered_ns;
        let hits = threads.hits(next.process, launch.thread, from, next.start);
        let hits_ns = hits
            .iter()
            .fold(0u64, |sum, hit| sum.saturating_add(hit.ns));
        // At a lower rate, gaps of one length must all be pooled, and not only those that no sample fell in.
        let period_ns = threads.longest_period_ns(next.process, launch.thread, from, next.start);
        let is_long = gap_ns >= LONG_GAP_NS.max(period_ns) && hits_ns > 0;
        if !is_long {
            account.pooled_ns += covered_ns;
        }
        for hit in hits {
            let charge = Charge::of(&hit.sighting, &mut threads.stacks);
            let (times, ns) = if is_long {
                (&mut account.exact_ns, part_of(covered_ns, hit.ns, hits_ns))
            } else {
                (&mut account.pooled_hits_ns, hit.ns)
            };
            let total = times.entry(charge).or_default();
            *total = total.saturating_add(ns);
        }
    }

    /// These sum to all idle time. One charge may come several times.
    pub fn charges(&self) -> Vec<Charged> {
        let mut all = Vec::new();
        for (&(process, part), account) in &self.accounts {
            let is_outside_loop = part != Part::Loop && self.loop_starts.contains_key(&process);
            let mut add = |charge, ns| {
                all.push(Charged {
                    charge,
                    ns,
                    is_outside_loop,
                })
            };
            for (&charge, &ns) in &account.exact_ns {
                add(charge, ns);
            }
            let hits_ns = account
                .pooled_hits_ns
                .values()
                .copied()
                .fold(0, u64::saturating_add);
            for (&charge, &ns) in &account.pooled_hits_ns {
                add(charge, part_of(account.pooled_ns, ns, hits_ns));
            }
            let unclaimed_ns = if hits_ns == 0 { account.pooled_ns } else { 0 };
            add(Charge::remark(self.queued), account.queued_ns);
            add(
                Charge::remark(self.not_sampled),
                account.unsampled_ns + unclaimed_ns,
            );
        }
        all.retain(|charged| charged.ns > 0);
        all
    }

    /// Leaves out start-up and teardown.
    pub fn by_stack(&self) -> FxHashMap<StackId, u64> {
        let mut by_stack = FxHashMap::<StackId, u64>::default();
        for charged in self.charges() {
            if let Some(stack) = charged.charge.stack.filter(|_| !charged.is_outside_loop) {
                let total = by_stack.entry(stack).or_default();
                *total = total.saturating_add(charged.ns);
            }
        }
        by_stack
    }
}

impl Charge {
    fn remark(stack: Option<StackId>) -> Charge {
        Charge {
            stack,
            site: None,
            state: None,
        }
    }

    fn of(sighting: &Sighting, stacks: &mut Stacks) -> Charge {
        let mut stack = sighting
            .stack
            .or_else(|| stacks.push_remark(None, "[no stack]"));
        let mark_wait = |stack, state: ThreadState, stacks: &mut Stacks| match state {
            ThreadState::RUNNING => stack,
            _ => stacks.push_remark(stack, &format!("[waits: {state}]")),
        };
        stack = mark_wait(stack, sighting.state, stacks);
        if let Some(helper) = sighting.helper {
            stack = stacks.join(stack, helper.stack);
            stack = mark_wait(stack, helper.state, stacks);
        }
        Charge {
            stack,
            site: sighting.site,
            state: Some(sighting.state),
        }
    }

    /// The frame that stands for it in the table of functions: its site, or else the remark that it begins with.
    pub fn place(&self, stacks: &Stacks) -> Option<FrameId> {
        self.site.or_else(|| stacks.frame_ids_of(self.stack).last())
    }
}

/// `ns`, times `part` over `whole`.
pub fn part_of(ns: u64, part: u64, whole: u64) -> u64 {
    (u128::from(ns) * u128::from(part) / u128::from(whole.max(1))) as u64
}
