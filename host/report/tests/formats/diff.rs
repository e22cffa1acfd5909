//! Comparing the tables of two reports.

use cuhost_report::diff::{self, Diff, DiffFormat, DiffOptions, Percent, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

pub const BASE: [(&str, u64, u64); 3] = [
    ("gemm", 100, 900_000),
    ("relu", 100, 99_000),
    ("fill", 100, 1000),
];

pub fn options() -> DiffOptions {
    DiffOptions {
        fail_above: Some(Percent(5.0)),
        ignore_below: Percent(1.0),
        columns: Vec::new(),
    }
}

fn check(after: &Report) -> Diff {
    Diff::new(&kernels(&BASE), after, &options())
}

fn regressed(diff: &Diff) -> Vec<String> {
    let name = |key: &Option<Vec<Cell>>| {
        key.as_ref()
            .map_or("all".to_owned(), |key| key[0].to_string())
    };
    diff.regressions()
        .map(|(_, change)| format!("{} {}", name(&change.key), change.column))
        .collect()
}

#[test]
fn names_the_row_that_slowed_though_the_sum_barely_moved() {
    let diff = check(&kernels(&[BASE[2], ("relu", 100, 108_900), BASE[0]]));
    assert!(diff.failed());
    let expected = "\
Before: 0 ns, 1 process. After: 0 ns, 1 process.

kernel_stats: kernels
name        column     before    after  change    verdict
relu        total_ns  99.0 µs   109 µs  +10.0%  regressed
(all rows)  calls         300      300   +0.0%  unchanged
(all rows)  total_ns  1.00 ms  1.01 ms   +1.0%  unchanged
other values: 7 within 5%, 1 too small to judge

failed: 1 regression above 5%: relu total_ns +10.0%
";
    assert_eq!(
        diff::render(&diff, DiffFormat::Table, &Style::default()),
        expected
    );
}

#[test]
fn exactly_the_threshold_passes() {
    assert!(!check(&kernels(&[("gemm", 105, 945_000), BASE[1], BASE[2]])).failed());
}

#[test]
fn a_tiny_row_is_noise_until_it_grows_large() {
    let diff = check(&kernels(&[BASE[0], BASE[1], ("fill", 100, 2000)]));
    assert!(!diff.failed());
    assert_eq!(diff.tables[0].changes[0].verdict, Verdict::Minor);
    assert_eq!(
        regressed(&check(&kernels(&[BASE[0], BASE[1], ("fill", 100, 60_000)]))),
        ["fill total_ns", "fill mean_ns", "all total_ns"]
    );
}

#[test]
fn a_renamed_row_counts_only_through_the_sum() {
    assert!(!check(&kernels(&[("gemm_v2", 100, 900_000), BASE[1], BASE[2]])).failed());
    assert_eq!(
        regressed(&check(&kernels(&[
            ("gemm_v2", 100, 990_000),
            BASE[1],
            BASE[2]
        ]))),
        ["all total_ns"]
    );
    assert!(Diff::new(&kernels(&[]), &kernels(&BASE[..1]), &options()).failed());
}

#[test]
fn a_ratio_changes_by_points() {
    let idle = |share| {
        let mut report = kernels(&BASE[..1]);
        let table = &mut report.plugins[0].tables[0];
        (table.columns[3].unit, table.rows[0][3]) = (Unit::Ratio, Cell::Real(share));
        report
    };
    assert!(!Diff::new(&idle(0.037), &idle(0.045), &options()).failed());
    assert!(
        Diff::new(&idle(0.037), &idle(0.1), &options())
            .conclusion()
            .ends_with("+6.3 pt")
    );
}

#[test]
fn lower_can_be_worse() {
    let bandwidth = |total| {
        let mut report = kernels(&[("copy", 1, total)]);
        for column in &mut report.plugins[0].tables[0].columns {
            column.worse = Some(Worse::Lower);
        }
        report
    };
    assert!(Diff::new(&bandwidth(100), &bandwidth(90), &options()).failed());
    assert!(!Diff::new(&bandwidth(100), &bandwidth(200), &options()).failed());
}

#[test]
fn incomplete_data_fails_only_a_check() {
    let spoilers: [fn(&mut Report); 5] = [
        |report| report.run.complete = false,
        |report| report.run.processes[0].status = cuhost_report::ProcessStatus::NotCollected,
        |report| report.run.exit_code = Some(1),
        |report| report.run.steps = Some(0),
        |report| report.plugins[0].tables[0].rows.clear(),
    ];
    for spoil in spoilers {
        let mut after = kernels(&BASE);
        spoil(&mut after);
        assert!(check(&after).failed(), "{after:?}");
        let unchecked = Diff::new(
            &kernels(&BASE),
            &after,
            &DiffOptions {
                fail_above: None,
                ..options()
            },
        );
        assert!(!unchecked.failed() && !unchecked.problems.is_empty());
    }
    assert!(Diff::new(&kernels(&[]), &kernels(&[]), &options()).failed());
}

#[test]
fn columns_can_be_chosen_but_not_misspelt() {
    let after = kernels(&[("gemm", 100, 990_000), BASE[1], BASE[2]]);
    let with = |glob: &str| {
        Diff::new(
            &kernels(&BASE),
            &after,
            &DiffOptions {
                columns: vec![glob.to_owned()],
                ..options()
            },
        )
    };
    assert!(!with("calls").failed());
    assert_eq!(regressed(&with("kernel_stats.*.max_ns")), ["gemm max_ns"]);
    assert_eq!(
        with("cals").problems[0],
        "--column cals matches no column of numbers"
    );
}

#[test]
fn percentages_need_their_sign() {
    assert_eq!("2.5%".parse(), Ok(Percent(2.5)));
    assert!(
        ["5", "0.05", "-1%", "nan%", "inf%", "%"]
            .iter()
            .all(|text| text.parse::<Percent>().is_err())
    );
}

/// Adds a column of totals to the first table, with a value for each row.
pub fn with_total(mut report: Report, name: &str, unit: Unit, values: &[u64]) -> Report {
    let table = &mut report.plugins[0].tables[0];
    table.columns.push(column(name, Role::Total, unit));
    for (row, &value) in table.rows.iter_mut().zip(values) {
        row.push(Cell::Integer(value.into()));
    }
    report
}

#[test]
fn untimed_work_has_no_verdict_on_either_side() {
    let timed = with_total(kernels(&BASE), "untimed", Unit::Count, &[0, 0, 0]);
    let rows = [("gemm", 100, 0), BASE[1], BASE[2]];
    let untimed = with_total(kernels(&rows), "untimed", Unit::Count, &[100, 0, 0]);

    for (before, after) in [(&timed, &untimed), (&untimed, &timed), (&untimed, &untimed)] {
        let diff = Diff::new(before, after, &options());
        assert!(diff.failed());
        assert!(diff.problems[0].contains("gemm"), "{:?}", diff.problems);
        let changes = diff.tables[0].changes.iter();
        let unknown = changes.filter(|change| change.verdict == Verdict::Unknown);
        // They are gemm's two times, and the sum.
        assert_eq!((unknown.count(), diff.regression_count()), (3, 0));
    }

    let columns = vec!["calls".to_owned()];
    let only_counts = DiffOptions {
        columns,
        ..options()
    };
    assert!(!Diff::new(&timed, &untimed, &only_counts).failed());
}

#[test]
fn a_missing_process_is_no_improvement() {
    let job = |ranks: &[Option<u32>]| {
        let mut report = kernels(&BASE);
        let process = report.run.processes.remove(0);
        for &rank in ranks {
            report.run.processes.push(ProcessSummary {
                rank,
                ..process.clone()
            });
        }
        report
    };
    let problems = |before, after| Diff::new(&job(before), &job(after), &options()).problems;

    let all = [0, 1, 2].map(Some);
    assert!(problems(&all, &all[..1])[0].starts_with("AFTER lacks ranks 1, 2,"));
    assert!(problems(&all[1..], &all)[0].starts_with("BEFORE lacks rank 0,"));
    assert_eq!(problems(&all[..2], &all[1..]).len(), 2);
    assert!(
        problems(&[None, None], &[None])[0]
            .starts_with("AFTER has 1 process on GPUs and BEFORE has 2")
    );
    assert!(problems(&[None], &all[..1]).is_empty());
}

#[test]
fn kernels_pair_up_where_only_a_counter_or_tag_differs() {
    let renamings = [
        (
            "smooth[abi:v1][abi:cw51](Array<float>)",
            "smooth[abi:v12][abi:cx7](Array<float>)",
            true,
        ),
        ("triton_poi_fused_add_9", "triton_poi_fused_add_10", true),
        ("loop_add_fusion", "loop_add_fusion_2", true),
        ("gemm_fusion_dot.3", "gemm_fusion_dot.14", true),
        (
            "smooth[abi:v1](Array<float>)",
            "smooth[abi:v1](Array<double>)",
            false,
        ),
        ("triton_poi_fused_add_9", "triton_poi_fused_mul_9", false),
        ("gemm_128", "gemm_256", false),
        (
            "nvfuser_pointwise_f0_c1_r0_g0(T)",
            "nvfuser_pointwise_f2_c1_r0_g0(T)",
            true,
        ),
        (
            "move_2c1ddbb7_cuda_kernel_forward",
            "move_98f34061_cuda_kernel_forward",
            true,
        ),
        (
            "move_2c1ddbb7_cuda_kernel_forward",
            "move_2c1ddbb7_cuda_kernel_backward",
            false,
        ),
    ];
    for (old, new, is_the_same) in renamings {
        let before = kernels(&[BASE[0], (old, 10, 100_000)]);
        let after = kernels(&[BASE[0], (new, 10, 120_000)]);
        let diff = Diff::new(&before, &after, &options());
        assert_eq!(diff.failed(), is_the_same, "{old} and {new}");
        for (_, change) in diff.regressions() {
            assert_eq!(change.key, Some(vec![Cell::Text(new.into())]));
            assert_eq!(change.key_before, Some(vec![Cell::Text(old.into())]));
        }
    }
}

#[test]
fn overlap_counts_once() {
    let run = |totals: [u64; 2], exposed: [u64; 2]| {
        let report = kernels(&[("produce", 1, totals[0]), ("consume", 1, totals[1])]);
        with_total(report, "exposed_ns", Unit::Nanoseconds, &exposed)
    };
    let in_turn = run([100_000, 100_000], [100_000, 100_000]);
    let side_by_side = run([100_000, 100_000], [50_000, 50_000]);
    let launched_early = run([100_000, 199_000], [100_000, 99_000]);
    let early_and_slower = run([100_000, 250_000], [100_000, 150_000]);

    let lost_overlap = Diff::new(&side_by_side, &in_turn, &options());
    assert_eq!(regressed(&lost_overlap), ["all exposed_ns"]);

    let harmless = Diff::new(&in_turn, &launched_early, &options());
    assert!(!harmless.failed());
    assert!(harmless.notes()[0].contains("consume total_ns +99.0%"));

    let harmful = Diff::new(&in_turn, &early_and_slower, &options());
    assert_eq!(regressed(&harmful)[0], "consume total_ns");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn shifted_counters_change_nothing(
        times in prop::collection::btree_map((0..3, 0..120u32), 1000..1_000_000u64, 1..20),
        shift in 0..15u32,
    ) {
        let run = |shift: u32| {
            let mut names = Vec::new();
            for (family, counter) in times.keys() {
                names.push(format!("triton_poi_fused_op{family}_{}", counter + shift));
            }
            let rows = names.iter().zip(times.values()).map(|(name, &time)| (name.as_str(), 1, time));
            kernels(&Vec::from_iter(rows))
        };
        let mut after = run(shift);
        after.plugins[0].tables[0].rows.reverse();
        let diff = Diff::new(&run(0), &after, &options());
        prop_assert!(diff.tables[0].changes.iter().all(|change| change.verdict == Verdict::Unchanged));
    }

    #[test]
    fn every_row_is_compared_exactly_once(
        names in [0, 1].map(|_| prop::collection::vec("(triton_a|triton_b|c)_[1-4]", 1..8)),
    ) {
        let diff = Diff::new(&named(&names[0]), &named(&names[1]), &options());
        let changes = diff.tables[0].changes.iter();
        let rows = Vec::from_iter(changes.filter(|change| change.key.is_some() && change.column == "calls"));
        prop_assert_eq!(rows.iter().filter_map(|row| row.before).count(), names[0].len());
        prop_assert_eq!(rows.iter().filter_map(|row| row.after).count(), names[1].len());
    }

    #[test]
    fn more_steps_in_another_order_change_nothing(
        rows in prop::collection::btree_map("[a-d]{1,2}", (1..1000u64, 0..1_000_000u64), 1..10),
        steps in [1..50u64, 1..50u64],
    ) {
        let [before, mut after] = steps.map(|steps| {
            let rows: Vec<_> = rows.iter().map(|(name, (calls, total))| (name.as_str(), calls * steps, total * steps)).collect();
            let mut report = kernels(&rows);
            report.run.steps = Some(steps);
            report
        });
        after.plugins[0].tables[0].rows.reverse();
        let diff = Diff::new(&before, &after, &DiffOptions { fail_above: Some(Percent(0.0)), ..options() });
        prop_assert!(diff.per_step && diff.tables[0].changes.iter().all(|change| change.verdict == Verdict::Unchanged));
    }
}
