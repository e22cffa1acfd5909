//! One member's record of coming late, or early, to its collectives.

use std::hash::BuildHasher;

use cuhost_collectives::{Member, Run};
use rustc_hash::FxBuildHasher;

/// A member tells this many circles apart.
pub const MAX_CIRCLES: usize = 16;

/// Stands for a set of members that meet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Circle(u64);

impl Circle {
    pub fn of(members: impl IntoIterator<Item = Member>) -> Circle {
        // The hash alone is nearly linear, and so would give ranks 0 and 3 the same sum as 1 and 2.
        let mixed = |member| {
            let hash = FxBuildHasher.hash_one(member);
            hash.wrapping_mul(hash.rotate_left(17) | 1)
        };
        Circle(members.into_iter().map(mixed).fold(0, u64::wrapping_add))
    }
}

/// Finds, in constant memory, the member that has over half of the weight if any has.
#[derive(Clone, Copy, Default)]
pub struct Vote {
    leader: Option<Member>,
    margin: u64,
}

impl Vote {
    pub fn add(&mut self, member: Member, weight: u64) {
        if self.leader == Some(member) {
            self.margin += weight;
        } else if weight > self.margin {
            self.leader = Some(member);
            self.margin = weight - self.margin;
        } else {
            self.margin -= weight;
        }
    }

    pub fn winner(self) -> Option<Member> {
        self.leader
    }
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub circle: Circle,
    /// How much later than `peer` it came, by its own doing. Waiting that compute hid does not count.
    pub own_lateness_ns: i64,
    pub peer: Member,
    /// For a send or receive, how long it had been busy without a pause.
    pub busy_before_ns: u64,
}

/// Sums over the lateness of a member's arrivals in one circle.
#[derive(Clone)]
struct Arrivals {
    circle: Circle,
    count: f64,
    total_ns: f64,
    squares: f64,
}

#[derive(Clone, Default)]
pub struct Lateness {
    pub runs: u64,
    /// From the start of its first run to the end of its last.
    span: Option<(i64, i64)>,
    pub exposed_ns: u64,
    pub exposed_wait_ns: u64,
    /// The exposed time of its unmatched runs, any part of which may be waiting.
    pub unmatched_ns: u64,

    /// Its arrivals, without `computing_ns`. It may be early by design in one circle, and late in another.
    circles: Vec<Arrivals>,
    pub late_arrivals: u64,
    /// Its two greatest, with the greater first.
    pub greatest_ns: [u64; 2],
    /// Its lateness for sends and receives while it was busy. A stage of a pipeline must compute before it sends.
    pub computing_ns: u64,
    /// The member to compare it with.
    pub peer: Vote,
}

impl Lateness {
    pub fn add_run(&mut self, run: &Run, exposed_wait_ns: u64) {
        self.runs += 1;
        self.exposed_ns += run.exposed_ns;
        self.exposed_wait_ns += exposed_wait_ns;
        let (start, end) = self.span.unwrap_or((run.start, run.end));
        self.span = Some((start.min(run.start), end.max(run.end)));
    }

    pub fn add_arrival(&mut self, arrival: Arrival) {
        let late_ns = arrival.own_lateness_ns.max(0) as u64;
        let computing_ns = late_ns.min(arrival.busy_before_ns);
        self.computing_ns += computing_ns;
        let rest_ns = arrival.own_lateness_ns as f64 - computing_ns as f64;
        let arrivals = self.arrivals_in(arrival.circle);
        arrivals.count += 1.0;
        arrivals.total_ns += rest_ns;
        arrivals.squares += rest_ns * rest_ns;
        if late_ns == 0 {
            return;
        }
        self.late_arrivals += 1;
        let [first, second] = self.greatest_ns;
        self.greatest_ns = [first.max(late_ns), second.max(first.min(late_ns))];
        self.peer.add(arrival.peer, late_ns);
    }

    /// Its lateness in the circles where it is late on the whole. Jitter cancels out in this.
    pub fn total_ns(&self) -> f64 {
        self.circles.iter().map(|sums| sums.total_ns.max(0.0)).sum()
    }

    /// How far chance alone would move that total: the standard deviation of a sum of such arrivals.
    pub fn jitter_ns(&self) -> f64 {
        let about_mean = |sums: &Arrivals| sums.squares - sums.total_ns.powi(2) / sums.count;
        self.circles
            .iter()
            .map(about_mean)
            .sum::<f64>()
            .max(0.0)
            .sqrt()
    }

    /// Circles past the limit share the last place.
    fn arrivals_in(&mut self, circle: Circle) -> &mut Arrivals {
        let known = self.circles.iter().position(|sums| sums.circle == circle);
        let place = known.unwrap_or(self.circles.len().min(MAX_CIRCLES - 1));
        if place == self.circles.len() {
            self.circles.push(Arrivals {
                circle,
                count: 0.0,
                total_ns: 0.0,
                squares: 0.0,
            });
        }
        &mut self.circles[place]
    }

    pub fn span_ns(&self) -> u64 {
        self.span.map_or(0, |(start, end)| (end - start) as u64)
    }
}
