//! What a live run asks of the capture: the user's flags, and what its purpose and its plugins add to them.

use cuhost_capture::{CaptureOptions, PcSampling, Target, WatchOptions, reads_event_ids};
use cuhost_engine::{Needs, Options, PreparedRun};
use cuhost_events::kinds::{launch_stack, stack_sample};
use cuhost_events::{Projection, Subscription};

use super::{LiveFlags, Purpose};
use crate::flags::capture::CaptureFlags;
use crate::flags::watch::{WINDOW_DURATION, WatchFlags};

/// What the plugins need, and what the user wants kept for other plugins later.
pub fn to_collect(flags: &LiveFlags, of_plugins: &Needs) -> Needs {
    let mut needs = of_plugins.clone();
    for more in &flags.collect {
        needs.subscription.extend(more);
    }
    if flags.record.is_some() || flags.watch.watch {
        needs.projection = Projection::everything();
        // These have rows only where stacks are sampled.
        needs.subscription.add(stack_sample::KIND, &[]);
        needs.subscription.add(launch_stack::KIND, &[]);
        if flags.collect.is_empty() {
            needs.subscription.extend(&Subscription::of_a_recording());
        }
    }
    needs
}

pub fn capture_options(
    flags: CaptureFlags,
    purpose: Purpose,
    plugins: &PreparedRun,
    target: &Target,
) -> CaptureOptions {
    let wants_stacks = plugins.requires(stack_sample::KIND) || plugins.requires(launch_stack::KIND);
    let stacks = flags.stacks.options(wants_stacks);
    let leaves_sampling_open = flags.kernels.leave_sampling_open();
    let mut options = CaptureOptions::from(flags);
    options.stacks = stacks;

    match purpose {
        Purpose::Tables => {}
        Purpose::Explanation => {
            // Its recording is not worth slowing the steps that it explains.
            options.omits_event_ids = !reads_event_ids(&plugins.needs().projection);
            if leaves_sampling_open {
                options.pc_sampling = PcSampling::WhereItHelps;
            }
        }
        // A job in production would stay slow for good. Sampling inside kernels holds it up too, so it must ask for that.
        Purpose::Watching => options.omits_event_ids = true,
    }
    if purpose != Purpose::Tables || options.pytorch.tensors {
        // A command such as torchrun or a shell script doesn't show that it runs Python. The hooks
        // do nothing in other programs, so they are on wherever cuhost starts the program.
        options.pytorch.pytorch |= !matches!(target, Target::Process(_));
        options.pytorch.python_lines = true;
        options.pytorch.tensors = true;
    }
    options
}

pub fn add_watching(
    capture: &mut CaptureOptions,
    flags: &WatchFlags,
    analysis: &Options,
    plugins: &PreparedRun,
) {
    let samples_stacks = plugins.watches(stack_sample::KIND)
        && !capture.no_stack_probe
        && flags.watch_stack_rate > 0;
    capture.duration.get_or_insert(WINDOW_DURATION);
    capture.watch = Some(WatchOptions {
        every: flags.every,
        step: analysis.view.step.clone().filter(|glob| glob != "auto"),
        stack_rate: samples_stacks.then_some(flags.watch_stack_rate),
    });
}
