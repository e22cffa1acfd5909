//! Decides which members are late by more than chance, and by enough to matter.
//!
//! Some rank is last in every collective, and the stages of a healthy pipeline wait for each other by design.

use cuhost_collectives::Member;

use crate::lateness::Lateness;
use crate::{Analysis, Period};

/// A delay matters if it is this share of a peer's busy time, and this share of all the time.
const SHARE_OF_BUSY_TIME: f64 = 0.05;
const SHARE_OF_ALL_TIME: f64 = 0.005;

/// A member's lateness must be this many times what jitter adds up to on a typical member.
const TIMES_THE_JITTER: f64 = 5.0;

/// Or else it must be late every time, against odds of this many to one.
const ODDS_OF_ALWAYS_LATE: u64 = 32;

/// From this many runs on, a member's greatest delay is put down to bad luck. From the second, two are.
const RUNS_TO_FORGIVE: [u64; 2] = [3, 16];

/// The main loop is judged alone if a member has this many runs in it.
const FEWEST_RUNS_IN_LOOP: u64 = 3;

pub struct Straggler {
    pub member: Member,
    /// One that waits for it, and is not late itself.
    pub peer: Member,
    /// How long it held that peer up, in all.
    pub delay_ns: u64,
}

/// The steps of the main loop, where the collectives are in one.
pub fn period_to_judge(analysis: &Analysis) -> Period {
    let mut members = analysis.blame.lateness.iter();
    if members.any(|(_, lateness)| lateness.in_loop.runs >= FEWEST_RUNS_IN_LOOP) {
        Period::InLoop
    } else {
        Period::WholeRun
    }
}

/// The stragglers of a period, worst first.
pub fn find(analysis: &Analysis, period: Period) -> Vec<Straggler> {
    let mut records = Vec::new();
    for (member, lateness) in analysis.blame.lateness.iter() {
        if lateness.get(period).runs > 0 {
            records.push((member, lateness.get(period)));
        }
    }
    if records.is_empty() {
        return Vec::new();
    }

    let mut jitters = Vec::from_iter(records.iter().map(|(_, record)| record.jitter_ns()));
    jitters.sort_by(f64::total_cmp);
    let judge = Judge {
        analysis,
        period,
        members: records.len() as u64,
        jitter_ns: jitters[(jitters.len() - 1) / 2],
    };
    let mut stragglers = Vec::new();
    for (member, record) in records {
        stragglers.extend(judge.verdict(member, record));
    }
    stragglers.sort_by_key(|straggler| std::cmp::Reverse(straggler.delay_ns));
    stragglers
}

struct Judge<'a> {
    analysis: &'a Analysis,
    period: Period,
    members: u64,
    /// That of the median member.
    jitter_ns: f64,
}

impl Judge<'_> {
    fn verdict(&self, member: Member, record: &Lateness) -> Option<Straggler> {
        let peer = record.peer.winner()?;
        let peer_record = self.analysis.blame.lateness.get(peer)?.get(self.period);
        let compute_ns = |member| self.analysis.activity.compute_ns(member, self.period) as f64;

        // Computing before a send is a fault only as far as the member computes more than its peer.
        let extra_compute_ns = compute_ns(member) - compute_ns(peer);
        let unexcused_ns = extra_compute_ns.clamp(0.0, record.computing_ns as f64);
        let lateness_ns = record.total_ns() + unexcused_ns;
        // Where the two wait for each other in turn, neither holds the job up.
        let unseen_wait_ns = record.unmatched_ns.saturating_sub(peer_record.unmatched_ns);
        let own_wait_ns = record.exposed_wait_ns + unseen_wait_ns;
        let net_wait_ns = peer_record.exposed_wait_ns as f64 - own_wait_ns as f64;
        let delay_ns = lateness_ns.min(net_wait_ns);

        let mut forgiven_ns = 0.0;
        for (runs, greatest_ns) in RUNS_TO_FORGIVE.into_iter().zip(record.greatest_ns) {
            if record.runs >= runs {
                forgiven_ns += greatest_ns as f64;
            }
        }
        let busy_ns = compute_ns(peer) + peer_record.exposed_ns as f64;
        let notable_ns = f64::max(
            SHARE_OF_BUSY_TIME * busy_ns,
            SHARE_OF_ALL_TIME * record.span_ns() as f64,
        );
        let matters = delay_ns.min(lateness_ns - forgiven_ns) > notable_ns;
        let is_beyond_chance = delay_ns - forgiven_ns > TIMES_THE_JITTER * self.jitter_ns
            || self.is_always_late(record);
        (matters && is_beyond_chance).then_some(Straggler {
            member,
            peer,
            delay_ns: delay_ns as u64,
        })
    }

    /// A short trace has too few runs to measure jitter. But each is a toss of a coin for a healthy member.
    fn is_always_late(&self, record: &Lateness) -> bool {
        let tosses_needed = (ODDS_OF_ALWAYS_LATE * self.members)
            .next_power_of_two()
            .ilog2();
        record.late_arrivals >= record.runs && record.runs >= u64::from(tosses_needed)
    }
}
