//! An idle member of cuhost's process group, which dies of any signal sent to the whole group.
//!
//! To cuhost, a signal to its group or job looks the same as one to cuhost alone. Nobody knows the
//! canary's pid, so a signal that ends it must have gone to everyone, the app included.

use std::process::{ChildStdin, Command, Stdio};

use libc::c_int;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, WaitStatus};
use tracing::debug;

pub struct Canary {
    pid: Pid,
    /// The canary is `cat`, so it ends when this closes, even if cuhost is killed.
    input: Option<ChildStdin>,
    /// Set once it has been reaped.
    status: Option<WaitStatus>,
}

impl Canary {
    pub fn start() -> Option<Canary> {
        let started = Command::new("/bin/cat")
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let mut child = started
            .inspect_err(|cause| debug!(%cause, "cannot start /bin/cat to watch for signals"))
            .ok()?;
        let pid = Pid::from_child(&child);

        // SIGQUIT would otherwise leave a core file of `cat` behind.
        let no_core = Rlimit {
            current: Some(0),
            maximum: Some(0),
        };
        let _ = rustix::process::prlimit(Some(pid), Resource::Core, no_core);
        Some(Canary {
            pid,
            input: child.stdin.take(),
            status: None,
        })
    }

    /// Takes note of any child of cuhost that has been reaped.
    pub fn note_reaped(&mut self, pid: Pid, status: WaitStatus) {
        if pid == self.pid {
            self.status = Some(status);
        }
    }

    /// Ends it, and gives the signal that got there first.
    pub fn finish(self) -> Option<c_int> {
        drop(self.input);
        let status = self.status.or_else(|| wait_for(self.pid))?;
        status.terminating_signal()
    }
}

fn wait_for(pid: Pid) -> Option<WaitStatus> {
    let wait = || rustix::process::waitpid(Some(pid), WaitOptions::empty());
    let (_, status) = rustix::io::retry_on_intr(wait).ok()??;
    Some(status)
}
