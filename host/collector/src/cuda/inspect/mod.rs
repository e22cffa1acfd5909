//! Looks inside kernels, by PC sampling and with the range profiler.
//!
//! Both start and stop in the callback of a launch, while other launches are held up.
//! docs/internals/inside-kernels.md says why.
//!
//! | Module | Job |
//! |---|---|
//! | `code`, `origin` | The loaded modules, and which of their kernels are the user's |
//! | `schedule`, `kernel_times`, `picks` | When to sample, and which launches to profile |
//! | `hardware`, `hold` | Having the counters, and the GPU, to oneself |
//! | `sampling`, `samples`, `counting` | Measuring, and sending the results |

mod code;
mod counting;
mod hardware;
mod hold;
mod kernel_times;
mod launch;
mod origin;
mod pattern;
mod picks;
mod samples;
mod sampling;
mod schedule;

use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use cuhost_cupti::api::Function;
use cuhost_cupti::callback::ApiData;
use cuhost_wire::{Config, PcSampling, Region};

use super::Tracer;
use super::activity::{CompletedBuffer, pool};
use crate::process::exit;
use crate::sync::{lock, lock_or_give_up};
use code::LoadedCode;
use hardware::{Hardware, Refusal, User};
use hold::Hold;
use kernel_times::KernelTimes;
use launch::Launch;
use picks::Picker;
use sampling::Sampling;
use schedule::Move;

pub struct Inspector {
    /// Whether launches need a look. In `explain` they don't while all code is a library's.
    is_watching: AtomicBool,
    is_holding: AtomicBool,
    sums_times: AtomicBool,
    /// Whether the counters have ever been enabled.
    has_begun: AtomicBool,
    code: Mutex<LoadedCode>,
    times: Mutex<KernelTimes>,
    /// Whoever needs the window's lock too takes that first.
    state: Mutex<State>,
}

/// The host asks for one of the first two at most, and a refusal ends that one.
pub struct State {
    sampling: Option<Sampling>,
    picker: Option<Picker>,
    hardware: Hardware,
}

/// What to do before a launch.
#[derive(Clone, Copy)]
enum Action {
    Sample(Move),
    Count,
}

fn attaches_late(config: &Config) -> bool {
    config.was_running || config.late_attach
}

impl Inspector {
    pub fn new(config: &Config) -> Self {
        let asked = &config.inspection;
        let sampling = match &asked.pc_sampling {
            PcSampling::Off => None,
            // Such a process may be a server at work, and which of its code is the user's is unknown.
            PcSampling::WhereItHelps if attaches_late(config) => None,
            PcSampling::WhereItHelps => Some(Sampling::new(None, false)),
            PcSampling::Matching(glob) => Some(Sampling::new(Some(glob), asked.waits_for_probe)),
        };
        let picker = asked.counted_kernels.as_deref().map(Picker::new);
        let is_unasked = |sampling: &Sampling| sampling.pattern.is_none();
        Inspector {
            is_watching: AtomicBool::new(sampling.is_some() || picker.is_some()),
            is_holding: AtomicBool::new(false),
            sums_times: AtomicBool::new(sampling.as_ref().is_some_and(is_unasked)),
            has_begun: AtomicBool::new(false),
            code: Mutex::default(),
            times: Mutex::default(),
            state: Mutex::new(State {
                sampling,
                picker,
                hardware: Hardware::default(),
            }),
        }
    }

    /// Makes a thread wait while another has the hold.
    #[inline]
    pub fn wait_while_held(&self) {
        if self.is_holding.load(Relaxed) && !Hold::is_on_this_thread() {
            drop(lock_or_give_up(&self.state));
        }
    }

    /// Another thread's launch has the lock only for a moment, and waiting for it would sleep.
    fn lock_state(&self) -> Option<MutexGuard<'_, State>> {
        const SPINS: usize = 1000;
        let at_once = (0..SPINS).find_map(|_| self.state.try_lock().ok());
        at_once.or_else(|| lock_or_give_up(&self.state))
    }

    /// Spares later launches the look where there is nothing left to do.
    fn note_what_is_left(&self, state: &State) {
        let sampling = state.sampling.as_ref();
        let may_sample = sampling.is_some_and(|sampling| !sampling.schedule.is_spent());
        let is_watching = may_sample || state.picker.is_some();
        self.is_watching.store(is_watching, Relaxed);
    }

    fn choose(&self, state: &mut State, launch: &Launch, region: &Region) -> Option<Action> {
        if let Some(picker) = &mut state.picker {
            return picker.wants(launch).then_some(Action::Count);
        }
        let sampling = state.sampling.as_mut()?;
        if sampling.avoids_waiting && !pool::all_returned() {
            return None;
        }
        if !sampling.follow_probe(region) {
            return sampling.open_since.map(|_| Action::Sample(Move::Close));
        }
        let pattern = sampling.pattern.as_ref();
        let interest = |launches| self.interest_in(launch, pattern, launches);
        let chosen = sampling
            .schedule
            .before(launch.id, interest, Instant::now)?;
        match chosen {
            Move::Look if self.is_worth_sampling(sampling, launch) => {
                Some(Action::Sample(Move::Open))
            }
            Move::Look => None,
            chosen => Some(Action::Sample(chosen)),
        }
    }
}

/// # Safety
/// For each of these, the arguments are those of a running callback.
impl Tracer {
    #[inline]
    pub(super) unsafe fn before_work(&'static self, function: &'static Function, data: &ApiData) {
        if self.inspector.is_watching.load(Relaxed) {
            // SAFETY: the callback is running.
            unsafe { self.look_at_work(function, data) };
        }
    }

    #[cold]
    unsafe fn look_at_work(&'static self, function: &'static Function, data: &ApiData) {
        if Hold::is_on_this_thread() || !self.is_collecting.load(Relaxed) {
            return;
        }
        // SAFETY: the callback is running.
        let Some(launch) = (unsafe { Launch::of(function, data) }) else {
            return self.inspector.wait_while_held();
        };
        let Some(mut state) = self.inspector.lock_state() else {
            return;
        };
        if self.stream_captures.is_any_under_way() {
            if let Some(picker) = &mut state.picker {
                picker.note_captured(&launch);
            }
            return;
        }
        if !state.hardware.can_serve(launch.context()) {
            return;
        }
        let Some(action) = self
            .inspector
            .choose(&mut state, &launch, &self.collector.region)
        else {
            return;
        };
        drop(state);
        // A capture that began before CUPTI was attached is not counted as under way.
        // SAFETY: the callback is running.
        if !unsafe { self.stream_captures.asks_driver(function, data) } {
            self.act(action, &launch);
        }
    }

    #[inline]
    pub(super) unsafe fn after_work(&self, function: &'static Function, data: &ApiData) {
        if self.inspector.is_holding.load(Relaxed)
            // SAFETY: the callback is running.
            && let Some(launch) = unsafe { Launch::of(function, data) }
        {
            counting::end(&launch);
        }
    }

    pub(super) fn sum_kernel_times(&self, buffer: &CompletedBuffer) {
        if self.inspector.sums_times.load(Relaxed) {
            lock(&self.inspector.times).add(self, buffer);
        }
    }

    /// Lets go of a context that is being destroyed. Nothing can be flushed from this callback.
    pub(super) fn forget_context(&'static self, context: *mut c_void) {
        let state = self.inspector.lock_state();
        if !state.is_some_and(|state| state.hardware.is_for(context)) {
            return;
        }
        if let Some(mut hold) = Hold::under_window_lock(self) {
            hold.close_stretch();
            hold.state.hardware.release();
            hold.state.hardware.target = None;
            hold.state.hardware.is_settled = false;
        }
    }
}

impl Tracer {
    #[cold]
    fn act(&'static self, action: Action, launch: &Launch) {
        let Some(mut hold) = Hold::take(self) else {
            return;
        };
        match action {
            Action::Count => counting::begin(hold, launch),
            // Another thread may have begun a capture since the choice was made.
            Action::Sample(_) if self.stream_captures.is_any_under_way() => {}
            Action::Sample(Move::Open | Move::Look) => hold.open_stretch(launch),
            Action::Sample(Move::FirstLook) => {
                let is_quiet = hold.wait_to_sample();
                let is_worth_it = |sampling| self.inspector.is_worth_sampling(sampling, launch);
                if hold.state.sampling.as_ref().is_some_and(is_worth_it) {
                    hold.open_stretch(launch);
                } else if is_quiet {
                    hold.release_unless_asked();
                }
            }
            Action::Sample(Move::Close) => {
                let is_quiet = hold.wait_to_sample();
                if is_quiet {
                    hold.close_stretch();
                    hold.release_unless_asked();
                }
            }
        }
    }

    /// CUPTI places the samples of a graph's kernels only if sampling was enabled as their code was
    /// loaded. So this enables it ahead of any stretch: at a context's first use where the user has
    /// asked for samples, and otherwise before a capture that may take the user's kernels.
    ///
    /// # Safety
    /// `context` is that of a running callback.
    #[cold]
    pub(super) unsafe fn prepare_sampling(&'static self, context: *mut c_void) {
        let inspector = &self.inspector;
        let is_early = inspector.is_watching.load(Relaxed)
            && !self.collector.config.inspection.waits_for_probe
            && !context.is_null()
            && !Hold::is_on_this_thread()
            && !self.stream_captures.is_any_under_way();
        let Some(state) = is_early.then(|| inspector.lock_state()).flatten() else {
            return;
        };
        if state.sampling.is_none() || state.hardware.target.is_some() {
            return;
        }
        drop(state);
        if let Some(mut hold) = Hold::take(self) {
            // SAFETY: the callback's context is alive.
            unsafe { hold.enable_sampling(context) };
        }
    }

    /// Whether samples need the code of modules that were loaded before CUPTI was attached. CUPTI
    /// shows that only in a callback for every launch.
    pub(super) fn needs_earlier_modules(&self) -> bool {
        let config = &self.collector.config;
        attaches_late(config) && matches!(config.inspection.pc_sampling, PcSampling::Matching(_))
    }

    pub(super) fn note_module(&self, module_id: u32, cubin: &[u8]) {
        let config = &self.collector.config.inspection;
        let is_known =
            self.needs_earlier_modules() && !lock(&self.inspector.code).is_new(module_id);
        if !config.describes_code || is_known {
            return;
        }
        let own = code::describe_own_kernels(self.collector, cubin);
        let is_kept = match config.pc_sampling {
            PcSampling::Off => return,
            PcSampling::WhereItHelps => !own.is_empty(),
            PcSampling::Matching(_) => true,
        };
        let crc = is_kept.then(|| self.cupti.cubin_crc(cubin));
        let mut code = lock(&self.inspector.code);
        code.add_own(&own);
        if let Some(Ok(crc)) = crc {
            code.keep(crc, cubin);
        }
        if self.inspector.sums_times.load(Relaxed) && !self.inspector.has_begun.load(Relaxed) {
            self.inspector.is_watching.store(code.may_be_own(), Relaxed);
        }
    }

    /// Sends what has been sampled, and gives up the counters. It needs the window's lock.
    ///
    /// Launches after this start anew, if the window is still open.
    pub(super) fn stop_inspecting(&'static self, timeout: Duration) {
        let state = self.inspector.lock_state();
        if state.is_none_or(|state| matches!(state.hardware.user, User::Nobody)) {
            return;
        }
        let Some(mut hold) = Hold::under_window_lock(self) else {
            return;
        };
        if hold.wait_for_quiet(timeout) {
            hold.close_stretch();
            return hold.state.hardware.release();
        }
        // The forced flush that follows makes the GPU seem quiet, so there can be no second try.
        hold.state.hardware.abandon();
        if hold.state.is_sampling() {
            let reason = "the GPU was still busy when they had to be collected";
            hold.refuse_sampling(Refusal(reason.into()));
        }
    }

    /// Has every kernel measured again, as a window opens.
    pub(super) fn start_inspecting(&self) {
        let Some(mut state) = self.inspector.lock_state() else {
            return;
        };
        if let Some(sampling) = &mut state.sampling {
            sampling.schedule.start_anew();
        }
        if let Some(picker) = &mut state.picker {
            picker.start_anew();
        }
    }

    /// Says why a process that has launched kernels gave nothing, where the user asked by name.
    pub(super) fn explain_lack_of_results(&self) {
        let Some(state) = self.inspector.lock_state() else {
            return;
        };
        if !self.has_launched.load(Relaxed) {
            return;
        }
        if let Some(sampling) = &state.sampling
            && let Some(pattern) = &sampling.pattern
            && !sampling.has_samples
            && sampling.stays_enabled()
        {
            let glob = &pattern.text;
            let text = format!("no sample fell in a kernel that matches --pc-sampling={glob}");
            self.collector.send_notice(&text);
        }
        if let Some(picker) = &state.picker
            && picker.picks == 0
        {
            let glob = &picker.pattern.text;
            let text = format!("no kernel that can be measured matches --kernel-counters={glob}");
            self.collector.send_notice(&text);
        }
    }

    /// Handlers run in reverse order, so this one runs before the CUDA runtime destroys the context.
    fn release_counters_at_exit(&self) {
        let had_handler = self.inspector.has_begun.swap(true, Relaxed);
        if !had_handler {
            exit::flush_at_exit();
        }
    }
}

impl State {
    fn is_sampling(&self) -> bool {
        let sampling = self.sampling.as_ref();
        sampling.is_some_and(|sampling| sampling.open_since.is_some())
    }
}
