//! Counts the steps of a job from those of its processes.
//!
//! Ranks take each step together, so the one with the most speaks for the job. But where the processes of a rank follow
//! each other, as in a sweep or after a restart, their steps add up. step_stats sums its phases by the same rule.

use std::collections::BTreeMap;

use cuhost_events::Batch;
use cuhost_events::kinds::{process, step};

/// What is known of when one process ran.
#[derive(Clone, Copy, Default)]
struct Lifetime {
    rank: Option<u32>,
    joined: u64,
    left: Option<u64>,
    first_call: Option<u64>,
    end_of_steps: Option<u64>,
}

impl Lifetime {
    /// When it began and ended, as far as steps go. Its teardown may overlap the next process.
    /// A process in which no loop was found has no `step` rows, so its whole life counts.
    fn span(&self) -> (u64, u64) {
        let began = self.first_call.unwrap_or(self.joined);
        let ended = self.end_of_steps.or(self.left).unwrap_or(u64::MAX);
        (began, ended)
    }
}

#[derive(Default)]
pub(super) struct JobSteps {
    processes: BTreeMap<u64, Lifetime>,
}

impl JobSteps {
    pub fn learn(&mut self, batch: &Batch) {
        for row in batch.each_row(process::KIND) {
            let known = self.entry(row.get(process::ID));
            known.rank = row.get(process::RANK);
            known.joined = row.get(process::START).unwrap_or(0);
            known.left = row.get(process::END);
        }
        for row in batch.each_row(step::KIND) {
            let known = self.entry(row.get(step::PROCESS));
            known.first_call = known.first_call.or(row.get(step::START));
            if row.get(step::NUMBER).is_some() {
                known.end_of_steps = row.get(step::FINISHED);
            }
        }
    }

    fn entry(&mut self, id: Option<u64>) -> &mut Lifetime {
        self.processes.entry(id.unwrap_or(0)).or_default()
    }

    /// `steps` gives each process's id and its number of steps.
    pub fn count(&self, steps: impl Iterator<Item = (u64, u64)>) -> u64 {
        let mut by_rank = BTreeMap::<Option<u32>, Vec<(Lifetime, u64)>>::new();
        for (id, count) in steps {
            let process = self.processes.get(&id).copied().unwrap_or_default();
            let of_rank = by_rank.entry(process.rank).or_default();
            of_rank.push((process, count));
        }
        by_rank.into_values().map(steps_of_rank).max().unwrap_or(0)
    }
}

/// Any overlap makes the processes count as side by side. How far they overlap changes from run to run, and `cuhost
/// diff` would take a count that followed it for a change in the program.
fn steps_of_rank(mut processes: Vec<(Lifetime, u64)>) -> u64 {
    processes.sort_by_key(|(process, _)| process.span());
    let spans = processes.iter().map(|(process, _)| process.span());
    let follow_each_other = spans.is_sorted_by(|&(_, ended), &(began, _)| ended <= began);

    let counts = processes.iter().map(|&(_, count)| count);
    if follow_each_other {
        counts.sum()
    } else {
        counts.max().unwrap_or(0)
    }
}
