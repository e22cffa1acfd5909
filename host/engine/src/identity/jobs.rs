//! Sorts the runs of a merge into jobs.
//!
//! No one sign is proof. The nodes of one job may be started as separate jobs of a scheduler, and
//! the ranks of a very short job may miss each other in time. So most rules here take two signs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{MergedRun, run_id};

/// How long after the others' end a rank may begin. It allows for a launcher that is slow to start
/// short ranks, and for machines whose clocks differ.
const LATEST_RANK: Duration = Duration::from_secs(10);

/// Files of a merge that seem to be from another job than the rest.
#[derive(Debug, PartialEq)]
pub struct ForeignFiles {
    pub names: Vec<String>,
    /// A sentence with the evidence against one of them.
    pub reason: String,
}

pub(super) fn find_foreign_files(runs: &[MergedRun]) -> Option<ForeignFiles> {
    // A scenario is from no job.
    let mut recorded: Vec<&MergedRun> = runs
        .iter()
        .filter(|run| run_id(run.header).is_some())
        .collect();
    recorded.sort_by_key(|run| (run.header.start_unix_ns, run.name));

    let mut jobs: Vec<Job> = Vec::new();
    let mut reason = None;
    for run in recorded {
        let own_job = jobs.iter_mut().rfind(|job| job.objection(run).is_none());
        if let Some(job) = own_job {
            job.add(run);
        } else {
            reason = jobs.last().and_then(|job| job.objection(run));
            jobs.push(Job::new(run));
        }
    }

    // The job that began last is taken for the one that is meant, and the others for leftovers.
    jobs.pop();
    let names = jobs.into_iter().flat_map(|job| job.names).collect();
    Some(ForeignFiles {
        names,
        reason: reason?,
    })
}

/// Runs that agree with each other.
struct Job<'a> {
    names: Vec<String>,
    ranks: BTreeSet<u32>,
    hosts: BTreeSet<&'a str>,
    last_to_end: &'a MergedRun<'a>,
    /// A run that states the job's size.
    with_size: Option<&'a MergedRun<'a>>,
    /// For each variable that names the job, a run that has it.
    with_id: BTreeMap<&'a str, &'a MergedRun<'a>>,
}

impl<'a> Job<'a> {
    fn new(first: &'a MergedRun) -> Self {
        let mut job = Job {
            names: Vec::new(),
            ranks: BTreeSet::new(),
            hosts: BTreeSet::new(),
            last_to_end: first,
            with_size: None,
            with_id: BTreeMap::new(),
        };
        job.add(first);
        job
    }

    fn add(&mut self, run: &'a MergedRun) {
        self.names.push(run.name.into());
        self.ranks.extend(run.ranks());
        self.hosts.insert(&run.header.host);
        if end_unix_ns(run) > end_unix_ns(self.last_to_end) {
            self.last_to_end = run;
        }
        if run.header.job_size.is_some() {
            self.with_size.get_or_insert(run);
        }
        for variable in run.header.job_ids.keys() {
            self.with_id.entry(variable).or_insert(run);
        }
    }

    /// Why `run`, which began after all of the job's runs did, is not one of them.
    fn objection(&self, run: &MergedRun) -> Option<String> {
        if let Some(reason) = self.other_size(run) {
            return Some(reason);
        }
        let ended = end_unix_ns(self.last_to_end);
        let gap = Duration::from_nanos(run.header.start_unix_ns.saturating_sub(ended));
        let is_apart = !gap.is_zero();
        let ranks = run.ranks();
        let repeats_a_rank = !ranks.is_disjoint(&self.ranks);
        if (is_apart || repeats_a_rank)
            && let Some(reason) = self.other_id(run)
        {
            return Some(reason);
        }

        let is_on_a_new_host = !self.hosts.contains(run.header.host.as_str());
        let could_be_a_peer = !repeats_a_rank && (!ranks.is_empty() || is_on_a_new_host);
        if !is_apart || (could_be_a_peer && gap <= LATEST_RANK) {
            return None;
        }
        Some(format!(
            "{} ended {} before {} began, by their machines' clocks.",
            self.last_to_end.name,
            rounded(gap),
            run.name
        ))
    }

    fn other_size(&self, run: &MergedRun) -> Option<String> {
        let member = self.with_size?;
        let ours = member.header.job_size?;
        let theirs = run.header.job_size?;
        if ours == theirs {
            return None;
        }
        Some(format!(
            "{} is from a job of {ours} ranks, and {} from one of {theirs}.",
            member.name, run.name
        ))
    }

    fn other_id(&self, run: &MergedRun) -> Option<String> {
        for (variable, theirs) in &run.header.job_ids {
            let Some(member) = self.with_id.get(variable.as_str()) else {
                continue;
            };
            let ours = &member.header.job_ids[variable];
            if ours != theirs {
                return Some(format!(
                    "{} ran with {variable}={ours}, and {} with {variable}={theirs}.",
                    member.name, run.name
                ));
            }
        }
        None
    }
}

fn end_unix_ns(run: &MergedRun) -> u64 {
    let start = run.header.start_unix_ns;
    start.saturating_add(run.facts.duration_ns)
}

/// A time in whole seconds, or in milliseconds where it is under one.
fn rounded(time: Duration) -> humantime::FormattedDuration {
    let rounded = match time.as_secs() {
        0 => Duration::from_millis(time.subsec_millis().max(1).into()),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(rounded)
}
