//! Statistics of many durations, in bounded memory.

use hdrhistogram::Histogram;

/// Up to this many values are kept as they are: a histogram would be larger.
const EXACT_VALUES: usize = 256;

/// The histogram grows to fit any duration up to this one, which is 146 years.
const LONGEST_IN_HISTOGRAM_NS: u64 = u64::MAX / 4;

/// Statistics of durations. Count, total, extremes and spread are exact, and quantiles are within 1%.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    count: u64,
    total: u64,
    min: u64,
    max: u64,
    first: u64,
    /// The sum of squared distances from `first`. Squares of the values themselves would be so much larger than the
    /// variance that rounding would lose it.
    squares: f64,
    /// Every value, until there are too many and `histogram` takes over.
    exact: Vec<u64>,
    histogram: Option<Box<Histogram<u64>>>,
}

impl Durations {
    /// Counts one duration.
    // In the sandbox each call checks its stack and its deadline, which costs as much as this does.
    #[inline(always)]
    pub fn add(&mut self, ns: u64) {
        match &mut self.histogram {
            Some(histogram) => record(histogram, ns),
            None => self.keep_exact(ns),
        }
        self.count += 1;
        self.total = self.total.saturating_add(ns);
        self.min = self.min.min(ns);
        self.max = self.max.max(ns);
        let offset = ns.wrapping_sub(self.first) as i64 as f64;
        self.squares += offset * offset;
    }

    #[cold]
    fn keep_exact(&mut self, ns: u64) {
        if self.exact.is_empty() {
            self.first = ns;
            self.min = ns;
        }
        self.exact.push(ns);
        if self.exact.len() > EXACT_VALUES {
            let mut histogram = Histogram::new(2).expect("two digits are in range");
            for ns in std::mem::take(&mut self.exact) {
                record(&mut histogram, ns);
            }
            self.histogram = Some(Box::new(histogram));
        }
    }

    /// How many durations were added.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their sum, in nanoseconds like all that follows.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// The shortest, unless there is none.
    pub fn min(&self) -> Option<u64> {
        (self.count > 0).then_some(self.min)
    }

    /// The longest, unless there is none.
    pub fn max(&self) -> Option<u64> {
        (self.count > 0).then_some(self.max)
    }

    /// The mean, unless there is none.
    pub fn mean(&self) -> Option<f64> {
        if self.count == 0 {
            return None;
        }
        Some(self.total as f64 / self.count as f64)
    }

    /// The sample standard deviation, which is 0 for a single value.
    pub fn stddev(&self) -> Option<f64> {
        let count = self.count as f64;
        let mean_offset = self.mean()? - self.first as f64;
        let squares_about_mean = self.squares - count * mean_offset * mean_offset;
        let variance = squares_about_mean.max(0.0) / (count - 1.0).max(1.0);
        Some(variance.sqrt())
    }

    /// The smallest value that is at least as large as this fraction of all values.
    pub fn quantile(&self, fraction: f64) -> Option<u64> {
        if let Some(histogram) = &self.histogram {
            let bucket_top = histogram.value_at_quantile(fraction);
            let bucket_middle = histogram.median_equivalent(bucket_top);
            return Some(bucket_middle.clamp(self.min, self.max));
        }

        let last = self.exact.len().checked_sub(1)?;
        let rank = (fraction * self.count as f64).ceil() as usize;
        let index = rank.saturating_sub(1).min(last);
        let mut values = self.exact.clone();
        let (_, value, _) = values.select_nth_unstable(index);
        Some(*value)
    }
}

#[inline(always)]
fn record(histogram: &mut Histogram<u64>, ns: u64) {
    histogram
        .record(ns.min(LONGEST_IN_HISTOGRAM_NS))
        .expect("the value is in range");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Durations of every order of magnitude, up to 18 minutes.
    fn any_duration() -> impl Strategy<Value = u64> {
        (0..1u64 << 40, 0..40u32).prop_map(|(value, shift)| value >> shift)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_sorted_list(mut values in prop::collection::vec(any_duration(), 1..1500)) {
            let mut durations = Durations::default();
            for &ns in &values {
                durations.add(ns);
            }
            values.sort_unstable();
            prop_assert_eq!(durations.min(), values.first().copied());
            prop_assert_eq!(durations.max(), values.last().copied());
            prop_assert_eq!(durations.total(), values.iter().sum::<u64>());

            let count = values.len() as f64;
            for fraction in [0.5, 0.95, 0.99] {
                let exact = values[(fraction * count).ceil() as usize - 1];
                prop_assert!(durations.quantile(fraction).unwrap().abs_diff(exact) <= exact / 100);
            }

            let mean = durations.total() as f64 / count;
            let squares: f64 = values.iter().map(|&ns| (ns as f64 - mean).powi(2)).sum();
            let exact = (squares / (count - 1.0).max(1.0)).sqrt();
            prop_assert!((durations.stddev().unwrap() - exact).abs() <= exact * 1e-6);
        }
    }

    #[test]
    fn nothing_has_no_statistics() {
        let none = Durations::default();
        assert_eq!(
            (none.mean(), none.stddev(), none.min(), none.quantile(0.5)),
            (None, None, None, None)
        );
    }
}
