//! Tells glibc's allocator how much freed memory to keep.
#![cfg_attr(not(all(target_os = "linux", target_env = "gnu")), allow(unused))]

/// For a watched run, which may last for months. Each window's plugins have new threads, and so reach one of glibc's
/// arenas after another. By default each arena would keep its own peak.
#[cfg(capture)]
pub fn keep_little_spare() {
    set_limits(Limits {
        spare_bytes: 256 << 10,
        largest_block_bytes: 1 << 20,
    });
}

/// For a command that frees tens of megabytes and takes them again at once. Each page would otherwise fault in anew.
pub fn keep_much_spare() {
    set_limits(Limits {
        spare_bytes: 64 << 20,
        largest_block_bytes: 8 << 20,
    });
}

/// Those of each arena.
struct Limits {
    spare_bytes: i32,
    largest_block_bytes: i32,
}

/// Fixes the limits that glibc otherwise raises whenever a large block is freed.
fn set_limits(limits: Limits) {
    // SAFETY: the calls take no pointer.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, limits.spare_bytes);
        libc::mallopt(libc::M_MMAP_THRESHOLD, limits.largest_block_bytes);
    }
}

/// Gives back the free pages that lie between blocks in use.
#[cfg(capture)]
pub fn release_free_pages() {
    // SAFETY: the call takes no pointer.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
