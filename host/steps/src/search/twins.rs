//! Recognises threads that each run the same loop at the same time.
//!
//! Their turns interleave, so together they would look like one loop that is several times as fast.
//! Threads of a pool that take turns at one loop are no twins.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::op::{Op, Traits};

/// The busiest thread, and those that do what it does.
pub(super) struct Twins {
    pub followed: u32,
    pub others: FxHashSet<u32>,
}

#[derive(Default)]
struct Thread {
    ops: usize,
    symbols: FxHashSet<u32>,
}

pub(super) fn find(ops: &[Op]) -> Option<Twins> {
    let first = ops.first()?;
    if ops.iter().all(|op| op.thread == first.thread) {
        return None;
    }
    let mut threads: FxHashMap<u32, Thread> = FxHashMap::default();
    for run in ops.chunk_by(|one, next| one.thread == next.thread) {
        let thread = threads.entry(run[0].thread).or_default();
        thread.ops += run.len();
        thread.symbols.extend(run.iter().map(|op| op.symbol));
    }
    let (&followed, busiest) = threads
        .iter()
        .max_by_key(|(id, thread)| (thread.ops, **id))?;

    let mut others = FxHashSet::default();
    for (&id, thread) in &threads {
        let shared = thread.symbols.intersection(&busiest.symbols).count();
        let does_the_same = shared * 5 >= thread.symbols.len() * 4 && thread.ops * 4 >= busiest.ops;
        if id != followed && does_the_same {
            others.insert(id);
        }
    }
    let twins = Twins { followed, others };
    let is_concurrent = !twins.others.is_empty() && twins.run_at_once(ops, busiest);
    is_concurrent.then_some(twins)
}

impl Twins {
    /// Whether the others often launch while the followed thread waits, or is within a turn.
    fn run_at_once(&self, ops: &[Op], followed: &Thread) -> bool {
        let mut waits = 0;
        let mut shared_waits = 0;
        let mut interruptions = 0;
        let mut latest: Option<&Op> = None;
        for op in ops {
            if op.thread == self.followed {
                waits += usize::from(op.is(Traits::WAIT));
                latest = Some(op);
            } else if self.others.contains(&op.thread)
                && let Some(interrupted) = latest
            {
                interruptions += 1;
                shared_waits += usize::from(op.time < interrupted.host_end);
                latest = None;
            }
        }
        let most_turns = followed.ops / followed.symbols.len();
        shared_waits * 4 > waits || interruptions * 2 > most_turns * 3
    }
}
