//! How large a queue a process gets.
//!
//! A queue takes memory only as it fills, but all of its address space at once, in the process and
//! in cuhost. Under `ulimit -v`, a few dozen of the usual size would leave cuhost none.

use cuhost_wire::{DEFAULT_BYTES, Hello, MIN_BYTES};
use rustix::process::{Resource, getrlimit};

use crate::CaptureOptions;

/// A queue takes at most one part in this many of the address space that it may draw on.
const PARTS: u64 = 32;

/// `mapped` is the size of the queues that cuhost has now. A size that the user chose is kept.
pub fn choose(options: &CaptureOptions, hello: &Hello, mapped: usize) -> usize {
    let own_limit = getrlimit(Resource::As).current;
    let fitting = || fit(own_limit, hello.address_space_limit, mapped);
    options.queue_size.unwrap_or_else(fitting)
}

fn fit(own_limit: Option<u64>, process_limit: Option<u64>, mapped: usize) -> usize {
    // The other half is for the plugins.
    let left_for_queues = own_limit.map(|limit| (limit / 2).saturating_sub(mapped as u64));
    let mut bytes = DEFAULT_BYTES as u64;
    for room in [left_for_queues, process_limit].into_iter().flatten() {
        bytes = bytes.min(room / PARTS);
    }
    (bytes as usize).max(MIN_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_shrink_only_under_a_limit() {
        assert_eq!(fit(None, None, 1 << 40), DEFAULT_BYTES);
        assert_eq!(fit(Some(64 << 30), Some(64 << 30), 1 << 30), DEFAULT_BYTES);
        assert_eq!(fit(None, Some(512 << 20), 0), 16 << 20);
    }

    #[test]
    fn five_hundred_processes_leave_room_for_the_plugins() {
        let limit = Some(4 << 30);
        let mut mapped = 0;
        for _ in 0..500 {
            mapped += fit(limit, limit, mapped);
        }
        assert!(mapped < 2560 << 20, "{mapped}");
    }
}
