//! The host's link to one running process: its shared memory, its commands, and whether it still lives.

use std::io;
use std::os::fd::OwnedFd;

use cuhost_wire::{Connection, Reader, Region};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

use crate::process::{Process, Run, Visit};
use crate::status::Status;
use crate::text::Text;
use crate::windows::Phase;

pub struct Peer {
    pub process: Process,
    reader: Reader<Text>,
    connection: Connection,
    /// Absent on old kernels and in some sandboxes.
    pidfd: Option<OwnedFd>,
    /// The ticket of the latest flush that was asked for.
    asked: u32,
    armed: bool,
}

/// A process that has been let in.
pub struct Admitted {
    reader: Reader<Text>,
    connection: Connection,
}

impl Admitted {
    pub fn welcome(connection: Connection, run: &Run) -> io::Result<Admitted> {
        let (region, file) = Region::create(run.plan.options.queue_bytes())?;
        region.set_window(run.windows.phase() == Phase::Open);
        region.arm_triggers(run.windows.triggers_armed());
        let reader = Reader::new(region);
        connection.welcome(&run.plan.config, file)?;
        Ok(Admitted { reader, connection })
    }
}

fn pid_of(connection: &Connection) -> Option<Pid> {
    Pid::from_raw(connection.peer_pid() as i32)
}

impl Peer {
    pub fn new(Admitted { reader, connection }: Admitted, status: Status, run: &Run) -> Peer {
        let pidfd = pid_of(&connection)
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        let process = Process::new(status, run.windows.phase() == Phase::Open);
        Peer {
            process,
            reader,
            connection,
            pidfd,
            asked: 0,
            armed: run.windows.triggers_armed(),
        }
    }

    /// Reads all that the process has written, and says how many bytes that was.
    pub fn poll(&mut self, run: &mut Run) -> usize {
        self.process.gpu.launches.set_time(run.out.now());
        self.reader.poll(&mut Visit {
            process: &mut self.process,
            run,
        })
    }

    /// Whether it will write no more. An app may close the socket and live on, or die and leave it open in a child.
    pub fn has_ended(&self) -> bool {
        let pid = pid_of(&self.connection);
        let is_dead = match &self.pidfd {
            Some(pidfd) => {
                let ready = rustix::event::poll(
                    &mut [PollFd::new(pidfd, PollFlags::IN)],
                    Some(&Timespec::default()),
                );
                ready.is_ok_and(|count| count > 0)
            }
            None => pid.is_some_and(|pid| {
                rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH)
            }),
        };
        is_dead || ((self.process.status.finished || pid.is_none()) && self.connection.is_closed())
    }

    /// Brings its window and triggers into line with the run's, and forces a flush where it has stalled.
    pub fn command(&mut self, run: &Run) {
        let (open, armed) = (
            run.windows.phase() == Phase::Open,
            run.windows.triggers_armed(),
        );
        if std::mem::replace(&mut self.armed, armed) != armed {
            self.reader.region().arm_triggers(armed);
        }
        if std::mem::replace(&mut self.process.window_told, open) != open {
            self.reader.region().set_window(open);
        }
        if let Some(timeout) = run.plan.options.stall_timeout {
            let is_stalled =
                |since: &mut u64| run.out.now().saturating_sub(*since) >= timeout.as_nanos() as u64;
            if self.process.waiting_since.take_if(is_stalled).is_some()
                && self.process.gpu.launches.waiting() > 0
            {
                self.process.gpu.untimed_work = 0;
                self.asked = self.reader.region().request_flush(true);
            }
        }
    }

    pub fn request_flush(&mut self) {
        self.asked = self.reader.region().request_flush(false);
    }

    /// Whether it has carried out every command. Without CUPTI it holds nothing back, so there is no need to wait.
    pub fn has_answered(&self) -> bool {
        let process = &self.process;
        let is_silent =
            (process.gpu.versions.is_none() && !process.status.deferred) || process.status.finished;
        is_silent || (process.flushed == self.asked && process.window_open == process.window_told)
    }

    pub fn awaits_work(&self) -> bool {
        self.process.gpu.launches.waiting() > 0
    }

    /// Reads the last events, and closes the process's account.
    pub fn leave(mut self, still_running: bool, run: &mut Run) -> Status {
        self.poll(run);
        let now = run.out.read_clock();
        self.process.settle(now, run);
        let mut status = self.process.status;
        if still_running && !status.finished {
            status.make_partial("it was still running when cuhost ended");
        }
        status.leave(&mut run.out);
        run.windows.release(status.id, now);
        status
    }
}
