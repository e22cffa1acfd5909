//! Runs in which the host has found steps.

use cuhost_sdk::events::{MemoryKind, Phase};

use super::program::Program;
use super::*;

type Play = fn(&mut Program) -> &mut Program;

fn healthy(program: &mut Program) -> &mut Program {
    program.at("train.py:1").launch(10_000)
}

/// Plays 40 steps, of which every `period`th is `unusual`.
fn interrupted(period: u64, phase: Phase, unusual: Play) -> Report {
    let mut program = Program::new();
    for step in 1..=40 {
        if step % period == 0 && step < 40 {
            program.labelled(phase, unusual);
        } else {
            program.labelled(Phase::STEADY, healthy);
        }
    }
    program.report()
}

fn steady(start_up: Play, step: impl Fn(&mut Program) -> &mut Program) -> Report {
    let mut program = Program::new();
    program.labelled(Phase::START_UP, start_up);
    for _ in 0..20 {
        program.labelled(Phase::STEADY, &step);
    }
    program.report()
}

/// The texts of a column, in the order of the rows.
fn names<'a>(report: &'a Report, table: &str, column: &str) -> Vec<&'a str> {
    let table = report.tables.iter().find(|t| t.name == table).unwrap();
    let mut names = Vec::new();
    for row in 0..table.rows.len() {
        if let Cell::Text(name) = table.cell(row, column) {
            names.push(name.as_str());
        }
    }
    names
}

fn saving_ms(finding: &Finding) -> f64 {
    (finding.saving_ns.unwrap() as f64 / 1e5).round() / 10.0
}

#[test]
fn teardown_raises_nothing() {
    let mut program = Program::new();
    for _ in 0..20 {
        program.labelled(Phase::STEADY, healthy);
    }
    program.labelled(Phase::TEARDOWN, |p| {
        for _ in 0..10 {
            p.copy_to_host("cuMemcpyDtoHAsync", 1 << 30, MemoryKind::PAGEABLE);
        }
        p
    });
    let report = program.report();
    assert!(warnings(&report).is_empty());
    assert_eq!(names(&report, "time", "phase"), ["steady", "teardown"]);
}

#[test]
fn a_sync_and_the_host_work_after_it_share_their_gap() {
    let report = steady(healthy, |p| {
        p.compute(5000).launch(2000).drain("cuCtxSynchronize")
    });
    assert_eq!(warnings(&report), ["host_gap", "sync_in_loop"]);
    let total_ms: f64 = report.findings.iter().map(saving_ms).sum();
    assert!((4.5..=5.1).contains(&total_ms), "{total_ms}");
}

#[test]
fn a_checkpoint_is_one_finding_with_its_cost_spread_over_the_steps() {
    let report = interrupted(10, Phase::OUTLIER, |p| {
        healthy(p).at("train.py:7");
        for _ in 0..4 {
            p.copy_to_host("cuMemcpyDtoHAsync", 100_000_000, MemoryKind::PAGEABLE);
            p.compute(45_000);
        }
        p
    });
    assert_eq!(warnings(&report), ["periodic_stall"]);
    assert!(
        report.findings[0]
            .text
            .ends_with("at train.py:7. This happens 3 times in 40 steps.")
    );
    assert_eq!(saving_ms(&report.findings[0]), 15.0);
}

#[test]
fn outliers_count_only_if_they_recur() {
    let collects: Play = |p| {
        healthy(p)
            .drain("cuCtxSynchronize")
            .range("gc: generation 2", 200_000)
    };
    assert_eq!(
        warnings(&interrupted(8, Phase::OUTLIER, collects)),
        ["gc_pause"]
    );
    assert!(warnings(&interrupted(25, Phase::OUTLIER, collects)).is_empty());
}

#[test]
fn recompilation_is_told_from_other_host_work_by_the_code_that_it_loads() {
    let compiles: Play = |p| {
        p.compute(900_000)
            .call("cuModuleLoadData", 100)
            .launch(10_000)
    };
    assert_eq!(
        warnings(&interrupted(8, Phase::COMPILATION, compiles)),
        ["recompilation"]
    );
    let looks_up: Play = |p| {
        p.compute(900_000)
            .call("cuModuleGetFunction", 1)
            .launch(10_000)
    };
    assert_eq!(
        warnings(&interrupted(8, Phase::OUTLIER, looks_up)),
        ["host_gap"]
    );
}

#[test]
fn start_up_is_the_cost_only_where_it_prepares_much_data() {
    let prepares: Play = |p| p.launch(5).compute(3_000_000).upload_pageable(1 << 30);
    assert_eq!(warnings(&steady(prepares, healthy)), ["slow_start"]);
    let prepares_first: Play = |p| {
        p.call("cuMemAlloc", 1)
            .compute(3_000_000)
            .upload_pageable(1 << 30)
    };
    assert_eq!(warnings(&steady(prepares_first, healthy)), ["slow_start"]);
    let imports: Play = |p| p.launch(5).compute(3_000_000).upload_pageable(1 << 20);
    assert!(warnings(&steady(imports, healthy)).is_empty());
    let compiles: Play = |p| {
        p.launch(5)
            .compute(3_000_000)
            .launch_grid("new", 5, 1024)
            .upload_pageable(1 << 30)
    };
    assert!(warnings(&steady(compiles, healthy)).is_empty());
}

#[test]
fn a_small_grid_saves_nothing_while_the_host_sets_the_pace() {
    let report = steady(healthy, |p| {
        p.compute(15_000).launch_grid("narrow", 5000, 4)
    });
    assert_eq!(warnings(&report), ["host_gap"]);
}

#[test]
fn a_wait_for_launches_that_tracing_could_cause_is_no_warning() {
    let launching_every = |host_time: u64| {
        steady(healthy, move |p| {
            for _ in 0..400 {
                p.compute(host_time).launch(100);
            }
            p
        })
    };
    let slightly = launching_every(115);
    assert!(warnings(&slightly).is_empty());
    assert_eq!(slightly.findings[0].code, "launch_bound");
    assert_eq!(slightly.findings[0].saving_ns, None);
    assert_eq!(warnings(&launching_every(150)), ["launch_bound"]);
}

#[test]
fn a_module_has_its_backward_work_too() {
    let report = steady(healthy, |p| {
        p.inside(&["Net", "Linear: head"]).launch(200);
        p.inside(&["Net", "Conv2d: stem"]).launch(300);
        p.inside(&["autograd.backward", "Linear: head"]).launch(400);
        p.inside(&["autograd.backward"]).launch(100)
    });
    let expected = ["Linear: head", "Conv2d: stem", "backward"];
    assert_eq!(names(&report, "step_modules", "module"), expected);
}

#[test]
fn host_work_is_placed_in_its_own_range_and_not_in_the_next() {
    let report = steady(healthy, |p| {
        p.inside(&[])
            .range("tokenize", 30_000)
            .inside(&["model"])
            .launch(1000)
    });
    assert_eq!(
        evidence(&report.findings[0], "range"),
        &Cell::from("tokenize")
    );
}

#[test]
fn parts_are_classes_unless_the_kernels_are_the_users_own() {
    let library = steady(healthy, |p| {
        p.launch_grid("ampere_sgemm_128x64_nn", 900, 1024)
            .launch(20)
    });
    assert_eq!(
        names(&library, "step_parts", "part")[..2],
        ["matrix product", "other"]
    );
    let own = steady(healthy, |p| {
        p.launch_grid("advect(float*)", 900, 1024)
            .launch_grid("scatter()", 90, 1024)
    });
    assert_eq!(
        names(&own, "step_parts", "part")[..2],
        ["advect", "scatter"]
    );
}

#[test]
fn layers_fold_except_an_odd_one_and_passes_stay_apart() {
    let report = steady(healthy, |p| {
        for layer in 0..8 {
            let time = if layer == 5 { 3000 } else { 500 };
            p.inside(&["optimizer.step", "Net", &format!("Block: layers.{layer}")])
                .launch(time);
        }
        p.inside(&["optimizer.step", "autograd.backward"])
            .launch(9000);
        p.inside(&["optimizer.step"])
            .launch_grid("multi_tensor_apply_kernel", 50, 1024)
    });
    let expected = [
        "backward",
        "Block: layers.*",
        "Block: layers.5",
        "optimizer",
    ];
    assert_eq!(names(&report, "step_modules", "module"), expected);
}

#[test]
fn numbered_ranges_do_not_use_up_the_names() {
    let mut program = Program::new();
    for step in 0..9000 {
        program.labelled(Phase::STEADY, |p| {
            p.inside(&[&format!("step {step}"), "solve"]).launch(100)
        });
    }
    assert_eq!(
        names(&program.report(), "step_modules", "module"),
        ["solve"]
    );
}

#[test]
fn a_loop_that_turns_out_to_be_start_up_takes_the_steps_of_other_processes_with_it() {
    let mut program = Program::new();
    for (process, loop_number, kernel_us) in [(1, 0, 300), (2, 0, 100), (2, 1, 1000)] {
        program.process = process;
        program.loop_number = Some(loop_number);
        for _ in 0..50 {
            program.labelled(Phase::STEADY, |step| {
                step.launch(kernel_us).compute(kernel_us)
            });
        }
    }
    let step_ns = total(&program.report(), "step_parts", "step_ns");
    assert!((step_ns / 1e6 - 1.0).abs() < 0.01, "{step_ns}");
}
