//! What an explanation says of processes whose steps differ, such as the runs of a sweep.

use crate::diff::differing_medians;
use crate::units::duration;
use crate::{MainLoop, Report};

pub(super) struct MixedSteps {
    processes: usize,
    shortest_ns: f64,
    longest_ns: f64,
}

impl MixedSteps {
    /// Gives `None` where the first process can speak for the others.
    pub fn of(report: &Report) -> Option<MixedSteps> {
        let loops = MainLoop::of_each_process(report);
        let [shortest_ns, longest_ns] = differing_medians(&loops)?;
        Some(MixedSteps {
            processes: loops.len(),
            shortest_ns,
            longest_ns,
        })
    }

    /// What follows `A step takes`.
    pub fn step_time(&self) -> String {
        let shortest = duration(self.shortest_ns);
        let longest = duration(self.longest_ns);
        format!("{shortest} to {longest}, depending on the process")
    }

    pub fn basis(&self) -> String {
        format!(
            "{} processes have steps, and the figures below mix them. For those of one process, explain it alone.",
            self.processes
        )
    }
}
