//! Generated loops with known steps, and generated disorder.

use cuhost_test_batches::seeded;
use proptest::prelude::*;

use crate::*;

/// Work outside the loop has this grid. The work of step `n` has `n + 1`.
const OUTSIDE: u32 = 9999;

#[derive(Clone, Debug)]
struct Program {
    steps: u32,
    /// Kernels that fill arrays, before the loop.
    fills: usize,
    /// Between a step's first and last kernel, these kernels come this many times.
    layer: Vec<u8>,
    layers: usize,
    kernel_us: u64,
    /// The host's own work at the start of each step.
    host_us: u64,
    uploads: bool,
    waits: bool,
    is_graph: bool,
    /// Decides which steps use a variant of one kernel, and by how much their kernels are longer.
    noise: u64,
}

prop_compose! {
    fn programs()(
        steps in 3..30u32,
        fills in 0..6usize,
        layer in prop::collection::vec(0..6u8, 0..6),
        layers in 1..8usize,
        kernel_us in 100..900u64,
        host_us in 0..3000u64,
        [uploads, waits, is_graph] in any::<[bool; 3]>(),
        noise in any::<u64>(),
    ) -> Program {
        Program { steps, fills, layer, layers, kernel_us, host_us, uploads, waits, is_graph, noise }
    }
}

impl Program {
    fn scenario(&self) -> String {
        let mut scenario = format!("kernel fill 20us grid={OUTSIDE}\n").repeat(self.fills);
        scenario += "sync\nwait 10ms\n";
        for step in 0..self.steps {
            scenario += &self.step(step);
        }
        scenario + &format!("sync\nkernel checksum grid={OUTSIDE}\n")
    }

    fn step(&self, step: u32) -> String {
        let noise = self.noise >> (2 * step) & 3;
        let kernel = |name: &str| {
            let ns = self.kernel_us * (1000 + 10 * noise);
            format!("kernel {name} {ns}ns grid={}\n", step + 1)
        };
        let mut work = kernel("first");
        for _ in 0..self.layers {
            for name in &self.layer {
                work += &kernel(&format!("layer{name}"));
            }
        }
        let has_variant = noise == 0 && !self.is_graph && self.layer.len() * self.layers >= 8;
        work += &kernel(if has_variant { "variant" } else { "usual" });
        work += &kernel("last");

        let mut lines = format!("wait {}us\n", self.host_us);
        if self.uploads {
            lines += "copy host_to_device 1us\n";
        }
        lines += &if self.is_graph {
            block("graph", &work)
        } else {
            work
        };
        if self.waits {
            lines += READ_RESULT;
        }
        lines
    }

    fn step_ns(&self) -> u64 {
        let kernels = (3 + self.layer.len() * self.layers) as u64;
        let gpu_ns = kernels * self.kernel_us * 1015;
        let host_ns = self.host_us * 1000;
        if self.waits {
            gpu_ns + host_ns
        } else {
            gpu_ns.max(host_ns)
        }
    }
}

/// Lines that a few repeats make into loops, near-loops and nonsense.
fn disorder() -> impl Strategy<Value = String> {
    let lines = vec![
        "kernel a 1ms",
        "kernel b 30ms stream=9",
        "kernel c 0ns",
        "kernel adam 2ms",
        "kernel d start=null",
        "kernel e 1ms launch=null",
        "kernel f at=0",
        "copy host_to_device",
        "copy device_to_host flags=0",
        "sync",
        "wait 3s",
        "api_call cuModuleLoadData 1ms",
        "batch",
        "batch",
        "window",
        "stall",
        "range step\n  kernel a",
        "range compile\n  kernel b",
        "graph\n  kernel a\n  kernel b",
        "thread 2\n  kernel a",
        "process other pid=7\n  kernel a 1ms\n  sync",
    ];
    let body = prop::collection::vec(prop::sample::select(lines), 1..7);
    let repeated = (body, 1..25usize).prop_map(|(body, count)| repeat(count, &body.join("\n")));
    prop::collection::vec(repeated, 1..6).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_kernel_gets_its_step_and_the_time_is_right(program in programs()) {
        let run = Run::of(&program.scenario());
        for row in run.rows(kernel::KIND) {
            let grid = row.get(kernel::GRID_X).filter(|&grid| grid != OUTSIDE);
            let expected = grid.map(|grid| u64::from(grid - 1));
            prop_assert_eq!(row.get(kernel::STEP), expected, "{}", run.outline());
        }
        let error_ns = run.median_steady_ns().abs_diff(program.step_ns());
        prop_assert!(error_ns * 20 <= program.step_ns(), "off by {error_ns} ns");
    }

    #[test]
    fn any_run_keeps_its_rows_and_their_order(
        scenario in disorder(),
        look_ahead in prop::sample::select(vec![20, 100, 10_000]),
        is_watched: bool,
    ) {
        let mut finder = StepFinder::new(FinderOptions {
            look_ahead_ops: look_ahead,
            look_ahead_rows: 4 * look_ahead,
            named: Some("step".into()),
        });
        if is_watched {
            finder.hurry();
        }
        // This asserts what the schema promises.
        Run::through(finder, play(&scenario));
    }
}
