//! The collector's one thread: it flushes on a timer, follows the host's commands and notices its end.

use std::time::{Duration, Instant};
use std::{io, ptr};

use cuhost_wire::message::Flushed;
use cuhost_wire::{Commands, DEFAULT_FLUSH_PERIOD};

use crate::session::Session;
use crate::{guarded, window};

/// The host's end is noticed within this time, whatever the flush period.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// Room for the backlog of a usual burst, mapped while CUDA starts.
const PREFAULT_BYTES: usize = 8 << 20;

pub fn spawn(session: &'static Session) -> io::Result<()> {
    // SAFETY: both sets are valid to write. The thread inherits a full mask, so the app's signals never land on it.
    let spawned = unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = std::thread::Builder::new()
            .name("cuhost".into())
            .spawn(move || run(session));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        spawned
    };
    spawned.map(|_| session.region.answer_commands())
}

fn run(session: &'static Session) {
    let period = session
        .config
        .flush_period_ms
        .map_or(DEFAULT_FLUSH_PERIOD, |ms| Duration::from_millis(ms.max(1)));
    let mut worker = Worker {
        session,
        answered: Commands::default(),
        last_flush: Instant::now(),
        detached: false,
    };
    session.region.prefault(PREFAULT_BYTES);
    loop {
        let commands = session.region.commands();
        guarded(|| worker.step(commands, period));
        let until_flush = period
            .checked_sub(worker.last_flush.elapsed())
            .unwrap_or(period);
        session
            .region
            .wait_for_command(&commands, until_flush.min(LONGEST_SLEEP));
    }
}

struct Worker {
    session: &'static Session,
    answered: Commands,
    last_flush: Instant,
    detached: bool,
}

impl Worker {
    fn step(&mut self, commands: Commands, period: Duration) {
        let session = self.session;
        let Some(mut window) = window::lock(session) else {
            return;
        };
        let tracer = session.tracer.get();
        if let Some(tracer) = tracer {
            tracer
                .departure
                .serve(session, || !self.detached && tracer.flush(true));
        }
        if self.detached {
            return;
        }
        // Where exit handlers may be running, CUPTI is left alone.
        let tracer = tracer.filter(|tracer| tracer.is_usable());
        if commands.flush != self.answered.flush {
            let forced = commands.forced_flush != self.answered.forced_flush;
            if let Some(tracer) = tracer {
                tracer.flush(forced);
            }
            session.report(|_| {
                Some(Flushed {
                    ticket: commands.flush,
                    forced: forced.into(),
                })
            });
            self.answered = commands;
            return;
        }
        let Some(tracer) = tracer else { return };
        if session.host_is_gone() {
            if std::mem::take(&mut window.open) {
                tracer.stop();
            }
            tracer.enable_lasting_calls(false);
            tracer.enable_lasting_resources(false);
            tracer.disable_lasting_kinds();
            self.detached = true;
        } else if self.last_flush.elapsed() >= period {
            self.last_flush = Instant::now();
            tracer.send_clock();
            if window.open || !super::pool::all_returned() {
                tracer.flush(false);
            }
        }
    }
}
