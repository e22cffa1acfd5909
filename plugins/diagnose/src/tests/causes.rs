//! Telling problems apart, in runs where the host has found no steps.

use cuhost_sdk::events::MemoryKind;
use cuhost_sdk::testing::Harness;

use super::program::{Program, ns};
use super::*;
use crate::Diagnose;

fn looping(step: impl Fn(&mut Program) -> &mut Program) -> Report {
    Program::new()
        .steps(40, |program| _ = step(program))
        .report()
}

#[test]
fn a_full_queue_raises_nothing() {
    assert!(warnings(&looping(|program| program.compute(700).launch(1000))).is_empty());
}

#[test]
fn each_problem_is_told_from_the_others() {
    type Step = fn(&mut Program) -> &mut Program;
    let cases: [(&str, Step); 10] = [
        ("launch_bound", |p| p.compute(10).launch(2)),
        ("host_gap", |p| p.compute(3000).launch(500)),
        ("sync_in_loop", |p| {
            p.compute(700).launch(1000).drain("cuStreamSynchronize")
        }),
        ("pageable_copy", |p| {
            p.launch(500)
                .copy_to_host("cuMemcpyDtoHAsync", 8 << 20, MemoryKind::PAGEABLE)
        }),
        ("synchronous_copy", |p| {
            p.launch(500)
                .copy_to_host("cuMemcpyDtoH", 8 << 20, MemoryKind::PINNED)
        }),
        ("allocation_in_loop", |p| {
            p.call("cuMemAlloc", 200).launch(300).drain("cuMemFree")
        }),
        ("module_load_in_loop", |p| {
            p.call("cuModuleLoadData", 400).launch(100)
        }),
        ("small_grid", |p| p.launch_grid("narrow", 500, 4)),
        ("slow_dataloader", |p| {
            p.range("DataLoader.next", 9000).launch(2000)
        }),
        ("gc_pause", |p| {
            p.range("gc: generation 2", 9000).launch(2000)
        }),
    ];
    for (code, step) in cases {
        assert_eq!(warnings(&looping(step)), [code]);
    }
}

#[test]
fn queued_work_that_waits_is_a_dependency_only_after_a_stream_wait() {
    fn held(program: &mut Program) -> &mut Program {
        program.gpu += 600;
        program.launch(1000)
    }
    assert_eq!(
        warnings(&looping(|p| held(p.call("cuStreamWaitEvent", 1)))),
        ["stream_dependency"]
    );
    assert!(
        looping(held)
            .findings
            .iter()
            .any(|finding| finding.code == "unexplained_idle")
    );
}

#[test]
fn an_item_is_blamed_by_line_for_the_launches_that_it_exposes() {
    let report = looping(|program| {
        for _ in 0..30 {
            program.at("train.py:5").compute(20).launch(2);
        }
        program.launch(2000).at("train.py:9").copy_to_host(
            "cuMemcpyDtoHAsync",
            4,
            MemoryKind::PAGEABLE,
        )
    });
    assert_eq!(warnings(&report), ["sync_in_loop"]);
    assert_eq!(
        report.findings[0].text,
        "A sync in a loop lets the GPU's queue run empty, in `step`, at train.py:9."
    );
    assert_eq!(
        evidence(&report.findings[0], "occurrences"),
        &Cell::Unsigned(39)
    );
}

#[test]
fn an_item_in_launch_bound_code_is_still_named() {
    let report = looping(|program| {
        for _ in 0..30 {
            program.at("train.py:5").compute(20).launch(2);
        }
        program
            .compute(20)
            .at("train.py:9")
            .drain("cuStreamSynchronize")
    });
    assert_eq!(warnings(&report), ["launch_bound"]);
    assert_eq!(
        evidence(&report.findings[1], "line"),
        &Cell::from("train.py:9")
    );
}

#[test]
fn a_long_gap_shows_the_calls_on_both_sides() {
    let report = looping(|p| {
        p.compute(9000)
            .at("a.py:1")
            .launch(500)
            .at("a.py:2")
            .drain("cuCtxSynchronize")
    });
    let gap = &report.findings[0];
    assert_eq!(
        evidence(gap, "before"),
        &Cell::from("cuCtxSynchronize in `step` at a.py:2")
    );
    assert_eq!(
        evidence(gap, "after"),
        &Cell::from("cuLaunchKernel(tick) in `step` at a.py:1")
    );
}

#[test]
fn start_up_raises_nothing() {
    let mut program = Program::new();
    for layer in 0..30 {
        program
            .call("cuMemAlloc", 5000)
            .call("cuModuleLoadData", 9000)
            .launch_grid(&format!("init{layer}"), 5, 1024);
    }
    let report = program
        .steps(100, |program| _ = program.launch(100))
        .report();
    assert!(warnings(&report).is_empty());
    assert_eq!(report.tables[0].cell(0, "compute_ns"), &ns(100 * 100));
    assert_eq!(report.tables[0].cell(1, "compute_ns"), &ns(30 * 5));
}

#[test]
fn runs_of_one_range_are_judged_one_by_one() {
    let step = |time| {
        move |program: &mut Program| {
            for _ in 0..50 {
                program.compute(15).launch(time);
            }
            program.drain("cuCtxSynchronize");
        }
    };
    let report = Program::new()
        .steps(20, step(2))
        .steps(7, step(400))
        .report();
    assert_eq!(total(&report, "ranges", "runs"), 27.0);
    assert_eq!(total(&report, "ranges", "launch_bound_runs"), 20.0);
}

#[test]
fn the_time_between_windows_is_left_out() {
    let mut harness = Harness::<Diagnose>::start(&[]).unwrap();
    for begin in [0, 1_000_000] {
        let mut program = Program::new();
        program.host = begin;
        program.launch(100);
        program.batch.push(Kind::Window, [("open", 0.into())]);
        harness.feed(&program.batch).unwrap();
    }
    let report = harness.finish().unwrap();
    assert_eq!(total(&report, "time", "span_ns"), 200_000.0);
}
