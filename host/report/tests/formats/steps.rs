//! Judging the step time, and what that means for the kernels.

use cuhost_report::diff::{self, Diff, DiffFormat, Loops, MainLoop, Sides, StepDiff, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::diff::{BASE, options};
use super::*;

const THRESHOLD: f64 = 0.05;

/// 100 steady steps, whose median is known to within `noise` of itself.
fn steady(p50_ns: f64, noise: f64) -> MainLoop {
    MainLoop {
        found_by: "repeated launches".to_owned(),
        steps: 100,
        steady_steps: 100,
        outliers: 0,
        p50_ns,
        p95_ns: p50_ns,
        p50_low_ns: p50_ns * (1.0 - noise),
        p50_high_ns: p50_ns * (1.0 + noise),
        mean_ns: p50_ns,
        steady_mean_ns: p50_ns,
        steady_stddev_ns: p50_ns * noise * 5.0,
        drift_ns: 0.0,
        gpu_busy_ns: 1e6,
    }
}

/// Steps of 2 ms, whose outliers add 1 ms to the mean.
fn stalling(outliers: u64) -> MainLoop {
    MainLoop {
        outliers,
        mean_ns: 3e6,
        ..steady(2e6, 0.01)
    }
}

/// Compares steps of 2 ms with `after`, in which `gemm` takes `gemm_ns`.
fn check(after: MainLoop, gemm_ns: u64) -> Diff {
    let times = Sides {
        before: BASE[0].2,
        after: gemm_ns,
    };
    let reports = times.map(|&time| {
        let mut report = kernels(&[("gemm", 100, time), BASE[1]]);
        report.run.steps = Some(1);
        report
    });
    let loops = Loops::Comparable(Sides {
        before: vec![steady(2e6, 0.01)],
        after: vec![after],
    });
    Diff::with_loops(reports.as_ref(), &loops, &options())
}

#[test]
fn a_slower_step_fails_though_the_kernels_got_faster() {
    let diff = check(steady(2.2e6, 0.01), 450_000);
    assert!(diff.failed());
    assert_eq!(
        diff.conclusion(),
        "1 regression above 5%: step time +10.0% (+8.5% to +11.6%)"
    );

    let render = |format| diff::render(&diff, format, &Style::default());
    let table = render(DiffFormat::Table);
    assert!(
        table.contains("median    2.00 ms  2.20 ms  +10.0%  +8.5% to +11.6%  regressed"),
        "{table}"
    );
    let markdown = render(DiffFormat::Markdown);
    assert!(
        markdown
            .contains("| `median` | 2.00 ms | 2.20 ms | +10.0% | +8.5% to +11.6% | regressed |")
    );
    let json: serde_json::Value = serde_json::from_str(&render(DiffFormat::Json)).unwrap();
    assert_eq!(json["step"]["verdict"], "regressed");
}

#[test]
fn a_slower_kernel_fails_unless_the_step_got_faster_by_more_than_the_noise() {
    assert!(check(steady(2e6, 0.01), 1_000_000).failed());
    assert!(check(steady(1.98e6, 0.01), 1_000_000).failed());

    let faster = check(steady(1.94e6, 0.01), 1_000_000);
    assert!(!faster.failed());
    assert!(faster.notes()[0].contains("gemm total_ns +11.1%"));
}

#[test]
fn a_slowdown_within_the_noise_passes_with_a_note() {
    let diff = check(steady(2.2e6, 0.2), BASE[0].2);
    assert!(!diff.failed());
    assert!(diff.notes()[0].contains("may be noise"));
}

#[test]
fn drift_in_either_run_is_noise_however_many_steps_there_are() {
    let drifting = |p50_ns: f64| MainLoop {
        drift_ns: p50_ns * 0.08,
        ..steady(p50_ns, 0.01)
    };
    assert!(!check(drifting(2.3e6), BASE[0].2).failed());
    assert!(check(drifting(2.7e6), BASE[0].2).failed());
    // Nor does a step that may be faster only by drift excuse a slower kernel.
    assert!(check(drifting(1.8e6), 1_000_000).failed());
}

#[test]
fn outliers_fail_once_they_recur() {
    let accidents = check(stalling(2), BASE[0].2);
    assert!(!accidents.failed() && !accidents.notes().is_empty());

    let regular = check(stalling(3), BASE[0].2);
    assert!(regular.failed());
    assert!(regular.conclusion().contains("mean step time +50.0%"));
}

#[test]
fn curing_regular_stalls_outweighs_a_slower_median() {
    let loops = Sides {
        before: stalling(9),
        after: steady(2.2e6, 0.01),
    };
    let step = StepDiff::new(&loops, THRESHOLD);
    assert_eq!(
        (step.verdict, step.median.verdict),
        (Verdict::Improved, Verdict::Outweighed)
    );
    assert!(step.got_faster());
}

#[test]
fn loops_that_cannot_be_compared_fail_a_check() {
    let report = kernels(&BASE);
    let reports = Sides {
        before: &report,
        after: &report,
    };
    let loops = Loops::Incomparable("only BEFORE has steady steps".to_owned());
    let diff = Diff::with_loops(reports, &loops, &options());
    assert!(diff.failed() && diff.problems[0].contains("only BEFORE"));
}

fn any_loop() -> impl Strategy<Value = MainLoop> {
    (1e3..1e9, 0.0..0.5, 0..6u64, 0.0..3.0).prop_map(
        |(p50_ns, noise, outliers, extra): (f64, f64, u64, f64)| MainLoop {
            outliers,
            mean_ns: p50_ns * (1.0 + extra * outliers as f64),
            drift_ns: p50_ns * noise * extra,
            ..steady(p50_ns, noise)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_loop_is_neither_slower_nor_faster_than_itself(found in any_loop()) {
        let step = StepDiff::new(&Sides { before: found.clone(), after: found }, 0.0);
        prop_assert_eq!(step.verdict, Verdict::Unchanged);
        prop_assert!(!step.got_faster());
    }

    #[test]
    fn swapping_the_runs_inverts_the_interval(one in any_loop(), other in any_loop()) {
        let forwards = StepDiff::new(&Sides { before: one.clone(), after: other.clone() }, THRESHOLD);
        let backwards = StepDiff::new(&Sides { before: other, after: one }, THRESHOLD);
        for (there, back) in [(forwards.median, backwards.median), (forwards.mean, backwards.mean)] {
            prop_assert!(there.low < there.change && there.change < there.high);
            prop_assert!(((1.0 + there.low) * (1.0 + back.high) - 1.0).abs() < 1e-6);
        }
        prop_assert!(!(forwards.got_faster() && backwards.got_faster()));
        prop_assert!(!(forwards.got_faster() && forwards.verdict == Verdict::Regressed));
    }

    #[test]
    fn a_step_that_is_a_tenth_slower_is_caught_through_ordinary_noise(
        p50_ns in 1e3..1e9,
        noises in [0.0..0.05, 0.0..0.05],
        slowdown in 1.1..10.0,
    ) {
        let before = steady(p50_ns, noises[0]);
        let after = steady(p50_ns * slowdown, noises[1]);
        prop_assert_eq!(StepDiff::new(&Sides { before, after }, THRESHOLD).verdict, Verdict::Regressed);
    }
}
