//! Every instant of randomly overlapping work is counted once.

use cuhost_sdk::testing::TestBatch;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::program::{Program, ns};
use super::*;

/// The columns of the `time` table, in the order in which they take an instant that several could claim.
const PARTS: [&str; 4] = ["compute_ns", "communication_ns", "copy_ns", "idle_ns"];
const IDLE: usize = 3;

#[derive(Debug)]
struct RandomWork {
    /// An index into [`PARTS`].
    part: usize,
    start: u64,
    end: u64,
    launch_time: u64,
}

prop_compose! {
    fn random_work()(part in 0..IDLE, start in 0..900u64, length in 1..60u64, launch_time in 0..900u64) -> RandomWork {
        RandomWork { part, start, end: start + length, launch_time }
    }
}

fn report_on(works: &[RandomWork]) -> Report {
    let mut batch = TestBatch::default();
    for work in works {
        let mut cells = vec![
            ("start", ns(work.start)),
            ("end", ns(work.end)),
            ("launch_time", ns(work.launch_time)),
        ];
        let kernel_name = ["gemm", "ncclDevKernel"].get(work.part);
        if let Some(&name) = kernel_name {
            cells.push(("name", name.into()));
            batch.push(Kind::Kernel, cells);
        } else {
            batch.push(Kind::Copy, cells);
        }
    }
    let mut program = Program::new();
    program.batch = batch;
    program.report()
}

/// The part that each microsecond belongs to, from the first work's start to the last one's end.
fn part_of_each_instant(works: &[RandomWork]) -> Vec<usize> {
    let first = works.iter().map(|work| work.start).min().unwrap();
    let last = works.iter().map(|work| work.end).max().unwrap();
    let mut parts = vec![IDLE; (last - first) as usize];
    for work in works {
        for instant in work.start..work.end {
            let part = &mut parts[(instant - first) as usize];
            *part = work.part.min(*part);
        }
    }
    parts
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_parts_match_a_count_of_every_instant(works in prop::collection::vec(random_work(), 1..60)) {
        let report = report_on(&works);
        let instants = part_of_each_instant(&works);
        for (part, column) in PARTS.into_iter().enumerate() {
            let count = instants.iter().filter(|&&owner| owner == part).count();
            prop_assert_eq!(total(&report, "time", column), count as f64 * 1e3);
        }
        prop_assert_eq!(total(&report, "time", "span_ns"), instants.len() as f64 * 1e3);
        prop_assert_eq!(total(&report, "step_parts", "step_ns"), instants.len() as f64 * 1e3);
        let busy = instants.iter().filter(|&&owner| owner != IDLE).count();
        prop_assert_eq!(total(&report, "step_modules", "step_ns"), busy as f64 * 1e3);
        prop_assert_eq!(total(&report, "idle", "total_ns"), total(&report, "time", "idle_ns"));
    }
}
