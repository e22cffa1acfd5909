//! Finds the runs that belong together.
//!
//! Runs are held until their communicator's members are known and the machines' clocks are linked. They
//! are then fed, in the order of their aligned ends, to one of three matchers:
//!
//! - [`in_order`]: the collectives of a communicator, which all its ranks make in the same order;
//! - [`by_peer`]: sends and receives, which pair up in order between each two ranks;
//! - [`by_end`]: runs whose communicator or peers are unknown, which belong together if they end together.

mod by_end;
mod by_peer;
mod first_offset;
mod in_order;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use rustc_hash::FxHashSet;

pub use by_peer::{Exchange, Peer};
pub use in_order::Meeting;

use crate::communicators::Communicator;
use crate::{
    Call, CommunicatorId, Communicators, END_OF_TIME, Job, Member, Observer, Pattern, Run,
};
use by_end::ByEnd;
use by_peer::ByPeer;
use first_offset::Sample;
use in_order::InOrder;

/// How long a communicator's first run waits for the other ranks. The machines' clocks may differ by this much.
const PATIENCE_NS: i64 = 5_000_000_000;

/// With this many runs held, a communicator whose ranks have all been seen waits no longer.
const MANY_RUNS: usize = 1 << 20;

/// With this many, nothing waits any longer.
const MAX_RUNS: usize = 7 << 20;

/// A first offset between two clocks is found from no more than this many runs on each.
const MAX_SAMPLES: usize = 1024;

/// A communicator's collectives are matched apart from its sends and receives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TrafficKey {
    is_pairwise: bool,
    communicator: CommunicatorId,
}

impl TrafficKey {
    fn is_named(self) -> bool {
        matches!(self.communicator, CommunicatorId::Hash(_))
    }

    fn of(call: &Call) -> TrafficKey {
        TrafficKey {
            is_pairwise: call.pattern() == Pattern::Pairs,
            communicator: call.communicator,
        }
    }
}

#[derive(Default)]
struct Traffic {
    members: FxHashSet<Member>,
    /// When the first run of a new member ended, until the others have had their time to appear too.
    unsettled_since: Option<i64>,
    method: Method,
}

#[derive(Default)]
enum Method {
    #[default]
    Undecided,
    InOrder(InOrder),
    ByPeer(ByPeer),
    ByEnd,
}

impl Method {
    fn suiting(key: TrafficKey, communicator: &Communicator) -> Method {
        if !key.is_named() && !communicator.is_one_group() {
            Method::ByEnd
        } else if key.is_pairwise {
            Method::ByPeer(ByPeer::default())
        } else {
            Method::InOrder(InOrder::default())
        }
    }
}

#[derive(Default)]
pub(crate) struct Matcher {
    /// Each member's runs that have not been fed yet, by their ends.
    queues: Vec<VecDeque<Run>>,
    held: usize,
    traffic: BTreeMap<TrafficKey, Traffic>,
    by_end: ByEnd,
}

impl Job {
    /// A time of one member's, as it compares with those of the members whose clocks are linked to its own.
    fn aligned(&self, member: Member, time: i64) -> i64 {
        time - self.clocks.offset(self.members.clock(member))
    }

    /// Whether `first` surely ended before `second` began.
    fn are_apart(&self, first: &Run, second: &Run) -> bool {
        let end = self.aligned(first.member, first.end);
        let start = self.aligned(second.member, second.start);
        if start <= end {
            return false;
        }
        let clocks = [first, second].map(|run| self.members.clock(run.member));
        let slack = self.clocks.slack(clocks[0], clocks[1], end);
        slack.is_some_and(|slack| start - end > slack)
    }

    fn can_compare(&self, one: Member, other: Member) -> bool {
        let members = &self.members;
        self.clocks
            .are_linked(members.clock(one), members.clock(other))
    }
}

impl Matcher {
    pub fn push(&mut self, run: Run, communicators: &mut Communicators) {
        let key = TrafficKey::of(&run.call);
        let traffic = self.traffic.entry(key).or_default();
        let is_new_member = traffic.members.insert(run.member);
        if is_new_member {
            let since = traffic.unsettled_since.get_or_insert(run.end);
            *since = run.end.min(*since);
            let communicator = communicators.entry(key.communicator);
            communicator.users.insert(run.member);
        }

        if run.member.index() >= self.queues.len() {
            self.queues.resize(run.member.index() + 1, VecDeque::new());
        }
        let queue = &mut self.queues[run.member.index()];
        let earlier = queue.iter().rposition(|other| other.end <= run.end);
        queue.insert(earlier.map_or(0, |place| place + 1), run);
        self.held += 1;
    }

    /// Matches what it can, given that no further run ends before `horizon` on its own clock.
    pub fn advance(&mut self, horizon: i64, job: &mut Job, observer: &mut impl Observer) {
        let is_last = horizon == END_OF_TIME || self.held > MAX_RUNS;
        let settled_until = self.settle(horizon, is_last, job);
        let aligned_horizon = if is_last {
            i64::MAX
        } else {
            settled_until - job.clocks.largest_offset()
        };
        self.feed_until(aligned_horizon, job, observer);

        self.by_end.close_until(aligned_horizon, job, observer);
        for traffic in self.traffic.values_mut() {
            match &mut traffic.method {
                Method::InOrder(matcher) if horizon == END_OF_TIME => matcher.give_up(observer),
                Method::ByPeer(matcher) => matcher.give_up_until(aligned_horizon, job, observer),
                _ => {}
            }
        }
    }

    /// Prepares all traffic whose members are known by now. Returns the time from which some are not.
    fn settle(&mut self, horizon: i64, is_last: bool, job: &mut Job) -> i64 {
        let mut settled_until = horizon;
        let may_hurry = job.members.clock_count() == 1 || self.held > MANY_RUNS;
        for (&key, traffic) in &mut self.traffic {
            let Some(since) = traffic.unsettled_since else {
                continue;
            };
            let communicator = job.communicators.get(key.communicator);
            let has_all =
                key.is_named() && communicator.size() == Some(traffic.members.len() as u32);
            let is_overdue = since + PATIENCE_NS < horizon;
            if !(is_last || is_overdue || (has_all && may_hurry)) {
                settled_until = settled_until.min(since);
                continue;
            }

            traffic.unsettled_since = None;
            let is_first = matches!(traffic.method, Method::Undecided);
            if is_first {
                traffic.method = Method::suiting(key, communicator);
            }
            let held = Held {
                queues: &self.queues,
                from_the_start: is_first,
                to_the_end: is_last,
            };
            link_clocks(key, traffic, held, job);
        }
        settled_until
    }

    fn feed_until(&mut self, aligned_horizon: i64, job: &mut Job, observer: &mut impl Observer) {
        let next_of = |queue: &VecDeque<Run>, job: &Job| {
            let run = queue.front()?;
            let end = job.aligned(run.member, run.end);
            (end < aligned_horizon).then_some(Reverse((end, run.member)))
        };
        let queues = self.queues.iter();
        let mut next: BinaryHeap<_> = queues.filter_map(|queue| next_of(queue, job)).collect();
        while let Some(Reverse((end, member))) = next.pop() {
            let queue = &mut self.queues[member.index()];
            let run = queue.pop_front().expect("it was seen there");
            next.extend(next_of(queue, job));
            self.held -= 1;
            self.by_end.close_until(end, job, observer);
            self.feed(run, job, observer);
        }
    }

    fn feed(&mut self, run: Run, job: &mut Job, observer: &mut impl Observer) {
        let traffic = self.traffic.get_mut(&TrafficKey::of(&run.call));
        let traffic = traffic.expect("pushing a run adds its traffic");
        let members = traffic.members.len();
        match &mut traffic.method {
            Method::InOrder(matcher) => matcher.feed(run, members, job, observer),
            Method::ByPeer(matcher) if by_peer::has_known_peers(&run, job) => {
                matcher.feed(run, job, observer);
            }
            _ => self.by_end.feed(run, job, observer),
        }
    }
}

/// The runs that are held, and how much of some traffic they are.
struct Held<'a> {
    queues: &'a [VecDeque<Run>],
    from_the_start: bool,
    to_the_end: bool,
}

/// Links the clocks of all machines that take part in some traffic, from the runs that are held.
fn link_clocks(key: TrafficKey, traffic: &Traffic, held: Held, job: &mut Job) {
    let mut members = Vec::from_iter(traffic.members.iter().copied());
    members.sort_by_key(|&member| (job.members.clock(member), member));
    let others = members.len() - 1;
    members.dedup_by_key(|member| job.members.clock(*member));

    let samples_of = |member: Member, job: &Job| -> Vec<Sample> {
        let involves_all = |run: &&Run| {
            let is_all_to_all = run.call.two_way_messages() >= others;
            let ends_together = run.call.pattern() == Pattern::EveryRank || is_all_to_all;
            TrafficKey::of(&run.call) == key && ends_together
        };
        let runs = held.queues[member.index()].iter().filter(involves_all);
        let sample = |run: &Run| Sample {
            signature: run.call.signature(),
            end: job.aligned(member, run.end),
        };
        runs.take(MAX_SAMPLES).map(sample).collect()
    };

    let anchor = members[0];
    let mut anchor_samples = None;
    let is_sure = !matches!(traffic.method, Method::ByEnd);
    for &member in &members[1..] {
        if job.can_compare(anchor, member) {
            continue;
        }
        let anchor_samples = anchor_samples.get_or_insert_with(|| samples_of(anchor, job));
        let samples = samples_of(member, job);
        let communicator = job.communicators.get(key.communicator);
        let processes = [anchor, member].map(|member| job.members.process(member));
        let is_seen_whole = held.from_the_start
            && processes
                .iter()
                .all(|&process| communicator.is_seen_whole_by(process));
        let begin_together = if held.to_the_end && samples.len() < MAX_SAMPLES {
            samples.len() == anchor_samples.len()
        } else {
            is_seen_whole
        };
        let prior = first_offset::Prior {
            begin_together,
            is_certain: begin_together && is_seen_whole,
        };
        if let Some(estimate) = first_offset::estimate(anchor_samples, &samples, prior) {
            let clocks = [anchor, member].map(|member| job.members.clock(member));
            job.clocks.link(clocks[0], clocks[1], estimate, is_sure);
        }
    }
}
