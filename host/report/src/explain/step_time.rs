//! What an explanation says of how long a step takes.

use super::breakdown::Breakdown;
use crate::diff::differing_medians;
use crate::units::{self, counted, duration};
use crate::{MainLoop, Report, Unit};

pub(super) struct StepTime {
    /// What follows `A step takes`.
    pub text: String,
    /// A sentence on where that comes from.
    pub basis: String,
    /// What a saving is a share of.
    pub mean_ns: f64,
}

impl StepTime {
    /// Gives `None` where the run has no steady steps.
    pub fn of(report: &Report, breakdown: Option<&Breakdown>) -> Option<StepTime> {
        let loops = MainLoop::of_each_process(report);
        let first = loops.first()?;
        let Some([shortest_ns, longest_ns]) = differing_medians(&loops) else {
            return Some(StepTime::of_one(first));
        };

        let shortest = duration(shortest_ns);
        let longest = duration(longest_ns);
        Some(StepTime {
            text: format!("{shortest} to {longest}, depending on the process"),
            basis: format!(
                "{} processes have steps, and the figures below mix them. For those of one process, explain it alone.",
                loops.len()
            ),
            // Savings are means over all those processes' steps, as the breakdown is.
            mean_ns: breakdown.map_or(first.mean_ns, Breakdown::total_ns),
        })
    }

    /// For a process that can speak for any others.
    fn of_one(main_loop: &MainLoop) -> StepTime {
        let mut basis = format!(
            "That is the median of {}, of {} found by {}; the 95th percentile is {}.",
            counted(main_loop.steady_steps, "steady step", "steady steps"),
            units::number(main_loop.steps as f64, Unit::Count),
            main_loop.found_by,
            duration(main_loop.p95_ns),
        );
        if main_loop.is_held_up() {
            basis += &format!(
                " With the outliers, the mean is {}.",
                duration(main_loop.mean_ns)
            );
        }
        StepTime {
            text: duration(main_loop.p50_ns),
            basis,
            mean_ns: main_loop.mean_ns,
        }
    }
}
