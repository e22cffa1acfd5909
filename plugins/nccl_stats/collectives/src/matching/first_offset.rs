//! Finds how far apart two clocks are, before it is known which runs belong together.
//!
//! Two ranks' lists of runs may begin at different collectives, as when their windows opened at different
//! times. With the right shift between the lists, the differences between their ends hardly vary. With any
//! other they vary as much as the job's steps do.

use std::collections::BTreeMap;

use super::PATIENCE_NS;
use crate::call::Signature;
use crate::clocks::Estimate;

/// Each shift is judged by no more than this many pairs of runs.
const MAX_PAIRS: usize = 32;

/// With fewer pairs than this, a narrow spread may be luck.
const CONVINCING_PAIRS: usize = 8;

/// A shift displaces the expected one only if its spread is this many times narrower.
const CONVINCING_RATIO: i64 = 4;

/// An offset rests on a third of the pairs of one sort, and on no fewer than this many where there are that many.
const FEWEST_CLOSE_PAIRS: usize = 4;

/// Ends that vary by less than this are as good as equal.
const NOISE_NS: i64 = 5_000;

/// A run that ends at the same moment on all its ranks.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub signature: Signature,
    pub end: i64,
}

/// What is known of two lists beforehand.
#[derive(Clone, Copy)]
pub(super) struct Prior {
    /// Whether they probably begin with the same collective. If not, the clocks are probably close.
    pub begin_together: bool,
    pub is_certain: bool,
}

/// Two lists, paired from their starts.
#[derive(Clone, Copy)]
struct Fit<'a> {
    anchors: &'a [Sample],
    others: &'a [Sample],
    /// The median of the first differences, and how widely their middle half spread.
    median: i64,
    spread: i64,
    pairs: usize,
}

/// How far the clock of `others` is ahead of that of `anchors`.
pub(super) fn estimate(anchors: &[Sample], others: &[Sample], prior: Prior) -> Option<Estimate> {
    let unshifted = Fit::of(anchors, others).filter(|_| prior.begin_together);
    if let Some(unshifted) = unshifted
        && (prior.is_certain || unshifted.spread <= NOISE_NS)
    {
        return unshifted.estimate();
    }

    let fewest_pairs = anchors.len().min(others.len()).div_ceil(2).min(MAX_PAIRS);
    let mut fits = Vec::new();
    for skipped in 0..anchors.len() {
        fits.extend(Fit::of(&anchors[skipped..], others));
    }
    for skipped in 1..others.len() {
        fits.extend(Fit::of(anchors, &others[skipped..]));
    }
    fits.retain(|fit| fit.pairs >= fewest_pairs && fit.median.abs() <= PATIENCE_NS);

    let nearest = fits.iter().min_by_key(|fit| fit.median.abs());
    let expected = unshifted.or(nearest.copied())?;
    let is_convincing = |fit: &&Fit| {
        let is_narrow = (fit.spread + NOISE_NS) * CONVINCING_RATIO < expected.spread;
        fit.pairs >= CONVINCING_PAIRS && is_narrow
    };
    let convincing = fits.iter().filter(is_convincing);
    let best = convincing.min_by_key(|fit| (fit.spread, fit.median.abs()));
    best.unwrap_or(&expected).estimate()
}

impl<'a> Fit<'a> {
    /// Returns `None` if the lists are empty, or pair different calls.
    fn of(anchors: &'a [Sample], others: &'a [Sample]) -> Option<Fit<'a>> {
        let mut differences = Vec::new();
        for (anchor, other) in anchors.iter().zip(others).take(MAX_PAIRS) {
            if anchor.signature != other.signature {
                return None;
            }
            differences.push(other.end - anchor.end);
        }
        differences.sort_unstable();
        let pairs = differences.len();
        Some(Fit {
            anchors,
            others,
            median: *differences.get(pairs / 2)?,
            spread: differences[pairs * 3 / 4] - differences[pairs / 4],
            pairs,
        })
    }

    /// Where communicators are unnamed, only some pairs are of one collective, and the rest only ran at about
    /// the same time. So this takes the sort of call whose differences lie closest together.
    fn estimate(&self) -> Option<Estimate> {
        let mut by_signature: BTreeMap<Signature, Vec<i64>> = BTreeMap::new();
        for (anchor, other) in self.anchors.iter().zip(self.others) {
            if anchor.signature != other.signature {
                break;
            }
            let differences = by_signature.entry(anchor.signature).or_default();
            differences.push(other.end - anchor.end);
        }

        let most_pairs = by_signature.values().map(Vec::len).max()?;
        let width_at_least = most_pairs.min(FEWEST_CLOSE_PAIRS);
        let mut estimates = Vec::new();
        for differences in by_signature.values_mut() {
            differences.sort_unstable();
            let width = differences.len().div_ceil(3).max(width_at_least);
            for close in differences.windows(width) {
                estimates.push(Estimate {
                    offset: close[width / 2],
                    error: close[width - 1] - close[0],
                    time: self.anchors[0].end,
                });
            }
        }
        let closeness = |estimate: &Estimate| (estimate.error, estimate.offset.abs());
        estimates.into_iter().min_by_key(closeness)
    }
}
