//! The ranks of a job that a merge lacks.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::MergedRun;

/// A sentence names this many stretches of ranks.
const NAMED_STRETCHES: usize = 8;

/// Ranks that follow one another. A job's size is only a file's claim, so they are never listed.
type Stretch = RangeInclusive<u32>;

/// Tells of the ranks that no file has. A job's ranks count up from 0, so even files that do not
/// state its size show some of them.
pub(super) fn left_out(job: &[&MergedRun]) -> Option<String> {
    let size = job.iter().find_map(|run| run.header.job_size);

    let mut absent = Vec::new();
    let mut next = 0;
    for rank in present(job).into_iter().chain(size) {
        if next < rank {
            absent.push(next..=rank - 1);
        }
        next = next.max(rank.saturating_add(1));
    }
    let absent = named(&absent)?;
    Some(format!("The files that were given lack {absent}."))
}

/// Whether these could be all the ranks of one machine, in files that don't state the job's size.
/// Those are consecutive or, where a launcher deals ranks out in turn, evenly spaced.
pub(super) fn may_be_one_machine(job: &[&MergedRun]) -> bool {
    if job.iter().any(|run| run.header.job_size.is_some()) {
        return false;
    }
    let ranks = Vec::from_iter(present(job));
    let spaces = Vec::from_iter(ranks.windows(2).map(|pair| pair[1] - pair[0]));
    match spaces[..] {
        [only] => only == 1,
        _ => spaces.iter().all(|&space| space == spaces[0]),
    }
}

fn present(job: &[&MergedRun]) -> BTreeSet<u32> {
    let mut present = BTreeSet::new();
    for run in job {
        present.extend(&run.facts.process_ranks);
        present.extend(run.header.rank);
    }
    present
}

/// Tells of the ranks whose files are there, but add nothing to the report. A rank that ended well
/// without using a GPU is not one of them, since some jobs have such ranks.
pub(super) fn unseen(job: &[&MergedRun]) -> Option<String> {
    let mut failed = BTreeSet::new();
    let mut without_window = BTreeSet::new();
    for run in job {
        if run.facts.has_failed && !run.facts.has_process {
            failed.extend(run.ranks());
        } else if run.facts.has_process && !run.has_the_window {
            without_window.extend(run.ranks());
        }
    }

    let mut sentences = Vec::new();
    if let Some(ranks) = named(&stretches(failed)) {
        sentences.push(format!(
            "The report lacks {ranks}, whose app failed before it used a GPU."
        ));
    }
    if let Some(ranks) = named(&stretches(without_window)) {
        sentences.push(format!(
            "The report lacks {ranks}, where this window never opened; choose an earlier one."
        ));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn stretches(ranks: BTreeSet<u32>) -> Vec<Stretch> {
    let ranks = Vec::from_iter(ranks);
    let adjacent = ranks.chunk_by(|lower, higher| lower + 1 == *higher);
    adjacent
        .map(|ranks| ranks[0]..=ranks[ranks.len() - 1])
        .collect()
}

/// Such as `rank 2` or `ranks 2, 8-15`.
fn named(stretches: &[Stretch]) -> Option<String> {
    let noun = match stretches {
        [] => return None,
        [only] if only.start() == only.end() => "rank",
        _ => "ranks",
    };
    let mut parts = Vec::new();
    for stretch in stretches.iter().take(NAMED_STRETCHES) {
        if stretch.start() == stretch.end() {
            parts.push(stretch.start().to_string());
        } else {
            parts.push(format!("{}-{}", stretch.start(), stretch.end()));
        }
    }
    if stretches.len() > NAMED_STRETCHES {
        parts.push("and more".into());
    }
    Some(format!("{noun} {}", parts.join(", ")))
}
