//! Times `kernel_stats` as Wasm in the real host, and the same code built natively, on the same batches.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cuhost_events::kinds::kernel;
use cuhost_events::{BATCH_ROWS, Batch, BatchBuilder};
use cuhost_runtime::{Limits, OutputFolder, Pace, Pipeline, Plugin, Runtime, Settings};
use cuhost_sdk::testing::{Harness, TestBatch};
use kernel_stats::KernelStats;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const DISTINCT_BATCHES: usize = 16;
const BATCHES: usize = 5000;
const ROUNDS: usize = 7;

/// The same rows in both forms: 64 names, each with durations within 10% of its own.
fn batches() -> Vec<(Batch, TestBatch)> {
    let (mut random, mut builder) = (StdRng::seed_from_u64(1), BatchBuilder::default());
    let batch = |_| {
        let mut native = TestBatch::default();
        for start in (0..BATCH_ROWS as u64).map(|row| row * 1000) {
            let which: u64 = random.random_range(1..=64);
            let (name, end) = (
                format!("kernel_{which}"),
                start + which * random.random_range(2000..2200),
            );
            let id = builder.intern(&name);
            builder
                .row(kernel::KIND)
                .set(kernel::NAME, id)
                .set(kernel::START, start)
                .set(kernel::END, end);
            native.push(
                "kernel",
                [
                    ("name", name.into()),
                    ("start", start.into()),
                    ("end", end.into()),
                ],
            );
        }
        (builder.finish(0), native)
    };
    (0..DISTINCT_BATCHES).map(batch).collect()
}

fn main() -> Result<()> {
    let wasm = std::env::args_os()
        .nth(1)
        .context("give the path of kernel_stats.wasm")?;
    let on_log = std::sync::Arc::new(|line: cuhost_runtime::LogLine| eprintln!("{line}"));
    let runtime = Runtime::new(Limits::default(), None, on_log)?;
    let compiled = runtime.compile(&std::fs::read(wasm)?, || ())?;
    let (batches, kernels) = (batches(), (BATCHES * BATCH_ROWS) as f64);
    let stream = || batches.iter().cycle().take(BATCHES);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let mut plugin = Plugin::describe(
            &compiled,
            "kernel_stats",
            &Settings::default(),
            OutputFolder::new(PathBuf::new()),
        )?;
        plugin.start()?;
        let pipeline = Pipeline::new(vec![plugin], Pace::Replay)?;
        stream().for_each(|(batch, _)| pipeline.push(batch));
        let outcome = pipeline.finish().remove(0);

        let began = Instant::now();
        let mut native = Harness::<KernelStats>::start(&[]).expect("it needs no option");
        stream().for_each(|(_, batch)| drop(native.feed(batch)));
        let report = native.finish().expect("it does not fail");
        let native_ns = began.elapsed().as_nanos() as f64;
        ensure!(
            report.tables[0].rows.len() == outcome.report.tables[0].rows.len(),
            "the two reports differ"
        );
        rounds.push((
            outcome.cost.time_ns as f64 / native_ns,
            outcome.cost.time_ns as f64 / kernels,
            native_ns / kernels,
        ));
    }
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ((ratio, wasm, native), least, most) =
        (rounds[ROUNDS / 2], rounds[0].0, rounds[ROUNDS - 1].0);
    println!(
        "ns per kernel: Wasm {wasm:.1}, native {native:.1}; ratio {ratio:.2} (median of {ROUNDS}, {least:.2} to {most:.2})"
    );
    Ok(())
}
