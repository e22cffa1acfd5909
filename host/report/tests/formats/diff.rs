use cuhost_report::diff::{self, Diff, DiffFormat, DiffOptions, Percent, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const BASE: [(&str, u64, u64); 3] = [
    ("gemm", 100, 900_000),
    ("relu", 100, 99_000),
    ("fill", 100, 1000),
];

fn options() -> DiffOptions {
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
        report.plugins[0].tables[0]
            .columns
            .iter_mut()
            .for_each(|column| column.worse = Some(Worse::Lower));
        report
    };
    assert!(Diff::new(&bandwidth(100), &bandwidth(90), &options()).failed());
    assert!(!Diff::new(&bandwidth(100), &bandwidth(200), &options()).failed());
}

#[test]
fn incomplete_data_fails_only_a_check() {
    let spoilers: [fn(&mut Report); 5] = [
        |report| report.run.complete = false,
        |report| report.run.processes[0].status = "not_collected".to_owned(),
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

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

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
