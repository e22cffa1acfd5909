//! Counts of durations in buckets that widen with the duration, as in an HDR histogram with two digits.

/// A bucket keeps this many bits of a value below the highest, so it is less than 1% wide.
const PRECISION_BITS: u32 = 7;

#[derive(Clone, Debug, Default)]
pub(crate) struct Histogram {
    /// By bucket.
    counts: Vec<u64>,
}

impl Histogram {
    #[inline(always)]
    pub fn add(&mut self, value: u64) {
        let dropped_bits = (value | 1 << PRECISION_BITS).ilog2() - PRECISION_BITS;
        let bucket = ((dropped_bits as usize) << PRECISION_BITS) + (value >> dropped_bits) as usize;
        match self.counts.get_mut(bucket) {
            Some(count) => *count += 1,
            None => self.add_to_new(bucket),
        }
    }

    #[cold]
    fn add_to_new(&mut self, bucket: usize) {
        // Whole powers of two at a time, so that it seldom grows, and never holds much that is spare.
        let length = (bucket + 1).next_multiple_of(1 << PRECISION_BITS);
        self.counts.reserve_exact(length - self.counts.len());
        self.counts.resize(length, 0);
        self.counts[bucket] = 1;
    }

    /// The middle of the bucket that has the `rank`th smallest value, counted from 1.
    pub fn value_at(&self, rank: u64) -> Option<u64> {
        let mut passed = 0;
        for (bucket, count) in self.counts.iter().enumerate() {
            passed += count;
            if passed >= rank {
                return Some(middle_of(bucket));
            }
        }
        None
    }
}

fn middle_of(bucket: usize) -> u64 {
    let dropped_bits = (bucket >> PRECISION_BITS).saturating_sub(1);
    let kept = (bucket - (dropped_bits << PRECISION_BITS)) as u64;
    let width = 1 << dropped_bits;
    kept * width + width / 2
}
