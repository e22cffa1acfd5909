//! Runs the app as a shell would, and passes signals on to it once each.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::c_int;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::Error;

const FORWARDED: [c_int; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];
const ENDING: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// How long a sender gets to reach the rest of the process group. Repeats within it count as one signal.
const SIGNAL_SETTLES: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AppExit {
    pub code: i32,
    pub signal: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    App(AppExit),
    /// A second Ctrl-C, with the app still running.
    Abandoned,
    /// A signal to `cuhost listen`, which has no app.
    Dismissed,
}

impl Ending {
    pub fn exit_code(self) -> i32 {
        match self {
            Ending::App(exit) => exit.code,
            Ending::Abandoned => 128 + libc::SIGINT,
            Ending::Dismissed => 0,
        }
    }
}

pub struct Launcher {
    signals: mpsc::UnboundedReceiver<c_int>,
    /// What cuhost's parent had set to be ignored, as `nohup` does. The app inherits that.
    ignored: Vec<c_int>,
    app: Option<Pid>,
    witness: Option<Witness>,
    interrupts: u32,
}

impl Launcher {
    /// Takes over this process's signals. Needs a tokio runtime.
    pub fn new() -> io::Result<Launcher> {
        let ignored = FORWARDED
            .into_iter()
            .filter(|&number| is_ignored(number))
            .collect();
        let (sender, signals) = mpsc::unbounded_channel();
        for number in FORWARDED.into_iter().chain([libc::SIGCHLD]) {
            let (mut stream, sender) = (signal(SignalKind::from_raw(number))?, sender.clone());
            tokio::spawn(async move {
                while stream.recv().await.is_some() && sender.send(number).is_ok() {}
            });
        }
        Ok(Launcher {
            signals,
            ignored,
            app: None,
            witness: None,
            interrupts: 0,
        })
    }

    /// Starts the app in cuhost's own process group, so that it keeps the terminal.
    pub fn start(
        &mut self,
        program: &OsString,
        arguments: &[OsString],
        environment: &[(OsString, OsString)],
    ) -> Result<(), Error> {
        let mut command = Command::new(program);
        command.args(arguments).envs(environment.iter().cloned());
        let ignored = self.ignored.clone();
        // SAFETY: the closure calls only `signal`, which may be called between fork and exec.
        unsafe {
            command.pre_exec(move || {
                for &number in &ignored {
                    libc::signal(number, libc::SIG_IGN);
                }
                Ok(())
            })
        };
        let child = command.spawn().map_err(|cause| Error::Launch {
            program: program.clone(),
            cause,
        })?;
        self.app = Some(Pid::from_child(&child));
        self.witness = Witness::start();
        Ok(())
    }

    /// Handles signals until the run is over.
    pub async fn wait(&mut self) -> Ending {
        loop {
            let mut received = vec![
                self.signals
                    .recv()
                    .await
                    .expect("the signal tasks outlive the launcher"),
            ];
            if received != [libc::SIGCHLD] {
                tokio::time::sleep(SIGNAL_SETTLES).await;
                received.extend(std::iter::from_fn(|| self.signals.try_recv().ok()));
                received.sort_unstable();
                received.dedup();
                received.retain(|&number| number != libc::SIGCHLD);
                if self.app.is_none() && received.iter().any(|&number| self.dismisses(number)) {
                    return Ending::Dismissed;
                }
                self.forward(&received);
                self.interrupts += u32::from(received.contains(&libc::SIGINT));
            }
            if let Some(exit) = self.reap() {
                return Ending::App(exit);
            }
            if self.interrupts >= 2 {
                return Ending::Abandoned;
            }
        }
    }

    fn dismisses(&self, number: c_int) -> bool {
        ENDING.contains(&number) && !(number == libc::SIGHUP && self.ignored.contains(&number))
    }

    /// Sends the app those of `received` that did not reach it by themselves.
    fn forward(&mut self, received: &[c_int]) {
        let Some(app) = self.app else { return };
        let shares_group = group_of(Some(app)) == group_of(None);
        let sent_to_group = match std::mem::replace(&mut self.witness, Witness::start()) {
            Some(witness) => Vec::from_iter(witness.finish()),
            None if holds_terminal() => vec![libc::SIGINT, libc::SIGQUIT],
            None => Vec::new(),
        };
        for number in received
            .iter()
            .filter(|number| !(shares_group && sent_to_group.contains(number)))
        {
            let _ = Signal::from_named_raw(*number)
                .map(|signal| rustix::process::kill_process(app, signal));
        }
    }

    /// Reaps every child that has ended. As a container's first process, cuhost is handed orphans too.
    fn reap(&mut self) -> Option<AppExit> {
        let mut exit = None;
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if Some(pid) == self.app {
                let signal = status.terminating_signal();
                exit = Some(AppExit {
                    code: status.exit_status().unwrap_or(128 + signal.unwrap_or(0)),
                    signal,
                });
            } else if let Some(witness) = self.witness.as_mut().filter(|witness| witness.pid == pid)
            {
                witness.status = Some(status);
            }
        }
        exit
    }

    /// From now on cuhost only has its report to finish: it outlasts one signal, and a second ends it.
    pub fn release(self) {
        static SIGNALLED: AtomicBool = AtomicBool::new(false);
        extern "C" fn exit_on_second(number: c_int) {
            if SIGNALLED.swap(true, Ordering::Relaxed) {
                // SAFETY: `_exit` may be called in a signal handler.
                unsafe { libc::_exit(128 + number) }
            }
        }
        SIGNALLED.store(self.interrupts > 0, Ordering::Relaxed);
        for number in ENDING
            .into_iter()
            .filter(|number| !self.ignored.contains(number))
        {
            // SAFETY: the handler touches one atomic and calls only `_exit`.
            unsafe {
                libc::signal(
                    number,
                    exit_on_second as extern "C" fn(c_int) as libc::sighandler_t,
                )
            };
        }
        self.witness.map(Witness::finish);
    }
}

/// An idle member of the process group, which dies of any signal sent to the whole group or job.
///
/// Such a signal has reached the app already, and to cuhost it looks the same as one sent to cuhost alone.
struct Witness {
    pid: Pid,
    input: Option<ChildStdin>,
    status: Option<WaitStatus>,
}

impl Witness {
    fn start() -> Option<Witness> {
        let mut idle = Command::new("/bin/cat");
        idle.env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut child = idle.spawn().ok()?;
        let pid = Pid::from_child(&child);
        let _ = rustix::process::prlimit(
            Some(pid),
            Resource::Core,
            Rlimit {
                current: Some(0),
                maximum: Some(0),
            },
        );
        Some(Witness {
            pid,
            input: child.stdin.take(),
            status: None,
        })
    }

    /// Ends it, and gives the signal that got there first.
    fn finish(self) -> Option<c_int> {
        drop(self.input);
        let wait = || {
            rustix::io::retry_on_intr(|| {
                rustix::process::waitpid(Some(self.pid), WaitOptions::empty())
            })
        };
        self.status
            .or_else(|| Some(wait().ok()??.1))?
            .terminating_signal()
    }
}

fn holds_terminal() -> bool {
    let foreground = std::fs::File::open("/dev/tty")
        .ok()
        .and_then(|tty| rustix::termios::tcgetpgrp(tty).ok());
    foreground.is_some_and(|foreground| foreground.as_raw_pid() == group_of(None))
}

/// 0 for a group that lies outside this pid namespace, which rustix's `Pid` cannot hold.
fn group_of(process: Option<Pid>) -> libc::pid_t {
    // SAFETY: the call takes no pointer.
    unsafe { libc::getpgid(Pid::as_raw(process)) }
}

fn is_ignored(number: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with a null new action the call only reads the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
