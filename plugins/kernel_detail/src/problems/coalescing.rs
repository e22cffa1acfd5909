//! Uncoalesced access: the threads of a warp use addresses that are far apart.

use cuhost_sdk::events::GpuOperation as Op;
use cuhost_sdk::prelude::*;

use super::{ACHIEVABLE, Kind, Problem};
use crate::bound::{self, GLOBAL, LINE_BYTES, MEMORY_STALLS, SATURATED};
use crate::counters::{Counters, metric};
use crate::occupancy::WARP_THREADS;
use crate::samples::KernelSamples;
use crate::subject::Subject;

const SECTOR_BYTES: f64 = 32.0;
const WIDEST_ACCESS: u32 = 16;

/// The bytes that a warp moves with a kernel's widest access. Narrower ones than a word cost as much as a word.
fn warp_bytes(widest: Option<u32>) -> f64 {
    f64::from(widest.unwrap_or(WIDEST_ACCESS).max(4)) * WARP_THREADS as f64
}

pub fn by_counters(subject: &Subject, counters: &Counters, headroom: f64) -> Option<Problem> {
    excess_sectors(subject, counters, headroom)
        .or_else(|| excess_turns(subject, counters, headroom))
}

/// Compares the sectors that a warp's access touches with those that it would if its threads were neighbours.
fn excess_sectors(subject: &Subject, counters: &Counters, headroom: f64) -> Option<Problem> {
    let all = counters.get(metric::LOAD_SECTORS)? + counters.get(metric::STORE_SECTORS)?;
    let check = |kind: Kind, sectors: &str, each: Option<f64>, widest: Option<u32>| {
        let (each, ideal) = (each?, warp_bytes(widest) / SECTOR_BYTES);
        let wasted_share = counters.get(sectors)? * (1.0 - ideal / each) / all;
        let problem = kind.saving(wasted_share.min(headroom));
        let problem = problem.with("sectors_per_request", each, Unit::None);
        (each >= 1.9 * ideal && wasted_share >= 0.3)
            .then(|| problem.with("ideal_sectors", ideal, Unit::None))
    };
    let loads = check(
        Kind::UncoalescedLoads,
        metric::LOAD_SECTORS,
        counters.sectors_per_load(),
        subject.code.and_then(|code| code.widest_load),
    );
    let stores = check(
        Kind::UncoalescedStores,
        metric::STORE_SECTORS,
        counters.ratio(metric::STORE_SECTORS, metric::STORES),
        subject.code.and_then(|code| code.widest_store),
    );
    loads.or(stores)
}

/// Compares the turns of the L1 cache that a load takes with those of a coalesced load.
///
/// A broadcast, where the whole warp loads one address, touches fewer sectors than a coalesced load. So many
/// broadcasts pull the mean of the sectors down, and hide a few scattered loads. They take as many turns, and so
/// leave that mean above the ideal.
fn excess_turns(subject: &Subject, counters: &Counters, headroom: f64) -> Option<Problem> {
    let busy = counters.share(metric::L1)?;
    // Atomics take turns too, and are not counted.
    let has_atomics = counters.share(metric::MEAN_ATOMICS)? >= 0.001;
    if busy < SATURATED || has_atomics {
        return None;
    }
    let (hardware, code) = (subject.hardware?, subject.code?);
    let seconds = counters.get(metric::DURATION)? / 1e9;
    let cycles = seconds * hardware.cycles_per_second? * hardware.multiprocessors as f64;
    let turns = busy * cycles;

    // A store's sector takes one turn at most.
    let other_turns = counters.get(metric::SHARED_TURNS)?
        + counters.get(metric::STORE_SECTORS)?
        + counters.get(metric::LOCAL_LOADS)? * warp_bytes(None) / LINE_BYTES;
    let loads = counters.get(metric::LOADS)?;
    let each = ((turns - other_turns) / loads).min(counters.sectors_per_load()?);
    let ideal = warp_bytes(code.widest_load) / LINE_BYTES;
    let wasted_share = loads * (each - ideal) / turns;
    let is_scattered = each >= 2.5 * ideal && wasted_share >= 0.5;
    let problem = Kind::UncoalescedLoads.saving(wasted_share.min(headroom));
    is_scattered.then(|| problem.with("turns_per_access", each, Unit::None))
}

/// Samples don't show addresses. But where accesses queue although few bytes are asked for, each must
/// be touching many sectors. A kernel that is merely short of warps shows no queue.
pub fn by_samples(subject: &Subject, samples: &KernelSamples) -> Option<Problem> {
    /// An SM's cycles for an access. It takes one for each line, and more than this only with another GPU's or the host's memory.
    const SCATTERED: std::ops::Range<f64> = 9.0..400.0;

    let all = &samples.all;
    let accesses = samples.issued(&GLOBAL).samples;
    let cycles_for_each = 1.0 / samples.per_cycle(accesses);
    // Loads queue behind slow atomics, however they are laid out.
    let has_slow_atomics = all.share_on(&[Op::GLOBAL_ATOMIC]) >= 0.3;
    if has_slow_atomics
        || all.share_in(&MEMORY_STALLS) < 0.5
        || !SCATTERED.contains(&cycles_for_each)
    {
        return None;
    }
    // Loads wait behind scattered stores too, so a smaller share is enough to blame those.
    let (kind, least_healthy_bandwidth) = if all.share_on(&[Op::GLOBAL_STORE]) >= 0.3 {
        (Kind::UncoalescedStores, 0.7)
    } else {
        (Kind::UncoalescedLoads, 0.8)
    };
    let has_queue = all.share_in(&["lg_throttle", "drain"]) >= 0.08;
    let mut bandwidth = bound::requested_bandwidth(subject, samples)?;
    // Healthy loads queue only in long blocks, to which tracing adds little. So here the rate need not err high to be safe.
    if has_queue && kind == Kind::UncoalescedLoads {
        bandwidth *= bound::own_instructions(subject, samples)?;
    }
    let wait_cycles = samples.cycles_for_each(&GLOBAL);
    let is_backed_up = has_queue && bandwidth * doubt(accesses, 1.0) < least_healthy_bandwidth;
    if !is_backed_up && !are_surely_late(accesses, wait_cycles, bandwidth) {
        return None;
    }
    let problem = kind.saving(1.0 - bandwidth / ACHIEVABLE);
    let problem = problem.with("useful_bandwidth", bandwidth, Unit::Ratio);
    Some(problem.with("cycles_per_access", wait_cycles.round(), Unit::Count))
}

/// Whether accesses wait long, although few bytes are asked for. Both figures rest on the number of samples in which
/// one was issued, and a number that is low by chance shows both signs at once. So they must hold for a higher one too.
fn are_surely_late(accesses: f64, wait_cycles: f64, bandwidth: f64) -> bool {
    /// DRAM answers in about 600 cycles.
    const QUEUED_CYCLES: f64 = 900.0;

    let doubt = doubt(accesses, 3.0);
    wait_cycles / doubt >= QUEUED_CYCLES && bandwidth * doubt < 0.55
}

/// How many times too low a count of samples may be by chance.
fn doubt(count: f64, standard_deviations: f64) -> f64 {
    /// A count near zero understates its own deviation.
    const ALLOWANCE: f64 = 4.0;

    (count + standard_deviations * count.sqrt() + ALLOWANCE) / count
}

#[test]
fn a_few_samples_make_loads_late_only_if_they_are_very_late() {
    // On an H100: an unlucky draw from a coalesced sum, a kernel with strided loads, and a random gather.
    assert!(!are_surely_late(8.3, 1322.0, 0.42));
    assert!(are_surely_late(103.0, 1630.0, 0.16));
    assert!(are_surely_late(4.0, 6708.0, 0.13));
}
