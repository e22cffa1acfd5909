//! Runs the plugin natively on batches made by hand.

use cuhost_sdk::Table;
use cuhost_sdk::testing::{Harness, TestBatch};

use super::*;
use crate::groups::MAX_GROUPS;

fn run(group: &str, batches: &[TestBatch]) -> Table {
    let mut harness = Harness::<KernelStats>::start(&[("group", group)]).unwrap();
    for batch in batches {
        harness.feed(batch).unwrap();
    }
    harness.finish().unwrap().tables.remove(0)
}

fn kernel(name: &str, start: u64, end: u64) -> Vec<(&'static str, Cell)> {
    let columns = ["name", "start", "end"].into_iter();
    columns.zip(cells![name, start, end]).collect()
}

fn with(
    mut kernel: Vec<(&'static str, Cell)>,
    column: &'static str,
    value: u32,
) -> Vec<(&'static str, Cell)> {
    kernel.push((column, value.into()));
    kernel
}

fn batch_of(kernels: impl IntoIterator<Item = Vec<(&'static str, Cell)>>) -> TestBatch {
    let mut batch = TestBatch::default();
    for kernel in kernels {
        batch.push(Kind::Kernel, kernel);
    }
    batch
}

fn column(table: &Table, name: &str) -> Vec<Cell> {
    let rows = 0..table.rows.len();
    rows.map(|row| table.cell(row, name).clone()).collect()
}

#[test]
fn untimed_kernels_are_counted_but_not_averaged() {
    let untimed = vec![("name", "tick".into())];
    let table = run("name", &[batch_of([kernel("tick", 100, 900), untimed])]);
    let columns = [
        "calls",
        "untimed",
        "exposed_ns",
        "mean_ns",
        "p99_ns",
        "share",
    ];
    let row = columns.map(|column| table.cell(0, column).number());
    assert_eq!(row, [2.0, 1.0, 800.0, 800.0, 800.0, 1.0].map(Some));
}

#[test]
fn groups_past_the_limit_share_a_row() {
    let grids = 0..MAX_GROUPS as u32 + 5;
    let kernels = grids.map(|grid| {
        with(
            kernel("tick", grid.into(), u64::from(grid) + 1),
            "grid_x",
            grid,
        )
    });
    let table = run("shape", &[batch_of(kernels)]);
    assert_eq!(table.rows.len(), MAX_GROUPS + 1);
    let row = ["grid", "calls", "exposed_ns"].map(|column| table.cell(0, column).clone());
    assert_eq!(row, cells!["(other groups)", 5u64, 5u64]);
}

#[test]
fn a_kernel_that_waits_gets_only_its_tail_even_if_it_comes_first() {
    let consume = batch_of([kernel("consume", 5, 1020)]);
    let produce = batch_of([kernel("produce", 0, 1000)]);
    let table = run("name", &[consume, produce]);
    assert_eq!(column(&table, "name"), cells!["produce", "consume"]);
    assert_eq!(column(&table, "exposed_ns"), cells![1000u64, 20u64]);
    assert_eq!(column(&table, "total_ns"), cells![1000u64, 1015u64]);
}

#[test]
fn a_kernel_far_behind_the_watermark_is_estimated_and_says_so() {
    const SECOND: u64 = 1_000_000_000;
    let starts = (1..=64_000).map(|step| step * 100);
    let mut short = batch_of(starts.map(|start| kernel("short", start, start + 10)));
    short.watermark = SECOND;
    let mut harness = Harness::<KernelStats>::start(&[]).unwrap();
    harness.feed(&short).unwrap();
    harness
        .feed(&batch_of([kernel("long", 0, SECOND)]))
        .unwrap();

    let report = harness.finish().unwrap();
    let exposed = column(&report.tables[0], "exposed_ns");
    let sum: f64 = exposed.iter().filter_map(Cell::number).sum();
    assert_eq!(sum, SECOND as f64);
    assert_eq!(report.findings[0].code, "overlap_estimated");
}

#[test]
fn kernels_on_different_gpus_do_not_hide_each_other() {
    let kernels = [1, 2, 1].map(|device| with(kernel("tick", 0, 100), "device", device));
    let table = run("name", &[batch_of(kernels)]);
    assert_eq!(column(&table, "exposed_ns"), cells![200u64]);
}

#[test]
fn different_kernels_with_one_name_get_their_own_rows() {
    let registers = "registers_per_thread";
    let kernels = [
        with(kernel("mix", 0, 4), registers, 22),
        with(kernel("mix", 10, 210), registers, 24),
        with(kernel("mix", 300, 304), registers, 22),
        with(kernel("fill", 400, 401), registers, 16),
    ];
    let table = run("name", &[batch_of(kernels)]);
    let variants = cells!["24 regs", "22 regs", None::<&str>];
    assert_eq!(column(&table, "variant"), variants);
    assert_eq!(column(&table, "calls"), cells![1u64, 2u64, 1u64]);
}

#[test]
fn only_what_a_launch_cannot_change_makes_another_kernel() {
    let cases = [
        ("scale(float*)", "grid_x", 1),
        ("scale(float*)", "block_x", 1),
        ("scale(float*)", "dynamic_shared_bytes", 1),
        ("scale(float*)", "static_shared_bytes", 2),
        ("loop_fusion(float*)", "block_x", 1),
        ("triton_poi_fused_add_0", "grid_x", 1),
        ("triton_poi_fused_add_0", "block_x", 2),
        ("gemm_fusion_dot_3", "dynamic_shared_bytes", 2),
    ];
    for (name, property, rows) in cases {
        let kernels = [128, 256, 128].map(|value| with(kernel(name, 0, 1), property, value));
        for group in ["name", "name,device"] {
            let table = run(group, &[batch_of(kernels.clone())]);
            assert_eq!(table.rows.len(), rows, "{name} by {property}");
        }
    }
}
