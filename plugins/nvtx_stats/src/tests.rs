//! Runs the plugin natively on batches made by hand.

use std::collections::{BTreeMap, BTreeSet};

use cuhost_sdk::Table;
use cuhost_sdk::testing::{Harness, TestBatch};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn run(batches: &[TestBatch]) -> Vec<Table> {
    let mut harness = Harness::<NvtxStats>::start(&[]).unwrap();
    for batch in batches {
        harness.feed(batch).unwrap();
    }
    harness.finish().unwrap().tables
}

fn scope(batch: &mut TestBatch, name: &str, parent: Option<u32>) -> u32 {
    batch.push(
        Kind::Scope,
        [("name", name.into()), ("parent", parent.into())],
    )
}

fn kernel(batch: &mut TestBatch, scope: u32, device: u64, start: u64, end: u64) {
    let columns = ["scope", "device", "start", "end"].into_iter();
    batch.push(Kind::Kernel, columns.zip(cells![scope, device, start, end]));
}

fn by_name(table: &Table, column: &str) -> BTreeMap<String, u64> {
    let mut values = BTreeMap::new();
    for row in 0..table.rows.len() {
        if let (Cell::Text(name), &Cell::Unsigned(value)) =
            (table.cell(row, "name"), table.cell(row, column))
        {
            values.insert(name.clone(), value);
        }
    }
    values
}

#[test]
fn a_range_nested_in_itself_counts_its_kernels_once() {
    let mut batch = TestBatch::default();
    let outer = scope(&mut batch, "solve", None);
    let inner = scope(&mut batch, "solve", Some(outer));
    let captured = scope(&mut batch, "layer", None);
    kernel(&mut batch, inner, 0, 0, 5);
    let untimed = [("scope", outer.into()), ("capture_scope", captured.into())];
    batch.push(Kind::Kernel, untimed);

    let tables = run(&[batch]);
    let row = |row| ["name", "kernels", "gpu_ns"].map(|column| tables[0].cell(row, column).clone());
    assert_eq!(row(0), cells!["layer", 1u64, 0u64]);
    assert_eq!(row(1), cells!["solve", 2u64, 5u64]);
    assert_eq!(tables.len(), 1);
}

const LAYERS: usize = 4;

#[derive(Clone, Copy, Debug)]
struct LayerKernel {
    layer: usize,
    device: u64,
    start: u64,
    end: u64,
}

fn any_kernel() -> impl Strategy<Value = LayerKernel> {
    let parts = (0..LAYERS, 0..2u64, 0..200u64, 0..40u64);
    parts.prop_map(|(layer, device, start, length)| LayerKernel {
        layer,
        device,
        start,
        end: start + length,
    })
}

/// Counts the nanoseconds of each GPU in which any of the kernels runs.
fn busy_ticks<'a>(kernels: impl Iterator<Item = &'a LayerKernel>) -> u64 {
    let mut ticks = BTreeSet::new();
    for kernel in kernels {
        ticks.extend((kernel.start..kernel.end).map(|tick| (kernel.device, tick)));
    }
    ticks.len() as u64
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn busy_time_agrees_with_a_count_of_ticks(kernels in prop::collection::vec(any_kernel(), 1..50)) {
        let mut batches = Vec::new();
        for some in kernels.chunks(7) {
            let mut batch = TestBatch::default();
            let step = scope(&mut batch, "step", None);
            let mut layers = Vec::new();
            for layer in 0..LAYERS {
                let name = format!("layers.{layer}");
                layers.push(scope(&mut batch, &name, Some(step)));
                batch.push(Kind::Range, [("name", name.into())]);
            }
            for one in some {
                kernel(&mut batch, layers[one.layer], one.device, one.start, one.end);
            }
            batches.push(batch);
        }

        let tables = run(&batches);
        let whole = by_name(&tables[0], "busy_ns");
        for layer in 0..LAYERS {
            let own = kernels.iter().filter(|kernel| kernel.layer == layer);
            prop_assert_eq!(whole[&format!("layers.{layer}")], busy_ticks(own));
        }
        let all = busy_ticks(kernels.iter());
        let folded = BTreeMap::from([("step".into(), all), ("layers.*".into(), all)]);
        prop_assert_eq!(by_name(&tables[1], "busy_ns"), folded);
    }
}
