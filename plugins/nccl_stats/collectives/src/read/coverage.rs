//! The times at which a GPU was doing anything, from spans that come in any order.

use std::collections::BTreeMap;

/// A longer gap is a pause, and a shorter one is only the time between two launches.
const PAUSE_NS: i64 = 1_000_000;

#[derive(Default)]
pub(super) struct Coverage {
    /// Each span's end by its start. No two touch.
    spans: BTreeMap<i64, i64>,
}

impl Coverage {
    /// Adds a span, and returns the nanoseconds of it that were not covered before.
    pub fn add(&mut self, start: i64, end: i64) -> u64 {
        if end <= start {
            return 0;
        }
        let mut new_ns = end - start;
        let (mut from, mut to) = (start, end);
        while let Some((&other_start, &other_end)) = self.spans.range(..=end).next_back()
            && other_end >= start
        {
            new_ns -= other_end.min(end) - other_start.max(start);
            from = from.min(other_start);
            to = to.max(other_end);
            self.spans.remove(&other_start);
        }
        self.spans.insert(from, to);
        new_ns as u64
    }

    /// When the activity that leads up to `time` began, looking back to `earliest`. Short gaps don't break it.
    pub fn unbroken_since(&self, earliest: i64, time: i64) -> i64 {
        let mut since = time;
        for (&start, &end) in self.spans.range(..time).rev() {
            if since <= earliest || end + PAUSE_NS < since {
                break;
            }
            since = start.max(earliest);
        }
        since
    }

    /// Forgets the spans that ended before `time`, but always keeps the latest `keep`.
    pub fn forget_before(&mut self, time: i64, keep: usize) {
        while self.spans.len() > keep
            && let Some(oldest) = self.spans.first_entry()
            && *oldest.get() < time
        {
            oldest.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_flag_for_each_moment(spans in prop::collection::vec((0..200usize, 0..30usize), 1..40)) {
            let mut coverage = Coverage::default();
            let mut is_covered = [false; 230];
            for (start, length) in spans {
                let moments = &mut is_covered[start..start + length];
                let covered = moments.iter().filter(|&&moment| moment).count() as u64;
                let (start, end) = (start as i64, (start + length) as i64);
                prop_assert_eq!(coverage.add(start, end), length as u64 - covered);
                moments.fill(true);
            }
        }
    }
}
