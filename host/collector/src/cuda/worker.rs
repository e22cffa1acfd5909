//! The collector's one thread. It flushes on a timer and at exit, follows the host's commands, and
//! ends when the host has gone.

use std::time::{Duration, Instant};
use std::{fs, io};

use cuhost_wire::Commands;
use cuhost_wire::message::Flushed;

use super::activity::{pool, recycling};
use super::{Flush, Tracer};
use crate::ffi::guarded;
use crate::nvtx;
use crate::process::Collector;
use crate::process::window::{self, Attachment, Window};

/// A host takes a thread of this name for the sign that a process is being traced.
const THREAD_NAME: &str = "cuhost";

/// The host's end is noticed within this time, whatever the flush period.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// This much of the queue is mapped ahead, so that a usual burst takes no page faults.
const PREFAULT_BYTES: usize = 8 << 20;

pub fn spawn(collector: &'static Collector) -> io::Result<()> {
    spawn_thread(move || work(collector))?;
    collector.region.answer_commands();
    Ok(())
}

pub fn spawn_thread(body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = std::thread::Builder::new().name(THREAD_NAME.into());
    cuhost_wire::with_signals_blocked(|| builder.spawn(body))?;
    Ok(())
}

/// Does the thread's job, and returns once the process has left the host.
pub fn work(collector: &'static Collector) {
    Worker::new(collector).run();
}

/// The threads that CUPTI started from this one have inherited its name, and they stay.
fn rename_threads() {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten();
    for thread in threads.flatten() {
        let path = thread.path().join("comm");
        let name = fs::read_to_string(&path).unwrap_or_default();
        if name.trim_end() == THREAD_NAME {
            let _ = fs::write(path, "cupti");
        }
    }
}

struct Worker {
    collector: &'static Collector,
    flush_period: Duration,
    last_flush: Instant,
    /// The commands as of the last flush request that was answered.
    answered: Commands,
    has_prefaulted: bool,
    has_left: bool,
}

impl Worker {
    fn new(collector: &'static Collector) -> Self {
        Self {
            collector,
            flush_period: collector.config.flush_period(),
            last_flush: Instant::now(),
            answered: Commands::default(),
            has_prefaulted: false,
            has_left: false,
        }
    }

    fn run(mut self) {
        let collector = self.collector;
        loop {
            self.prefault_if_attached();
            let commands = collector.region.commands();
            guarded(|| self.step(commands));
            if self.has_left {
                return;
            }
            // This takes the loader's lock, so it can't be done under the window's.
            if collector.config.was_running && collector.tracer.get().is_some() {
                guarded(|| nvtx::take_over_new_copies(collector));
            }
            let timeout = self.time_until_flush().min(LONGEST_SLEEP);
            collector.region.wait_for_command(&commands, timeout);
        }
    }

    /// Readies the queue's first pages, and CUPTI's first small blocks. Usually the app is still busy starting CUDA,
    /// so this delays nothing. A process that waits for a late attach doesn't pay for the memory until then.
    fn prefault_if_attached(&mut self) {
        let is_attached = self.collector.tracer.get().is_some_and(Tracer::is_usable);
        if is_attached && !self.has_prefaulted {
            self.has_prefaulted = true;
            self.collector.region.prefault(PREFAULT_BYTES);
            recycling::stock_up();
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
            let flush = || tracer.flush_finally();
            tracer.final_flush.serve(collector, flush);
        }
        // An exit may ask for another flush, so then the thread stays to the end.
        let is_exiting = tracer.is_some_and(|tracer| tracer.final_flush.is_exiting());
        if !is_exiting && collector.host_is_gone() {
            self.leave(&mut window);
            return;
        }

        let tracer = tracer.filter(|tracer| tracer.is_usable());
        if let Some(tracer) = tracer {
            tracer.switch_call_probe(commands.call_probe && window.is_open);
        }
        if commands.flush != self.answered.flush {
            self.answer_flush_request(tracer, commands);
            return;
        }
        if let Some(tracer) = tracer
            && self.last_flush.elapsed() >= self.flush_period
        {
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

    fn leave(&mut self, window: &mut Window) {
        let was_open = window.is_open;
        window.is_open = false;
        window.attachment = Attachment::Decided;
        if let Some(tracer) = self.collector.tracer.get() {
            if was_open {
                tracer.stop();
            }
            if tracer.is_usable() {
                tracer.leave();
            }
            tracer.final_flush.stop_serving();
        }
        rename_threads();
        self.collector.leave();
        self.has_left = true;
    }
}
