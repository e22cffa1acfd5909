//! The 64-bit ids of processes, devices, contexts, streams, launches and ranges.
//!
//! A source leaves the top 12 bits clear, and a merge puts the file's number there.
//! Device ids follow from the UUID alone, so a merge leaves them as they are.

/// The entity whose ids hold across sources.
pub const DEVICE: &str = "device";

const SOURCE_SHIFT: u32 = 52;

/// How many recordings one merge can tell apart.
pub const MAX_SOURCES: usize = 1 << (64 - SOURCE_SHIFT);

/// How many processes one run can tell apart.
pub const MAX_PROCESSES: u64 = 1 << (SOURCE_SHIFT - 32);

/// The id of what NVIDIA numbers within a process, such as a context or a stream.
pub fn within_process(process: u64, number: u32) -> u64 {
    process << 32 | u64::from(number)
}

pub fn of_device(uuid: [u8; 16]) -> u64 {
    let uuid = u128::from_be_bytes(uuid);
    ((uuid >> 64) as u64 ^ uuid as u64) & ((1 << SOURCE_SHIFT) - 1)
}

/// `id` as it reads in a merge whose file number `source` holds it.
pub fn in_merge(id: u64, source: usize) -> u64 {
    id | (source as u64) << SOURCE_SHIFT
}

/// The number of the file that holds `id`, in a merge.
pub fn source_of(id: u64) -> usize {
    (id >> SOURCE_SHIFT) as usize
}
