//! Made-up runs whose right answers are known before cuhost sees them.

use std::collections::BTreeMap;
use std::fmt::Write;

use cuhost_engine::ViewOptions;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

const MICROSECOND: u64 = 1_000;

/// What one cuhost records.
#[derive(Clone, Debug)]
pub struct RunPlan {
    pub start_unix_ns: u64,
    /// A run with no `window` rows is all one window.
    marks_windows: bool,
    windows: Vec<WindowPlan>,
}

#[derive(Clone, Debug)]
struct WindowPlan {
    turns: Vec<Turn>,
    /// How many ranges are lost once it has closed.
    lost_after: Option<u64>,
}

/// What one of a run's two processes does next.
#[derive(Clone, Debug)]
struct Turn {
    process: u32,
    is_step: bool,
    actions: Vec<Action>,
}

#[derive(Clone, Debug)]
enum Action {
    Kernel(KernelPlan),
    Range(Vec<KernelPlan>),
    Graph(Vec<KernelPlan>),
    Loss(u64),
    /// A blind spot that the source states, with so many kernels.
    Unseen(u64),
    EndBatch,
}

#[derive(Clone, Debug)]
struct KernelPlan {
    name: u8,
    /// `None` for untimed work.
    duration_ns: Option<u64>,
}

fn any_kernel() -> impl Strategy<Value = KernelPlan> {
    (0..3u8, option::weighted(0.95, 1..50_000u64))
        .prop_map(|(name, duration_ns)| KernelPlan { name, duration_ns })
}

fn any_turn() -> impl Strategy<Value = Turn> {
    let action = prop_oneof![
        8 => any_kernel().prop_map(Action::Kernel),
        4 => vec(any_kernel(), 0..3).prop_map(Action::Range),
        4 => vec(any_kernel(), 1..4).prop_map(Action::Graph),
        1 => (1..100u64).prop_map(Action::Loss),
        1 => (1..100u64).prop_map(Action::Unseen),
        4 => Just(Action::EndBatch),
    ];
    (0..2u32, any::<bool>(), vec(action, 0..4)).prop_map(|(process, is_step, actions)| Turn {
        process,
        is_step,
        actions,
    })
}

pub fn any_run() -> impl Strategy<Value = RunPlan> {
    let window = (vec(any_turn(), 1..7), option::weighted(0.15, 1..100u64))
        .prop_map(|(turns, lost_after)| WindowPlan { turns, lost_after });
    let parts = (0..300_000u64, prop::bool::weighted(0.7), vec(window, 1..4));
    parts.prop_map(|(start_unix_ns, marks_windows, windows)| RunPlan {
        start_unix_ns,
        marks_windows,
        windows,
    })
}

/// A plan as a scenario, with all that a report on it should count.
#[derive(Default)]
pub struct Run {
    pub scenario: String,
    pub start_unix_ns: u64,
    /// How many windows it marks.
    pub windows: u32,
    kernels: Vec<Kernel>,
    /// The window of each step, by rank.
    steps: BTreeMap<u32, Vec<u32>>,
    pub lost: Counts,
    pub unseen: Counts,
}

/// Events by the window that they count against.
#[derive(Default)]
pub struct Counts(BTreeMap<u32, u64>);

impl Counts {
    fn add(&mut self, window: u32, count: u64) {
        *self.0.entry(window).or_default() += count;
    }

    /// Those of one window, or of all.
    pub fn of(&self, window: Option<u32>) -> u64 {
        match window {
            Some(window) => self.0.get(&window).copied().unwrap_or(0),
            None => self.0.values().sum(),
        }
    }
}

struct Kernel {
    group: Group,
    window: u32,
    /// Its number among all the steps of its rank.
    step: Option<usize>,
    /// Its start, or for untimed work its launch.
    began: u64,
    duration_ns: Option<u64>,
}

/// A row of `kernel_stats`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub rank: u32,
    pub name: String,
    /// The innermost range.
    pub range: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sums {
    pub calls: u64,
    pub untimed: u64,
    pub total_ns: u64,
}

pub type Totals = BTreeMap<Group, Sums>;

impl Sums {
    pub fn add_kernel(&mut self, duration_ns: Option<u64>) {
        self.calls += 1;
        self.untimed += u64::from(duration_ns.is_none());
        self.total_ns += duration_ns.unwrap_or(0);
    }
}

impl Run {
    /// Its processes get `first_rank` and the rank after that.
    pub fn new(plan: &RunPlan, first_rank: u32) -> Run {
        let mut writer = ScenarioWriter::default();
        writer.run.start_unix_ns = plan.start_unix_ns;
        for (number, window) in (1..).zip(&plan.windows) {
            writer.window = if plan.marks_windows { number } else { 1 };
            if plan.marks_windows {
                writer.run.windows = number;
                writer.timed_line(0, "window");
            }
            for turn in &window.turns {
                writer.rank = first_rank + turn.process;
                writer.turn(turn);
            }
            if plan.marks_windows {
                writer.timed_line(0, "window");
                writer.window = (number + 1).min(plan.windows.len() as u32);
            }
            if let Some(count) = window.lost_after {
                writer.loss(0, "range process=null", count);
                writer.line(0, "batch");
            }
        }
        writer.run
    }

    /// Adds the kernels that a report keeps. Its time axis starts `delay` before the run's.
    pub fn add_to(&self, totals: &mut Totals, window: Option<u32>, view: &ViewOptions, delay: u64) {
        for kernel in &self.kernels {
            let began = u128::from(kernel.began + delay);
            let is_kept = window.is_none_or(|window| window == kernel.window)
                && view.from.is_none_or(|from| began >= from.as_nanos())
                && view.to.is_none_or(|to| began < to.as_nanos())
                && (view.step.is_none() || self.is_in_a_chosen_step(kernel, window, view));
            if is_kept {
                let sums = totals.entry(kernel.group.clone()).or_default();
                sums.add_kernel(kernel.duration_ns);
            }
        }
    }

    /// A window that is reported by itself counts its own steps.
    fn is_in_a_chosen_step(&self, kernel: &Kernel, only: Option<u32>, view: &ViewOptions) -> bool {
        let Some(step) = kernel.step else {
            return false;
        };
        let earlier = self.steps[&kernel.group.rank][..step].iter();
        let counted = earlier.filter(|&&window| only.is_none_or(|only| only == window));
        let after_skipping = (counted.count() as u64).checked_sub(view.skip.unwrap_or(0));
        after_skipping.is_some_and(|number| view.steps.is_none_or(|limit| number < limit))
    }
}

/// Writes a scenario in which nothing overlaps, so that every time is known.
#[derive(Default)]
struct ScenarioWriter {
    run: Run,
    clock: u64,
    window: u32,
    rank: u32,
    step: Option<usize>,
}

/// Where a kernel's line stands.
#[derive(Clone, Copy)]
struct Block {
    depth: usize,
    range: Option<&'static str>,
    /// When the graph that it is a node of was launched.
    graph_launch: Option<u64>,
}

impl ScenarioWriter {
    fn line(&mut self, depth: usize, text: &str) {
        writeln!(self.run.scenario, "{}{text}", "  ".repeat(depth)).unwrap();
    }

    /// Returns the line's time.
    fn timed_line(&mut self, depth: usize, text: &str) -> u64 {
        self.clock += 10 * MICROSECOND;
        self.line(depth, &format!("{text} at={}", self.clock));
        self.clock
    }

    fn turn(&mut self, turn: &Turn) {
        let rank = self.rank;
        self.line(0, &format!("process pid={} rank={rank}", 100 + rank));
        let mut block = Block {
            depth: 1,
            range: None,
            graph_launch: None,
        };
        self.step = None;
        if turn.is_step {
            let steps = self.run.steps.entry(rank).or_default();
            self.step = Some(steps.len());
            steps.push(self.window);
            block = self.open_range(block, "step");
        }
        for action in &turn.actions {
            self.action(action, block);
        }
    }

    fn open_range(&mut self, outer: Block, name: &'static str) -> Block {
        self.timed_line(outer.depth, &format!("range {name}"));
        Block {
            depth: outer.depth + 1,
            range: Some(name),
            ..outer
        }
    }

    fn action(&mut self, action: &Action, block: Block) {
        match action {
            Action::Kernel(kernel) => self.kernel(kernel, block),
            Action::Range(kernels) => self.range(kernels, block, "layer"),
            Action::Graph(nodes) => {
                let launched = self.timed_line(block.depth, "graph");
                let graph = Block {
                    depth: block.depth + 1,
                    graph_launch: Some(launched),
                    ..block
                };
                self.range(nodes, graph, "captured");
            }
            Action::Loss(count) => self.loss(block.depth, "kernel", *count),
            Action::Unseen(count) => {
                let text = format!("blind_spot code=device_launch effect=unseen count={count}");
                self.timed_line(block.depth, &text);
                self.run.unseen.add(self.window, *count);
            }
            Action::EndBatch => self.line(block.depth, "batch"),
        }
    }

    fn range(&mut self, kernels: &[KernelPlan], outer: Block, name: &'static str) {
        let block = self.open_range(outer, name);
        for kernel in kernels {
            self.kernel(kernel, block);
        }
    }

    fn loss(&mut self, depth: usize, subject: &str, count: u64) {
        self.timed_line(depth, &format!("loss {subject} count={count} cause=full"));
        self.run.lost.add(self.window, count);
    }

    fn kernel(&mut self, plan: &KernelPlan, block: Block) {
        let name = format!("k{}", plan.name);
        let start = self.clock + 12 * MICROSECOND;
        let times = match plan.duration_ns {
            Some(duration) => format!("start={start} {duration}ns"),
            None => "start=null".into(),
        };
        let launched = self.timed_line(block.depth, &format!("kernel {name} {times}"));
        self.clock = start + plan.duration_ns.unwrap_or(0);
        self.run.kernels.push(Kernel {
            group: Group {
                rank: self.rank,
                name,
                range: block.range.map(Into::into),
            },
            window: self.window,
            step: self.step,
            began: match plan.duration_ns {
                Some(_) => start,
                None => block.graph_launch.unwrap_or(launched),
            },
            duration_ns: plan.duration_ns,
        });
    }
}
