//! Finds where in a loop's cycle of ops a turn begins.
//!
//! Any cut gives the same step time, but only the right one keeps a step's forward pass, backward pass
//! and update together. The loop's two ends show it: the ops that follow the cut occur before the
//! first anchor, and not after the last.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Ends;
use super::candidates::Candidate;
use crate::op::{Op, Traits};
use crate::pattern::{DEPTHS, Edge, Marker};

const SAMPLE_LAPS: usize = 5;
/// One piece of evidence from the loop's ends outweighs whatever the ops beside a cut suggest.
const VOTE: f64 = 4.0;

pub(super) struct Edges {
    pub opening: Edge,
    pub closing: Edge,
    /// Whether a turn's first op is its anchor.
    pub opens_with_anchor: bool,
}

/// A marker that comes once in a lap.
#[derive(Clone, Copy)]
struct Landmark {
    marker: Marker,
    /// Its place in the model lap, where the anchor has 0.
    place: usize,
}

pub(super) fn find(
    ops: &[Op],
    anchor: &Candidate,
    ends: Ends,
    counts: impl Fn(&Op) -> bool,
) -> Edges {
    let samples = sample_laps(anchor);
    let model = samples[samples.len() / 2].clone();
    let length = model.len();
    let landmarks = landmarks(ops, &samples, model.clone(), counts);

    // A cut at `place` puts the op there, and the rest of the lap, into the next turn.
    let votes = votes(ops, anchor, &landmarks, length, ends);
    let mut cut = length;
    let mut best_score = f64::MIN;
    let mut votes_after = 0.0;
    let lap_ns = (ops[model.end].time - ops[model.start].time).max(1);
    for place in (1..=length).rev() {
        votes_after += votes[place];
        let at = model.start + place;
        let score = votes_after + naturalness(&ops[at - 1], &ops[at], lap_ns);
        if score > best_score {
            (cut, best_score) = (place, score);
        }
    }

    // A context that reaches over the cut is not there in the first turn, nor after an interlude.
    let opening = landmarks
        .iter()
        .find(|mark| mark.place >= cut + mark.marker.depth());
    let opening = opening.copied().unwrap_or(Landmark {
        marker: anchor.marker,
        place: length,
    });
    let closing = landmarks.iter().filter(|mark| mark.place < cut);
    let closing = closing.max_by_key(|mark| (mark.place, std::cmp::Reverse(mark.marker.depth())));
    let closing = closing.copied().unwrap_or(Landmark {
        marker: anchor.marker,
        place: 0,
    });
    Edges {
        opening: Edge {
            marker: opening.marker,
            beyond_marker: opening.place - cut,
            beyond_anchor: length - cut,
        },
        closing: Edge {
            marker: closing.marker,
            beyond_marker: cut - 1 - closing.place,
            beyond_anchor: cut - 1,
        },
        opens_with_anchor: cut == length,
    }
}

/// A few laps of the median length, from all over the loop.
fn sample_laps(anchor: &Candidate) -> Vec<Range<usize>> {
    let usual: Vec<Range<usize>> = anchor
        .laps()
        .filter(|lap| lap.len() == anchor.length)
        .collect();
    let count = usual.len().min(SAMPLE_LAPS);
    (0..count)
        .map(|index| usual[(2 * index + 1) * usual.len() / (2 * count)].clone())
        .collect()
}

/// The landmarks of the model lap, in order.
fn landmarks(
    ops: &[Op],
    samples: &[Range<usize>],
    model: Range<usize>,
    counts: impl Fn(&Op) -> bool,
) -> Vec<Landmark> {
    let occurrences = |lap: Range<usize>| {
        let mut occurrences: FxHashMap<Marker, usize> = FxHashMap::default();
        for op in ops[lap].iter().filter(|op| counts(op)) {
            for depth in DEPTHS {
                *occurrences.entry(Marker::of(op, depth)).or_default() += 1;
            }
        }
        occurrences
    };
    let mut landmarks = Vec::new();
    for (place, op) in ops[model].iter().enumerate().filter(|(_, op)| counts(op)) {
        landmarks.extend(DEPTHS.map(|depth| Landmark {
            marker: Marker::of(op, depth),
            place,
        }));
    }
    for lap in samples {
        let occurrences = occurrences(lap.clone());
        landmarks.retain(|mark| occurrences.get(&mark.marker) == Some(&1));
    }
    landmarks
}

/// For each place in a lap, the evidence that it comes after the cut.
fn votes(
    ops: &[Op],
    anchor: &Candidate,
    landmarks: &[Landmark],
    length: usize,
    ends: Ends,
) -> Vec<f64> {
    let wanted: FxHashSet<Marker> = landmarks.iter().map(|mark| mark.marker).collect();
    let landmarks_in = |part: &[Op]| -> FxHashSet<Marker> {
        let markers = part
            .iter()
            .flat_map(|op| DEPTHS.map(|depth| Marker::of(op, depth)));
        markers.filter(|marker| wanted.contains(marker)).collect()
    };
    let (head, tail) = (&ops[..anchor.span().start], &ops[anchor.span().end..]);

    // What is missing from the first turn may only have been done another way, and what follows the
    // last may be an evaluation. So those two signs count for less than their opposites.
    let mut votes = vec![0.0; length + 1];
    if ends.has_start || head.len() > length {
        let seen = landmarks_in(head);
        for mark in landmarks
            .iter()
            .filter(|mark| mark.place > mark.marker.depth())
        {
            let vote = if seen.contains(&mark.marker) {
                2.0
            } else {
                -1.0
            };
            votes[mark.place - mark.marker.depth()] += VOTE * vote;
        }
    }
    if ends.has_end || tail.len() > 2 * length {
        let seen = landmarks_in(tail);
        for mark in landmarks {
            let vote = if seen.contains(&mark.marker) {
                -1.0
            } else {
                2.0
            };
            votes[mark.place] += VOTE * vote;
        }
    }
    votes
}

/// How much the place between two ops looks like the start of a turn.
fn naturalness(before: &Op, after: &Op, lap_ns: u64) -> f64 {
    if after.is(Traits::STEP) {
        return 8.0 * VOTE;
    }
    let goes_on = after.is(Traits::WAIT | Traits::DOWNLOAD | Traits::OPTIMIZER | Traits::BACKWARD);
    let signs = [
        (
            before.is(Traits::OPTIMIZER) && before.kernels > 0 && !goes_on,
            1.5,
        ),
        (before.is(Traits::WAIT) && !goes_on, 1.0),
        (after.is(Traits::RANGE) && after.depth == 0 && !goes_on, 0.5),
        (after.is(Traits::UPLOAD), 0.5),
        (before.is(Traits::RANGE), -1.0),
    ];
    let pause_share = after.time.saturating_sub(before.host_end) as f64 / lap_ns as f64;
    let from_signs: f64 = signs
        .iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, score)| score)
        .sum();
    from_signs + pause_share
}
