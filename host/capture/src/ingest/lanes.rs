//! Polls the processes on one thread, or on several where there is a backlog.
//!
//! A lane is one of those threads. It takes one process at a time, whole, and builds batches of its
//! own, so lanes meet only where they hand a batch to the sink.

use std::slice::IterMut;
use std::sync::{LazyLock, Mutex};
use std::thread;

use tracing::debug;

use super::RunState;
use super::peer::Peer;

/// Once a poll has read this much, the other processes are likely to hold enough to be worth
/// starting threads for.
const SPREAD_AFTER_BYTES: usize = 512 << 10;

const MAX_LANES: usize = 8;

static LANES: LazyLock<usize> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    cores.min(MAX_LANES)
});

/// Reads all that the processes have written, and says how many bytes that was.
pub fn poll(peers: &mut [Peer], run: &mut RunState) -> usize {
    // A trigger moves the window for all processes, while each lane has only a copy of it.
    let may_spread = run.plan.options.capture_range.is_none();

    let mut unread = peers.iter_mut();
    let mut bytes = 0;
    while let Some(peer) = unread.next() {
        bytes += peer.poll(run);
        let lanes = unread.len().min(*LANES);
        if may_spread && bytes >= SPREAD_AFTER_BYTES && lanes > 1 {
            return bytes + poll_in_lanes(unread, lanes, run);
        }
    }
    bytes
}

/// The calling thread is one of the lanes.
fn poll_in_lanes(unread: IterMut<Peer>, lanes: usize, run: &mut RunState) -> usize {
    // Rows of earlier polls go first, so that no launch comes later than its work.
    run.out.send_any_rows();

    let unread = &Mutex::new(unread);
    thread::scope(|threads| {
        let mut other_lanes = Vec::new();
        for _ in 1..lanes {
            let mut lane = RunState {
                windows: run.windows.clone(),
                out: run.out.branch(),
                ..*run
            };
            let work = move || {
                let bytes = poll_until_none_left(unread, &mut lane);
                lane.out.send_any_rows();
                bytes
            };
            let builder = thread::Builder::new().name("ingest".into());
            match builder.spawn_scoped(threads, work) {
                Ok(thread) => other_lanes.push(thread),
                Err(cause) => debug!(%cause, "cannot start a lane, so the others take its share"),
            }
        }

        let mut bytes = poll_until_none_left(unread, run);
        for lane in other_lanes {
            bytes += lane.join().expect("no lane panics");
        }
        bytes
    })
}

fn poll_until_none_left(unread: &Mutex<IterMut<Peer>>, run: &mut RunState) -> usize {
    let mut bytes = 0;
    loop {
        // A statement of its own, so that the lock is not held during the poll.
        let next = unread.lock().expect("no holder panics").next();
        match next {
            Some(peer) => bytes += peer.poll(run),
            None => return bytes,
        }
    }
}
