//! What each member spends its time on besides communication, and so why a straggler is late.
//!
//! All ranks load data and run kernels, so only what a straggler does for longer than its peer is a cause.

use cuhost_collectives::{Member, Members, NCCL_DOMAIN, is_in_loop};
use cuhost_sdk::events::Kernel;
use cuhost_sdk::prelude::*;
use cuhost_sdk::{HostWait, OTHER_NAMES, short_kernel_name};
use rustc_hash::FxHashMap;

use crate::stragglers::Straggler;
use crate::{ByMember, ByPeriod, Period};

/// Times are kept for this many pairs of a name and a member or process, for kernels and again for ranges.
const MAX_TIMES: usize = 1 << 21;

/// A shorter range is passed over, unless it stands for a wait.
const LONG_RANGE_NS: u64 = 100_000;

#[derive(Clone, PartialEq, Eq)]
pub enum Cause {
    Kernel(String),
    /// Its kernels take longer, and no single one stands out.
    Compute,
    Waiting(HostWait),
    Range(String),
    /// Its GPU is idle, and no range says why.
    Idle,
}

pub struct Explanation {
    pub cause: Cause,
    /// How much longer than its peer it spends on that, in a step or else in the whole run.
    pub extra_ns: u64,
}

/// The time that each owner spends under each name.
#[derive(Default)]
struct NamedTimes {
    names: Names,
    times: FxHashMap<(u64, usize), ByPeriod<u64>>,
}

/// A straggler and its peer, each with the number that its times are divided by.
#[derive(Clone, Copy)]
struct Comparison {
    period: Period,
    steps: [f64; 2],
}

impl Comparison {
    fn extra_ns(&self, times: [Option<&ByPeriod<u64>>; 2]) -> f64 {
        let [own, peers] = times.map(|time| time.map_or(0.0, |time| *time.get(self.period) as f64));
        own / self.steps[0] - peers / self.steps[1]
    }
}

/// A name under which a straggler spends longer than its peer.
struct Excess<'a> {
    name: &'a str,
    total_ns: u64,
    extra_ns: f64,
}

impl NamedTimes {
    fn add(&mut self, owner: u64, name: usize, ns: u64, is_in_loop: bool) {
        let key = (owner, name);
        if self.times.len() < MAX_TIMES || self.times.contains_key(&key) {
            for total in self.times.entry(key).or_default().each(is_in_loop) {
                *total += ns;
            }
        }
    }

    /// The names under which the first owner spends at least `least_ns` longer than the second.
    fn excesses(&self, owners: [u64; 2], by: Comparison, least_ns: f64) -> Vec<Excess<'_>> {
        let mut excesses = Vec::new();
        for (&(owner, name), time) in &self.times {
            if owner != owners[0] {
                continue;
            }
            let extra_ns = by.extra_ns([Some(time), self.times.get(&(owners[1], name))]);
            let name = self.names.text(name);
            if extra_ns >= least_ns && name != OTHER_NAMES {
                excesses.push(Excess {
                    name,
                    total_ns: *time.get(by.period),
                    extra_ns,
                });
            }
        }
        excesses
    }
}

pub struct Activity {
    /// With overlap counted once.
    compute_ns: ByMember<ByPeriod<u64>>,
    /// By member.
    kernels: NamedTimes,
    /// By process id. The first numbers are those of [`HostWait::RANGES`].
    ranges: NamedTimes,
    /// By process id: how many steps its main loop has had.
    steps: FxHashMap<u64, u64>,
}

impl Default for Activity {
    fn default() -> Activity {
        let mut ranges = NamedTimes::default();
        for (name, _) in HostWait::RANGES {
            ranges.names.number_of(name);
        }
        Activity {
            compute_ns: ByMember::default(),
            kernels: NamedTimes::default(),
            ranges,
            steps: FxHashMap::default(),
        }
    }
}

impl Activity {
    pub fn add_kernel(&mut self, member: Member, kernel: Kernel, busy_ns: u64) {
        let is_in_loop = is_in_loop(kernel.phase(), kernel.step());
        for total in self.compute_ns.entry(member).each(is_in_loop) {
            *total += busy_ns;
        }
        let name = self.kernels.names.number(kernel.name());
        let ns = kernel.duration().unwrap_or(0);
        self.kernels.add(member.0.into(), name, ns, is_in_loop);
    }

    pub fn read_steps(&mut self, batch: &Batch) {
        for step in batch.steps() {
            if is_in_loop(Some(step.phase()), step.number()) {
                *self.steps.entry(step.process()).or_default() += 1;
            }
        }
    }

    pub fn read_ranges(&mut self, batch: &Batch) {
        for range in batch.ranges() {
            let ns = range.end().saturating_sub(range.start());
            let mut name = self.ranges.names.number(range.name());
            if let Some((_, wait)) = HostWait::RANGES.get(name) {
                // All ranges of one wait count under its first name.
                let first = HostWait::RANGES.iter().position(|(_, other)| other == wait);
                name = first.unwrap_or(name);
            } else if ns < LONG_RANGE_NS || range.domain() == NCCL_DOMAIN {
                continue;
            }
            let is_in_loop = is_in_loop(range.phase(), range.step());
            self.ranges.add(range.process(), name, ns, is_in_loop);
        }
    }

    pub fn compute_ns(&self, member: Member, period: Period) -> u64 {
        let compute_ns = self.compute_ns.get(member);
        compute_ns.map_or(0, |ns| *ns.get(period))
    }

    /// How many steps a period has had in a process. The whole run has none.
    pub fn steps(&self, process: u64, period: Period) -> Option<u64> {
        let steps = self.steps.get(&process).copied();
        steps.filter(|_| period == Period::InLoop)
    }

    /// Finds what accounts for half of a straggler's delay, or more.
    pub fn explain(&self, straggler: &Straggler, period: Period, members: &Members) -> Explanation {
        let pair = [straggler.member, straggler.peer];
        let processes = pair.map(|member| members.process(member));
        let by = match processes.map(|process| self.steps(process, period)) {
            [Some(own), Some(peers)] => Comparison {
                period,
                steps: [own as f64, peers as f64],
            },
            _ => Comparison {
                period: Period::WholeRun,
                steps: [1.0; 2],
            },
        };
        let delay_ns = straggler.delay_ns as f64 / by.steps[0];
        let explanation = |cause, extra_ns: f64| Explanation {
            cause,
            extra_ns: extra_ns as u64,
        };

        let compute_ns = by.extra_ns(pair.map(|member| self.compute_ns.get(member)));
        if compute_ns >= delay_ns / 2.0 {
            let owners = pair.map(|member| u64::from(member.0));
            let kernels = self.kernels.excesses(owners, by, compute_ns / 2.0);
            return match kernels.iter().max_by_key(|kernel| kernel.extra_ns as u64) {
                Some(kernel) => {
                    let name = short_kernel_name(kernel.name);
                    explanation(Cause::Kernel(name), kernel.extra_ns)
                }
                None => explanation(Cause::Compute, compute_ns),
            };
        }

        // A range around the cause is longer by as much, so the shortest is the most telling.
        let ranges = self.ranges.excesses(processes, by, delay_ns / 2.0);
        let telling = ranges.iter().min_by_key(|range| {
            let is_wait = HostWait::of_range(range.name).is_some();
            (!is_wait, range.total_ns)
        });
        match telling {
            Some(range) => {
                let wait = HostWait::of_range(range.name).map(Cause::Waiting);
                let cause = wait.unwrap_or_else(|| Cause::Range(range.name.into()));
                explanation(cause, range.extra_ns)
            }
            None => explanation(Cause::Idle, delay_ns - compute_ns.max(0.0)),
        }
    }
}
