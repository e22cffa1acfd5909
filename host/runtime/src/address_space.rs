//! Runs plugins under `ulimit -v`.
//!
//! Wasmtime reserves over 4 GiB of address space for each memory, so that compiled code needs no
//! bounds checks. That costs nothing, unless address space is limited.

use wasmtime::Config;

/// A limit as high as this has room for the memories of every plugin, in several windows at once.
const AMPLE_BYTES: u64 = 1 << 40;
/// How far a memory can grow before it is copied to a larger place.
const ROOM_TO_GROW: u64 = 32 << 20;
const GUARD_BYTES: u64 = 64 << 10;
/// Each thread reserves a stack, and a node may have hundreds of cores.
const MAX_COMPILER_THREADS: usize = 8;

/// Whether this process has too little address space to reserve much that it doesn't use.
pub fn is_address_space_scarce() -> bool {
    limit().is_some_and(|bytes| bytes < AMPLE_BYTES)
}

#[cfg(target_os = "linux")]
fn limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::As).current
}

#[cfg(not(target_os = "linux"))]
fn limit() -> Option<u64> {
    None
}

/// Where address space is scarce, makes memories take little more than their size. Plugins then
/// check each access, and are compiled and cached apart.
pub(crate) fn fit_memories(config: &mut Config) {
    if is_address_space_scarce() {
        config.memory_reservation(0);
        config.memory_reservation_for_growth(ROOM_TO_GROW);
        config.memory_guard_size(GUARD_BYTES);
    }
}

/// Runs `compile`, which would otherwise start a thread for each core.
pub(crate) fn with_fitting_threads<T: Send>(
    compile: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    if !is_address_space_scarce() {
        return compile();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = rayon::ThreadPoolBuilder::new().num_threads(cores.min(MAX_COMPILER_THREADS));
    threads.build()?.install(compile)
}
