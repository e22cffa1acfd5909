//! The ops of one process that are in no stretch yet, in the order in which the host did them.

use super::checkpoints::Checkpoints;
use super::nearly_sorted;
use crate::op::{Op, Traits};

/// New ops are sorted in once there are this many, while they are still in the processor's cache.
const MAX_UNSORTED: usize = 8192;

#[derive(Default)]
pub(super) struct OpQueue {
    ops: Vec<Op>,
    /// How many of them are in order.
    sorted: usize,
    /// Ops from before this time come too late to be used.
    removed_until: u64,
    checkpoints: Checkpoints,
    /// Whether any work has come with its launch.
    has_launches: bool,
    /// Whether any of the sorted ops may be work that came without.
    has_unjoined: bool,
}

impl OpQueue {
    /// Where new ops go, in any order.
    pub fn incoming(&mut self) -> &mut Vec<Op> {
        if self.ops.len() - self.sorted > MAX_UNSORTED {
            self.sort();
        }
        &mut self.ops
    }

    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn has_launches(&self) -> bool {
        self.has_launches
    }

    /// All ops, in order and with their contexts.
    pub fn prepared(&mut self) -> &mut [Op] {
        self.sort();
        if self.has_launches && self.has_unjoined {
            // The GPU's times would put such work among the ops of a later step.
            self.ops.retain(|op| !op.is(Traits::UNJOINED));
            self.sorted = self.ops.len();
            self.has_unjoined = false;
            self.checkpoints.forget_after(0);
        }
        self.checkpoints.advance(&mut self.ops);
        &mut self.ops
    }

    /// The ops as [`Self::prepared`] left them.
    pub fn ops(&self) -> &[Op] {
        &self.ops[..self.sorted]
    }

    /// Removes the first `count` ops, which are all that began before `time`.
    pub fn remove(&mut self, count: usize, time: u64) {
        self.checkpoints.remove(&mut self.ops[..count]);
        self.ops.drain(..count);
        self.sorted -= count;
        self.removed_until = self.removed_until.max(time);
    }

    pub fn release_memory(&mut self) {
        self.ops.shrink_to_fit();
    }

    fn sort(&mut self) {
        let mut earliest = u64::MAX;
        let mut traits = Traits::empty();
        for op in &self.ops[self.sorted..] {
            if op.time >= self.removed_until {
                earliest = earliest.min(op.time);
            }
            self.has_launches |= op.is(Traits::WORK) && !op.is(Traits::UNJOINED);
            traits |= op.traits;
        }
        self.has_unjoined |= traits.contains(Traits::UNJOINED);

        // Ops come nearly in order, so most of the sorted ones stay where they are.
        let settled = self.ops[..self.sorted].partition_point(|op| op.time < earliest);
        self.checkpoints.forget_after(settled);
        self.checkpoints.settle(&mut self.ops[..settled]);
        for op in &self.ops[settled..self.sorted] {
            traits |= op.traits;
        }
        let turn = |op: &Op| (op.time, rank_at_one_instant(op));
        nearly_sorted::sort_by_key(&mut self.ops[settled..], turn);

        let is_late = |op: &Op| op.time < self.removed_until;
        if traits.contains(Traits::GRAPH) || self.ops.get(settled).is_some_and(is_late) {
            self.tidy_from(settled);
        }
        self.sorted = self.ops.len();
    }

    /// Among the ops after the first `settled`, drops those that came too late, and joins the nodes of each replay.
    fn tidy_from(&mut self, settled: usize) {
        let mut kept = settled;
        for place in settled..self.ops.len() {
            let op = self.ops[place];
            if op.time < self.removed_until {
                continue;
            }
            if kept > 0 && self.ops[kept - 1].is_same_replay(&op) {
                self.ops[kept - 1].absorb(&op);
            } else {
                self.ops[kept] = op;
                kept += 1;
            }
        }
        self.ops.truncate(kept);
    }
}

/// A range comes before what is in it, and a wait that takes no time before the next launch.
#[inline]
fn rank_at_one_instant(op: &Op) -> u8 {
    if op.is(Traits::WORK) {
        2
    } else {
        u8::from(op.is(Traits::RANGE))
    }
}
