use cuhost_sdk::events::Phase;
use cuhost_sdk::prelude::*;
use cuhost_sdk::testing::{Harness, TestBatch};

use crate::StepStats;
use crate::tables::median_interval;

/// Builds the rows of one process, one stretch after another.
#[derive(Default)]
struct Rows {
    batch: TestBatch,
    clock: u64,
    steps: u64,
}

impl Rows {
    fn stretch(&mut self, phase: Phase, duration: u64, more: &[(&str, u64)]) {
        let end = self.clock + duration;
        let times = [
            ("start", self.clock),
            ("end", end),
            ("finished", end),
            ("duration", duration),
        ];
        let cells = times
            .into_iter()
            .chain([("phase", phase.0.into())])
            .chain(more.iter().copied());
        self.batch
            .push(Kind::Step, cells.map(|(name, value)| (name, value.into())));
        self.clock = end;
    }

    /// A step with two kernels, which together cover 60 ns of it.
    fn step(&mut self, phase: Phase, duration: u64) {
        for start in [self.clock, self.clock + 20] {
            self.batch.push(
                Kind::Kernel,
                [("start", start.into()), ("end", (start + 40).into())],
            );
        }
        let number = self.steps;
        self.stretch(
            phase,
            duration,
            &[
                ("number", number),
                ("loop_number", 0),
                ("outer_number", number / 3),
            ],
        );
        self.steps += 1;
    }

    fn report(&self) -> Report {
        let mut harness = Harness::<StepStats>::start(&[]).unwrap();
        harness.feed(&self.batch).unwrap();
        harness.finish().unwrap()
    }
}

#[test]
fn the_median_is_of_steady_steps_and_the_mean_has_what_held_them_up() {
    let mut rows = Rows::default();
    rows.stretch(Phase::START_UP, 1000, &[]);
    rows.step(Phase::COMPILATION, 5000);
    for duration in [100, 100, 110] {
        rows.step(Phase::STEADY, duration);
    }
    rows.stretch(Phase::OUTLIER, 600, &[]);
    rows.step(Phase::OUTLIER, 400);
    rows.step(Phase::STEADY, 90);
    rows.stretch(Phase::TEARDOWN, 2600, &[]);
    let report = rows.report();
    let [steps, phases, outliers] = &report.tables[..] else {
        panic!("there are three tables");
    };

    let columns = [
        "steps",
        "steady_steps",
        "outliers",
        "p50_ns",
        "mean_ns",
        "gpu_busy_ns",
    ];
    let numbers = |row| columns.map(|name| steps.cell(row, name).number());
    assert_eq!(numbers(0), [6.0, 4.0, 2.0, 100.0, 280.0, 60.0].map(Some));
    assert_eq!(numbers(1)[..4], [2.0, 1.0, 0.0, 1200.0].map(Some));
    assert_eq!(
        phases.rows[1],
        cells!["compilation", 1u64, 1u64, 5000u64, 0.5]
    );
    let worst = [0, 1].map(|row| ["what", "extra_ns"].map(|name| outliers.cell(row, name).clone()));
    assert_eq!(
        worst,
        [cells!["after step 3", 600u64], cells!["step 4", 300u64]]
    );
    assert!(report.findings.is_empty());
}

#[test]
fn a_run_with_no_loop_says_so() {
    let report = Rows::default().report();
    assert_eq!(report.findings[0].code, "no_steps");
    assert!(report.tables.iter().all(|table| table.rows.is_empty()));
}

#[test]
fn the_interval_has_the_ranks_that_the_binomial_distribution_gives() {
    for (count, ranks) in [
        (1, [1, 1]),
        (5, [1, 5]),
        (12, [3, 10]),
        (20, [6, 15]),
        (100, [40, 61]),
    ] {
        let mut durations = Durations::default();
        for rank in 1..=count {
            durations.add(rank);
        }
        assert_eq!(median_interval(&durations), Some(ranks), "{count} values");
    }
    assert_eq!(median_interval(&Durations::default()), None);
}
