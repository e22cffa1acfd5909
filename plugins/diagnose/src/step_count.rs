//! How many steps a GPU's time is divided by.
//!
//! The steps of processes that follow each other or take turns add up. Those that run side by side share their time, so
//! there the count is the time that any of them covers, divided by their mean length.

use std::ops::AddAssign;

use crate::by_id::ById;

#[derive(Clone, Copy, Default)]
struct Steps {
    count: u64,
    total_ns: u64,
}

impl AddAssign for Steps {
    fn add_assign(&mut self, other: Steps) {
        self.count += other.count;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
    }
}

#[derive(Default)]
pub struct StepCount {
    /// The steady steps, by process id.
    steady: ById<u64, Steps>,
    irregular: u64,
    /// The time in which any process was in a steady step.
    covered_ns: u64,
    /// When the latest of those steps ends, and whose it is.
    covered_until: u64,
    covered_by: u64,
}

impl StepCount {
    /// Adds a step of `ns` that begins at `start`. Steps must come in order.
    /// `elsewhere` counts those just before it that went to other GPUs, which are taken to be as long.
    pub fn add_steady(&mut self, process: u64, start: u64, ns: u64, elsewhere: u64) {
        let count = elsewhere + 1;
        let total_ns = ns.saturating_mul(count);
        *self.steady.entry(process) += Steps { count, total_ns };

        let end = start.saturating_add(ns);
        // A process's own steps never overlap, though their first kernels may come early or late.
        let new_ns = if process == self.covered_by {
            total_ns
        } else {
            total_ns.min(end.saturating_sub(self.covered_until))
        };
        self.covered_ns = self.covered_ns.saturating_add(new_ns);
        if end > self.covered_until {
            self.covered_until = end;
            self.covered_by = process;
        }
    }

    pub fn add_irregular(&mut self) {
        self.irregular += 1;
    }

    pub fn steady(&self) -> u64 {
        let all = self.sum_from(0);
        let none_overlap = self.covered_ns >= all.total_ns;
        if none_overlap {
            return all.count;
        }
        // A loop that lasts under half as long as another does not set the pace, however many turns it has.
        let times = self.steady.iter().map(|(_, steps)| steps.total_ns);
        let longest_ns = times.max().unwrap_or(0);
        let pacing = self.sum_from(longest_ns / 2);
        scaled(pacing.count, self.covered_ns, pacing.total_ns)
    }

    /// Processes that share their steady steps are taken to share these too.
    pub fn irregular(&self) -> u64 {
        match self.sum_from(0).count {
            0 => self.irregular,
            all => scaled(self.irregular, self.steady(), all),
        }
    }

    /// The steady steps of the processes that have had at least `least_ns` of them.
    fn sum_from(&self, least_ns: u64) -> Steps {
        let mut sum = Steps::default();
        for (_, &steps) in self.steady.iter() {
            if steps.total_ns >= least_ns {
                sum += steps;
            }
        }
        sum
    }
}

fn scaled(count: u64, part: u64, whole: u64) -> u64 {
    (count as f64 * part as f64 / whole as f64).round() as u64
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const STEP_NS: u64 = 1000;

    /// Steps of one process that follow each other with no pause.
    struct Loop {
        process: u64,
        from: u64,
        steps: u64,
        step_ns: u64,
    }

    fn steady_steps(loops: &[Loop]) -> u64 {
        let mut steps = Vec::new();
        for each in loops {
            let starts = (0..each.steps).map(|step| each.from + step * each.step_ns);
            steps.extend(starts.map(|start| (start, each.process, each.step_ns)));
        }
        steps.sort();
        let mut count = StepCount::default();
        for (start, process, ns) in steps {
            count.add_steady(process, start, ns, 0);
        }
        count.steady()
    }

    fn usual(process: u64, from: u64, steps: u64) -> Loop {
        Loop {
            process,
            from,
            steps,
            step_ns: STEP_NS,
        }
    }

    #[test]
    fn a_short_loop_beside_a_long_one_adds_nothing() {
        let helper = Loop {
            step_ns: 13,
            ..usual(1, 5 * STEP_NS, 500)
        };
        assert_eq!(steady_steps(&[helper, usual(2, 0, 100)]), 100);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn turns_add_up_whatever_their_steps(turns in prop::collection::vec((1..4u64, 1..50u64, 1..5000u64), 1..12)) {
            let mut loops = Vec::new();
            let mut from = 0;
            for &(process, steps, step_ns) in &turns {
                loops.push(Loop { process, from, steps, step_ns });
                from += steps * step_ns;
            }
            prop_assert_eq!(steady_steps(&loops), loops.iter().map(|each| each.steps).sum::<u64>());
        }

        #[test]
        fn like_steps_count_by_the_time_that_any_covers(
            spans in prop::collection::vec((0..100 * STEP_NS, 1..50u64), 1..6),
        ) {
            let loops = Vec::from_iter((1..).zip(spans).map(|(process, (from, steps))| usual(process, from, steps)));
            let is_in = |each: &Loop, time| (each.from..each.from + each.steps * STEP_NS).contains(&time);
            let tenths = (0..150 * STEP_NS).step_by(STEP_NS as usize / 10);
            let covered_tenths = tenths.filter(|&time| loops.iter().any(|each| is_in(each, time))).count();
            prop_assert!((steady_steps(&loops) as f64 - covered_tenths as f64 / 10.0).abs() <= 1.0);
        }
    }
}
