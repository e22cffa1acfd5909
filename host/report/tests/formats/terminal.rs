use std::collections::BTreeSet;

use unicode_width::UnicodeWidthStr;

use super::*;

fn at_width(report: &Report, width: u16) -> String {
    render(
        report,
        Format::Table,
        &Style {
            width: Some(width),
            color: false,
        },
    )
}

#[test]
fn a_clean_run_is_a_table_and_one_line() {
    let mut report = kernels(&[("tick()", 202_500, 2_400_000), ("tock()", 3, 900)]);
    report.run.duration_ns = 1_500_000_000;
    report.run.cost.events = 202_503;
    report.run.cost.plugins.push(PluginCost {
        name: "kernel_stats".to_owned(),
        time_ns: 4100,
        ..PluginCost::default()
    });
    let expected = "\
kernel_stats: kernels
name      calls    total    mean      max
tick()  202,500  2.40 ms   12 ns  2.40 ms
tock()        3   900 ns  300 ns   900 ns

cuhost: 1.50 s, 1 process; 202,503 events, 0 lost; kernel_stats 4.10 µs
";
    assert_eq!(at_width(&report, 80), expected);
}

#[test]
fn long_template_names_stay_apart_at_every_width() {
    let template = |last| {
        format!(
            "void lib::gemm<{}{last}>(float*)",
            "lib::Tile<漢, 128>, ".repeat(220)
        )
    };
    let report = named(&[
        template("float"),
        template("double"),
        "plain_c".to_owned(),
        "_ZN3broken".to_owned(),
    ]);
    for width in [24, 40, 60, 80, 200] {
        let shown = at_width(&report, width);
        assert!(
            shown.lines().all(|line| line.width() <= width.into()),
            "{shown}"
        );
        assert_eq!(
            shown.lines().skip(2).take(4).collect::<BTreeSet<_>>().len(),
            4,
            "{shown}"
        );
        assert!(
            shown.contains("float>") && shown.contains("double>"),
            "{shown}"
        );
    }
}

#[test]
fn says_which_rows_and_columns_it_left_out() {
    let names: Vec<String> = (0..1030)
        .map(|number| format!("a_kernel_with_quite_a_long_name_{number}"))
        .collect();
    let shown = at_width(&named(&names), 60);
    assert!(
        shown.contains("\nnot shown: 1,005 more rows; max (see --format json)\n"),
        "{shown}"
    );
}

#[test]
fn trouble_is_spelled_out() {
    let mut report = named(&["tick()"]);
    (report.run.complete, report.run.lost_events) = (false, 1200);
    report.run.losses.push(Loss {
        kind: Some("kernel".to_owned()),
        cause: "queue full".to_owned(),
        count: 1200,
    });
    report.run.anomalies.insert("unjoined_work".to_owned(), 2);
    let killed = |pid| ProcessSummary {
        pid,
        name: "app".to_owned(),
        status: ProcessStatus::Partial,
        reason: Some("killed".to_owned()),
        ..ProcessSummary::default()
    };
    report.run.processes = (1..=6).map(killed).collect();
    let plugin = &mut report.plugins[0];
    (plugin.status, plugin.error) = (
        Status::Failed,
        Some("out of memory\n0: on_batch".to_owned()),
    );
    let evidence = vec![Evidence {
        name: "idle_ns".to_owned(),
        value: Cell::Real(2e6),
        unit: Unit::Nanoseconds,
    }];
    plugin.findings.push(Finding {
        severity: Severity::Warning,
        code: "idle".to_owned(),
        text: "The GPU waits.".to_owned(),
        evidence,
        saving_ns: Some(1_500_000),
    });
    let shown = text(&report, Format::Table);
    for expected in [
        "warning: The GPU waits.\n  saving per step: 1.50 ms · idle: 2.00 ms\n",
        "error: kernel_stats 0.1.0 failed, so its tables are the last good ones: out of memory\n  0: on_batch\n",
        "warning: the report is incomplete: 1,200 events were lost (1,200 kernel: queue full)\n",
        "app (pid 4) and 2 more are partial: killed\n",
        "note: anomalies: 2 unjoined work\n",
    ] {
        assert!(shown.contains(expected), "no {expected:?} in\n{shown}");
    }
}

#[test]
fn evidence_keeps_a_remedy_whole_and_shortens_a_kernel() {
    let remedy = "Read results less often, as calls of item() in the loop wait for the GPU to drain (see tolist())";
    let shown = at_width(&saturated(remedy), 40)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(shown.contains(&format!("{remedy}: {remedy}")), "{shown}");

    let mut report = saturated("kernel");
    report.plugins[0].findings[0].evidence[0].value =
        Cell::Text(format!("void lib::gemm<float>({})", "int, ".repeat(99)));
    assert!(at_width(&report, 40).contains("\n  kernel: gemm<float>\n"));
}

#[test]
fn colour_is_only_added_on_request() {
    let report = named(&["tick()"]);
    assert!(
        render(
            &report,
            Format::Table,
            &Style {
                width: None,
                color: true
            }
        )
        .contains("\x1b[1m")
    );
    assert!(!text(&report, Format::Table).contains('\x1b'));
}

#[test]
fn even_one_column_of_terminal_shows_something() {
    for width in 1..12 {
        assert!(at_width(&saturated("a rather long name"), width).contains("cuhost:"));
    }
}
