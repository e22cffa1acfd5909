//! Follows each wait to the member that began it.
//!
//! The members of a collective leave it together. If one of them is last when they next meet, it may have
//! been held up in between, in a collective with others. So its lateness is *inherited* as far as it was
//! held up for longer than those who now wait for it, and only the rest is its own. This compares durations
//! alone, so it needs no common clock.

use cuhost_collectives::{Exchange, Meeting, Member, Pattern, Run};

use crate::lateness::{Arrival, Circle, Lateness, MAX_CIRCLES, Vote};
use crate::{ByMember, ByPeriod};

/// Who answers for the waiting in one meeting or exchange.
#[derive(Clone, Copy)]
pub struct Charges {
    pub last: Member,
    pub own_ns: u64,
    /// The member that held `last` up, and the waiting that is therefore put down to it.
    pub origin: Member,
    pub inherited_ns: u64,
}

/// How long a member has been held up, and mostly by whom.
#[derive(Clone, Copy, Default)]
struct Delay {
    ns: u64,
    origin: Vote,
}

#[derive(Default)]
struct History {
    /// Its delay since it last met each circle. The one that it met last comes last.
    since_meeting: Vec<(Circle, Delay)>,
    /// Its latest delay, which is all that counts in a circle that it meets for the first time.
    latest: Delay,
}

impl History {
    /// Returns its delay since it last met this circle, and begins to count anew.
    fn meet(&mut self, circle: Circle) -> Delay {
        let circles = &mut self.since_meeting;
        let delay = match circles.iter().position(|(known, _)| *known == circle) {
            Some(place) => circles.remove(place).1,
            None => self.latest,
        };
        if circles.len() == MAX_CIRCLES {
            circles.remove(0);
        }
        circles.push((circle, Delay::default()));
        delay
    }

    /// Notes a delay in the circle that it has just met. Only its other circles are yet to feel it.
    fn add(&mut self, ns: u64, origin: Member) {
        self.latest = Delay::default();
        let others = self.since_meeting.iter_mut().rev().skip(1);
        for delay in others.map(|(_, delay)| delay).chain([&mut self.latest]) {
            delay.ns += ns;
            delay.origin.add(origin, ns);
        }
    }
}

#[derive(Default)]
pub struct Blame {
    histories: ByMember<History>,
    pub lateness: ByMember<ByPeriod<Lateness>>,
}

/// One member as it comes to a meeting.
struct Guest {
    member: Member,
    /// The part of its wait that held up its GPU.
    exposed_wait_ns: u64,
    delay: Delay,
}

impl Blame {
    /// Returns `None` if nobody waited.
    pub fn add_meeting(&mut self, meeting: &Meeting) -> Option<Charges> {
        let circle = Circle::of(meeting.runs.iter().map(|run| run.member));
        let last = meeting.last.member;
        let mut guests = Vec::with_capacity(meeting.runs.len());
        for run in meeting.runs {
            guests.push(Guest {
                member: run.member,
                exposed_wait_ns: run.exposed_part(meeting.wait_ns(run)),
                delay: self.histories.entry(run.member).meet(circle),
            });
        }
        let last_delay = guests.iter().find(|guest| guest.member == last)?.delay;
        let typical = Typical::of(&guests, meeting);

        let mut charges = Charges::new(last, last_delay);
        for (run, guest) in meeting.runs.iter().zip(&guests) {
            let lead_ns = last_delay.ns.saturating_sub(guest.delay.ns);
            let mut origin = charges.add_wait(meeting.wait_ns(run), lead_ns);
            let own_lateness_ns = typical.own_lateness_of(guest, meeting);
            // A member's own lateness delays it too, and must not count a second time in its other circles.
            let late_ns = own_lateness_ns.max(0) as u64;
            if late_ns > guest.exposed_wait_ns {
                origin = guest.member;
            }
            let history = self.histories.entry(guest.member);
            history.add(guest.exposed_wait_ns + late_ns, origin);

            let arrival = Arrival {
                circle,
                own_lateness_ns,
                peer: typical.member,
                busy_before_ns: run.busy_before_ns,
            };
            let lateness = self.lateness.entry(guest.member);
            for lateness in lateness.each(meeting.last.is_in_loop) {
                lateness.add_run(run, guest.exposed_wait_ns);
                lateness.add_arrival(arrival);
            }
        }
        (charges.own_ns + charges.inherited_ns > 0).then_some(charges)
    }

    pub fn add_unmatched(&mut self, run: &Run) {
        for lateness in self.lateness.entry(run.member).each(run.is_in_loop) {
            lateness.unmatched_ns += run.exposed_ns;
        }
    }

    /// Returns `None` if it did not wait.
    pub fn add_exchange(&mut self, exchange: &Exchange) -> Option<Charges> {
        let run = exchange.run;
        let wait_ns = exchange.late_peer.map_or(0, |peer| peer.wait_ns);
        let exposed_wait_ns = run.exposed_part(wait_ns);
        for lateness in self.lateness.entry(run.member).each(run.is_in_loop) {
            lateness.add_run(run, exposed_wait_ns);
        }

        let peer = exchange.late_peer?;
        let circle = Circle::of([run.member, peer.member]);
        let own_delay = self.histories.entry(run.member).meet(circle);
        let peer_delay = self.histories.entry(peer.member).meet(circle);
        let lead_ns = peer_delay.ns.saturating_sub(own_delay.ns);
        let mut charges = Charges::new(peer.member, peer_delay);
        let origin = charges.add_wait(wait_ns, lead_ns);
        self.histories
            .entry(run.member)
            .add(exposed_wait_ns, origin);

        let own_lateness_ns = exposed_wait_ns.saturating_sub(lead_ns);
        if own_lateness_ns > 0 {
            let history = self.histories.entry(peer.member);
            history.add(own_lateness_ns, peer.member);
            let arrival = Arrival {
                circle,
                own_lateness_ns: own_lateness_ns as i64,
                peer: run.member,
                busy_before_ns: peer.busy_before_ns,
            };
            for lateness in self.lateness.entry(peer.member).each(run.is_in_loop) {
                lateness.add_arrival(arrival);
            }
        }
        Some(charges)
    }
}

impl Charges {
    fn new(last: Member, delay: Delay) -> Charges {
        Charges {
            last,
            own_ns: 0,
            origin: delay.origin.winner().unwrap_or(last),
            inherited_ns: 0,
        }
    }

    /// Divides one member's wait, where `last` had been held up for `lead_ns` longer than that member.
    /// Returns who answers for the larger part.
    fn add_wait(&mut self, wait_ns: u64, lead_ns: u64) -> Member {
        let inherited_ns = wait_ns.min(lead_ns);
        self.inherited_ns += inherited_ns;
        self.own_ns += wait_ns - inherited_ns;
        if inherited_ns > wait_ns / 2 {
            self.origin
        } else {
            self.last
        }
    }
}

/// The member of a meeting that the others' lateness is measured against.
struct Typical {
    member: Member,
    exposed_wait_ns: u64,
    delay_ns: u64,
}

impl Typical {
    /// The one with the median wait. In a rooted collective few may wait at all, so there it is the longest.
    fn of(guests: &[Guest], meeting: &Meeting) -> Typical {
        let mut order: Vec<&Guest> = guests.iter().collect();
        let place = match meeting.last.call.pattern() {
            Pattern::Rooted => order.len() - 1,
            Pattern::EveryRank | Pattern::Pairs => order.len() / 2,
        };
        let by_wait = |guest: &&Guest| (guest.exposed_wait_ns, guest.member);
        let (_, typical, _) = order.select_nth_unstable_by_key(place, by_wait);
        Typical {
            member: typical.member,
            exposed_wait_ns: typical.exposed_wait_ns,
            delay_ns: typical.delay.ns,
        }
    }

    /// How much later a member came than their earlier delays explain. It is negative for one that came earlier.
    fn own_lateness_of(&self, guest: &Guest, meeting: &Meeting) -> i64 {
        let is_rooted = meeting.last.call.pattern() == Pattern::Rooted;
        if is_rooted && guest.member != meeting.last.member {
            return 0;
        }
        let lateness_ns = self.exposed_wait_ns as i64 - guest.exposed_wait_ns as i64;
        let lead_ns = guest.delay.ns as i64 - self.delay_ns as i64;
        lateness_ns - lead_ns.clamp(lateness_ns.min(0), lateness_ns.max(0))
    }
}
