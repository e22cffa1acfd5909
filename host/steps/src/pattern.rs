//! A loop as the search describes it, and the cutting of ops into its turns.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::op::{Op, Traits};

/// How many of the symbols before an op can be part of a marker.
pub(crate) const DEPTHS: [usize; 3] = [0, 1, 4];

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
        let mask = u64::MAX.unbounded_shr(64 - 16 * depth as u32);
        Marker {
            symbol: op.symbol,
            depth: depth as u8,
            context: op.context & mask,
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
    /// Whether nearly all turns have the same number of ops.
    pub is_fixed: bool,
    /// Whether a turn is a range, and so starts just when that does.
    pub starts_with_range: bool,
    /// Whether a name says that this is the main loop.
    pub is_hinted: bool,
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
    /// False where the ops ran out before its usual end.
    pub is_whole: bool,
}

impl Pattern {
    pub fn marks(&self, marker: Marker, op: &Op) -> bool {
        marker.matches(op) && self.thread.is_none_or(|thread| thread == op.thread)
    }

    /// The turns among `ops`, in order. Whatever lies between two of them is no part of the loop.
    pub fn turns(&self, ops: &[Op]) -> Vec<Turn> {
        let is_anchor = |op: &Op| self.marks(self.anchor, op) && Self::is_outside_tuning(op);
        let anchors: Vec<usize> = (0..ops.len()).filter(|&at| is_anchor(&ops[at])).collect();

        let mut turns: Vec<Turn> = Vec::with_capacity(anchors.len());
        let mut start = anchors
            .first()
            .map_or(0, |&first| self.start_of(ops, 0, first));
        for (index, &anchor) in anchors.iter().enumerate() {
            let next_start = match anchors.get(index + 1) {
                Some(&next) => self.start_of(ops, anchor + 1, next),
                None => ops.len(),
            };
            turns.push(self.turn(&ops[..next_start], start, anchor));
            start = next_start;
        }
        turns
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
        let missing = usual_end.saturating_sub(end);
        Turn {
            ops: start..end,
            is_whole: !self.is_fixed || missing * 4 <= end - start,
        }
    }
}
