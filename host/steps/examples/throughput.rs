//! Measures how many kernels a second the step finder takes, and its memory as a run grows.
//!
//! `throughput SHAPE [MILLIONS OF KERNELS]` runs one shape, so that the peak memory is that shape's.

use anyhow::{Context, Result, bail, ensure};
use cuhost_events::kinds::{kernel, scope, step};
use cuhost_events::{BATCH_ROWS, Batch, BatchBuilder, StringId};
use cuhost_steps::{FinderOptions, StepFinder};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::time::{ClockId, clock_gettime};

const KERNEL_NS: u64 = 2000;
const NAMES: usize = 500;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Steps of 1,024 kernels: 32 layers, and a few kernels before and after them.
    Model,
    /// The same, with a range around each eight kernels.
    Ranges,
    /// The same, as one graph.
    Graph,
    /// Steps of two kernels, which make the most `step` rows.
    Tiny,
    /// Kernels in random order, so that the search never ends.
    NoLoop,
}

impl Shape {
    fn kernels_a_step(self) -> u64 {
        if self == Shape::Tiny { 2 } else { 1024 }
    }
}

struct Program {
    shape: Shape,
    builder: BatchBuilder,
    names: Vec<StringId>,
    random: StdRng,
    launched: u64,
}

impl Program {
    fn new(shape: Shape) -> Program {
        let mut builder = BatchBuilder::default();
        let names = (0..NAMES).map(|number| builder.intern(&format!("kernel_{number}")));
        Program {
            shape,
            names: names.collect(),
            builder,
            random: StdRng::seed_from_u64(1),
            launched: 0,
        }
    }

    fn next_batch(&mut self) -> Batch {
        for row in 0..BATCH_ROWS as u32 {
            self.launch(row);
            self.launched += 1;
        }
        self.builder.finish(self.launched * KERNEL_NS)
    }

    fn launch(&mut self, row: u32) {
        let place = self.launched % self.shape.kernels_a_step();
        let name = match place {
            _ if self.shape == Shape::NoLoop => self.random.random_range(0..NAMES),
            16..1008 => 100 + place as usize % 31,
            _ => place as usize % 100,
        };
        let is_graph = self.shape == Shape::Graph;
        let first_of_launch = self.launched - if is_graph { place } else { 0 };
        let launch_time = first_of_launch * KERNEL_NS + 1;
        let scope = (self.shape == Shape::Ranges).then_some(row / 8);
        if scope.is_some() && row.is_multiple_of(8) {
            self.builder
                .row(scope::KIND)
                .set(scope::PROCESS, 1)
                .set(scope::RANGE, self.launched)
                .set(scope::NAME, self.names[name])
                .set(scope::START, launch_time - 1);
        }
        let start = self.launched * KERNEL_NS + 5;
        self.builder
            .row(kernel::KIND)
            .set(kernel::PROCESS, 1)
            .set(kernel::NAME, self.names[name])
            .set(kernel::LAUNCH_TIME, launch_time)
            .set(kernel::LAUNCH_THREAD, 0)
            .set(kernel::START, start)
            .set(kernel::END, start + KERNEL_NS - 10)
            .set_some(kernel::SCOPE, scope)
            .set_some(kernel::GRAPH_ID, is_graph.then_some(1));
    }
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn peak_megabytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = line.context("no VmHWM")?.trim_end_matches("kB").trim();
    Ok(kibibytes.parse::<f64>()? * 1024.0 / 1e6)
}

/// Takes the batches that are ready, and counts their steps.
fn drain(finder: &mut StepFinder) -> u64 {
    let mut steps = 0;
    while let Some(batch) = finder.next_batch() {
        let rows = batch.each_row(step::KIND);
        steps += rows.filter_map(|row| row.get(step::NUMBER)).count() as u64;
    }
    steps
}

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1);
    let name = words.next().unwrap_or_default();
    let shape = match name.as_str() {
        "model" => Shape::Model,
        "ranges" => Shape::Ranges,
        "graph" => Shape::Graph,
        "tiny" => Shape::Tiny,
        "no_loop" => Shape::NoLoop,
        _ => bail!("the shapes are model, ranges, graph, tiny and no_loop"),
    };
    let millions: usize = words.next().map_or(Ok(40), |word| word.parse())?;
    let batches = millions * 1_000_000 / BATCH_ROWS;

    let mut program = Program::new(shape);
    let mut finder = StepFinder::new(FinderOptions::default());
    let mut steps = 0;
    let mut seconds = 0.0;
    let mut early_peak = 0.0;
    for number in 1..=batches {
        let batch = program.next_batch();
        let began = cpu_seconds();
        finder.push(batch);
        if number == batches {
            finder.finish();
        }
        steps += drain(&mut finder);
        seconds += cpu_seconds() - began;
        if number == batches / 10 {
            early_peak = peak_megabytes()?;
        }
    }

    let expected = match shape {
        Shape::NoLoop => 0,
        _ => program.launched / shape.kernels_a_step(),
    };
    ensure!(steps == expected, "found {steps} steps of {expected}");
    println!(
        "{name}: {:.1} million kernels a second; peak memory {early_peak:.0} MB after a tenth of the run, {:.0} MB at its end",
        program.launched as f64 / seconds / 1e6,
        peak_megabytes()?
    );
    Ok(())
}
