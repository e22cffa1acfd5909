//! How far each machine's clock is ahead of the others'.
//!
//! The ranks of an all-reduce finish together, whenever each began. So the difference between its ends on
//! two machines is a reading of the difference between their clocks.

use cuhost_sdk::prelude::*;

use crate::{Member, Members, Run};

/// An offset is the median of this many of the latest readings, so that it follows a drift.
const READINGS: usize = 15;

/// Two processes of one machine may disagree by this much, since GPU times are interpolated.
const ONE_CLOCK_SLACK_NS: i64 = 50_000;
const TWO_CLOCK_SLACK_NS: i64 = 200_000;

/// A clock gains or loses at most one part in this many.
const DRIFT_PARTS: i64 = 10_000;

#[derive(Clone, Default)]
struct Clock {
    /// Clocks can be compared if they have the same family.
    family: usize,
    /// What to subtract from its times, to compare them with those of its family.
    offset: i64,
    /// How far its readings scatter, plus the error of the clock that they were taken against.
    error: i64,
    readings: Vec<i64>,
    reading_count: usize,
    /// The aligned time of its latest reading.
    read_at: i64,
    /// False while its offset rests only on a guess at which runs belong together.
    is_confirmed: bool,
    latest_meeting: u64,
}

/// How one machine's clock stands to another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alignment {
    /// The number of the clock that it is aligned to, which may be itself.
    pub reference: usize,
    /// How far it is ahead of that one.
    pub offset_ns: i64,
    pub error_ns: i64,
}

/// A first estimate of how far one member's aligned times are ahead of another's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub offset: i64,
    pub error: i64,
    pub time: i64,
}

#[derive(Default)]
pub(crate) struct Clocks {
    clocks: Vec<Clock>,
    meetings: u64,
}

impl Clocks {
    pub fn grow_to(&mut self, count: usize) {
        for family in self.clocks.len()..count.max(1) {
            self.clocks.push(Clock {
                family,
                ..Clock::default()
            });
        }
    }

    pub fn offset(&self, clock: usize) -> i64 {
        self.clocks[clock].offset
    }

    pub fn largest_offset(&self) -> i64 {
        let offsets = self.clocks.iter().map(|clock| clock.offset);
        offsets.max().unwrap_or(0)
    }

    pub fn are_linked(&self, one: usize, other: usize) -> bool {
        self.clocks[one].family == self.clocks[other].family
    }

    /// By how much two aligned times around `now` may be out, or `None` if they can't be compared.
    pub fn slack(&self, one: usize, other: usize, now: i64) -> Option<i64> {
        if one == other {
            return Some(ONE_CLOCK_SLACK_NS);
        }
        if !self.are_linked(one, other) {
            return None;
        }
        let (one, other) = (&self.clocks[one], &self.clocks[other]);
        let drift = (now - one.read_at.min(other.read_at)).abs() / DRIFT_PARTS;
        let scatter = (one.error + other.error).saturating_mul(4);
        Some(scatter.saturating_add(TWO_CLOCK_SLACK_NS + drift))
    }

    /// Moves the family of `clock` into that of `anchor`.
    pub fn link(&mut self, anchor: usize, clock: usize, estimate: Estimate, is_sure: bool) {
        let family = self.clocks[anchor].family;
        let anchor_error = self.clocks[anchor].error;
        let old_family = self.clocks[clock].family;
        for moved in &mut self.clocks {
            if moved.family != old_family {
                continue;
            }
            moved.family = family;
            moved.offset += estimate.offset;
            moved.error += estimate.error + anchor_error;
            moved.readings.clear();
            moved.reading_count = 0;
            moved.read_at = estimate.time;
        }
        self.clocks[anchor].read_at = estimate.time;
        self.clocks[anchor].is_confirmed |= is_sure;
        self.clocks[clock].is_confirmed |= is_sure;
    }

    /// Takes a reading of each clock from runs that ended together.
    pub fn refine(&mut self, runs: &[Run], members: &Members) {
        let clock_of = |member: Member| members.clock(member);
        let Some(first) = runs.iter().min_by_key(|run| clock_of(run.member)) else {
            return;
        };
        let anchor = clock_of(first.member);
        let end = first.end - self.offset(anchor);
        let anchor_error = self.clocks[anchor].error;

        self.meetings += 1;
        self.clocks[anchor].latest_meeting = self.meetings;
        for run in runs {
            let number = clock_of(run.member);
            let is_new = self.clocks[number].latest_meeting != self.meetings;
            if is_new && self.are_linked(anchor, number) {
                let clock = &mut self.clocks[number];
                clock.latest_meeting = self.meetings;
                clock.add_reading(run.end - end, anchor_error);
                for read in [anchor, number] {
                    self.clocks[read].read_at = end;
                    self.clocks[read].is_confirmed = true;
                }
            }
        }
    }

    /// Each family is aligned to the machine of its lowest rank.
    pub fn alignments(&self, members: &Members) -> Vec<Option<Alignment>> {
        let mut references = vec![None; self.clocks.len()];
        let mut alignments = vec![None; members.clock_count()];
        for number in members.clocks_by_rank() {
            let clock = &self.clocks[number];
            if !clock.is_confirmed {
                continue;
            }
            let reference = *references[clock.family].get_or_insert(number);
            let base = &self.clocks[reference];
            alignments[number] = Some(Alignment {
                reference,
                offset_ns: clock.offset - base.offset,
                error_ns: if number == reference {
                    0
                } else {
                    clock.error + base.error
                },
            });
        }
        alignments
    }
}

impl Clock {
    fn add_reading(&mut self, offset: i64, anchor_error: i64) {
        match self.readings.get_mut(self.reading_count % READINGS) {
            Some(oldest) => *oldest = offset,
            None => self.readings.push(offset),
        }
        self.reading_count += 1;

        let mut sorted = [0; READINGS];
        let sorted = &mut sorted[..self.readings.len()];
        sorted.copy_from_slice(&self.readings);
        sorted.sort_unstable();
        self.offset = sorted[sorted.len() / 2];
        // Once there are enough readings, the wildest one on each side is left out.
        let wild = usize::from(sorted.len() == READINGS);
        let (low, high) = (sorted[wild], sorted[sorted.len() - 1 - wild]);
        self.error = anchor_error.saturating_add((self.offset - low).max(high - self.offset));
    }
}

/// Adds the table `clocks`, if the run has several machines.
pub fn report_alignments(report: &mut Report, alignments: &[Option<Alignment>], members: &Members) {
    if alignments.len() < 2 {
        return;
    }
    let columns = [
        Column::key("host"),
        Column::label("aligned_to"),
        Column::label("offset_ns").unit(Unit::Nanoseconds),
        Column::label("error_ns").unit(Unit::Nanoseconds),
    ];
    let table = report.table("clocks", columns);
    for clock in members.clocks_by_rank() {
        let alignment = alignments.get(clock).copied().flatten();
        table.row(cells![
            members.clock_label(clock),
            alignment.map(|known| members.clock_label(known.reference)),
            alignment.map(|known| known.offset_ns),
            alignment.map(|known| known.error_ns),
        ]);
    }
}
