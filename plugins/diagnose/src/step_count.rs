//! How many steps a GPU's time is divided by, where several processes have used it.
//!
//! Processes that step side by side share the same time, so their steps count once. Those that follow each other, as in
//! a sweep or after a restart, each bring time of their own, so their steps add up.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// The steps of one process that have had work on the GPU.
#[derive(Clone, Default)]
pub struct StepCount {
    pub steady: u64,
    pub irregular: u64,
    /// From the start of the first steady step's work to that of the last one's.
    span: Range<u64>,
}

impl StepCount {
    /// Steps must come in order.
    pub fn add_steady(&mut self, start: u64) {
        if self.steady == 0 {
            self.span.start = start;
        }
        self.span.end = self.span.end.max(start.saturating_add(1));
        self.steady += 1;
    }

    /// The steps of the GPU. Of processes that ran side by side, the first sets the pace, as it does in `step_stats`.
    pub fn of_gpu(mut processes: Vec<&StepCount>) -> StepCount {
        processes.retain(|process| process.steady > 0);
        let lengths = processes.iter().map(|process| length(&process.span));
        let longest_ns = lengths.max().unwrap_or(0);
        // A helper's short loop does not set the pace, however many turns it has.
        processes.sort_by_key(|process| Reverse(length(&process.span).min(longest_ns / 2)));

        let mut total = StepCount::default();
        let mut counted = BTreeMap::new();
        for process in processes {
            let new_parts = without(&process.span, &counted);
            let new_ns = new_parts.iter().map(length).sum();
            total.steady += process.part_of(process.steady, new_ns);
            total.irregular += process.part_of(process.irregular, new_ns);
            counted.extend(new_parts.iter().map(|part| (part.start, part.end)));
        }
        total
    }

    /// How many of `steps` fall in `ns` of the span. A stagger of less than one step adds none.
    fn part_of(&self, steps: u64, ns: u64) -> u64 {
        let span_ns = length(&self.span);
        if ns == span_ns {
            return steps;
        }
        let intervals = steps.saturating_sub(1);
        (u128::from(intervals) * u128::from(ns) / u128::from(span_ns.max(1))) as u64
    }
}

fn length(span: &Range<u64>) -> u64 {
    span.end - span.start
}

/// The parts of `span` that lie outside `others`, which has the ends of disjoint spans by their starts.
fn without(span: &Range<u64>, others: &BTreeMap<u64, u64>) -> Vec<Range<u64>> {
    let mut parts = Vec::new();
    let mut until = span.end;
    for (&start, &end) in others.range(..span.end).rev() {
        if end <= span.start {
            break;
        }
        parts.push(end..until);
        until = start;
    }
    parts.push(span.start..until);
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const STEP_NS: u64 = 1000;

    fn stepping(from: u64, steps: u64, step_ns: u64) -> StepCount {
        let mut count = StepCount::default();
        for step in 0..steps {
            count.add_steady(from + step * step_ns);
        }
        count
    }

    fn steps_of_gpu(processes: &[StepCount]) -> u64 {
        StepCount::of_gpu(Vec::from_iter(processes)).steady
    }

    #[test]
    fn a_short_loop_beside_a_long_one_adds_nothing() {
        let helper = stepping(5 * STEP_NS, 500, 10);
        assert_eq!(steps_of_gpu(&[helper, stepping(0, 100, STEP_NS)]), 100);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// Each round has some processes side by side, which start less than a step apart.
        #[test]
        fn rounds_add_up_and_count_once_each(
            rounds in prop::collection::vec((2..50u64, prop::collection::vec(0..STEP_NS, 1..4)), 1..6),
        ) {
            let mut processes = Vec::new();
            let mut now = 0;
            for (steps, staggers) in &rounds {
                processes.extend(staggers.iter().map(|stagger| stepping(now + stagger, *steps, STEP_NS)));
                now += (steps + 1) * STEP_NS;
            }
            prop_assert_eq!(steps_of_gpu(&processes), rounds.iter().map(|(steps, _)| steps).sum::<u64>());
        }

        #[test]
        fn a_process_that_joins_midway_adds_the_steps_that_it_has_alone(shared in 1..40u64) {
            let processes = [stepping(0, 40, STEP_NS), stepping((40 - shared) * STEP_NS, 40, STEP_NS)];
            prop_assert!(steps_of_gpu(&processes).abs_diff(80 - shared) <= 1);
        }
    }
}
