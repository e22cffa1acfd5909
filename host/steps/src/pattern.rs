//! A loop as the search describes it, and the cutting of ops into its turns.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::op::{Op, Traits};

/// How many of the symbols before an op can be part of a marker.
pub(crate) const DEPTHS: [usize; 3] = [0, 1, 4];
/// So many laps in a row that are half as long again show that a loop has become another.
const OUTGROWN_LAPS: usize = 4;

/// Picks out the ops that have one symbol, and come after certain others.
///
/// The symbol alone is usually enough. The context is for kernels that come many times in a turn, as
/// the first of a burst does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Marker {
    pub symbol: u32,
    depth: u8,
    context: u64,
}

impl Marker {
    #[inline]
    pub fn of(op: &Op, depth: usize) -> Marker {
        Marker {
            symbol: op.symbol,
            depth: depth as u8,
            context: op.context & context_mask(depth),
        }
    }

    pub fn depth(&self) -> usize {
        self.depth.into()
    }

    #[inline]
    pub fn matches(&self, op: &Op) -> bool {
        op.symbol == self.symbol && Marker::of(op, self.depth()) == *self
    }
}

/// The bits of an op's context that a marker of this depth has.
#[inline]
pub(crate) fn context_mask(depth: usize) -> u64 {
    u64::MAX.unbounded_shr(64 - 16 * depth as u32)
}

/// Locates one end of a turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    /// The nearest op to that end that comes once in a turn.
    pub marker: Marker,
    /// How many ops lie beyond it.
    pub beyond_marker: usize,
    /// How many lie beyond the anchor, for a turn that lacks the marker.
    pub beyond_anchor: usize,
}

/// The loop around a loop, such as the requests around tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OuterLoop {
    pub marker: Marker,
    /// Whether the marker comes with a turn's first inner turn, and not after its last.
    pub leads: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    /// Comes once in each turn, so it counts them.
    pub anchor: Marker,
    pub opening: Edge,
    pub closing: Edge,
    /// Where several threads run the loop at once, the one whose turns are followed.
    pub thread: Option<u32>,
    /// How many ops a turn usually has, and whether nearly all have that many.
    pub length: usize,
    pub is_fixed: bool,
    /// How many kernels a turn usually has.
    pub kernels: u32,
    /// Whether a turn is a range, and so starts just when that does.
    pub starts_with_range: bool,
    /// Whether a name says that this is the main loop.
    pub is_hinted: bool,
    /// Whether the search saw any such name.
    pub has_seen_hints: bool,
    /// How many times its weight it counts for, against other loops.
    pub favour: u64,
    pub outer: Option<OuterLoop>,
    pub found_by: Arc<str>,
    pub typical_ns: u64,
    /// The host's usual pause between the ops of one turn and those of the next.
    pub pause_ns: u64,
}

/// One turn, by the places of its ops.
#[derive(Clone, Debug)]
pub(crate) struct Turn {
    pub ops: Range<usize>,
    /// False where much of it is missing.
    pub is_whole: bool,
}

impl Pattern {
    pub fn marks(&self, marker: Marker, op: &Op) -> bool {
        marker.matches(op) && self.thread.is_none_or(|thread| thread == op.thread)
    }

    /// The turns among `ops`, in order. Whatever lies between two of them is no part of the loop.
    pub fn turns(&self, ops: &[Op]) -> Vec<Turn> {
        // Anchors are found as they are needed, so that a turn's ops are still in the processor's cache.
        let mut anchors = self.anchors(ops).peekable();
        let mut turns = Vec::new();
        let mut start = anchors
            .peek()
            .map_or(0, |&first| self.start_of(ops, 0, first));
        while let Some(anchor) = anchors.next() {
            let next_start = match anchors.peek() {
                Some(&next) => self.start_of(ops, anchor + 1, next),
                None => ops.len(),
            };
            turns.push(self.turn(&ops[..next_start], start, anchor));
            start = next_start;
        }
        turns
    }

    /// Whether the latest ops call for a new search. An evaluation may have come first, and its
    /// passes would go on being found as parts of the training's steps.
    pub fn is_outgrown_by(&self, ops: &[Op]) -> bool {
        if self.is_hinted {
            return false;
        }
        if !self.has_seen_hints && ops.iter().any(Op::hints_at_a_step) {
            return true;
        }
        let latest: Vec<usize> = self.anchors(ops).rev().take(OUTGROWN_LAPS + 1).collect();
        let is_longer = |pair: &[usize]| (pair[0] - pair[1]) * 2 > self.length * 3;
        self.is_fixed && latest.len() > OUTGROWN_LAPS && latest.windows(2).all(is_longer)
    }

    /// Whether `ops` took about as long as that number of ops takes in a typical turn. They must be in order.
    pub fn keeps_its_pace(&self, ops: &[Op]) -> bool {
        const TOLERANCE: f64 = 0.125;
        let (Some(first), Some(last)) = (ops.first(), ops.last()) else {
            return false;
        };
        let usual_ns = self.typical_ns as f64 * ops.len() as f64 / self.length as f64;
        ((last.time - first.time) as f64 / usual_ns - 1.0).abs() <= TOLERANCE
    }

    fn anchors(&self, ops: &[Op]) -> impl DoubleEndedIterator<Item = usize> {
        let is_anchor = |op: &Op| self.marks(self.anchor, op) && Self::is_outside_tuning(op);
        (0..ops.len()).filter(move |&place| is_anchor(&ops[place]))
    }

    /// A range stands for its turn even where that turn compiles.
    pub fn is_outside_tuning(op: &Op) -> bool {
        !op.is(Traits::TUNING) || op.is(Traits::STEP | Traits::OPTIMIZER)
    }

    fn start_of(&self, ops: &[Op], earliest: usize, anchor: usize) -> usize {
        let Edge {
            marker,
            beyond_marker,
            beyond_anchor,
        } = self.opening;
        let start = match (earliest..=anchor).rfind(|&at| self.marks(marker, &ops[at])) {
            Some(opening) => opening.saturating_sub(beyond_marker),
            None => anchor.saturating_sub(beyond_anchor),
        };
        start.max(earliest)
    }

    /// `ops` ends where the next turn starts.
    fn turn(&self, ops: &[Op], start: usize, anchor: usize) -> Turn {
        let Edge {
            marker,
            beyond_marker,
            beyond_anchor,
        } = self.closing;
        let closing = (anchor..ops.len()).find(|&at| self.marks(marker, &ops[at]));
        let usual_end = match closing {
            Some(closing) => closing + beyond_marker + 1,
            None => anchor + beyond_anchor + 1,
        };
        let mut end = usual_end.min(ops.len());

        // Where turns vary and no marker ends them, as with a solver's sweeps, a turn goes on for
        // as long as it does more of the same.
        let has_sure_end = self.is_fixed || (closing.is_some() && beyond_marker == 0);
        if !has_sure_end && end < ops.len() {
            let own: FxHashSet<u32> = ops[start..end].iter().map(|op| op.symbol).collect();
            end += ops[end..]
                .iter()
                .take_while(|op| own.contains(&op.symbol))
                .count();
        }
        Turn {
            ops: start..end,
            is_whole: self.is_whole(&ops[start..], closing.is_some()),
        }
    }

    /// `ops` go up to the next turn, since trials in a first turn can bring its closing forward.
    fn is_whole(&self, ops: &[Op], has_closing: bool) -> bool {
        let kernels: u64 = ops.iter().map(|op| u64::from(op.kernels)).sum();
        let usual = u64::from(self.kernels);
        if self.is_fixed {
            return kernels * 4 >= usual * 3;
        }
        // Where turns vary, a very short one must show both of a turn's ends.
        let has_opening = || ops.iter().any(|op| self.marks(self.opening.marker, op));
        let has_two_markers = self.opening.marker != self.closing.marker;
        kernels * 4 >= usual || (has_two_markers && has_closing && has_opening())
    }
}
