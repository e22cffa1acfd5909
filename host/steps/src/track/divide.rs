//! Divides ops into the turns of loops and what lies between them, and says when each piece starts.

use std::ops::Range;

use super::loops::Loops;
use crate::op::{Op, Traits};
use crate::pattern::{Pattern, Turn};
use crate::read::Titles;
use crate::search::{self, Ends, MANY_LOADS};

/// What lies outside the main loop is searched for a loop of its own if it has this part of the main
/// loop's weight, or else is this heavy or this long.
const LESSER_LOOP_SHARE: u64 = 5;
const HEAVY_NS: u64 = 2_000_000_000;
const MANY_OPS: usize = 1 << 15;
/// A loop that is lighter than this is not worth telling of.
const LIGHT_NS: u64 = 10_000_000;
const MIN_LESSER_TURNS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Turn {
        /// Its loop's place among those known.
        of: usize,
        /// How many of its last ops are only attached to it, being too brief for an interlude.
        attached: usize,
    },
    Between,
    Compiling,
}

#[derive(Clone)]
pub(super) struct Piece {
    pub ops: Range<usize>,
    pub content: Content,
    pub start: u64,
}

impl Piece {
    pub fn turn_of(&self) -> Option<usize> {
        match self.content {
            Content::Turn { of, .. } => Some(of),
            Content::Between | Content::Compiling => None,
        }
    }
}

pub(super) struct Divider<'a> {
    pub ops: &'a [Op],
    pub loops: &'a mut Loops,
    pub titles: &'a Titles,
    /// Whether what follows the last turn may be searched. More of it is still to come otherwise.
    pub searches_the_end: bool,
    pub has_end: bool,
    /// The number of the loop whose turn came just before these ops.
    pub running: Option<u32>,
}

impl Divider<'_> {
    /// The pieces cover all ops. The first starts at `start`, and the last is never a turn.
    pub fn divide(mut self, start: u64) -> Vec<Piece> {
        let all = 0..self.ops.len();
        let mut pieces = Vec::new();
        self.divide_part(all.clone(), &mut Vec::new(), &mut pieces);
        if pieces
            .last()
            .is_none_or(|last| last.content != Content::Between)
        {
            pieces.push(between(all.end..all.end));
        }
        // The process began before its first op, or a pause has been decided only in part.
        if self.running.is_none() && pieces[0].content != Content::Between {
            pieces.insert(0, between(0..0));
        }

        pieces[0].start = start;
        for place in 1..pieces.len() {
            let previous = &pieces[place - 1];
            pieces[place].start = self.start_of(&pieces[place], previous).max(previous.start);
        }
        pieces
    }

    /// `around` has the loops between whose turns `part` lies.
    fn divide_part(
        &mut self,
        part: Range<usize>,
        around: &mut Vec<usize>,
        pieces: &mut Vec<Piece>,
    ) {
        if part.is_empty() {
            return;
        }
        let is_open = part.end == self.ops.len() && !self.searches_the_end;
        let mut chosen = self.known_loop_in(part.clone(), around);
        if chosen.is_none() && !is_open {
            chosen = self.new_loop_in(part.clone());
        }
        let Some((place, turns)) = chosen else {
            pieces.push(between(part));
            return;
        };

        let known = &mut self.loops.known[place];
        let is_new = known.turns + known.turns_in_view == 0;
        known.turns_in_view += turns.len() as u64;
        around.push(place);
        let mut previous: Option<Range<usize>> = None;
        for (index, turn) in turns.into_iter().enumerate() {
            let turn = part.start + turn.ops.start..part.start + turn.ops.end;
            let gap = previous
                .as_ref()
                .map_or(part.start, |previous| previous.end)..turn.start;
            let is_attached = previous.is_some_and(|previous| {
                // The first turn has more to do, such as making the optimizer's state.
                let ends_the_first = is_new && index == 1 && gap.len() <= previous.len();
                !gap.is_empty() && (ends_the_first || self.is_brief(previous, gap.clone(), place))
            });
            match pieces.last_mut() {
                Some(last) if is_attached => {
                    last.ops.end = gap.end;
                    last.content = Content::Turn {
                        of: place,
                        attached: gap.len(),
                    };
                }
                _ => self.divide_part(gap, around, pieces),
            }
            let content = Content::Turn {
                of: place,
                attached: 0,
            };
            pieces.push(Piece {
                ops: turn.clone(),
                content,
                start: 0,
            });
            previous = Some(turn);
        }
        let rest = previous.map_or(part.start, |last| last.end)..part.end;
        self.divide_part(rest, around, pieces);
        around.pop();
    }

    fn known_loop_in(&self, part: Range<usize>, around: &[usize]) -> Option<(usize, Vec<Turn>)> {
        for (place, known) in self.loops.known.iter().enumerate() {
            if around.contains(&place) {
                continue;
            }
            let turns = self.turns_of(&known.pattern, part.clone());
            let goes_on = part.start == 0 && self.running == Some(known.number);
            let needed = if place == 0 || goes_on { 1 } else { 2 };
            if turns.len() >= needed {
                return Some((place, turns));
            }
        }
        None
    }

    fn new_loop_in(&mut self, part: Range<usize>) -> Option<(usize, Vec<Turn>)> {
        let ops = &self.ops[part.clone()];
        let needed = match ops.len() {
            ..MIN_LESSER_TURNS => return None,
            MANY_OPS.. => 0,
            _ => (self.loops.main()?.weight() / LESSER_LOOP_SHARE).clamp(LIGHT_NS, HEAVY_NS),
        };
        let most_weight = ops
            .iter()
            .map(|op| op.weight(u64::MAX))
            .fold(0, u64::saturating_add);
        let loads = ops.iter().filter(|op| op.is(Traits::LOAD)).count();
        let may_be_tuning = self.loops.main()?.turns == 0 && part.start == 0 && loads >= MANY_LOADS;
        if most_weight < needed || may_be_tuning {
            return None;
        }
        let ends = Ends {
            has_start: true,
            has_end: self.has_end || part.end < self.ops.len(),
        };
        let found = search::main_loop(ops, ends, self.titles)?;
        let fills_the_part = found.weight * 3 >= found.weight_before + found.weight_after;
        if found.turns < MIN_LESSER_TURNS || found.weight < needed || !fills_the_part {
            return None;
        }
        let turns = self.turns_of(&found.pattern, part);
        Some((self.loops.add(found), turns))
    }

    fn turns_of(&self, pattern: &Pattern, part: Range<usize>) -> Vec<Turn> {
        let may_go_on = !self.has_end && part.end == self.ops.len();
        let mut turns = pattern.turns(&self.ops[part]);
        let last = turns.pop();
        // Start-up and evaluation may have a turn's anchor, and little else of it. But a range that
        // is a step stands for one however little it holds.
        turns.retain(|turn| turn.is_whole || pattern.is_hinted);
        // A window or a crash may have cut the last one short.
        turns.extend(last.filter(|last| last.is_whole || may_go_on));
        turns
    }

    /// Whether the ops between two turns take less than half a turn, as logging a value does.
    fn is_brief(&self, previous: Range<usize>, gap: Range<usize>, place: usize) -> bool {
        let pattern = &self.loops.known[place].pattern;
        let finished =
            |part: Range<usize>| self.ops[part].iter().map(Op::finished).max().unwrap_or(0);
        let next_start = self.ops[gap.end].time.saturating_sub(pattern.pause_ns);
        let elapsed = finished(gap)
            .max(next_start)
            .saturating_sub(finished(previous));
        elapsed < pattern.typical_ns / 2
    }

    /// The host's pause between two turns goes to the later one, for which it loads and prepares.
    /// Then the last turn is as long as the others. But a range that is a step has its own start.
    fn start_of(&self, piece: &Piece, previous: &Piece) -> u64 {
        let pattern_of = |piece: &Piece| Some(&self.loops.known[piece.turn_of()?].pattern);
        let first_op = self.ops.get(piece.ops.start).map_or(u64::MAX, |op| op.time);
        let host_ends = self.ops[previous.ops.clone()].iter().map(|op| op.host_end);
        let host_is_free = host_ends.max().unwrap_or(0);

        let start = match (pattern_of(previous), pattern_of(piece)) {
            (_, Some(pattern)) if pattern.starts_with_range => first_op,
            (None, Some(pattern)) => host_is_free.max(first_op.saturating_sub(pattern.pause_ns)),
            (Some(ended), None) if ended.starts_with_range => {
                host_is_free.saturating_add(ended.pause_ns)
            }
            _ => host_is_free,
        };
        start.min(first_op)
    }
}

fn between(ops: Range<usize>) -> Piece {
    Piece {
        ops,
        content: Content::Between,
        start: 0,
    }
}
