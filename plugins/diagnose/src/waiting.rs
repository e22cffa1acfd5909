//! Holds events until their turn, in memory that does not grow with the number of ranks.
//!
//! Only the events of one GPU, and of the processes that use it, must be in order among themselves. So each such set has
//! a *lane* of its own, and a rank whose file is read later than another's loses nothing.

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

/// Releasing sorts all that is held, so it waits until the watermark has moved this far.
const STRIDE_NS: u64 = 100_000_000;

struct Held {
    turn: u64,
    event: Event,
}

#[derive(Default)]
struct Lane {
    held: Vec<Held>,
    /// The turn of its latest GPU work.
    latest_work: u64,
    /// The turn of the latest event that left for lack of room.
    crowded_until: u64,
}

impl Lane {
    fn release(&mut self, until: u64, room: usize, take: &mut impl FnMut(Event)) {
        self.held.sort_by_key(|held| held.turn);
        let mut due = self.held.partition_point(|held| held.turn < until);
        if self.held.len() - due > room {
            let forced = self.count_to_make(room);
            if forced > due {
                due = forced;
                self.crowded_until = self.crowded_until.max(self.held[due - 1].turn);
            }
        }
        for held in self.held.drain(..due) {
            take(held.event);
        }
        self.held.shrink_to(room);
    }

    /// How many events must leave a lane that is fuller than `room`.
    fn count_to_make(&self, room: usize) -> usize {
        // Steps and calls arrive before their work, and must wait for it. Only too many calls can't.
        let with_their_work = self
            .held
            .partition_point(|held| held.turn <= self.latest_work);
        let ahead = &self.held[with_their_work..];
        let calls_ahead = ahead
            .iter()
            .filter(|held| matches!(held.event, Event::Host(_)));
        if calls_ahead.count() > room {
            return self.held.len() - room * 3 / 4;
        }
        with_their_work.saturating_sub(room * 3 / 4)
    }
}

#[derive(Default)]
pub struct Waiting {
    /// A lane that has been joined to another stays, and is empty.
    lanes: Vec<Lane>,
    lane_of_process: FxHashMap<u64, usize>,
    lane_of_device: FxHashMap<u64, usize>,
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
    pub fn push(&mut self, turn: u64, event: Event) {
        let number = self.lane_of(&event);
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

        lane.held.push(Held { turn, event });
        if lane.held.len() > self.room && self.full.last() != Some(&number) {
            self.full.push(number);
        }
    }

    /// Calls `take` with the events whose turn has come, each lane's in order.
    pub fn release(&mut self, watermark: u64, mut take: impl FnMut(Event)) {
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

    pub fn release_all(&mut self, mut take: impl FnMut(Event)) {
        for lane in &mut self.lanes {
            lane.held.sort_by_key(|held| held.turn);
            for held in std::mem::take(lane).held {
                take(held.event);
            }
        }
    }

    fn lane_of(&mut self, event: &Event) -> usize {
        let own = *self
            .lane_of_process
            .entry(event.process())
            .or_insert(self.lanes.len());
        if own == self.lanes.len() {
            self.lanes.push(Lane::default());
        }
        let Event::Work(work) = event else {
            return own;
        };
        let shared = *self.lane_of_device.entry(work.device).or_insert(own);
        if shared != own {
            self.join(own, shared);
        }
        shared
    }

    /// Moves everything of one lane to another, since they have turned out to share a GPU.
    fn join(&mut self, from: usize, into: usize) {
        let lane = std::mem::take(&mut self.lanes[from]);
        let joined = &mut self.lanes[into];
        joined.held.extend(lane.held);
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
