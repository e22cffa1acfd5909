//! Plays replays of graphs whose truth is known, and hands their records over in CUPTI's awkward orders.

use cuhost_events::enums::work_type;
use cuhost_events::kinds::{anomaly, kernel, launch, process, scope};
use cuhost_events::{Batch, BatchBuilder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::run_rows::UNJOINED;
use super::{Bodies, MAX_WAITING_ROWS};

const PROCESS: u64 = 1;
const US: u64 = 1000;

/// Where a graph's conditional node lies among its other nodes.
#[derive(Clone, Copy, Debug)]
struct Shape {
    has_before: bool,
    has_after: bool,
}

const BRACKETED: Shape = Shape {
    has_before: true,
    has_after: true,
};
const BARE: Shape = Shape {
    has_before: false,
    has_after: false,
};

#[derive(Clone, Copy)]
struct Record {
    /// The replay's number, which is also its correlation id and the name of its range.
    replay: u32,
    launch_time: u64,
    graph: u32,
    /// 0 before the conditional node, 1 in its body, and 2 after it.
    node: u32,
    start: u64,
}

/// A GPU on which every kernel takes 20 us, and follows the one before it after 5 us.
#[derive(Default)]
struct Run {
    launch_times: Vec<u64>,
    now: u64,
    busy_until: [u64; 4],
    anchors: Vec<Record>,
    bodies: Vec<Record>,
}

impl Run {
    fn replay(&mut self, graph: u32, shape: Shape, turns: usize) {
        self.now += 12 * US;
        self.launch_times.push(self.now);
        let before = vec![0; shape.has_before.into()];
        let after = vec![2; shape.has_after.into()];
        for node in [before, vec![1; turns], after].concat() {
            let busy_until = &mut self.busy_until[graph as usize];
            let record = Record {
                replay: self.launch_times.len() as u32,
                launch_time: self.now,
                graph,
                node,
                start: (self.now + 15 * US).max(*busy_until + 5 * US),
            };
            *busy_until = record.start + 20 * US;
            if node == 1 {
                self.bodies.push(record);
            } else {
                self.anchors.push(record);
            }
        }
    }

    fn synchronize(&mut self) {
        self.now = self.busy_until.into_iter().fold(self.now, u64::max);
    }

    fn launch_batch(&self, out: &mut BatchBuilder) -> Batch {
        for (replay, &time) in (1..).zip(&self.launch_times) {
            let scope = add_scope(replay, out);
            out.row(launch::KIND)
                .set(launch::PROCESS, PROCESS)
                .set(launch::WORK, work_type::GRAPH)
                .set(launch::CORRELATION_ID, replay)
                .set(launch::TIME, time)
                .set(launch::SCOPE, scope);
        }
        out.finish(0)
    }
}

fn add_scope(replay: u32, out: &mut BatchBuilder) -> u32 {
    let name = out.intern(&replay.to_string());
    out.row(scope::KIND)
        .set(scope::RANGE, replay.into())
        .set(scope::NAME, name)
        .set(scope::START, 0)
        .set(scope::PROCESS, PROCESS)
        .set(scope::THREAD, 1)
        .set(scope::INHERITED, 0)
        .index()
}

/// Each kernel has its true replay in `grid_x`.
fn kernel_batch(records: &[Record], out: &mut BatchBuilder) -> Batch {
    for record in records {
        let is_anchor = record.node != 1;
        let scope = is_anchor.then(|| add_scope(record.replay, out));
        out.row(kernel::KIND)
            .set(kernel::PROCESS, PROCESS)
            .set(kernel::GRID_X, record.replay)
            .set(kernel::CORRELATION_ID, record.replay * u32::from(is_anchor))
            .set(kernel::GRAPH_ID, record.graph)
            .set(kernel::GRAPH_NODE_ID, record.node.into())
            .set(kernel::GRID_ID, record.node.into())
            .set(kernel::START, record.start)
            .set(kernel::END, record.start + 20 * US)
            .set_some(kernel::LAUNCH_TIME, is_anchor.then_some(record.launch_time))
            .set_some(kernel::SCOPE, scope);
    }
    out.finish(0)
}

fn last_batch(unjoined: usize, out: &mut BatchBuilder) -> Batch {
    let name = out.intern(UNJOINED);
    out.row(anomaly::KIND)
        .set(anomaly::PROCESS, PROCESS)
        .set(anomaly::NAME, name)
        .set(anomaly::COUNT, unjoined as u64);
    out.row(process::KIND)
        .set(process::ID, PROCESS)
        .set(process::END, 1 << 30);
    out.finish(1 << 30)
}

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    right: usize,
    wrong: usize,
    unjoined: usize,
}

/// `chunks` are the kernels of each batch. All strings are local, which is the harder case.
fn join(run: &Run, has_launch_rows: bool, chunks: &[&[Record]]) -> Outcome {
    let mut out = BatchBuilder::standalone();
    let mut bodies = Bodies::default();
    if has_launch_rows {
        bodies.push(run.launch_batch(&mut out));
    }
    for chunk in chunks {
        bodies.push(kernel_batch(chunk, &mut out));
    }
    bodies.push(last_batch(run.bodies.len(), &mut out));

    let batches = Vec::from_iter(std::iter::from_fn(|| bodies.next_batch()));
    assert!(batches.is_sorted_by_key(|batch| batch.watermark));
    assert_eq!(batches.last().unwrap().rows(process::KIND), 1);
    let mut outcome = Outcome::default();
    let mut counted = 0;
    for batch in &batches {
        for row in batch.each_row(kernel::KIND) {
            let name = row
                .get(kernel::SCOPE)
                .and_then(|scope| batch.text(scope::NAME, scope as usize));
            match name.map(|name| name.parse().ok()) {
                None => outcome.unjoined += 1,
                Some(replay) if replay == row.get(kernel::GRID_X) => outcome.right += 1,
                Some(_) => outcome.wrong += 1,
            }
        }
        for row in batch.each_row(anomaly::KIND) {
            counted += row.get(anomaly::COUNT).unwrap();
        }
    }
    assert_eq!(counted, outcome.unjoined as u64);
    outcome
}

fn outcome(right: usize, unjoined: usize) -> Outcome {
    Outcome {
        right,
        wrong: 0,
        unjoined,
    }
}

#[test]
fn a_bare_loop_is_joined_only_while_each_replay_is_waited_for() {
    let mut run = Run::default();
    for _ in 0..3 {
        run.replay(0, BARE, 4);
        run.synchronize();
    }
    for _ in 0..3 {
        run.replay(0, BARE, 4);
    }
    assert_eq!(join(&run, true, &[&run.bodies]), outcome(12, 12));
    assert_eq!(join(&run, false, &[&run.bodies]), outcome(0, 24));
}

#[test]
fn the_bodies_of_a_replay_whose_anchors_were_lost_go_to_no_other() {
    let mut run = Run::default();
    for _ in 0..3 {
        run.replay(0, BRACKETED, 2);
    }
    run.anchors.retain(|anchor| anchor.replay != 2);
    assert_eq!(
        join(&run, true, &[&run.bodies, &run.anchors]),
        outcome(8, 2)
    );
}

#[test]
fn bodies_wait_for_anchors_that_come_out_of_order() {
    let mut run = Run::default();
    for _ in 0..3 {
        run.replay(0, BRACKETED, 2);
    }
    let [first, second, third] = [0, 2, 4].map(|place| &run.anchors[place..place + 2]);
    for has_launch_rows in [false, true] {
        let chunks = [first, third, &run.bodies, second];
        assert_eq!(join(&run, has_launch_rows, &chunks), outcome(12, 0));
    }
}

#[test]
fn a_loop_beside_the_anchors_is_not_guessed_from_the_graphs_order() {
    let mut run = Run::default();
    let shape = Shape {
        has_before: true,
        has_after: false,
    };
    for _ in 0..3 {
        run.replay(0, shape, 2);
    }
    // The anchor still runs first, but now comes after the body in the graph.
    for anchor in &mut run.anchors {
        anchor.node = 2;
    }
    assert_eq!(
        join(&run, true, &[&run.bodies, &run.anchors]),
        outcome(5, 4)
    );
}

#[test]
fn waiting_bodies_level_off() {
    let mut run = Run::default();
    run.replay(0, BARE, 8192);
    let batch = kernel_batch(&run.bodies, &mut BatchBuilder::default());
    let mut bodies = Bodies::default();
    let mut passed = 0;
    for _ in 0..MAX_WAITING_ROWS / 8192 + 2 {
        bodies.push(batch.clone());
        while let Some(batch) = bodies.next_batch() {
            passed += batch.rows(kernel::KIND);
        }
    }
    assert_eq!(passed, 2 * 8192);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..ProptestConfig::default() })]
    #[test]
    fn every_body_of_a_graph_with_an_anchor_finds_its_replay(
        replays in prop::collection::vec((0..3u32, 1..5usize, any::<bool>()), 1..30),
        batch_rows in 1..20usize,
        takes_body in prop::collection::vec(any::<bool>(), 64),
        has_launch_rows: bool,
    ) {
        let mut run = Run::default();
        for (graph, turns, waits) in replays {
            let shape = Shape { has_before: graph != 1, has_after: graph != 2 };
            run.replay(graph, shape, turns);
            if waits {
                run.synchronize();
            }
        }
        run.bodies.sort_by_key(|body| body.start);

        let mut queues = [run.anchors.chunks(batch_rows), run.bodies.chunks(batch_rows)];
        let mut chunks = Vec::new();
        for is_body in takes_body {
            chunks.extend(queues[usize::from(is_body)].next());
        }
        chunks.extend(queues.into_iter().flatten());
        let all = run.anchors.len() + run.bodies.len();
        prop_assert_eq!(join(&run, has_launch_rows, &chunks), outcome(all, 0));
    }
}
