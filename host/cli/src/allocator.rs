//! Fits glibc's allocator to a command that frees tens of megabytes, and takes them again at once.

/// Keeps freed memory for reuse, where each page would otherwise go back to the system and fault in anew.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const SPARE_BYTES_IN_AN_ARENA: libc::c_int = 64 << 20;
        const LARGEST_BLOCK_IN_AN_ARENA: libc::c_int = 8 << 20;
        // SAFETY: the calls take no pointer.
        unsafe {
            libc::mallopt(libc::M_TRIM_THRESHOLD, SPARE_BYTES_IN_AN_ARENA);
            libc::mallopt(libc::M_MMAP_THRESHOLD, LARGEST_BLOCK_IN_AN_ARENA);
        }
    }
}
