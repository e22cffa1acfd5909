//! `--stall-timeout`: notices that a process has launched work and that none of it finishes.
//!
//! Silence alone proves nothing, since a launch may rightly give no record, as an empty copy does.
//! So silence only leads to a forced flush. If that brings records without an end, work is stuck.

use std::time::Duration;

use cuhost_events::kinds::stall;
use cuhost_wire::message;

use super::Envelope;
use crate::ingest::Output;

#[derive(Default)]
pub struct StallWatch {
    /// Since when launched work has waited with none finishing.
    silent_since: Option<u64>,
    /// How many records without an end have come since the last flush.
    untimed_work: u64,
}

impl StallWatch {
    /// Notes a launch from which work must follow.
    #[inline]
    pub fn note_launch(&mut self, time: u64) {
        if self.silent_since.is_none() {
            self.silent_since = Some(time);
        }
    }

    /// Notes that records of work have come, `untimed` of them without an end.
    pub fn note_work(&mut self, time: u64, untimed: u64, is_more_awaited: bool) {
        self.untimed_work += untimed;
        self.silent_since = if is_more_awaited { Some(time) } else { None };
    }

    /// Notes that nothing is waited for any more.
    pub fn stop(&mut self) {
        self.silent_since = None;
    }

    pub fn is_suspected(&self, now: u64, timeout: Duration) -> bool {
        let is_too_long_ago = |since| now.saturating_sub(since) >= timeout.as_nanos() as u64;
        self.silent_since.is_some_and(is_too_long_ago)
    }

    /// Call this as the forced flush is asked for.
    pub fn begin_check(&mut self) {
        *self = StallWatch::default();
    }

    pub(super) fn note_flush(
        &mut self,
        at: Envelope,
        flushed: &message::Flushed,
        out: &mut Output,
    ) {
        let is_stalled = flushed.forced != 0 && self.untimed_work > 0;
        self.untimed_work = 0;
        if is_stalled {
            out.row(stall::KIND)
                .set(stall::PROCESS, at.process)
                .set(stall::TIME, at.time);
            // The user is waiting for a hung app, so this is not left for the next batch.
            out.send();
        }
    }
}
