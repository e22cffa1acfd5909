//! What limits a kernel's speed, and how close to that limit it runs.

use cuhost_sdk::events::GpuOperation as Op;

use crate::counters::{Counters, metric};
use crate::occupancy::SCHEDULERS;
use crate::samples::KernelSamples;
use crate::subject::Subject;

/// A unit that is this busy sets the pace. With none so busy, warps spend their time waiting.
pub const SATURATED: f64 = 0.6;

pub const GLOBAL: [Op; 3] = [Op::GLOBAL_LOAD, Op::GLOBAL_STORE, Op::GLOBAL_ATOMIC];
pub const SHARED: [Op; 2] = [Op::SHARED_LOAD, Op::SHARED_STORE];
pub const DOUBLES: [Op; 2] = [Op::FP64, Op::FP64_CONVERSION];
pub const MEMORY_STALLS: [&str; 3] = ["long_scoreboard", "lg_throttle", "drain"];
const SHARED_STALLS: [&str; 2] = ["short_scoreboard", "mio_throttle"];
const PIPE_STALLS: [&str; 2] = ["math_pipe_throttle", "tex_throttle"];

/// The L1 cache and shared memory move this much in a cycle.
pub const LINE_BYTES: f64 = 128.0;
/// Caches serve much of a kernel that asks for this many times DRAM's peak.
const SURELY_CACHED: f64 = 1.5;

/// Samples don't show where a load is served.
pub const MEMORY_OR_CACHES: &str = "memory or caches";

#[derive(Clone, Copy)]
pub struct Bound {
    pub name: &'static str,
    /// How busy the busiest unit is, where that is known.
    pub share: Option<f64>,
    pub source: &'static str,
}

/// How busy one part of the GPU is.
#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    share: f64,
}

impl Bound {
    pub fn of(subject: &Subject) -> Option<Bound> {
        let by_counters = subject.counters.and_then(Bound::by_counters);
        by_counters.or_else(|| Some(Bound::by_samples(subject, subject.sound_samples()?)))
    }

    fn by_counters(counters: &Counters) -> Option<Bound> {
        let units = [
            ("memory bandwidth", metric::DRAM),
            ("L2 cache", metric::L2),
            ("L1 cache and shared memory", metric::L1),
            ("tensor cores", metric::TENSOR),
            ("FP64", metric::FP64),
            ("special functions", metric::SPECIAL),
            ("instruction issue", metric::ISSUE),
        ];
        let loads = units.into_iter().filter_map(|(name, metric)| {
            let share = counters.share(metric)?;
            Some(Load { name, share })
        });
        let busiest = busiest(loads)?;
        // DRAM gets slow to answer well before it is saturated.
        let is_dram = busiest.name == units[0].0 && busiest.share >= 0.5;
        let sets_the_pace = busiest.share >= SATURATED || is_dram;
        Some(Bound {
            name: if sets_the_pace {
                busiest.name
            } else {
                "latency"
            },
            share: Some(busiest.share),
            source: "counters",
        })
    }

    fn by_samples(subject: &Subject, samples: &KernelSamples) -> Bound {
        let all = &samples.all;
        let waits_for_memory = all.share_in(&MEMORY_STALLS) >= 0.5;
        let load = |name, share: f64| Load {
            name,
            share: share.min(1.0),
        };
        let mut loads = vec![load("instruction issue", samples.issue_share())];
        loads.push(load("shared memory", turns_per_cycle(samples, &SHARED)));
        loads.push(load("L1 cache", turns_per_cycle(samples, &GLOBAL)));
        // DRAM's speed is no measure of requests that the caches serve.
        let bandwidth = requested_bandwidth(subject, samples).filter(|_| waits_for_memory);
        let own_share = own_instructions(subject, samples).unwrap_or(1.0);
        let is_cached = bandwidth.is_some_and(|share| share * own_share >= SURELY_CACHED);
        if !is_cached {
            loads.extend(bandwidth.map(|share| load("memory bandwidth", share)));
        }
        let busiest = busiest(loads).expect("there is one for instruction issue");
        let bound = |name, share| Bound {
            name,
            share,
            source: "samples",
        };
        // At best FP64 runs at half the rate of issuing, so its pipe fills first.
        let doubles = all.share_on(&DOUBLES);
        if busiest.share >= SATURATED && doubles < 0.7 {
            return bound(busiest.name, Some(busiest.share));
        }

        // Samples don't say how busy a pipe is, only that warps queue for it.
        let is_known = samples.has_operations();
        if doubles >= 0.5 {
            bound("FP64", None)
        } else if all.share_on(&[Op::TENSOR]) >= 0.3
            || all.share_in(&["gmma", "warpgroup_arrive"]) >= 0.2
        {
            bound("tensor cores", None)
        } else if is_cached {
            bound(MEMORY_OR_CACHES, None)
        } else if waits_for_memory && is_known {
            bound("memory latency", Some(busiest.share))
        } else if waits_for_memory {
            bound("memory", None)
        } else if all.share_on(&SHARED) >= 0.3 {
            bound("shared memory", Some(busiest.share))
        } else if all.share_in(&SHARED_STALLS) >= 0.5 {
            bound("shared memory or special functions", None)
        } else if all.share_in(&PIPE_STALLS) >= 0.25 {
            bound("arithmetic", None)
        } else {
            bound("latency", Some(busiest.share).filter(|_| is_known))
        }
    }
}

fn busiest(loads: impl IntoIterator<Item = Load>) -> Option<Load> {
    let loads = loads.into_iter();
    loads.max_by(|one, other| one.share.total_cmp(&other.share))
}

/// A small grid leaves some of them idle.
fn busy_multiprocessors(subject: &Subject) -> Option<f64> {
    let blocks = subject.shape?.demand.blocks;
    Some(subject.hardware?.multiprocessors.min(blocks.max(1)) as f64)
}

/// The bytes that the kernel asks of global memory, as a share of DRAM's peak. Cache hits can take it above 1.
pub fn requested_bandwidth(subject: &Subject, samples: &KernelSamples) -> Option<f64> {
    let hardware = subject.hardware?;
    let busy_sms = busy_multiprocessors(subject)?;
    // An atomic's width is not decoded, and most are of four bytes, which are read and written.
    let atomics = samples.issued(&[Op::GLOBAL_ATOMIC]).samples * 2.0 * LINE_BYTES;
    let bytes_per_cycle = samples.per_cycle(samples.issued(&GLOBAL).bytes + atomics) * busy_sms;
    Some(bytes_per_cycle * hardware.cycles_per_second? / hardware.dram_bytes_per_second?)
}

/// The share of the issued instructions that are the kernel's own, and not those that tracing adds to each block.
/// Rates from samples are too high by its inverse.
pub fn own_instructions(subject: &Subject, samples: &KernelSamples) -> Option<f64> {
    /// Kernels whose true rates are known give 85 to 120, with CUPTI 13.0 on Hopper.
    const ADDED_TO_A_BLOCK: f64 = 100.0;
    /// That number is too rough to take away more.
    const LEAST_SHARE: f64 = 0.5;

    if !subject.is_sampled_while_tracing {
        return Some(1.0);
    }
    let (hardware, shape) = (subject.hardware?, subject.shape?);
    let blocks = shape.demand.blocks;
    let busy_sms = busy_multiprocessors(subject)?;
    let seconds = shape.times.total_ns as f64 / shape.times.calls.max(1) as f64 / 1e9;
    let cycles = seconds * hardware.cycles_per_second? * busy_sms;
    let issued = cycles * samples.issue_share() * SCHEDULERS as f64;
    Some((1.0 - ADDED_TO_A_BLOCK * blocks as f64 / issued).max(LEAST_SHARE))
}

/// How many turns of the L1 cache or of shared memory these operations need in a cycle, if their threads use
/// neighbouring addresses. The two have one turn between them.
pub fn turns_per_cycle(samples: &KernelSamples, operations: &[Op]) -> f64 {
    let issued = samples.issued(operations);
    samples.per_cycle(issued.samples.max(issued.bytes / LINE_BYTES))
}
