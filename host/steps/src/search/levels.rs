//! Groups candidates into the levels of one nest of loops: epochs, steps, layers and so on.

use std::cmp::Reverse;

use super::MANY_LOADS;
use super::candidates::Candidate;
use super::sequence::Sequence;
use crate::op::Traits;

/// Fewer turns than this make no loop, unless a name or several kernels say so.
const MIN_TURNS: usize = 3;
const SURE_MARKERS: usize = 3;
/// A loop that a name vouches for wins over one that is up to this many times heavier.
const HINT_FACTOR: u64 = 4;
/// So does one whose turns do many different things.
const RICH_FACTOR: u64 = 16;
/// A loop with fewer turns than this may be a warm-up, and counts for less.
const ENOUGH_TURNS: u64 = 12;
/// A loop that keeps loading code may be an autotuner's. It loses to one that is up to this many times lighter.
const TUNING_DIVISOR: u64 = 32;
/// How many of the heaviest candidates are tried before the search gives up.
const MAX_TRIES: usize = 24;

/// The `standing` of a kernel.
const A_KERNEL: usize = 6;

/// The candidates that come about equally often, and so mark the same loop.
pub(super) struct Level<'a> {
    /// The best of them for counting turns.
    pub anchor: &'a Candidate,
    /// Those that come exactly as often as the anchor.
    pub members: Vec<&'a Candidate>,
    /// Those too that come once more or less, as they do where the ops end within a turn.
    pub kin: Vec<&'a Candidate>,
}

impl<'a> Level<'a> {
    /// `cluster` is sorted by count. Some of its markers also come in start-up, and some miss turns.
    fn new(cluster: &[&'a Candidate]) -> Level<'a> {
        let most_even = cluster
            .iter()
            .map(|member| member.even_laps)
            .max()
            .unwrap_or(0);
        let is_even = |member: &&Candidate| member.even_laps + 1 + most_even / 32 >= most_even;
        let merit = |group: &&[&Candidate]| {
            let is_hinted = group.iter().any(|member| member.is_hinted());
            let even_laps = group
                .iter()
                .map(|member| member.even_laps)
                .max()
                .unwrap_or(0);
            let evenness = (2 * even_laps).saturating_sub(group[0].count());
            (
                is_hinted,
                group.iter().any(is_even),
                support(group),
                evenness,
            )
        };
        let groups = cluster.chunk_by(|one, next| one.count() == next.count());
        let members = groups.max_by_key(merit).expect("no cluster is empty");

        let fitness = |member: &&&Candidate| {
            let earliest_first = Reverse(member.places[0]);
            (standing(member), member.even_laps, earliest_first)
        };
        let anchor = members
            .iter()
            .max_by_key(fitness)
            .expect("no group is empty");
        let is_kin = |other: &&Candidate| other.count().abs_diff(anchor.count()) <= 1;
        Level {
            anchor,
            members: members.to_vec(),
            kin: cluster.iter().copied().filter(is_kin).collect(),
        }
    }

    pub fn count(&self) -> usize {
        self.anchor.count()
    }

    pub fn has(&self, traits: Traits) -> bool {
        self.members.iter().any(|member| member.op.is(traits))
    }

    fn is_a_loop(&self, sequence: &Sequence) -> bool {
        let anchor = self.anchor;
        // Among thousands of contexts, some recur by chance.
        let is_even = anchor.even_laps * 3 >= (anchor.count() - 1) * 2;
        let is_trusted = anchor.marker.depth() == 0 || is_even;
        anchor.is_hinted()
            || self.serves_requests()
            || (is_trusted && anchor.has_alike_laps(sequence))
    }

    /// Requests may differ in all but that each takes an input and gives a result.
    fn serves_requests(&self) -> bool {
        let moves = |direction| {
            let is_such =
                |member: &&Candidate| member.marker.depth() == 0 && member.op.is(direction);
            self.members.iter().any(is_such)
        };
        moves(Traits::UPLOAD) && moves(Traits::DOWNLOAD)
    }

    /// Any kernel that comes often has laps. A loop's are even, or else each has another of its
    /// markers in it.
    fn may_be_chance(&self) -> bool {
        let anchor = self.anchor;
        let laps = anchor.count() - 1;
        let keeps_pace = |other: &&Candidate| {
            let with_one = anchor.laps().filter(|lap| other.count_in(lap.clone()) == 1);
            other.marker != anchor.marker && with_one.count() * 10 >= laps * 9
        };
        anchor.even_laps * 3 < laps && !anchor.is_range() && !self.kin.iter().any(keeps_pace)
    }

    pub fn can_be_the_step(&self) -> bool {
        let is_sure = support(&self.members) >= SURE_MARKERS * A_KERNEL;
        self.count() >= MIN_TURNS || self.anchor.is_hinted() || is_sure
    }
}

/// The evidence for a loop with these markers. Copies and waits are left out since start-up has them
/// too, and contexts since they miss the first turn where they reach into the one before.
pub(super) fn support(members: &[&Candidate]) -> usize {
    let trusted = members.iter().map(|member| standing(member));
    trusted.filter(|&standing| standing >= A_KERNEL).sum()
}

/// How far a candidate can be trusted to come once in a turn.
fn standing(candidate: &Candidate) -> usize {
    let op = &candidate.op;
    if candidate.marker.depth() > 0 {
        1
    } else if candidate.is_step_range() {
        12
    } else if candidate.is_hinted() {
        11
    } else if op.is(Traits::RANGE) && op.depth == 0 {
        10
    } else if op.is(Traits::GRAPH) {
        9
    } else if op.kernels > 0 {
        A_KERNEL
    } else {
        3
    }
}

/// The levels of the heaviest nest of loops, outermost first.
pub(super) fn of_heaviest_nest<'a>(
    candidates: &'a [Candidate],
    sequence: &Sequence,
) -> Vec<Level<'a>> {
    let Some(heaviest) = heaviest(candidates, sequence) else {
        return Vec::new();
    };
    let is_in_nest = |candidate: &&Candidate| {
        // Laps leave out one turn, which is much of a loop that has few.
        let weight = candidate.weight + candidate.weight / (candidate.count() as u64 - 1);
        let is_named = candidate.is_hinted() || candidate.op.is(Traits::OPTIMIZER);
        let needed = heaviest.weight / if is_named { 10 } else { 3 };
        weight >= needed && candidate.overlaps(heaviest)
    };
    let mut nest: Vec<&Candidate> = candidates.iter().filter(is_in_nest).collect();
    nest.sort_by_key(|candidate| candidate.count());

    let mut levels = Vec::new();
    let mut rest = nest.as_slice();
    while let Some(fewest) = rest.first() {
        let size = cluster_size(rest, fewest.count());
        let level = Level::new(&rest[..size]);
        if level.is_a_loop(sequence) {
            levels.push(level);
        }
        rest = &rest[size..];
    }
    // Around a sure loop, uneven laps are no surprise: requests have any number of tokens.
    let innermost_sure = levels.iter().rposition(|level| !level.may_be_chance());
    levels.truncate(innermost_sure.map_or(0, |place| place + 1));
    levels
}

/// A cluster goes on while each count is near the one before, but never up to twice the first.
fn cluster_size(sorted: &[&Candidate], fewest: usize) -> usize {
    let is_near = |pair: &&[&Candidate]| {
        let (count, next) = (pair[0].count(), pair[1].count());
        next <= count + 1 + count / 8 && next < 2 * fewest
    };
    1 + sorted.windows(2).take_while(is_near).count()
}

/// How many times its weight a loop counts for.
pub(super) fn favour(candidate: &Candidate, sequence: &Sequence) -> u64 {
    let mut favour = 1;
    if candidate.is_hinted() {
        favour *= HINT_FACTOR;
    }
    if candidate.is_hinted() || candidate.is_rich(sequence) {
        favour *= RICH_FACTOR;
    }
    favour
}

/// A loop's claim to be the main one.
pub(crate) fn claim(weight: u64, turns: u64, favour: u64) -> u64 {
    weight.saturating_mul(favour * turns.min(ENOUGH_TURNS))
}

fn heaviest<'a>(candidates: &'a [Candidate], sequence: &Sequence) -> Option<&'a Candidate> {
    // Copies alone are the loading of a model, unless the program does nothing else.
    let has_kernels = sequence.totals_from(0).kernels > 0;
    let does_work = |candidate: &Candidate| {
        if has_kernels {
            candidate.typical(|lap| sequence.totals(lap).kernels) > 0
        } else {
            candidate.typical(|lap| sequence.ops[lap].iter().any(|op| op.is(Traits::WORK)))
        }
    };
    let mut ranked: Vec<&Candidate> = candidates
        .iter()
        .filter(|candidate| candidate.count() >= MIN_TURNS || candidate.is_hinted())
        .collect();
    ranked.sort_by_cached_key(|candidate| {
        let claim = claim(
            candidate.weight,
            candidate.count() as u64,
            favour(candidate, sequence),
        );
        let may_be_tuning = !candidate.is_hinted()
            && sequence.totals(candidate.span()).loads as usize >= MANY_LOADS;
        Reverse(if may_be_tuning {
            claim / TUNING_DIVISOR
        } else {
            claim
        })
    });
    // Neighbours that come equally often mostly mark the same loop.
    ranked.dedup_by_key(|candidate| (candidate.count(), candidate.is_hinted()));

    let working = ranked.into_iter().filter(|candidate| does_work(candidate));
    working
        .take(MAX_TRIES)
        .find(|candidate| candidate.is_hinted() || candidate.has_alike_laps(sequence))
}
