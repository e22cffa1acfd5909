//! Loads CUPTI and subscribes, as CUDA starts, as the first window opens, or as a host attaches.

use std::sync::atomic::Ordering::Relaxed;

use cuhost_cupti::Driver;
use cuhost_wire::message::{Attached, Deferred};

use super::subscription::{conflict_hooks, subscribe};
use super::{Flush, Tracer, activity, tensors, worker};
use crate::hooks::{self, Reach};
use crate::process::window::{self, Attachment};
use crate::process::{Collector, exit, settings, signals};
use crate::python;

#[derive(Clone, Copy, PartialEq)]
pub enum AttachTime {
    /// Inside the app's `cuInit` or earlier, before the driver is ready.
    AtStart,
    /// Under `--late-attach` or `--pid`, when devices, contexts and streams exist already.
    Late,
}

/// Attaches now, or arranges for the first window to.
pub fn on_driver_start(collector: &'static Collector) {
    let Some(mut window) = window::lock(collector) else {
        return;
    };
    if window.attachment != Attachment::NotYet {
        return;
    }
    window.attachment = Attachment::Decided;
    settings::send(collector);
    python::check_hook(collector);

    if collector.config.late_attach && !window.is_open {
        // Only the collector's thread can notice the command that opens a window.
        let started = start_worker(collector);
        if started.is_some() {
            collector.send_status(Deferred {});
            window.defer_attaching();
        }
        return;
    }
    let tracer = attach(collector, AttachTime::AtStart);
    if let Some(tracer) = tracer
        && window.is_open
    {
        tracer.start();
    }
    // The host may have answered a command on this process's behalf while it had no thread.
    window.follow_command(collector);
}

/// Attaches in a process that was running before the host came, on the collector's own thread.
/// Returns whether its work will be traced.
pub fn attach_running(collector: &'static Collector) -> bool {
    collector.region.answer_commands();
    window::wait_for_attach_at_exit();
    let Some(mut window) = window::lock(collector) else {
        return false;
    };
    window.attachment = Attachment::Decided;
    if window::is_exiting() {
        collector.send_not_collected("it is exiting");
        return false;
    }
    settings::send(collector);

    // A process that profiles a part of itself may not have started CUDA yet.
    let has_started = Driver::load().is_ok_and(|driver| driver.has_started());
    let time = if has_started {
        AttachTime::Late
    } else {
        AttachTime::AtStart
    };
    let Some(tracer) = attach(collector, time) else {
        return false;
    };
    if has_started {
        // The first launch would make this flush, and for that wait until attaching is done.
        tracer.flush(Flush::Finished);
        tracer.has_launched.store(true, Relaxed);
    }
    if window.is_open {
        tracer.start_at_leisure();
    }
    true
}

/// Subscribes, and turns on what is permanent. It needs the window's lock. Where it fails, it tells
/// the host why.
pub fn attach(collector: &'static Collector, time: AttachTime) -> Option<&'static Tracer> {
    let (library, subscription) = subscribe(collector)?;
    let set_up = match activity::set_up(collector, &library, &subscription) {
        Ok(set_up) => set_up,
        Err(error) => {
            let _ = library.unsubscribe(subscription.subscriber);
            collector.send_not_collected(&error.to_string());
            return None;
        }
    };
    collector.send_status_with(|writer| {
        Some(Attached {
            cupti_version: library.version().0,
            driver_version: library.driver_version(),
            path: writer.text(library.path().as_os_str().as_encoded_bytes())?,
            user_defined_records: set_up.form.is_user_defined().into(),
        })
    });
    let tracer = collector
        .tracer
        .get_or_init(|| Tracer::new(collector, set_up, subscription.subscriber));

    let was_running = collector.config.was_running;
    if time == AttachTime::AtStart && !was_running {
        // This comes after all that can fail, so a process that isn't collected gets no thread.
        let started = start_worker(collector);
        if started.is_none() {
            tracer.has_failed.store(true, Relaxed);
            return None;
        }
    }
    tracer.send_clock();
    tracer.prepare_activity(time);
    tracer.enable_permanent_calls();
    tracer.enable_permanent_resources();
    tensors::follow(tracer);
    activity::recycling::begin();

    if was_running {
        exit::flush_at_exit_once();
        return Some(tracer);
    }
    exit::flush_at_exit();
    let mut all_hooks = Vec::from(exit::exit_hooks());
    all_hooks.extend(conflict_hooks(&library, subscription.sharing));
    all_hooks.extend(signals::hiding_hooks());
    let reach = hooks::install(&all_hooks);
    if reach == Reach::LaterImagesToo {
        signals::flush_before_dying();
    }
    Some(tracer)
}

fn start_worker(collector: &'static Collector) -> Option<()> {
    if let Err(error) = worker::spawn(collector) {
        collector.send_not_collected(&format!("the collector's thread could not start: {error}"));
        return None;
    }
    Some(())
}
