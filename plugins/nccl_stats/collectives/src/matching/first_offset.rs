//! Finds how far apart two clocks are, before it is known which runs belong together.
//!
//! Two ranks' lists of runs may begin at different collectives, as when their windows opened at different
//! times. With the right shift between the lists, the differences between their ends hardly vary. With any
//! other they vary as much as the job's steps do.

use super::PATIENCE_NS;
use crate::call::Signature;
use crate::clocks::Estimate;

/// Each shift is judged by no more than this many pairs of runs.
const MAX_PAIRS: usize = 32;

/// With fewer pairs than this, a narrow spread may be luck.
const CONVINCING_PAIRS: usize = 8;

/// A shift displaces the expected one only if its spread is this many times narrower.
const CONVINCING_RATIO: i64 = 4;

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

#[derive(Clone, Copy)]
struct Fit {
    estimate: Estimate,
    /// How widely the middle half of the differences spread.
    spread: i64,
    pairs: usize,
}

/// How far the clock of `others` is ahead of that of `anchors`.
pub(super) fn estimate(anchors: &[Sample], others: &[Sample], prior: Prior) -> Option<Estimate> {
    let unshifted = fit(anchors, others).filter(|_| prior.begin_together);
    if let Some(unshifted) = unshifted
        && (prior.is_certain || unshifted.spread <= NOISE_NS)
    {
        return Some(unshifted.estimate);
    }

    let fewest_pairs = anchors.len().min(others.len()).div_ceil(2).min(MAX_PAIRS);
    let mut fits = Vec::new();
    for skipped in 0..anchors.len() {
        fits.extend(fit(&anchors[skipped..], others));
    }
    for skipped in 1..others.len() {
        fits.extend(fit(anchors, &others[skipped..]));
    }
    fits.retain(|fit| fit.pairs >= fewest_pairs && fit.estimate.offset.abs() <= PATIENCE_NS);

    let nearest = fits.iter().min_by_key(|fit| fit.estimate.offset.abs());
    let expected = unshifted.or(nearest.copied())?;
    let is_convincing = |fit: &&Fit| {
        let is_narrow = (fit.spread + NOISE_NS) * CONVINCING_RATIO < expected.spread;
        fit.pairs >= CONVINCING_PAIRS && is_narrow
    };
    let convincing = fits.iter().filter(is_convincing);
    let best = convincing.min_by_key(|fit| (fit.spread, fit.estimate.offset.abs()));
    Some(best.unwrap_or(&expected).estimate)
}

/// Pairs two lists from their starts, unless that pairs different calls.
fn fit(anchors: &[Sample], others: &[Sample]) -> Option<Fit> {
    let mut differences = Vec::new();
    for (anchor, other) in anchors.iter().zip(others).take(MAX_PAIRS) {
        if anchor.signature != other.signature {
            return None;
        }
        differences.push(other.end - anchor.end);
    }
    differences.sort_unstable();
    let pairs = differences.len();

    // Where communicators are unnamed, only some pairs are of one collective. Those lie closest together.
    let width = pairs.div_ceil(3).max(pairs.min(2)).max(1);
    let closeness = |window: &&[i64]| (window[width - 1] - window[0], window[width / 2].abs());
    let closest = differences.windows(width).min_by_key(closeness)?;
    let spread = differences[pairs * 3 / 4] - differences[pairs / 4];
    Some(Fit {
        estimate: Estimate {
            offset: closest[width / 2],
            error: closest[width - 1] - closest[0],
            time: anchors[0].end,
        },
        spread,
        pairs,
    })
}
