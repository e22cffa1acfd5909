//! Holds events until their turn, in memory that does not grow with the number of ranks.
//!
//! Only the events of one GPU, and of the processes that use it, must be in order among themselves. So each such set has
//! a *lane* of its own, and a rank whose file is read later than another's loses nothing.

use cuhost_sdk::TimeQueue;
use rustc_hash::FxHashMap;

use crate::history::Activity;
use crate::input::Event;

/// The lanes share this room equally. One that is full lets its oldest events go without waiting for the watermark.
const MAX_EVENTS: usize = 1 << 20;
const MAX_EVENTS_IN_LANE: usize = 1 << 18;
const MIN_EVENTS_IN_LANE: usize = 64;

/// The watermark promises only that nothing still to come *ended* before it. Events wait this much longer, so that
/// one that lasts up to this long is still in time for its turn.
const LONGEST_NS: u64 = 500_000_000;

/// Releasing visits all that is held, so it waits until the watermark has moved this far.
const STRIDE_NS: u64 = 100_000_000;

#[derive(Default)]
struct Lane {
    /// By their turns.
    held: TimeQueue<Event>,
    /// The turn of its latest GPU work.
    latest_work: u64,
    /// The turn of the latest event that left for lack of room.
    crowded_until: u64,
}

impl Lane {
    fn release(&mut self, until: u64, room: usize, take: &mut impl FnMut(&[&Event])) {
        let due = self.held.count_before(until);
        let mut leaving = due;
        if self.held.len() - due > room {
            leaving = leaving.max(self.count_to_make(room));
        }
        let last_turn = self.held.pop_groups(leaving, take).unwrap_or(0);
        if leaving > due {
            self.crowded_until = self.crowded_until.max(last_turn);
        }
        self.held.shrink_to(room);
    }

    /// How many events must leave a lane that is fuller than `room`.
    fn count_to_make(&self, room: usize) -> usize {
        // Steps and calls arrive before their work, and must wait for it. Only too many calls can't.
        let with_their_work = match self.latest_work.checked_add(1) {
            Some(after_work) => self.held.count_before(after_work),
            None => self.held.len(),
        };
        let is_call_ahead = |&(turn, event): &(u64, &Event)| {
            turn > self.latest_work && matches!(event, Event::Host(_))
        };
        let may_be_too_many = self.held.len() - with_their_work > room;
        if may_be_too_many && self.held.iter().filter(is_call_ahead).count() > room {
            return self.held.len() - room * 3 / 4;
        }
        with_their_work.saturating_sub(room * 3 / 4)
    }
}

/// The lane of a process's work on a device.
#[derive(Clone, Copy)]
struct Route {
    process: u64,
    device: u64,
    lane: usize,
}

#[derive(Default)]
pub struct Waiting {
    /// A lane that has been joined to another stays, and is empty.
    lanes: Vec<Lane>,
    lane_of_process: FxHashMap<u64, usize>,
    lane_of_device: FxHashMap<u64, usize>,
    /// That of the latest work, which the next is likely to share.
    latest_route: Option<Route>,
    /// The lanes that have outgrown their room since the last release.
    full: Vec<usize>,
    /// The room of each lane, and the time, as of the last release of all of them.
    room: usize,
    released_until: u64,
    /// How many events came after their turn, which they would have had with more room.
    pub crowded_out: u64,
}

impl Waiting {
    /// Events with the same turn leave in the order in which they were pushed.
    #[inline(always)]
    pub fn push(&mut self, turn: u64, event: Event) {
        let number = match &event {
            Event::Work(work) => self.lane_of_work(work.origin.process, work.origin.device),
            other => self.lane_of(other.process()),
        };
        let lane = &mut self.lanes[number];
        let needs_its_turn = match &event {
            Event::Work(_) => {
                lane.latest_work = lane.latest_work.max(turn);
                true
            }
            // A range arrives when it ends, and a step is looked up by its time.
            Event::Host(span) => span.activity != Activity::InRange,
            Event::Step(_) => false,
        };
        self.crowded_out += u64::from(needs_its_turn && turn < lane.crowded_until);

        lane.held.push(turn, event);
        if lane.held.len() > self.room && self.full.last() != Some(&number) {
            self.full.push(number);
        }
    }

    /// Calls `take` with groups of the events whose turn has come, each lane's in order.
    pub fn release(&mut self, watermark: u64, mut take: impl FnMut(&[&Event])) {
        let until = watermark.saturating_sub(LONGEST_NS);
        let share = MAX_EVENTS / self.lanes.len().next_power_of_two();
        let room = share.clamp(MIN_EVENTS_IN_LANE, MAX_EVENTS_IN_LANE);
        if room != self.room || until >= self.released_until.saturating_add(STRIDE_NS) {
            self.room = room;
            self.released_until = until;
            self.full = Vec::from_iter(0..self.lanes.len());
        }
        self.full.sort_unstable();
        self.full.dedup();
        for number in self.full.drain(..) {
            self.lanes[number].release(until, room, &mut take);
        }
    }

    pub fn release_all(&mut self, mut take: impl FnMut(&[&Event])) {
        for lane in &mut self.lanes {
            let mut held = std::mem::take(lane).held;
            held.pop_groups(held.len(), &mut take);
        }
    }

    fn lane_of(&mut self, process: u64) -> usize {
        let lane = self.lane_of_process.entry(process);
        let lane = *lane.or_insert(self.lanes.len());
        if lane == self.lanes.len() {
            self.lanes.push(Lane::default());
        }
        lane
    }

    #[inline(always)]
    fn lane_of_work(&mut self, process: u64, device: u64) -> usize {
        match self.latest_route {
            Some(route) if route.process == process && route.device == device => route.lane,
            _ => self.find_route(process, device),
        }
    }

    fn find_route(&mut self, process: u64, device: u64) -> usize {
        let own = self.lane_of(process);
        let lane = *self.lane_of_device.entry(device).or_insert(own);
        if lane != own {
            self.join(own, lane);
        }
        self.latest_route = Some(Route {
            process,
            device,
            lane,
        });
        lane
    }

    /// Moves everything of one lane to another, since they have turned out to share a GPU.
    fn join(&mut self, from: usize, into: usize) {
        let mut lane = std::mem::take(&mut self.lanes[from]);
        let joined = &mut self.lanes[into];
        for (turn, event) in lane.held.split_off_first(lane.held.len()) {
            joined.held.push(turn, event);
        }
        joined.latest_work = joined.latest_work.max(lane.latest_work);

        let numbers = self
            .lane_of_process
            .values_mut()
            .chain(self.lane_of_device.values_mut());
        for number in numbers.filter(|number| **number == from) {
            *number = into;
        }
    }
}
