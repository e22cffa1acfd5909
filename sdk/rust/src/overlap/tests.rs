//! Checks elapsed time against an oracle that looks at every nanosecond.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::order::{MAX_HELD, MIN_HELD};
use super::*;

const ROWS: usize = 5;
const DEVICES: u64 = 3;

#[derive(Clone, Copy, Debug)]
struct Kernel {
    device: u64,
    work: Timed<usize>,
}

fn timed(start: u64, length: u64, row: usize) -> Timed<usize> {
    Timed {
        start,
        end: start + length,
        item: row,
    }
}

fn any_kernels() -> impl Strategy<Value = Vec<Kernel>> {
    let parts = (0..DEVICES, 0..200u64, 0..40u64, 0..ROWS);
    let kernel = parts.prop_map(|(device, start, length, row)| Kernel {
        device,
        work: timed(start, length, row),
    });
    prop::collection::vec(kernel, 0..60)
}

/// Each row's exposed time, where time passes in ticks of one nanosecond.
fn oracle(kernels: &[Kernel]) -> [u64; ROWS] {
    let mut rows = [0; ROWS];
    for device in 0..DEVICES {
        for tick in 0..240 {
            let on_device = kernels.iter().filter(|kernel| kernel.device == device);
            let running = on_device
                .map(|kernel| kernel.work)
                .filter(|work| (work.start..work.end).contains(&tick));
            if let Some(oldest) = running.min_by_key(|work| (work.start, work.end)) {
                rows[oldest.item] += 1;
            }
        }
    }
    rows
}

fn rows_of(totals: &ExposedTotals) -> [u64; ROWS] {
    std::array::from_fn(|row| totals.of_row(row))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn work_in_any_order_agrees_with_the_oracle(kernels in any_kernels()) {
        let mut exposed = ExposedTime::default();
        for kernel in &kernels {
            exposed.extend(kernel.device, [kernel.work]);
            exposed.settle(u64::MAX);
        }
        let totals = exposed.totals();
        let expected = oracle(&kernels);
        prop_assert_eq!(rows_of(&totals), expected);
        prop_assert_eq!(totals.busy_ns(), expected.iter().sum::<u64>());
        prop_assert_eq!(totals.estimated(), 0);
    }

    #[test]
    fn late_spans_never_add_more_than_their_length_or_the_time_that_passed(kernels in any_kernels()) {
        let mut busy = BusyTime::default();
        let mut sum = 0;
        let mut latest_end = 0;
        for Kernel { work, .. } in kernels {
            let added = busy.add(work.start, work.end);
            prop_assert!(added <= work.end - work.start);
            sum += added;
            latest_end = latest_end.max(work.end);
        }
        prop_assert_eq!(busy.total(), sum);
        prop_assert!(sum <= latest_end);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::default() })]

    /// One random pattern repeats every millisecond. Each device's odd rows arrive 2,000 repeats behind its even ones.
    #[test]
    fn a_long_run_is_exact_while_the_watermark_holds(pattern in any_kernels()) {
        const PERIOD_NS: u64 = 1_000_000;
        const LAG: u64 = 2000;
        // Kernels with equal times are taken in order of arrival, so their rows must arrive together.
        let mut pattern = pattern;
        for Kernel { work, .. } in &mut pattern {
            work.item = (work.start + work.end) as usize % ROWS;
        }
        let repeats = (4 * MIN_HELD / pattern.len().max(1)) as u64;

        let mut exposed = ExposedTime::default();
        for now in 0..repeats + LAG {
            for Kernel { device, work } in &pattern {
                let lag = LAG * (work.item as u64 % 2);
                if (lag..repeats + lag).contains(&now) {
                    let start = (now - lag) * PERIOD_NS + work.start;
                    exposed.extend(*device, [timed(start, work.end - work.start, work.item)]);
                }
            }
            exposed.settle(now.saturating_sub(LAG) * PERIOD_NS);
        }
        let totals = exposed.totals();
        prop_assert_eq!(rows_of(&totals), oracle(&pattern).map(|ns| ns * repeats));
        prop_assert_eq!(totals.estimated(), 0);
    }
}

#[test]
fn a_kernel_that_outlasts_all_that_is_held_fills_the_gaps_and_is_marked() {
    const STEP_NS: u64 = 100_000;
    const FIRST_NS: u64 = 7_000_000_000;
    let count = 3 * MIN_HELD as u64;
    let mut exposed = ExposedTime::default();
    for step in 0..count {
        let start = FIRST_NS + step * STEP_NS;
        exposed.extend(0, [timed(start, STEP_NS / 4, 0)]);
        exposed.settle(start);
    }
    exposed.extend(0, [timed(FIRST_NS - 5, count * STEP_NS + 5, 1)]);

    let totals = exposed.totals();
    assert_eq!(totals.busy_ns(), count * STEP_NS + 5);
    assert_eq!(totals.of_row(0) + totals.of_row(1), totals.busy_ns());
    assert_eq!(totals.estimated(), 1);
}

#[test]
fn a_watermark_that_stands_still_does_not_fill_memory() {
    const BATCH: u64 = 10_000;
    let mut order = GpuOrder::default();
    let mut released = 0;
    for batch in 0..120 {
        let starts = batch * BATCH..(batch + 1) * BATCH;
        order.extend(batch % 2, starts.map(|start| timed(start, 1, 0)));
        order.release(0, |_, work| released += work.len());
        assert!(order.count() < MAX_HELD);
    }
    assert_eq!(released + order.count(), 120 * BATCH as usize);
}
