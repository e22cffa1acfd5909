//! Gives a queue's ops their contexts as they settle, while they are still in the processor's cache.

use crate::op::{Contexts, Op};

/// Checkpoints are at least this many ops apart, so that they take little memory.
const LEAST_DISTANCE: usize = 4096;

/// The contexts as they stand before one op.
#[derive(Clone, Default)]
struct Checkpoint {
    place: usize,
    contexts: Contexts,
}

/// The ops before the last checkpoint have their contexts.
#[derive(Default)]
pub(super) struct Checkpoints {
    /// That before the queue's first op.
    first: Checkpoint,
    /// In order of place.
    later: Vec<Checkpoint>,
}

impl Checkpoints {
    /// Says that the ops from `place` on may change.
    pub fn forget_after(&mut self, place: usize) {
        self.later.retain(|checkpoint| checkpoint.place <= place);
    }

    /// Takes the queue's first ops, which are unlikely to change any more.
    pub fn settle(&mut self, ops: &mut [Op]) {
        if ops.len() >= self.last().place + LEAST_DISTANCE {
            let contexts = self.advance(ops);
            let place = ops.len();
            self.later.push(Checkpoint { place, contexts });
        }
    }

    /// Gives the rest of `ops` their contexts, and returns those after the last. `ops` must reach the last checkpoint.
    pub fn advance(&self, ops: &mut [Op]) -> Contexts {
        let Checkpoint {
            place,
            mut contexts,
        } = self.last().clone();
        contexts.advance(&mut ops[place..]);
        contexts
    }

    /// Takes the queue's first ops as they leave it.
    pub fn remove(&mut self, ops: &mut [Op]) {
        let passed = self.later.partition_point(|later| later.place <= ops.len());
        let mut ahead = self.later.split_off(passed);
        self.first.contexts = self.advance(ops);
        for checkpoint in &mut ahead {
            checkpoint.place -= ops.len();
        }
        self.later = ahead;
    }

    fn last(&self) -> &Checkpoint {
        self.later.last().unwrap_or(&self.first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::Traits;

    fn contexts_of(ops: &[Op]) -> Vec<u64> {
        ops.iter().map(|op| op.context).collect()
    }

    #[test]
    fn a_late_op_and_a_removal_give_the_contexts_of_one_pass() {
        let op = |number: u32| Op::new(0, number / 5000 % 3, number % 97, Traits::WORK);
        let mut ops = Vec::from_iter((0..30_000).map(op));
        let mut checkpoints = Checkpoints::default();
        for settled in [5000, 10_000, 15_000, 25_000] {
            checkpoints.settle(&mut ops[..settled]);
        }
        checkpoints.forget_after(19_999);
        ops.insert(19_999, op(1));
        let mut expected = ops.clone();
        Contexts::default().advance(&mut expected);

        checkpoints.remove(&mut ops[..12_000]);
        ops.drain(..12_000);
        checkpoints.advance(&mut ops);
        assert_eq!(contexts_of(&ops), contexts_of(&expected[12_000..]));
    }
}
