//! Measures how far the step time wanders, as opposed to how much it jitters.
//!
//! Jitter is independent from step to step, and averages out. A machine that is slower for many steps on end, because a
//! neighbour shares its cores or its clock has changed, does not. Half the mean square of the differences between
//! successive steps is the variance of the jitter alone, so the rest of the variance is drift.

#[derive(Clone, Default)]
pub struct Drift {
    previous_ns: Option<u64>,
    differences: u64,
    sum_of_squares: f64,
}

impl Drift {
    pub fn add(&mut self, ns: u64) {
        if let Some(previous_ns) = self.previous_ns.replace(ns) {
            self.differences += 1;
            self.sum_of_squares += (ns.abs_diff(previous_ns) as f64).powi(2);
        }
    }

    /// The drift's standard deviation, given that of the steps.
    pub fn stddev_ns(&self, all_stddev_ns: f64) -> f64 {
        let count = self.differences.max(1) as f64;
        let variance = all_stddev_ns.powi(2);
        let jitter = self.sum_of_squares / count / 2.0;
        // Independent steps seem to drift by about this much.
        let by_chance = variance / count.sqrt();
        (variance - jitter - by_chance).max(0.0).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use cuhost_sdk::prelude::*;

    use super::Drift;

    /// The drift of 2,000 steps that jitter by up to 1,000 ns around `level`.
    fn drift_ns(seed: u64, level: fn(u64) -> u64) -> f64 {
        let mut drift = Drift::default();
        let mut all = Durations::default();
        let mut random = seed;
        for step in 0..2000 {
            random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
            let ns = level(step) + (random >> 33) % 1000;
            drift.add(ns);
            all.add(ns);
        }
        drift.stddev_ns(all.stddev().unwrap())
    }

    #[test]
    fn spells_of_slow_steps_are_drift_and_jitter_is_not() {
        for seed in 0..20 {
            assert!(drift_ns(seed, |_| 10_000) < 80.0);
            let in_spells = drift_ns(seed, |step| 10_000 + step / 100 % 2 * 1000);
            assert!((450.0..550.0).contains(&in_spells), "{in_spells}");
        }
    }
}
