//! The thread that reads every process, keeps the windows, and feeds the sink.
//!
//! The app's queues fill while this thread does anything else, so it never waits for a process, a
//! plugin or a client. Whatever takes time, such as closing a window, is a state that each pass of
//! the loop moves on.

mod attached;
mod hooks_off;
mod joining_sink;
mod lanes;
mod orders;
mod output;
mod peer;
mod processes;
mod queue_size;
mod requests;
mod sightings;
mod stacks;
mod status;
mod windows;

use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use cuhost_events::control::Probe;
use cuhost_events::enums::blindness;
use cuhost_events::kinds::{app_exit, stack_sample};
use cuhost_events::{KindId, Sink};
use cuhost_sampler::LaunchNamer;
use cuhost_wire::{Connection, Hello};
use tracing::debug;

use crate::plan::Plan;
use crate::probes::{Bystanders, DeviceAttributes, GpuReadings, PmSampling, Probes, Sighting};
use crate::supervisor::RunEnd;
pub use attached::AttachInput;
use attached::Attached;
use joining_sink::JoiningSink;
use orders::Orders;
pub use output::Output;
use processes::Processes;
use requests::RequestQueue;
pub use requests::{ControlRequest, Outcome};
use sightings::Sightings;
use stacks::Stacks;
pub use status::ProcessStatus;
pub use windows::{Edge, ProcessWindow, Windows};

const MILLISECOND: u64 = 1_000_000;

// Nothing signals new events, since that would cost the app a system call. So the thread polls: at
// once after this many bytes, soon after fewer, and later after none.
const BACKLOG_BYTES: usize = 256 << 10;
const BUSY_POLL: Duration = Duration::from_millis(2);
const IDLE_POLL: Duration = Duration::from_millis(10);

/// How often ended processes are looked for, and counts are written.
const UPKEEP_NS: u64 = 100 * MILLISECOND;
/// How long a closing window waits for work that is still on the GPU.
const WORK_PATIENCE_NS: u64 = 1000 * MILLISECOND;
/// How often a closing window asks for the records of that work.
const FLUSH_AGAIN_NS: u64 = 10 * MILLISECOND;
/// How long a process or a probe gets to carry out a command.
const ANSWER_PATIENCE_NS: u64 = 5000 * MILLISECOND;
/// How long a process that outlives the app gets to flush.
const LINGER_PATIENCE_NS: u64 = 1000 * MILLISECOND;

/// What the supervisor tells the ingest thread.
pub enum Input {
    /// The pid of the app. Its descendants belong to the run, even those that never join it.
    Root(u32),
    NewProcess(Connection, Hello),
    Notice(String),
    /// The app runs without the collector, for this reason.
    NoCollector(String),
    Control(ControlRequest),
    Attach(AttachInput),
    Finish(RunEnd),
}

/// What the decoders of all processes share.
pub struct RunState<'a> {
    pub plan: &'a Plan,
    pub attributes: &'a DeviceAttributes,
    /// `None` in a run without stacks.
    pub launch_namer: Option<&'a LaunchNamer>,
    pub windows: Windows<'a>,
    pub out: Output<'a>,
}

impl<'a> RunState<'a> {
    pub fn new(plan: &'a Plan, attributes: &'a DeviceAttributes, mut out: Output<'a>) -> Self {
        let windows = Windows::new(plan, &mut out);
        RunState {
            plan,
            attributes,
            launch_namer: None,
            windows,
            out,
        }
    }

    /// Whether an event of this kind and time gets a row.
    #[inline]
    pub fn keeps(&self, kind: KindId, time: u64) -> bool {
        self.plan.delivers(kind) && self.windows.contains(time)
    }
}

/// Runs until [`Input::Finish`], or until no sender is left. `origin` is `CLOCK_MONOTONIC` at
/// timestamp 0.
pub fn run(
    plan: &Plan,
    probes: Probes,
    origin: u64,
    inputs: &Receiver<Input>,
    sink: &mut (dyn Sink + Send),
) {
    let mut sink = JoiningSink::new(sink, plan);
    let mut out = Output::new(&mut sink, origin, plan.watermark_lag().as_nanos() as u64);
    out.read_clock();
    let stacks = Stacks::new(plan, &mut out);
    let launch_namer = stacks.as_ref().map(Stacks::launch_namer);
    let mut ingest = Ingest {
        run: RunState {
            launch_namer: launch_namer.as_ref(),
            ..RunState::new(plan, &probes.attributes, out)
        },
        stacks,
        processes: Processes::default(),
        requests: RequestQueue::default(),
        orders: Orders::default(),
        pm_sampling: probes.pm_sampling,
        gpu_readings: probes.gpu_readings,
        bystanders: probes.bystanders,
        sightings: Sightings::default(),
        attached: Attached::default(),
        last_upkeep: 0,
        last_flush: 0,
    };
    ingest.follow_bystanders();
    loop {
        let pause = ingest.pass();
        let first = match inputs.recv_timeout(pause) {
            Ok(input) => input,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        // Only those that wait now are taken, so that a stream of them can't keep off the polling.
        let waiting = inputs.try_iter().take(inputs.len());
        for input in std::iter::once(first).chain(waiting) {
            ingest.run.out.read_clock();
            match input {
                Input::Root(pid) => {
                    if let Some(stacks) = &ingest.stacks {
                        stacks.follow(pid);
                    }
                }
                Input::NewProcess(connection, hello) => {
                    ingest.processes.admit(connection, hello, &mut ingest.run);
                }
                Input::Notice(text) => ingest.run.out.notice(None, &text),
                Input::NoCollector(text) => {
                    let out = &mut ingest.run.out;
                    out.blind_spot(None, "no_collector", blindness::UNSEEN, &text);
                }
                Input::Control(request) => ingest.requests.push(request),
                Input::Attach(input) => ingest.take_attach_input(input),
                Input::Finish(end) => return ingest.finish(end),
            }
        }
    }
}

struct Ingest<'a> {
    run: RunState<'a>,
    processes: Processes,
    requests: RequestQueue,
    orders: Orders,
    pm_sampling: Option<PmSampling>,
    gpu_readings: Option<GpuReadings>,
    stacks: Option<Stacks<'a>>,
    bystanders: Bystanders,
    sightings: Sightings,
    attached: Attached,
    last_upkeep: u64,
    last_flush: u64,
}

impl Ingest<'_> {
    /// Does all that is due, and says how long to wait before the next pass.
    fn pass(&mut self) -> Duration {
        let now = self.run.out.read_clock();
        let bytes = self.poll();
        if now - self.last_upkeep >= UPKEEP_NS {
            self.upkeep();
        }
        self.follow_attaching();
        self.run.windows.follow_timers(&mut self.run.out);
        self.follow_orders();
        for peer in &mut self.processes.peers {
            peer.send_commands(&self.run);
        }
        let all_trace = || self.processes.all_answered();
        self.run
            .windows
            .open_once_warm(all_trace, &mut self.run.out);
        self.follow_stacks();
        if let Some(closed_at) = self.run.windows.closing_since() {
            self.continue_closing(closed_at);
        }
        self.serve_request();
        self.run.out.send_if_due();

        let is_somebody_waiting = !self.requests.is_empty() || self.run.windows.is_closing();
        if bytes >= BACKLOG_BYTES {
            Duration::ZERO
        } else if bytes > 0 || is_somebody_waiting {
            BUSY_POLL
        } else {
            IDLE_POLL
        }
    }

    /// Reads all that the processes have written, and says how many bytes that was.
    fn poll(&mut self) -> usize {
        let bytes = lanes::poll(&mut self.processes.peers, &mut self.run);
        if let Some(sampling) = &self.pm_sampling {
            for peer in &mut self.processes.peers {
                if let Some(path) = peer.decoder.take_cupti_path() {
                    sampling.offer_library(path);
                }
            }
        }
        bytes
    }

    /// Does what plugins have asked for, and brings the probes into line with that.
    fn follow_orders(&mut self) {
        self.orders.follow(&mut self.run);
        for peer in &mut self.processes.peers {
            peer.switch_call_probe(self.orders.is_on(Probe::Calls));
            peer.switch_sampling_probe(self.orders.is_on(Probe::PcSampling));
        }
        if let Some(sampling) = &mut self.pm_sampling {
            sampling.switch_probe(self.orders.is_on(Probe::Metrics));
        }
    }

    fn upkeep(&mut self) {
        self.last_upkeep = self.run.out.now();
        self.processes.remove_ended(&mut self.run);
        if let Some(sampling) = &mut self.pm_sampling {
            sampling.add_rows(&mut self.run);
        }
        for peer in &mut self.processes.peers {
            peer.decoder.add_anomalies(&mut self.run.out);
        }
        self.follow_bystanders();
        if let Some(readings) = &self.gpu_readings {
            readings.note_processes(&self.processes.cuda_pids());
            readings.add_rows(&mut self.run.out);
        }
    }

    fn follow_stacks(&mut self) {
        if let Some(stacks) = &mut self.stacks {
            let run = &mut self.run;
            stacks.note_processes(&self.processes, run.out.now());
            let is_asked_for =
                run.plan.collected.has(stack_sample::KIND) || self.orders.is_on(Probe::Stacks);
            let options = &run.plan.options;
            if is_asked_for && run.windows.is_open() {
                stacks.sample(options.stacks.unwrap_or_default());
            } else {
                stacks.rest(options.watched_stack_rate());
            }
            stacks.add_rows(run);
        }
    }

    fn drain_stacks(&mut self) {
        if let Some(stacks) = &mut self.stacks {
            stacks.note_processes(&self.processes, self.run.out.now());
            stacks.drain(&mut self.run);
        }
    }

    fn follow_bystanders(&mut self) {
        let own = self.processes.cuda_pids();
        let mut busy_gpus = Vec::new();
        for peer in &mut self.processes.peers {
            busy_gpus.extend(peer.decoder.take_busy_gpus());
        }
        let is_collecting = self.run.windows.is_open();
        self.bystanders.update(is_collecting, own, busy_gpus);
        self.add_sightings(self.bystanders.take_sightings());
    }

    fn add_sightings(&mut self, sightings: Vec<Sighting>) {
        if sightings.is_empty() {
            return;
        }
        self.poll();
        for sighting in sightings {
            self.sightings.add(sighting, &self.processes, &mut self.run);
        }
    }

    /// Ends the window once every process has stopped and its work has come, or patience runs out.
    fn continue_closing(&mut self, closed_at: u64) {
        let now = self.run.out.now();
        let waited = now.saturating_sub(closed_at);
        if let Some(sampling) = &mut self.pm_sampling {
            sampling.catch_up_with(closed_at);
            sampling.add_rows(&mut self.run);
        }
        let has_samples = self
            .pm_sampling
            .as_ref()
            .is_none_or(PmSampling::has_caught_up);
        let has_stacks = self
            .stacks
            .as_ref()
            .is_none_or(|stacks| stacks.catch_up_with(closed_at, &self.run.out));
        let all_answered = has_samples && has_stacks && self.processes.all_answered();
        if !all_answered && waited < ANSWER_PATIENCE_NS {
            return;
        }
        if self.processes.any_awaits_work() && waited < WORK_PATIENCE_NS {
            if now - self.last_flush >= FLUSH_AGAIN_NS {
                self.last_flush = now;
                self.processes.flush_those_awaiting_work();
            }
            return;
        }

        debug!(
            waited_ns = waited,
            all_answered, "a closing window stops waiting"
        );
        self.upkeep();
        for peer in &mut self.processes.peers {
            peer.end_window(closed_at, &mut self.run);
        }
        self.run.windows.finish_closing(&mut self.run.out);
    }

    fn serve_request(&mut self) {
        let Some(request) = self.requests.advance(&mut self.processes, &mut self.run) else {
            return;
        };
        // A report should hold the latest counts, and know which processes have ended.
        self.upkeep();
        request.complete(&mut self.run);
    }

    fn finish(mut self, end: RunEnd) {
        if end == RunEnd::Left {
            self.leave_processes();
        }
        let ended_at = self.run.out.now();
        let last_sightings = self.bystanders.stop();
        self.add_sightings(last_sightings);
        // Samples get their steps only if they come before their process's last row.
        self.poll();
        self.drain_stacks();
        self.drain_processes(ended_at);
        self.drain_stacks();
        if let Some(sampling) = self.pm_sampling.take() {
            sampling.finish(&mut self.run);
        }
        self.run.windows.finish_closing(&mut self.run.out);
        if let Some(text) = self.explain_emptiness() {
            self.run.out.notice(None, &text);
        }

        let out = &mut self.run.out;
        if let RunEnd::AppExited(exit) = end {
            out.row(app_exit::KIND)
                .set(app_exit::TIME, ended_at)
                .set(app_exit::CODE, exit.code as u32)
                .set_some(app_exit::SIGNAL, exit.signal.map(|signal| signal as u32));
        }
        let now = out.read_clock();
        out.send_up_to(now);
        debug!("sent the last batch");
    }

    /// Reads the last events of every process. Those that outlive the app get a moment to flush.
    fn drain_processes(&mut self, ended_at: u64) {
        self.upkeep();
        self.processes.flush_all();
        while !self.processes.peers.is_empty() {
            self.poll();
            self.upkeep();
            let waited = self.run.out.read_clock() - ended_at;
            if self.processes.all_answered() || waited >= LINGER_PATIENCE_NS {
                self.processes.remove_running(&mut self.run);
            } else {
                std::thread::sleep(BUSY_POLL);
            }
        }
    }

    /// Why the run has no events, where that is so.
    fn explain_emptiness(&self) -> Option<String> {
        if self.sightings.has_strays() {
            return None;
        }
        if let Some(seen) = self.processes.explain_no_cuda() {
            return Some(format!(
                "{seen}. The workers may have run elsewhere, as under Ray, in a service or on \
                 another machine: see `cuhost listen --help`"
            ));
        }
        let options = &self.run.plan.options;
        if self.run.windows.count() > 0 || options.watch.is_some() {
            return None;
        }
        let cause = if options.capture_range.is_some() {
            "no process reached the --capture-range"
        } else if options.delay.is_some() {
            "the run ended before the --delay did"
        } else {
            "`cuhost ctl start` was never run"
        };
        Some(format!("nothing was collected, because {cause}"))
    }
}
