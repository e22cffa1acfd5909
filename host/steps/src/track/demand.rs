//! How much a track must decide, and what follows from that.

use super::divide::{Content, Piece};
use crate::op::{Op, Traits};
use crate::search::Found;

/// A loop that is lighter than this may be part of start-up, so a run must end before it counts.
const MIN_EARLY_WEIGHT_NS: u64 = 100_000_000;
/// A loop that has gone on for this long, and for this many turns, is taken for the main one at once.
const LASTING_NS: u64 = 20_000_000_000;
const LASTING_TURNS: usize = 32;
/// Fewer turns than this may only fill a few arrays.
const FEW_TURNS: usize = 8;

/// How much a track must decide.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Demand {
    /// The turns that are complete, of a loop that is known.
    WhatIsSure,
    /// The same, after a search if no loop is known. Only a loop that has lasted a while counts.
    WhatHasLasted,
    /// The same, after a search if no loop is known. Rows before this time leave, stamped or not.
    Report(u64),
    /// Everything before this time, if there is a loop.
    Until(u64),
    /// Everything. No more ops come, or none before the next capture window.
    All,
}

/// How many ops are so old that none is likely to come before them any more.
pub(super) fn settled_count(ops: &[Op], demand: Demand, watermark: u64) -> usize {
    // The watermark speaks of ends. But a stream's work ends in the order of its launches.
    let is_behind_watermark =
        |op: &Op| op.is(Traits::WORK | Traits::WAIT) && op.finished() <= watermark;
    let sure = ops
        .iter()
        .rposition(is_behind_watermark)
        .map_or(0, |last| last + 1);
    match demand {
        Demand::WhatIsSure | Demand::WhatHasLasted => sure,
        Demand::Until(time) => {
            let demanded = ops.partition_point(|op| op.time < time);
            sure.max(demanded + (ops.len() - demanded) / 2)
        }
        Demand::Report(_) | Demand::All => ops.len(),
    }
}

pub(super) fn is_convincing(found: &Found, demand: Demand) -> bool {
    let Found {
        weight,
        weight_before,
        weight_after,
        ..
    } = *found;
    let is_hinted = found.pattern.is_hinted;
    match demand {
        // A little loop that prepares one long computation is not what the program is about.
        Demand::All => {
            let is_short = found.turns < FEW_TURNS;
            let margin = if is_short { 1 } else { 4 };
            let is_much = weight * margin >= weight_after && weight * 50 >= weight_before;
            // Nor are a few copies on either side of it a loop with one slow turn.
            let is_plain = is_short && found.pattern.favour == 1;
            let only_surrounds = is_plain && weight * 4 < found.weight_between;
            is_hinted || (is_much && !only_surrounds)
        }
        // While none of its rows has to leave, a longer look costs nothing.
        Demand::Until(time) | Demand::Report(time) => {
            let is_heavy = weight >= MIN_EARLY_WEIGHT_NS || found.turns >= 1000;
            let is_main = is_heavy && weight >= weight_after && !found.is_compiling;
            found.began < time && (is_hinted || is_main)
        }
        Demand::WhatHasLasted => {
            let lasted_ns = found.pattern.typical_ns.saturating_mul(found.turns as u64);
            let is_main = weight >= weight_after && !found.is_compiling;
            is_main && lasted_ns >= LASTING_NS && found.turns >= LASTING_TURNS
        }
        Demand::WhatIsSure => false,
    }
}

/// Leaves the pieces that are decided, and gives the time at which they end.
pub(super) fn cut_off(
    pieces: &mut Vec<Piece>,
    ops: &[Op],
    demand: Demand,
    ended: Option<u64>,
) -> u64 {
    let last = pieces.len() - 1;
    let demanded = match demand {
        Demand::All => {
            let host_ends = ops[pieces[last].ops.clone()].iter().map(|op| op.host_end);
            return host_ends.chain(ended).fold(pieces[last].start, u64::max);
        }
        Demand::Until(time) => time,
        Demand::WhatIsSure | Demand::WhatHasLasted | Demand::Report(_) => 0,
    };
    // The last turn may have more ops to come, and what follows it may be the start of the next.
    let sure = pieces
        .iter()
        .rposition(|piece| piece.turn_of().is_some())
        .unwrap_or(0);
    let kept = sure.max(pieces.partition_point(|piece| piece.start < demanded));
    if kept <= last {
        let end = pieces[kept].start;
        pieces.truncate(kept);
        return end;
    }
    let open = &mut pieces[last];
    debug_assert!(open.content == Content::Between);
    open.ops.end = open
        .ops
        .start
        .max(ops.partition_point(|op| op.time < demanded));
    demanded
}
