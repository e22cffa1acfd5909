//! The memory of CUPTI's buffers. It is mapped apart from the app's heap, and only the pages that records reach count.

use std::collections::BTreeMap;
use std::sync::Mutex;

use memmap2::MmapMut;

use crate::lock;

/// Returned buffers are kept while this much of them is resident, so that the app's threads find their pages mapped.
const SPARE_BYTES: usize = 12 << 20;

struct Buffer {
    memory: MmapMut,
    /// The most that it has held.
    resident: usize,
}

/// All zeros.
static SPARE: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());
/// By address.
static LENT: Mutex<BTreeMap<usize, Buffer>> = Mutex::new(BTreeMap::new());

pub fn all_returned() -> bool {
    lock(&LENT).is_empty()
}

/// A zeroed buffer. `bytes` is the same in every call.
pub fn lend(bytes: usize) -> Option<*mut u8> {
    let spare = lock(&SPARE).pop();
    let mut buffer = spare.or_else(|| {
        Some(Buffer {
            memory: MmapMut::map_anon(bytes).ok()?,
            resident: 0,
        })
    })?;
    let start = buffer.memory.as_mut_ptr();
    lock(&LENT).insert(start.addr(), buffer);
    Some(start)
}

/// Takes back a buffer of which `used` bytes were written.
pub fn take_back(start: *mut u8, used: usize) {
    let Some(mut buffer) = lock(&LENT).remove(&start.addr()) else {
        return;
    };
    buffer.resident = buffer.resident.max(used);
    if lock(&SPARE)
        .iter()
        .chain([&buffer])
        .map(|buffer| buffer.resident)
        .sum::<usize>()
        <= SPARE_BYTES
    {
        buffer.memory[..used].fill(0);
        lock(&SPARE).push(buffer);
    }
}
