//! What one process's threads have done lately.

use std::collections::VecDeque;

use crate::paths::PathId;
use crate::places::CallSite;
use crate::problem::Problem;

/// Older spans are forgotten.
pub const MAX_SPANS: usize = 8192;

/// The processes of a run share this room, but each keeps at least [`RECENT_SPANS`].
const MAX_SPANS_OF_RUN: usize = 1 << 20;

/// A search that is made for most work goes back only this many spans.
pub const RECENT_SPANS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// The thread can launch nothing meanwhile.
    Blocked(Problem),
    /// The thread launches a copy or a graph.
    Launching,
    /// The thread tells a stream to wait for an event, and itself goes on.
    StreamWait,
    /// The thread is in a range that lasts long enough to hold a long gap.
    InRange,
}

/// The time that a thread spent in one CUDA call, or in one range.
#[derive(Clone, Copy)]
pub struct HostSpan {
    pub process: u64,
    pub thread: u32,
    /// A range has none.
    pub correlation_id: Option<u32>,
    pub start: u64,
    pub end: u64,
    pub activity: Activity,
    /// Whether the call loads or links code, rather than looks it up.
    pub loads_code: bool,
    pub call: CallSite,
}

struct Entry {
    span: HostSpan,
    /// The latest end of this span and of all before it. Spans of different threads overlap, so their own ends are not
    /// in order, and could not tell a search when to stop.
    latest_end: u64,
}

#[derive(Default)]
pub struct HostHistory {
    /// In order of start, as are `stream_waits` and `ranges`.
    entries: VecDeque<Entry>,
    stream_waits: VecDeque<HostSpan>,
    ranges: VecDeque<HostSpan>,
    first_start: Option<u64>,
    /// The latest end of a call that was forgotten because other processes needed the room.
    crowded_until: u64,
}

impl HostHistory {
    /// Spans must come in order of start. `processes` is how many have a history.
    pub fn add(&mut self, span: HostSpan, processes: usize) {
        let share = MAX_SPANS_OF_RUN / processes.next_power_of_two();
        let room = share.clamp(RECENT_SPANS, MAX_SPANS);
        if span.activity == Activity::InRange {
            push_bounded(&mut self.ranges, span, RECENT_SPANS);
            return;
        }
        self.first_start.get_or_insert(span.start);
        if span.activity == Activity::StreamWait {
            push_bounded(&mut self.stream_waits, span, room);
            return;
        }
        let earlier_end = self.entries.back().map_or(0, |entry| entry.latest_end);
        let latest_end = earlier_end.max(span.end);
        if room < MAX_SPANS
            && let Some(last_to_leave) = self.entries.len().checked_sub(room)
        {
            self.crowded_until = self.entries[last_to_leave].latest_end;
        }
        push_bounded(&mut self.entries, Entry { span, latest_end }, room);
    }

    /// Whether calls after `time` are missing that a run with fewer processes would have kept.
    pub fn is_crowded_after(&self, time: u64) -> bool {
        self.crowded_until > time
    }

    /// When the process first did anything that was seen.
    pub fn first_start(&self) -> Option<u64> {
        self.first_start
    }

    /// Records that a recent call, which was taken for a plain launch, blocked its thread.
    pub fn mark_blocked(&mut self, correlation_id: u32, problem: Problem) {
        for entry in self.entries.iter_mut().rev().take(RECENT_SPANS) {
            if entry.span.correlation_id == Some(correlation_id) {
                entry.span.activity = Activity::Blocked(problem);
                return;
            }
        }
    }

    /// Whether any span that [`Self::touching`] looks at ended at `time` or later.
    #[inline(always)]
    pub fn has_spans_since(&self, time: u64) -> bool {
        let latest = self.entries.back();
        latest.is_some_and(|entry| entry.latest_end >= time)
    }

    /// Among the latest `reach` spans, those that touch the time from `start` to `end`. The latest comes first.
    pub fn touching(&self, start: u64, end: u64, reach: usize) -> impl Iterator<Item = &HostSpan> {
        self.entries
            .iter()
            .rev()
            .take(reach)
            .take_while(move |entry| entry.latest_end >= start)
            .map(|entry| &entry.span)
            .filter(move |span| span.end >= start && span.start < end)
    }

    /// The innermost range in which one of `threads` spent most of the time from `start` to `end`.
    pub fn range_during(&self, threads: [u32; 2], start: u64, end: u64) -> Option<PathId> {
        let holds_most = |range: &&HostSpan| {
            let overlap_ns = range.end.min(end).saturating_sub(range.start.max(start));
            threads.contains(&range.thread) && overlap_ns > (end - start) / 2
        };
        // Two such ranges overlap, so the one that starts later is inside the other.
        let range = self
            .ranges
            .iter()
            .rev()
            .take(RECENT_SPANS)
            .find(holds_most)?;
        range.call.place.path
    }

    /// The latest `cuStreamWaitEvent` that was called by `time`.
    pub fn last_stream_wait(&self, time: u64) -> Option<&HostSpan> {
        let count = self.stream_waits.partition_point(|wait| wait.start <= time);
        self.stream_waits.get(count.checked_sub(1)?)
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, room: usize) {
    while queue.len() >= room {
        queue.pop_front();
    }
    queue.push_back(item);
    queue.shrink_to(room);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_calls(calls: u64, processes: usize) -> HostHistory {
        let mut history = HostHistory::default();
        for call in 0..calls {
            let span = HostSpan {
                process: 1,
                thread: 1,
                correlation_id: None,
                start: call * 10,
                end: call * 10 + 5,
                activity: Activity::Launching,
                loads_code: false,
                call: CallSite::default(),
            };
            history.add(span, processes);
        }
        history
    }

    #[test]
    fn it_knows_which_calls_other_processes_have_crowded_out() {
        // Each of these has room for 256.
        let among_many = after_calls(300, 4096);
        assert!(among_many.is_crowded_after(430));
        assert!(!among_many.is_crowded_after(440));
        assert!(!after_calls(300, 8).is_crowded_after(0));
    }
}
