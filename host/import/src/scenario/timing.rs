//! When the work that a call gives the GPU runs, and when the call returns.

use cuhost_events::enums::sync_type;
use cuhost_events::kinds::synchronization;

use super::launches;
use super::places::{Place, PlayedProcess};
use super::row::{Row, Value};

/// How long a launch takes, and anything else whose duration is not stated.
pub const TICK: u64 = 1_000;

/// Times a row that comes from a call made at `called`. Returns when the calling thread goes on.
pub fn schedule(row: &mut Row, process: &mut PlayedProcess, place: Place, called: u64) -> u64 {
    let returned = called + TICK;
    let is_timed = row.has("start") && !row.is_null("start") && !row.is_null("end");
    if !is_timed {
        row.fill("start", Value::Null);
        row.fill("end", Value::Null);
        row.fill("time", called);
        return returned;
    }
    if row.kind == synchronization::KIND {
        return schedule_wait(row, process, place, called);
    }

    let stream = process.stream(place);
    let busy_until = process.busy_until.entry(stream).or_default();
    let duration = row.duration.unwrap_or(TICK);
    let start = match (row.bits("start"), row.bits("end")) {
        (Some(start), _) => start,
        (None, Some(end)) => end.saturating_sub(duration),
        (None, None) => returned.max(*busy_until),
    };
    let end = row.bits("end").unwrap_or(start + duration);
    row.fill("start", start);
    row.fill("end", end);
    *busy_until = end.max(*busy_until);

    if launches::is_blocking_copy(row) {
        end.max(returned)
    } else {
        returned
    }
}

/// Times a `sync`, and returns its end.
fn schedule_wait(row: &mut Row, process: &PlayedProcess, place: Place, called: u64) -> u64 {
    let start = row.bits("start").unwrap_or(called);
    // A stream that waits for an event does not hold up the calling thread.
    let holds_the_thread = row.number("sync_type") != Some(sync_type::STREAM_WAIT_EVENT);
    let end = match (row.bits("end"), row.duration) {
        (Some(end), _) => end,
        (None, Some(duration)) => start + duration,
        (None, None) if holds_the_thread => idle_from(process, place).max(start + TICK),
        (None, None) => start + TICK,
    };
    row.fill("start", start);
    row.fill("end", end);
    end
}

/// When the stream that `place` names runs out of work. Where it names none, the whole device counts.
fn idle_from(process: &PlayedProcess, place: Place) -> u64 {
    let awaited = process.stream(place);
    let mut idle_from = 0;
    for (&stream, &busy_until) in &process.busy_until {
        let counts = match place.stream {
            Some(_) => stream == awaited,
            None => stream.device == awaited.device,
        };
        if counts {
            idle_from = idle_from.max(busy_until);
        }
    }
    idle_from
}
