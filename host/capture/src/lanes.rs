//! Polls the processes on one thread, or on several where there is a backlog.

use std::sync::{LazyLock, Mutex};
use std::thread;

use crate::peer::Peer;
use crate::process::Run;

/// Once a poll has read this much, the other processes are likely to hold enough to be worth threads.
const SPREAD_AFTER_BYTES: usize = 512 << 10;
const MAX_LANES: usize = 8;

static LANES: LazyLock<usize> = LazyLock::new(|| {
    thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_LANES)
});

/// The peers that no lane has taken yet.
struct Queue<'p>(&'p mut [Peer]);

// SAFETY: a peer isn't `Send` only for its `Rc`s of texts, scopes and decodings. Every clone of those lies inside the
// same peer, and a lane takes a peer whole, so no count is ever touched by two threads at once.
unsafe impl Send for Queue<'_> {}

/// Reads all that the processes have written, and says how many bytes that was.
pub fn poll(mut peers: &mut [Peer], run: &mut Run) -> usize {
    let mut bytes = 0;
    while let Some(peer) = peers.split_off_first_mut() {
        bytes += peer.poll(run);
        // A trigger moves the window for all processes, so those are read in turn.
        if bytes >= SPREAD_AFTER_BYTES
            && peers.len().min(*LANES) > 1
            && run.plan.options.capture_range.is_none()
        {
            return bytes + poll_together(peers, run);
        }
    }
    bytes
}

fn poll_together(peers: &mut [Peer], run: &mut Run) -> usize {
    let helpers = peers.len().min(*LANES) - 1;
    let queue = Mutex::new(Queue(peers));
    let drain = |run: &mut Run| -> usize {
        let next = || {
            queue
                .lock()
                .expect("no holder panics")
                .0
                .split_off_first_mut()
        };
        std::iter::from_fn(next).map(|peer| peer.poll(run)).sum()
    };
    // Rows of earlier polls go first, so that no launch comes later than its work.
    run.out.send_any_rows();
    thread::scope(|threads| {
        let start = |_| {
            let mut lane = Run {
                windows: run.windows.clone(),
                out: run.out.branch(),
                ..*run
            };
            let help = move || {
                let bytes = drain(&mut lane);
                lane.out.send_any_rows();
                bytes
            };
            // The others take the share of a thread that can't be started.
            thread::Builder::new()
                .name("ingest".into())
                .spawn_scoped(threads, help)
                .ok()
        };
        let helpers = Vec::from_iter((0..helpers).filter_map(start));
        drain(run)
            + helpers
                .into_iter()
                .map(|helper| helper.join().expect("no lane panics"))
                .sum::<usize>()
    })
}
