//! Counts of lost events. They lie in the region's header, since a full queue has no room for a
//! message about them.

use std::sync::atomic::Ordering::Relaxed;

use crate::Region;

/// Activity kinds with a higher number share the last counter.
const ACTIVITY_KINDS: usize = 128;
pub(super) const LOSS_COUNTERS: usize = Lost::NAMED.len() + ACTIVITY_KINDS;

/// What a count of lost events refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lost {
    Launch,
    /// A range whose beginning was lost.
    Range,
    /// The end of a range whose beginning was sent.
    RangeEnd,
    Mark,
    ApiCall,
    /// The return of a call whose entry was sent.
    ApiExit,
    /// Any other message.
    Other,
    /// Records that CUPTI itself dropped, or that followed one it could not step over.
    InCupti,
    /// Stretches of shared memory that made no sense, each of an unknown number of events.
    Damaged,
    /// Records of this `CUpti_ActivityKind`.
    Activity(u32),
}

impl Lost {
    /// These have the first counters, and the activity kinds have the rest.
    const NAMED: [Self; 9] = [
        Self::Launch,
        Self::Range,
        Self::RangeEnd,
        Self::Mark,
        Self::ApiCall,
        Self::ApiExit,
        Self::Other,
        Self::InCupti,
        Self::Damaged,
    ];

    fn counter(self) -> usize {
        if let Self::Activity(kind) = self {
            return Self::NAMED.len() + (kind as usize).min(ACTIVITY_KINDS - 1);
        }
        let position = Self::NAMED.iter().position(|&named| named == self);
        position.unwrap_or_default()
    }

    pub(super) fn of_counter(counter: usize) -> Self {
        match Self::NAMED.get(counter) {
            Some(&named) => named,
            None => Self::Activity((counter - Self::NAMED.len()) as u32),
        }
    }
}

impl Region {
    pub fn count_lost(&self, what: Lost, count: u64) {
        self.header().losses[what.counter()].fetch_add(count, Relaxed);
    }
}
