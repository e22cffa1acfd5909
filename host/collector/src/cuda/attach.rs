//! Loads CUPTI and subscribes, as CUDA starts or as the first window opens.

use std::ffi::CString;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_cupti::{Cupti, Search, Subscriber};
use cuhost_wire::message::{Attached, Deferred};

use super::{Tracer, activity, callbacks, tracer, worker};
use crate::hooks::{self, Hook, Reach, hooks};
use crate::process::window::{self, Attachment};
use crate::process::{Collector, exit, settings, signals};
use crate::python;

#[derive(Clone, Copy, PartialEq)]
pub enum AttachTime {
    /// Inside the app's `cuInit`, before the driver is ready.
    AtStart,
    /// Under `--late-attach`, when devices, contexts and streams exist already.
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

/// Subscribes, and turns on what is permanent. It needs the window's lock. Where it fails, it tells
/// the host why.
pub fn attach(collector: &'static Collector, time: AttachTime) -> Option<&'static Tracer> {
    let (cupti, subscriber) = subscribe(collector)?;
    collector.send_status_with(|writer| {
        Some(Attached {
            cupti_version: cupti.version().0,
            driver_version: cupti.driver_version(),
            path: writer.text(cupti.path().as_os_str().as_encoded_bytes())?,
        })
    });
    let tracer = collector
        .tracer
        .get_or_init(|| Tracer::new(collector, cupti, subscriber));

    // If CUPTI refuses this, it zeroes the buffers again, which is only slower.
    let _ = tracer.cupti.promise_zeroed_buffers();
    let registered = tracer
        .cupti
        .register_buffers(activity::on_buffer_requested, activity::on_buffer_completed);
    if let Err(error) = registered {
        tracer.has_failed.store(true, Relaxed);
        collector.send_not_collected(&error.to_string());
        return None;
    }
    if time == AttachTime::AtStart {
        // This comes after all that can fail, so a process that isn't collected gets no thread.
        let started = start_worker(collector);
        if started.is_none() {
            tracer.has_failed.store(true, Relaxed);
            return None;
        }
    }
    tracer.send_clock();
    tracer.prepare_activity(time);
    tracer.switch_permanent_calls(true);
    tracer.switch_permanent_resources(true);

    exit::flush_at_exit();
    let mut all_hooks = Vec::from(exit::exit_hooks());
    all_hooks.extend(subscription_hooks(&tracer.cupti));
    all_hooks.extend(signals::hiding_hooks());
    let reach = hooks::install(&all_hooks);
    if reach == Reach::LaterImagesToo {
        signals::flush_before_dying();
    }
    Some(tracer)
}

/// Subscribes even where no callback is wanted. Without a subscriber, `torch.profiler` would
/// silently take over the activity buffers.
fn subscribe(collector: &Collector) -> Option<(Cupti, Subscriber)> {
    let search = Search {
        explicit: collector.config.cupti.clone(),
        cuhost: std::fs::read_link(format!("/proc/{}/exe", collector.host_pid())).ok(),
    };
    match Cupti::find(&search, |cupti| cupti.subscribe(callbacks::on_callback)) {
        Ok(found) => Some(found),
        Err(error) => {
            collector.send_not_collected(&error.to_string());
            None
        }
    }
}

fn start_worker(collector: &'static Collector) -> Option<()> {
    if let Err(error) = worker::spawn(collector) {
        collector.send_not_collected(&format!("the collector's thread could not start: {error}"));
        return None;
    }
    Some(())
}

/// CUPTI refuses a second subscriber without telling the first. These hooks watch the app's own
/// calls, so that the user learns why its profiler got nothing.
fn subscription_hooks(cupti: &Cupti) -> Vec<Hook> {
    let path = CString::new(cupti.path().as_os_str().as_encoded_bytes()).unwrap_or_default();
    // SAFETY: this only finds a library that is loaded for good.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if library.is_null() {
        return Vec::new();
    }
    let hooks = hooks! { explain_conflict: c"cuptiSubscribe" c"cuptiSubscribe_v2"; };
    Vec::from(hooks.map(|hook| Hook { library, ..hook }))
}

extern "C" fn explain_conflict() {
    static EXPLAINED: AtomicBool = AtomicBool::new(false);
    let was_explained = EXPLAINED.swap(true, Relaxed);
    if !was_explained && let Some(tracer) = tracer() {
        tracer.collector.send_notice(
            "the app tried to start a CUPTI profiler of its own, such as torch.profiler, which \
             gets no GPU events while cuhost holds the process's one subscription. Pass \
             --leave-alone for this program to let it work",
        );
    }
}
