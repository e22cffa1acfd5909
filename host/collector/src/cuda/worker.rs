//! The collector's one thread. It flushes on a timer and at exit, follows the host's commands, and
//! notices when the host has gone.

use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use cuhost_wire::Commands;
use cuhost_wire::message::Flushed;

use super::activity::pool;
use super::{Flush, Tracer};
use crate::ffi::guarded;
use crate::process::Collector;
use crate::process::window::{self, Window};

/// The host's end is noticed within this time, whatever the flush period.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// This much of the queue is mapped ahead, so that a usual burst takes no page faults.
const PREFAULT_BYTES: usize = 8 << 20;

pub fn spawn(collector: &'static Collector) -> io::Result<()> {
    let builder = std::thread::Builder::new().name("cuhost".into());
    with_signals_blocked(|| builder.spawn(move || Worker::new(collector).run()))?;
    collector.region.answer_commands();
    Ok(())
}

/// A new thread inherits the mask, so the app's signals can never land on it. An app that waits
/// with `sigwait` would miss them, and a handler that exits would wait for its own thread.
fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid signal set, and both sets are valid to write.
    let previous = unsafe {
        let mut all = mem::zeroed();
        let mut previous = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        previous
    };
    let result = body();
    // SAFETY: `previous` is the mask that this thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut()) };
    result
}

struct Worker {
    collector: &'static Collector,
    flush_period: Duration,
    last_flush: Instant,
    /// The commands as of the last flush request that was answered.
    answered: Commands,
    has_prefaulted: bool,
    /// This is set once the host has gone and CUPTI is switched off.
    is_detached: bool,
}

impl Worker {
    fn new(collector: &'static Collector) -> Self {
        Self {
            collector,
            flush_period: collector.config.flush_period(),
            last_flush: Instant::now(),
            answered: Commands::default(),
            has_prefaulted: false,
            is_detached: false,
        }
    }

    fn run(mut self) {
        let collector = self.collector;
        loop {
            self.prefault_if_attached();
            let commands = collector.region.commands();
            guarded(|| self.step(commands));
            let timeout = self.time_until_flush().min(LONGEST_SLEEP);
            collector.region.wait_for_command(&commands, timeout);
        }
    }

    /// Usually the app is still busy starting CUDA, so this delays nothing. A process that waits
    /// for a late attach doesn't pay for the memory until then.
    fn prefault_if_attached(&mut self) {
        let is_attached = self.collector.tracer.get().is_some_and(Tracer::is_usable);
        if is_attached && !self.has_prefaulted {
            self.has_prefaulted = true;
            self.collector.region.prefault(PREFAULT_BYTES);
        }
    }

    /// A flush that is overdue is one that can't be done now, so the thread then sleeps a whole
    /// period and doesn't spin.
    fn time_until_flush(&self) -> Duration {
        let remaining = self.flush_period.checked_sub(self.last_flush.elapsed());
        remaining.unwrap_or(self.flush_period)
    }

    fn step(&mut self, commands: Commands) {
        let collector = self.collector;
        // Taking the lock also carries out a command to open or close the window.
        let Some(mut window) = window::lock(collector) else {
            return;
        };
        let tracer = collector.tracer.get();
        if let Some(tracer) = tracer {
            // Even when detached, the request is served, or the app's exit would wait for it.
            let flush = || !self.is_detached && tracer.flush(Flush::Forced);
            tracer.final_flush.serve(collector, flush);
        }
        if self.is_detached {
            return;
        }

        let tracer = tracer.filter(|tracer| tracer.is_usable());
        if commands.flush != self.answered.flush {
            self.answer_flush_request(tracer, commands);
            return;
        }
        let Some(tracer) = tracer else {
            return;
        };
        if collector.host_is_gone() {
            self.detach(tracer, &mut window);
        } else if self.last_flush.elapsed() >= self.flush_period {
            self.flush_on_timer(tracer, &window);
        }
    }

    fn answer_flush_request(&mut self, tracer: Option<&Tracer>, commands: Commands) {
        let is_forced = commands.forced_flush != self.answered.forced_flush;
        let flush = if is_forced {
            Flush::Forced
        } else {
            Flush::Finished
        };
        if let Some(tracer) = tracer {
            tracer.flush(flush);
        }
        self.collector.send_status(Flushed {
            ticket: commands.flush,
            forced: is_forced.into(),
        });
        self.answered = commands;
    }

    /// CUPTI's own timer returns only full buffers, so a quiet app's records would wait forever.
    fn flush_on_timer(&mut self, tracer: &Tracer, window: &Window) {
        self.last_flush = Instant::now();
        tracer.send_clock();
        if window.is_open || !pool::all_returned() {
            tracer.flush(Flush::Finished);
        }
    }

    fn detach(&mut self, tracer: &Tracer, window: &mut Window) {
        if window.is_open {
            window.is_open = false;
            tracer.stop();
        }
        tracer.switch_off_permanent();
        self.is_detached = true;
    }
}
