//! Fits this process to the limits that clusters set. The app inherits nothing of it.

use libc::{SIG_IGN, SIGXFSZ, c_int, sighandler_t};

/// Call this before any thread starts.
pub fn adapt() {
    survive_large_files();
    #[cfg(target_env = "gnu")]
    if cuhost_runtime::is_address_space_scarce() {
        // Each arena reserves 64 MiB, and glibc makes one for each thread, up to eight for a core.
        const ARENAS: c_int = 4;
        // SAFETY: the call takes no pointer.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, ARENAS) };
    }
}

/// Makes a write past `ulimit -f` fail as one to a full disk does, where it would end the process.
fn survive_large_files() {
    // Unlike ignoring the signal, a handler ends at `exec`.
    extern "C" fn do_nothing(_: c_int) {}

    // SAFETY: the handler does nothing.
    unsafe {
        let inherited = libc::signal(SIGXFSZ, do_nothing as *const () as sighandler_t);
        if inherited == SIG_IGN {
            libc::signal(SIGXFSZ, SIG_IGN);
        }
    }
}
