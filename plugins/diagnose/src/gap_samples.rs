//! The stack samples that fall in one gap.

use cuhost_threads::{Hit, Threads};

use crate::gap::IdleInterval;
use crate::history::{Activity, HostHistory, HostSpan, MAX_SPANS};

/// Those of the thread that launched the work which ends the gap.
pub struct GapSamples {
    /// Taken while a call or a range held that thread up, such as a wait for the DataLoader.
    pub in_calls: Vec<Hit>,
    pub outside_calls: Vec<Hit>,
}

impl GapSamples {
    /// Most gaps are too short to have any.
    #[inline(never)]
    pub fn of(idle: &IdleInterval, history: &HostHistory, threads: &Threads) -> Option<GapSamples> {
        let next = idle.next;
        let hits = threads.hits(
            next.origin.process,
            next.origin.launch_thread,
            idle.start,
            next.start,
        );
        if hits.is_empty() {
            return None;
        }

        let holds_it_up = |span: &&HostSpan| match span.activity {
            Activity::Blocked(problem) => {
                span.thread == next.origin.launch_thread || problem.stops_all_threads()
            }
            _ => false,
        };
        let calls = Vec::from_iter(
            history
                .touching(idle.start, next.start, MAX_SPANS)
                .filter(holds_it_up),
        );
        let is_in_a_call = |hit: &Hit| {
            calls
                .iter()
                .any(|call| (call.start..call.end).contains(&hit.time))
        };
        let (in_calls, outside_calls) = hits.into_iter().partition(is_in_a_call);
        Some(GapSamples {
            in_calls,
            outside_calls,
        })
    }
}
