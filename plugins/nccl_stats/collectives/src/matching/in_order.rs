//! Matches the collectives of one communicator. NCCL requires all its ranks to make them in the same order.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::{Job, Member, Observer, Operation, Pattern, Run};

/// A run is given up once its own member has ended another this much later.
const GIVE_UP_NS: i64 = 1_000_000_000;

/// The root of a small broadcast does not wait for the others, so it may be much further ahead.
const GIVE_UP_ROOTED_NS: i64 = 60_000_000_000;

/// The runs of all members in one collective.
pub struct Meeting<'a> {
    pub runs: &'a [Run],
    /// The run that the others waited for.
    pub last: &'a Run,
    /// The run that waited for nobody. Its time is the transfer, and the rest of the others' is waiting.
    pub shortest: &'a Run,
    /// The size of the communicator, which may have ranks that are not in this run.
    pub ranks: Option<u32>,
}

impl<'a> Meeting<'a> {
    /// `root` is a member to blame only if no other can be. Panics if there are no runs.
    pub(super) fn new(
        runs: &'a [Run],
        ranks: Option<u32>,
        root: Option<Member>,
        job: &Job,
    ) -> Meeting<'a> {
        let shortest = runs.iter().min_by_key(|run| (run.duration(), run.member));
        let shortest = shortest.expect("a meeting has runs");
        let mut last = shortest;
        if shortest.call.pattern() == Pattern::Rooted {
            last = last_of_rooted(runs, shortest, root, job).unwrap_or(shortest);
        }
        Meeting {
            runs,
            last,
            shortest,
            ranks,
        }
    }

    pub fn wait_ns(&self, run: &Run) -> u64 {
        run.duration() - self.shortest.duration()
    }
}

/// In a rooted collective, a short run may also be one that came early and only had to send. The one that
/// was waited for ends when the longest wait does.
fn last_of_rooted<'a>(
    runs: &'a [Run],
    shortest: &Run,
    root: Option<Member>,
    job: &Job,
) -> Option<&'a Run> {
    let longest = runs.iter().max_by_key(|run| run.duration())?;
    let halfway = shortest.duration().midpoint(longest.duration());
    let short_runs = runs.iter().filter(|run| run.duration() <= halfway);
    let end = |run: &Run| job.aligned(run.member, run.end);
    short_runs.min_by_key(|run| (Some(run.member) == root, end(run).abs_diff(end(longest))))
}

#[derive(Default)]
pub(super) struct InOrder {
    /// Each member's runs that wait for the others', oldest first.
    lanes: Vec<VecDeque<Run>>,
    lane_numbers: FxHashMap<Member, usize>,
    /// How many lanes are not empty.
    filled: usize,
    /// The member of each rank, once a root has been asked for.
    by_rank: FxHashMap<u32, Member>,
    /// Reused for each meeting.
    met: Vec<Run>,
}

impl InOrder {
    /// `members` is how many have taken part in the communicator's collectives.
    pub fn feed(&mut self, run: Run, members: usize, job: &mut Job, observer: &mut impl Observer) {
        let number = *self
            .lane_numbers
            .entry(run.member)
            .or_insert(self.lanes.len());
        if number == self.lanes.len() {
            self.lanes.push(VecDeque::new());
        }
        let lane = &mut self.lanes[number];
        let was_empty = lane.is_empty();
        while let Some(oldest) = lane.pop_front_if(|oldest| is_overtaken(oldest, &run)) {
            observer.unmatched(&oldest);
        }
        lane.push_back(run);
        self.filled += usize::from(was_empty);
        if self.filled < members {
            return;
        }

        self.drop_strays(number, job, observer);
        if self.filled == members {
            self.meet(job, observer);
        }
    }

    pub fn give_up(&mut self, observer: &mut impl Observer) {
        for run in self.lanes.iter_mut().flat_map(|lane| lane.drain(..)) {
            observer.unmatched(&run);
        }
        self.filled = 0;
    }

    /// Ranks fall out of step where a window opened between their calls, or events were lost. The run that came
    /// last is then of a later collective than some that waited for it.
    fn drop_strays(&mut self, latest_lane: usize, job: &Job, observer: &mut impl Observer) {
        let latest = self.lanes[latest_lane][0].clone();
        let signature = latest.call.signature();
        let must_overlap = latest.call.pattern() == Pattern::EveryRank;
        let is_stray = |run: &mut Run| {
            run.call.signature() != signature || (must_overlap && job.are_apart(run, &latest))
        };
        for lane in &mut self.lanes {
            while let Some(stray) = lane.pop_front_if(is_stray) {
                observer.unmatched(&stray);
            }
            self.filled -= usize::from(lane.is_empty());
        }
    }

    fn meet(&mut self, job: &mut Job, observer: &mut impl Observer) {
        let mut runs = std::mem::take(&mut self.met);
        for lane in &mut self.lanes {
            runs.extend(lane.pop_front());
            self.filled -= usize::from(lane.is_empty());
        }

        let call = &runs[0].call;
        let ranks = job.communicators.ranks(call.communicator);
        let root = self.root_on_another_clock(&runs, job);
        if call.pattern() == Pattern::EveryRank {
            job.clocks.refine(&runs, &job.members);
        }
        observer.met(&Meeting::new(&runs, ranks, root, job));
        runs.clear();
        self.met = runs;
    }

    /// The root of a broadcast or scatter, where its times can't be compared with all the others'.
    fn root_on_another_clock(&mut self, runs: &[Run], job: &Job) -> Option<Member> {
        let call = &runs[0].call;
        let sends_from_root = matches!(call.operation, Operation::Broadcast | Operation::Scatter);
        let root = call.root.filter(|_| sends_from_root)?;
        if self.by_rank.is_empty() {
            let communicator = job.communicators.get(call.communicator);
            let seating = communicator.seating(&job.members).into_iter();
            self.by_rank = seating.map(|(member, rank)| (rank, member)).collect();
        }
        let root = *self.by_rank.get(&root)?;
        let can_compare = runs.iter().all(|run| job.can_compare(root, run.member));
        (!can_compare).then_some(root)
    }
}

fn is_overtaken(run: &Run, later: &Run) -> bool {
    let patience_ns = match run.call.pattern() {
        Pattern::Rooted => GIVE_UP_ROOTED_NS,
        _ => GIVE_UP_NS,
    };
    run.end + patience_ns < later.end
}
