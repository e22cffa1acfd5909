//! Matches runs whose communicator or peers are unknown. Those that are alike and end together belong together.

use rustc_hash::FxHashSet;

use super::Meeting;
use crate::call::Signature;
use crate::{CommunicatorId, Job, Member, Observer, Pattern, Run};

/// Runs end together if they do so within this time, plus this part of the first one's duration.
const TOLERANCE_NS: i64 = 50_000;
const TOLERANCE_PARTS: i64 = 10;

/// Groups are told apart by their ends if the gaps between them are this many times their widths.
const GAP_TO_WIDTH: i64 = 4;

/// Durations that differ by less than one part in this many show no waiting worth the name.
const ALIKE_PARTS: u64 = 20;

/// Runs that have ended together so far.
struct Cluster {
    communicator: CommunicatorId,
    signature: Signature,
    /// The aligned time after which no run can join.
    deadline: i64,
    runs: Vec<Run>,
    members: FxHashSet<Member>,
}

#[derive(Default)]
pub(super) struct ByEnd {
    /// At most one for each communicator and signature.
    open: Vec<Cluster>,
}

impl ByEnd {
    pub fn feed(&mut self, run: Run, job: &mut Job, observer: &mut impl Observer) {
        let communicator = run.call.communicator;
        let signature = run.call.signature();
        let end = job.aligned(run.member, run.end);
        let tolerance = TOLERANCE_NS + (run.end - run.start) / TOLERANCE_PARTS;

        let is_alike =
            |open: &Cluster| (open.communicator, open.signature) == (communicator, signature);
        if let Some(place) = self.open.iter().position(is_alike) {
            let cluster = &mut self.open[place];
            if !cluster.members.contains(&run.member) && !job.are_apart(&cluster.runs[0], &run) {
                // A run that waited long must not widen the tolerance for the others.
                cluster.deadline = cluster.deadline.min(end + tolerance);
                cluster.members.insert(run.member);
                cluster.runs.push(run);
                return;
            }
            close(self.open.remove(place).runs, job, observer);
        }
        self.open.push(Cluster {
            communicator,
            signature,
            deadline: end + tolerance,
            members: FxHashSet::from_iter([run.member]),
            runs: vec![run],
        });
    }

    /// Closes the clusters that no run which ends at `aligned_time` or later can join.
    #[inline]
    pub fn close_until(&mut self, aligned_time: i64, job: &mut Job, observer: &mut impl Observer) {
        for cluster in self
            .open
            .extract_if(.., |open| open.deadline < aligned_time)
        {
            close(cluster.runs, job, observer);
        }
    }
}

/// Makes a meeting of runs that ended together, if the sizes of the job's communicators allow it.
fn close(mut runs: Vec<Run>, job: &mut Job, observer: &mut impl Observer) {
    let call = runs[0].call.clone();
    let communicator = job.communicators.get(call.communicator);
    let size = communicator.size();
    let count = runs.len() as u32;

    let knows_sizes = !communicator.sizes.is_empty() && !communicator.is_derived;
    let is_whole = if knows_sizes && call.pattern() != Pattern::Pairs {
        communicator.sizes.contains(&count)
    } else {
        count > 1
    };
    if is_whole {
        if call.pattern() == Pattern::EveryRank {
            job.clocks.refine(&runs, &job.members);
        }
        observer.met(&Meeting::new(&runs, Some(count), None, job));
        return;
    }

    // Several groups may have ended at about the same moment.
    let mut sizes = communicator.sizes.iter();
    if let Some(&size) = sizes.find(|&&size| fall_into_groups(&runs, size as usize, job)) {
        for group in runs.chunks(size as usize) {
            observer.met(&Meeting::new(group, Some(size), None, job));
        }
        return;
    }

    // Who met whom doesn't matter if nobody waited.
    let may_be_several = communicator
        .sizes
        .iter()
        .any(|&size| count.is_multiple_of(size));
    if may_be_several && have_like_durations(&runs) {
        observer.met(&Meeting::new(&runs, size, None, job));
        return;
    }

    // Groups of one size that each fill a machine are told apart by their machines.
    let clock = |run: &Run| job.members.clock(run.member);
    runs.sort_by_key(clock);
    for on_machine in runs.chunk_by(|one, next| clock(one) == clock(next)) {
        if size == Some(on_machine.len() as u32) {
            observer.met(&Meeting::new(on_machine, size, None, job));
            continue;
        }
        for run in on_machine {
            observer.unmatched(run);
        }
    }
}

/// Whether runs, in the order of their ends, are groups of `size` that lie much further apart than they are wide.
fn fall_into_groups(runs: &[Run], size: usize, job: &Job) -> bool {
    if size < 2 || !runs.len().is_multiple_of(size) {
        return false;
    }
    let ends = Vec::from_iter(runs.iter().map(|run| job.aligned(run.member, run.end)));
    let widths = ends.chunks(size).map(|group| group[size - 1] - group[0]);
    let widest = widths.max().unwrap_or(0);
    let mut firsts = (size..ends.len()).step_by(size);
    firsts.all(|first| ends[first] - ends[first - 1] > GAP_TO_WIDTH * widest)
}

fn have_like_durations(runs: &[Run]) -> bool {
    let shortest = runs.iter().map(Run::duration).min().unwrap_or(0);
    let longest = runs.iter().map(Run::duration).max().unwrap_or(0);
    longest - shortest <= shortest / ALIKE_PARTS
}
