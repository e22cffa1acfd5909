//! Programs played on a model of one host thread and one stream. Times are in microseconds.

use cuhost_sdk::Finding;
use cuhost_sdk::events::{CopyDirection, MemoryKind};
use cuhost_sdk::testing::{Harness, TestBatch};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

struct Program {
    batch: TestBatch,
    /// The time that the host thread has reached.
    host: u64,
    /// When the GPU will have finished all that has been launched.
    gpu: u64,
    /// How many calls have been made, which is also the next one's correlation id.
    calls: u32,
    line: &'static str,
    scope: Option<u32>,
}

fn ns(microseconds: u64) -> Cell {
    (microseconds * 1000).into()
}

impl Program {
    fn new() -> Program {
        let mut batch = TestBatch::default();
        batch.push(Kind::Device, [("multiprocessors", 132.into())]);
        Program {
            batch,
            host: 0,
            gpu: 0,
            calls: 0,
            line: "train.py:1",
            scope: None,
        }
    }

    fn steps(mut self, count: u64, step: impl Fn(&mut Program)) -> Program {
        for _ in 0..count {
            let scope = [("name", "step".into()), ("range", self.host.into())];
            self.scope = Some(self.batch.push(Kind::Scope, scope));
            step(&mut self);
        }
        self
    }

    fn at(&mut self, line: &'static str) -> &mut Self {
        self.line = line;
        self
    }

    /// Spends time on the host, outside CUDA.
    fn compute(&mut self, time: u64) -> &mut Self {
        self.host += time;
        self
    }

    /// Queues work, which starts 8 us after its launch or 1 us after the work ahead of it.
    fn work(&mut self, kind: Kind, call: &str, time: u64, more: Vec<(&str, Cell)>) {
        let start = (self.host + 8).max(self.gpu + 1);
        self.gpu = start + time;
        let cells = [
            ("start", ns(start)),
            ("end", ns(self.gpu)),
            ("launch_time", ns(self.host)),
            ("launch_call", call.into()),
            ("correlation_id", self.calls.into()),
            ("line", self.line.into()),
            ("scope", self.scope.into()),
        ];
        self.batch.push(kind, cells.into_iter().chain(more));
    }

    fn launch_grid(&mut self, name: &str, time: u64, blocks: u32) -> &mut Self {
        let shape = vec![
            ("name", name.into()),
            ("grid_x", blocks.into()),
            ("grid_y", 1.into()),
            ("grid_z", 1.into()),
        ];
        self.work(Kind::Kernel, "cuLaunchKernel", time, shape);
        self.calls += 1;
        self.compute(4)
    }

    fn launch(&mut self, time: u64) -> &mut Self {
        self.launch_grid("void ns::tick<4>(int)", time, 1024)
    }

    fn call(&mut self, name: &str, time: u64) -> &mut Self {
        let times = [
            ("start", ns(self.host)),
            ("end", ns(self.host + time)),
            ("correlation_id", self.calls.into()),
        ];
        let place = [
            ("name", name.into()),
            ("line", self.line.into()),
            ("scope", self.scope.into()),
        ];
        self.batch
            .push(Kind::ApiCall, times.into_iter().chain(place));
        self.calls += 1;
        self.compute(time)
    }

    /// Makes a call that returns once the GPU has finished.
    fn drain(&mut self, name: &str) -> &mut Self {
        self.call(name, self.gpu.saturating_sub(self.host) + 3)
    }

    fn copy_to_host(&mut self, name: &str, bytes: u64, memory: MemoryKind) -> &mut Self {
        let direction = CopyDirection::DEVICE_TO_HOST.0;
        let cells = vec![
            ("bytes", bytes.into()),
            ("direction", direction.into()),
            ("destination_memory", memory.0.into()),
        ];
        self.work(Kind::Copy, name, 2 + bytes / 20_000, cells);
        self.drain(name)
    }

    fn range(&mut self, name: &str, time: u64) -> &mut Self {
        self.batch.push(
            Kind::Range,
            [
                ("name", name.into()),
                ("start", ns(self.host)),
                ("end", ns(self.host + time)),
            ],
        );
        self.compute(time)
    }

    fn report(&self) -> Report {
        let mut harness = Harness::<Diagnose>::start(&[]).unwrap();
        harness.feed(&self.batch).unwrap();
        harness.finish().unwrap()
    }
}

fn looping(step: impl Fn(&mut Program) -> &mut Program) -> Report {
    Program::new()
        .steps(40, |program| _ = step(program))
        .report()
}

fn warnings(report: &Report) -> Vec<&str> {
    let warnings = report
        .findings
        .iter()
        .filter(|finding| finding.severity == Severity::Warning);
    warnings.map(|finding| finding.code.as_str()).collect()
}

fn evidence<'a>(finding: &'a Finding, name: &str) -> &'a Cell {
    let found = finding.evidence.iter().find(|(known, ..)| known == name);
    let (_, value, _) = found.unwrap();
    value
}

/// The sum of a column.
fn total(report: &Report, table: &str, column: &str) -> f64 {
    let table = report.tables.iter().find(|t| t.name == table).unwrap();
    (0..table.rows.len())
        .map(|row| table.cell(row, column).number().unwrap())
        .sum()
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
        let mut program = Program {
            host: begin,
            ..Program::new()
        };
        program.launch(100);
        program.batch.push(Kind::Window, [("open", 0.into())]);
        harness.feed(&program.batch).unwrap();
    }
    let report = harness.finish().unwrap();
    assert_eq!(total(&report, "time", "span_ns"), 200_000.0);
}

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
    let program = Program {
        batch,
        ..Program::new()
    };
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
        prop_assert_eq!(total(&report, "idle", "total_ns"), total(&report, "time", "idle_ns"));
    }
}
