//! Statistics of many durations, in bounded memory.

use hdrhistogram::Histogram;

/// Up to this many values are kept as they are: a histogram would be larger.
const EXACT_VALUES: usize = 256;

/// Count, total, extremes and spread, all exact, and quantiles within 1%.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    count: u64,
    total: u64,
    min: u64,
    max: u64,
    /// Squares are summed about the first value, so that they don't cancel.
    first: u64,
    squares: f64,
    few: Vec<u64>,
    many: Option<Box<Histogram<u64>>>,
}

impl Durations {
    #[inline]
    pub fn add(&mut self, ns: u64) {
        match &mut self.many {
            Some(histogram) => record(histogram, ns),
            None => self.keep(ns),
        }
        self.count += 1;
        self.total = self.total.saturating_add(ns);
        self.min = self.min.min(ns);
        self.max = self.max.max(ns);
        let offset = ns.wrapping_sub(self.first) as i64 as f64;
        self.squares += offset * offset;
    }

    #[cold]
    fn keep(&mut self, ns: u64) {
        if self.few.is_empty() {
            (self.min, self.first) = (ns, ns);
        }
        self.few.push(ns);
        if self.few.len() > EXACT_VALUES {
            let mut histogram = Histogram::new(2).expect("two digits are in range");
            std::mem::take(&mut self.few)
                .into_iter()
                .for_each(|ns| record(&mut histogram, ns));
            self.many = Some(Box::new(histogram));
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn min(&self) -> Option<u64> {
        (self.count > 0).then_some(self.min)
    }

    pub fn max(&self) -> Option<u64> {
        (self.count > 0).then_some(self.max)
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.total as f64 / self.count as f64)
    }

    /// The sample standard deviation; 0 for a single value.
    pub fn stddev(&self) -> Option<f64> {
        let (count, offset) = (self.count as f64, self.mean()? - self.first as f64);
        Some(((self.squares - count * offset * offset).max(0.0) / (count - 1.0).max(1.0)).sqrt())
    }

    /// The smallest value that is at least as large as this fraction of all values.
    pub fn quantile(&self, fraction: f64) -> Option<u64> {
        if let Some(histogram) = &self.many {
            return Some(
                histogram
                    .median_equivalent(histogram.value_at_quantile(fraction))
                    .clamp(self.min, self.max),
            );
        }
        let rank = ((fraction * self.count as f64).ceil() as usize).saturating_sub(1);
        let rank = rank.min(self.few.len().checked_sub(1)?);
        Some(*self.few.clone().select_nth_unstable(rank).1)
    }
}

#[inline]
fn record(histogram: &mut Histogram<u64>, ns: u64) {
    // The histogram grows to fit anything up to this bound, which is 146 years.
    histogram
        .record(ns.min(u64::MAX / 4))
        .expect("the value is in range");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_sorted_list(draws in prop::collection::vec((0..1u64 << 40, 0..40u32), 1..1500)) {
            let mut values: Vec<u64> = draws.into_iter().map(|(value, shift)| value >> shift).collect();
            let mut durations = Durations::default();
            values.iter().for_each(|&ns| durations.add(ns));
            values.sort_unstable();
            prop_assert_eq!((durations.min(), durations.max()), (values.first().copied(), values.last().copied()));
            prop_assert_eq!(durations.total(), values.iter().sum::<u64>());
            let count = values.len() as f64;
            for fraction in [0.5, 0.95, 0.99] {
                let exact = values[(fraction * count).ceil() as usize - 1];
                prop_assert!(durations.quantile(fraction).unwrap().abs_diff(exact) <= exact / 100);
            }
            let mean = durations.total() as f64 / count;
            let exact = (values.iter().map(|&ns| (ns as f64 - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0)).sqrt();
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
