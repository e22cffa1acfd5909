//! Judges the step time against its noise.
//!
//! Two figures are compared. The median says what a typical step costs, and no outlier moves it. The
//! mean includes the outliers, and so catches what slows only every tenth step. Each has a 95%
//! interval, from the spread of the steps within each run.
//!
//! That spread has two parts. Jitter averages out, so more steps narrow the interval. Drift does not:
//! a machine that was slower for a part of one run may be so for all of the next.

use serde::Serialize;

use super::change::relative_change;
use super::loops::pair_up;
use super::{MainLoop, Sides, Verdict};
use crate::Worse;

/// A 95% interval reaches this many standard errors to each side.
const STANDARD_ERRORS: f64 = 1.96;

/// The steps of one run share its clocks and its place in memory, so they agree with each other
/// better than two runs do. Each run's interval reaches at least this part of its value.
const LEAST_NOISE: f64 = 0.005;

/// An interval stops short of a time of zero, which has no logarithm.
const MOST_BELOW: f64 = 0.99;

/// Fewer outliers than this may be accidents of the machine.
const RECURRING: u64 = 3;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StepDiff {
    /// The verdict on the mean where that regressed or improved, and otherwise that on the median.
    pub verdict: Verdict,
    pub median: StepChange,
    pub mean: StepChange,
    pub before: MainLoop,
    pub after: MainLoop,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct StepChange {
    pub before_ns: f64,
    pub after_ns: f64,
    /// The change as a fraction of the time before, and the ends of its 95% interval.
    pub change: f64,
    pub low: f64,
    pub high: f64,
    pub verdict: Verdict,
}

/// A time, and how far its 95% interval reaches to each side, as parts of that time.
struct Estimate {
    ns: f64,
    below: f64,
    above: f64,
}

impl Estimate {
    fn new(ns: f64, low_ns: f64, high_ns: f64) -> Estimate {
        Estimate {
            ns,
            below: (1.0 - low_ns / ns).clamp(LEAST_NOISE, MOST_BELOW),
            above: (high_ns / ns - 1.0).max(LEAST_NOISE),
        }
    }

    /// Widens the interval by a drift, which is a part of the time.
    fn with_drift(self, drift: f64) -> Estimate {
        let reach = STANDARD_ERRORS * drift;
        Estimate {
            ns: self.ns,
            below: self.below.hypot(-(-reach).exp_m1()).min(MOST_BELOW),
            above: self.above.hypot(reach.exp_m1()),
        }
    }

    fn of_median(found: &MainLoop) -> Estimate {
        Estimate::new(found.p50_ns, found.p50_low_ns, found.p50_high_ns)
    }

    /// Outliers add their own noise to that of the steady steps. Where they recur, another run
    /// might have had one more or one fewer. Where they don't, it might have had none.
    fn of_mean(found: &MainLoop) -> Estimate {
        let standard_error = found.steady_stddev_ns / (found.steady_steps as f64).sqrt();
        let from_outliers = (found.mean_ns - found.steady_mean_ns).abs();
        let outlier_noise = if found.outliers >= RECURRING {
            from_outliers / (found.outliers as f64).sqrt()
        } else {
            from_outliers
        };
        let reach = STANDARD_ERRORS * standard_error + outlier_noise;
        Estimate::new(found.mean_ns, found.mean_ns - reach, found.mean_ns + reach)
    }
}

impl StepChange {
    /// The two runs' errors are independent, so on a logarithmic scale they add as squares.
    fn new(estimates: Sides<Estimate>, threshold: f64) -> StepChange {
        let Sides { before, after } = estimates;
        let downwards = f64::hypot((-after.below).ln_1p(), before.above.ln_1p());
        let upwards = f64::hypot(after.above.ln_1p(), (-before.below).ln_1p());
        let change = relative_change(before.ns, after.ns);
        let low = (1.0 + change) * (-downwards).exp() - 1.0;
        let high = (1.0 + change) * upwards.exp() - 1.0;

        let mut verdict = Verdict::of_size(change, Worse::Higher, threshold);
        if verdict != Verdict::Unchanged && (low..=high).contains(&0.0) {
            verdict = Verdict::Noisy;
        }
        StepChange {
            before_ns: before.ns,
            after_ns: after.ns,
            change,
            low,
            high,
            verdict,
        }
    }
}

impl StepDiff {
    /// `threshold` is a fraction.
    pub fn new(loops: &Sides<MainLoop>, threshold: f64) -> StepDiff {
        // A run that was slow from start to end shows little drift, so both get that of the one which shows more.
        let drifts = loops.map(|found| found.drift_ns / found.steady_mean_ns);
        let drift = drifts.before.max(drifts.after);
        let medians = loops.map(|found| Estimate::of_median(found).with_drift(drift));
        let means = loops.map(|found| Estimate::of_mean(found).with_drift(drift));
        let mut median = StepChange::new(medians, threshold);
        let mean = StepChange::new(means, threshold);
        // A GPU that no longer rests in stalls runs hotter, and so a little slower between them.
        if mean.verdict == Verdict::Improved && median.verdict == Verdict::Regressed {
            median.verdict = Verdict::Outweighed;
        }
        let verdict = match mean.verdict {
            Verdict::Regressed | Verdict::Improved => mean.verdict,
            _ => median.verdict,
        };
        StepDiff {
            verdict,
            median,
            mean,
            before: loops.before.clone(),
            after: loops.after.clone(),
        }
    }

    /// Compares each process's steps, and gives the comparison with the worst verdict.
    pub(super) fn of_worst_process(
        loops: &Sides<Vec<MainLoop>>,
        threshold: f64,
    ) -> Option<StepDiff> {
        let diffs = pair_up(loops).map(|pair| StepDiff::new(&pair, threshold));
        diffs.min_by(|one, other| {
            let by_change = other.mean.change.total_cmp(&one.mean.change);
            one.verdict.cmp(&other.verdict).then(by_change)
        })
    }

    /// Whether the step got faster by more than the noise, though perhaps by less than the threshold.
    pub fn got_faster(&self) -> bool {
        let one_is_faster = self.median.high < 0.0 || self.mean.high < 0.0;
        let one_is_slower = self.median.low > 0.0 || self.mean.low > 0.0;
        self.mean.verdict == Verdict::Improved || (one_is_faster && !one_is_slower)
    }
}
