//! Turns the events of one process into rows.
//!
//! [`ProcessDecoder`] holds all that the host keeps for a process, and sends each event to the
//! part that knows it. All parts share the process's [`Join`], which knows what ranges are open
//! and what launch a record belongs to.

mod activity;
mod callbacks;
mod calls;
mod clock;
mod columns;
mod cubins;
mod devices;
mod earlier_graphs;
mod first_launch;
mod hook;
mod inspection;
mod kernel_functions;
mod launch_stacks;
mod launches;
mod layouts;
mod members;
mod nvtx;
mod outside_ranges;
mod replays;
mod stall;
mod step_timer;
mod tensors;
#[cfg(test)]
mod tests;
mod text;
mod values;
mod waits;

use std::mem::take;
use std::path::PathBuf;

use cuhost_cupti::ActivityKind;
use cuhost_events::enums::blindness;
use cuhost_events::enums::state_severity;
use cuhost_events::id;
use cuhost_events::kinds::kernel;
use cuhost_join::{Join, Text};
use cuhost_wire::message::{self, ABSENT};
use cuhost_wire::{Event, Lost, Origin, Reader, TextId, Visitor};
use tracing::debug;

use crate::ingest::{Edge, Output, ProcessStatus, ProcessWindow, RunState};
use crate::probes::Uuid;
use activity::ActivityDecoder;
use calls::CallDecoder;
pub use clock::CuptiClock;
use earlier_graphs::EarlierGraphs;
use first_launch::FirstLaunch;
use launches::LaunchDecoder;
pub use layouts::{Gap, Versions, gaps};
pub use members::members_read;
use nvtx::{NvtxDecoder, RangeDetails};
use stall::StallWatch;
use step_timer::StepTimer;
pub use text::AppText;
use text::Texts;

/// Fewer launches than this may have had nothing to do, as a copy of no bytes has.
const MANY_WITHOUT_WORK: u64 = 16;

type ProcessJoin = Join<RangeDetails>;

/// What comes with every event: who wrote it and when, and the texts that it may name.
#[derive(Clone, Copy)]
struct Envelope<'e> {
    process: u64,
    thread: u32,
    /// A timestamp of the run.
    time: u64,
    texts: &'e Texts,
}

impl<'e> Envelope<'e> {
    #[inline]
    fn text(&self, id: TextId) -> Option<&'e Text> {
        self.texts.get(id).map(AppText::text)
    }

    /// A missing text reads as empty.
    fn str(&self, id: TextId) -> &'e str {
        self.text(id).map_or("", Text::as_str)
    }

    /// The id of a context or stream that NVIDIA numbers within the process.
    fn id_of(&self, number: u32) -> Option<u64> {
        present(number).map(|number| id::within_process(self.process, number))
    }
}

fn present(number: u32) -> Option<u32> {
    Some(number).filter(|&number| number != ABSENT)
}

pub struct ProcessDecoder {
    pub status: ProcessStatus,
    pub window: ProcessWindow,
    pub stall: StallWatch,
    /// The ticket of the latest flush that the process has answered.
    pub answered_flush: u32,
    join: ProcessJoin,
    activity: ActivityDecoder,
    launches: LaunchDecoder,
    nvtx: NvtxDecoder,
    calls: CallDecoder,
    /// `None` unless the run is watched.
    step_timer: Option<StepTimer>,
    last_trigger: Option<Edge>,
    has_noted_whole_graphs: bool,
    /// Whether it was running before cuhost, and so may end ranges whose beginning nobody saw.
    was_running: bool,
    /// How many records of work had no launch, since the last `anomaly` row.
    unjoined_work: u64,
    cupti_path: Option<PathBuf>,
}

impl ProcessDecoder {
    pub fn new(status: ProcessStatus, run: &RunState) -> ProcessDecoder {
        // A process's id is also that of its main thread.
        let was_running = run.plan.config.was_running;
        let mut activity = ActivityDecoder::default();
        if was_running {
            activity.first_launch = FirstLaunch::Awaited;
            activity.earlier_graphs = Some(EarlierGraphs::default());
        }
        let mut join = Join::new(status.id, status.hello.pid);
        if run.plan.options.pytorch.wants_operators() {
            join.follow_operators();
        }
        let watch = run.plan.options.watch.as_ref();
        ProcessDecoder {
            window: ProcessWindow::settled(run.windows.wants_tracing()),
            stall: StallWatch::default(),
            answered_flush: 0,
            join,
            activity,
            was_running,
            launches: LaunchDecoder::new(status.local_pid),
            nvtx: NvtxDecoder::default(),
            calls: CallDecoder::new(status.id),
            step_timer: watch.map(|watch| StepTimer::new(watch.step.as_deref())),
            last_trigger: None,
            has_noted_whole_graphs: false,
            unjoined_work: 0,
            cupti_path: None,
            status,
        }
    }

    /// Decodes all that the process has written, and says how many bytes that was.
    pub fn read(&mut self, reader: &mut Reader<AppText>, run: &mut RunState) -> usize {
        self.join.set_time(run.out.now());
        let bytes = reader.poll(&mut Delivery { decoder: self, run });
        self.nvtx.outside.add_rows(self.status.id, run);
        self.status.state_hooks_off(run);
        bytes
    }

    /// Whether some launch has yet to give its record.
    pub fn awaits_work(&self) -> bool {
        self.join.waiting_launches() > 0
    }

    /// The libcupti that the process has loaded. It is given once.
    pub fn take_cupti_path(&mut self) -> Option<PathBuf> {
        self.cupti_path.take()
    }

    /// The GPUs on which the process has done work since the last call.
    pub fn take_busy_gpus(&mut self) -> Vec<Uuid> {
        self.activity.devices.take_busy()
    }

    /// Adds a row for each oddity that has been counted since the last time.
    pub fn add_anomalies(&mut self, out: &mut Output) {
        let process = self.status.id;
        out.anomaly(process, "unjoined_work", take(&mut self.unjoined_work));
        for (name, count) in self.join.take_anomalies() {
            out.anomaly(process, name, count);
        }
        let stray_pops = self.nvtx.take_stray_pops();
        if !self.was_running {
            out.anomaly(process, "stray_pops", stray_pops);
        }
        for doubt in self.join.take_doubts() {
            doubt.add_row(process, out.now(), out);
        }
        if let Some(graphs) = &mut self.activity.earlier_graphs {
            graphs.judge(process, false, out);
        }
    }

    /// Accounts for all that is still open at `time`, as the process or a window ends.
    pub fn add_unfinished(&mut self, time: u64, run: &mut RunState) {
        self.nvtx.add_open(time, &mut self.join, run);
        self.calls.add_open(&mut self.join, run);
        self.add_anomalies(&mut run.out);
        if let Some(graphs) = &mut self.activity.earlier_graphs {
            graphs.judge(self.status.id, true, &mut run.out);
        }
        let without_work = self.join.stop_waiting();
        run.out
            .anomaly(self.status.id, "launches_without_work", without_work);
        if self.was_running && without_work >= MANY_WITHOUT_WORK {
            state_missing_records(self.status.id, without_work, run);
        }
        self.stall.stop();
    }

    #[inline]
    fn handle(&mut self, at: Envelope, event: Event, run: &mut RunState) {
        if let Some(timer) = &mut self.step_timer {
            timer.observe(at, &event, run);
        }
        let join = &mut self.join;
        match event {
            // Launches and their work.
            Event::Launch(call) => {
                if self.was_running && run.windows.contains(at.time) {
                    self.activity.first_launch.note(call.correlation_id);
                }
                self.status.has_launched = true;
                self.status.launches += 1;
                self.launches.add(at, call, join, &mut self.stall, run);
            }
            Event::LaunchStack(stack, frames) => {
                self.launches.stacks.announce(at.thread, stack, frames)
            }
            Event::LaunchFailed(failed) => join.cancel_launch(failed.correlation_id),
            Event::WaitEnds(wait) => waits::add(at, wait, join, run),
            Event::Activity(header, records) => self.add_records(at, header, records, run),
            Event::CuptiClock(reading) => self.activity.clock.pair(reading.cupti_ns, at.time),
            Event::DeviceLaunchingCode(_) => state_device_launches(at.process, run),

            // Graphs.
            Event::GraphNode(made) if made.original == 0 => {
                join.capture_node(made.node, at.thread);
                self.nvtx.outside.note_graph_node(at.time);
            }
            Event::GraphNode(copy) => {
                join.copy_node(copy.node, copy.original);
                if let Some(graphs) = &mut self.activity.earlier_graphs {
                    graphs.note_clone(copy.node);
                }
            }
            Event::GraphNodeMoved(moved) => join.move_node(moved.node, moved.former),
            Event::Subgraph(subgraph) => join.add_subgraph(subgraph.node, subgraph.graph_id),
            Event::GraphUpdated(update) if update.child_node == 0 => {
                join.update_graph(update.executable_id, update.source_id, at.time);
            }
            Event::GraphUpdated(update) => {
                let executable = update.executable_id;
                join.update_child_graph(executable, update.child_node, update.source_id, at.time);
            }
            Event::GraphDestroyed(destroyed) => join.destroy_graph(destroyed.graph_id),
            Event::ConditionalNodes(_) => {
                self.activity.expect_bodies();
                self.launches.expects_bodies = true;
            }

            // The PyTorch hook.
            Event::TasksOverlap(_) => join.note_overlapping_tasks(at.time),
            Event::HookPush(push) => hook::announce(at.thread, push, join),
            Event::ModuleReturns(returns) => join.set_next_node(at.thread, returns.next_node),
            Event::AutogradNode(node) => join.run_node(at.thread, node.number.try_into().ok()),
            Event::AccumulationBegins(_) => join.begin_accumulation(at.thread),
            Event::AccumulationEnds(_) => join.end_accumulation(at.thread),
            Event::LaunchOperator(operator) => hook::describe_launch(at, operator, join),
            Event::XlaOperation(operation) => hook::describe_xla(at, operation, join),
            Event::TaskRuns(runs) => {
                join.run_task(at.thread, Some(runs.task).filter(|&task| task != 0))
            }
            Event::TaskCreated(created) => join.create_task(at.thread, created.task),
            // Only the step timer reads it.
            Event::StepMark(_) => {}

            // PyTorch's allocator.
            Event::TensorChange(change) => {
                tensors::add_change(at, change, &self.activity.devices, join, run);
            }
            Event::TensorRole(role) => tensors::add_role(at, role, run),
            Event::GpuMemory(memory) => tensors::add_gpu_memory(at, memory, run),

            // NVTX.
            Event::Push(push, fields) => self.nvtx.push(at, push, fields, join, run),
            Event::Pop(pop, fields) => self.nvtx.pop(at, pop, fields, join, run),
            Event::PlainPush(&push) => self.nvtx.push(at, &push.into(), &[], join, run),
            Event::PlainPop(&pop) => self.nvtx.pop(at, &pop.into(), &[], join, run),
            Event::EmptyRanges { depth, ranges } => {
                self.nvtx.add_empty_ranges(at, depth, ranges, join, run);
            }
            Event::RangeStart(start, fields) => self.nvtx.start(at, start, fields, join, run),
            Event::RangeEnd(end, fields) => self.nvtx.end(at, end, fields, join, run),
            Event::Mark(mark, fields) => self.nvtx.mark(at, &mark.annotation, fields, join, run),
            Event::CategoryName(naming) => self.nvtx.name_category(at, naming),
            Event::ResourceName(naming) => nvtx::add_resource_name(at, naming, &mut run.out),
            Event::ThreadEnd => {
                self.calls.end_thread(at.thread, join, run);
                self.nvtx.end_thread(at, join, run);
                self.launches.stacks.end_thread(at.thread);
            }

            // CUPTI's callbacks.
            Event::ApiEnter(enter, inputs) => self.calls.enter(at, enter, inputs, join, run),
            Event::ApiExit(exit, outputs) => self.calls.exit(at, exit, outputs, join, run),
            Event::Resource(resource) => callbacks::add_resource(at, resource, join, run),
            Event::CubinPart(part, bytes) => cubins::add_part(at, part, bytes, run),
            Event::ModuleKernels(module, kernels) => {
                self.activity.functions.define(module, kernels)
            }
            Event::Synchronized(sync) => callbacks::add_sync(at, sync, join, run),
            Event::StateCallback(state) => self.note_cupti_state(at, state, run),

            // Inside kernels.
            Event::KernelCode(code) => inspection::add_code(at, code, &mut run.out),
            Event::PcSample(sample) => inspection::add_sample(at, sample, run),
            Event::SourceLine(line) => inspection::add_source(at, line, run),
            Event::SamplingStretch(stretch) => inspection::add_stretch(at, stretch, &mut run.out),
            Event::MeasuringPause(pause) => inspection::add_pause(at, pause, &mut run.out),
            Event::KernelProfile(launch, counters) => {
                inspection::add_profile(at, launch, counters, run);
            }
            Event::ProfiledLaunch(launch) => {
                let earlier = self.launches.profiled.replace(launch.correlation_id);
                if earlier.is_none() {
                    self.status.notice(inspection::LEFT_OUT, &mut run.out);
                }
            }
            Event::CountersRefused(refusal) => {
                inspection::note_refusal(at, refusal, &mut self.status, &mut run.out);
            }

            // The collector's own state.
            Event::Attached(attached) => self.attach(at, attached, run),
            Event::FixedRecords(fixed) => self.status.note_fixed_records(at.str(fixed.reason), run),
            Event::WholeGraphsImposed(_) => state_whole_graphs(at.process, run),
            Event::Deferred(_) => {
                self.status.defer();
                self.activity.earlier_graphs = Some(EarlierGraphs::default());
            }
            Event::Ready(_) => self.status.is_ready = true,
            Event::NotCollected(refusal) => self.status.not_collected(at.str(refusal.reason), run),
            Event::Unavailable(refusal) => self.note_refusal(at, refusal, run),
            Event::Notice(notice) => self.status.notice(at.str(notice.text), &mut run.out),
            Event::Setting(setting) => {
                let name = at.str(setting.name);
                run.out.setting(at.process, name, at.str(setting.value));
            }
            Event::HookOff(off) => self.status.hooks_off.add(at.str(off.text)),
            Event::Flushed(flushed) => {
                self.answered_flush = flushed.ticket;
                self.stall.note_flush(at, flushed, &mut run.out);
            }
            Event::Window(window) => self.follow_window(at, window, run),
            Event::Finished(_) => self.status.has_finished = true,
            Event::Resumed(_) => self.status.has_finished = false,
        }
    }

    fn add_records(
        &mut self,
        at: Envelope,
        header: &message::Activity,
        records: &[u8],
        run: &mut RunState,
    ) {
        let join = &mut self.join;
        let Ok(work) = self.activity.decode(at, header, records, join, run) else {
            debug!(process = at.process, ?header, "some records make no sense");
            self.status.lost(Lost::Damaged, 1, run);
            return;
        };
        if let Some(work) = work {
            self.status.has_launched = true;
            self.unjoined_work += work.unjoined;
            self.stall
                .note_work(at.time, work.untimed, self.awaits_work());
        }
        if header.kind == ActivityKind::GRAPH_TRACE.0 && !self.has_noted_whole_graphs {
            self.has_noted_whole_graphs = true;
            let text = "under --graphs graph, the work inside graphs is not listed: each replay is one graph_trace";
            self.status.notice(text, &mut run.out);
        }
    }

    fn attach(&mut self, at: Envelope, attached: &message::Attached, run: &mut RunState) {
        // A process attaches once, so a second message can only be damage.
        if self.status.versions().is_some() {
            self.status.lost(Lost::Damaged, 1, run);
            return;
        }
        let versions = Versions::of(attached);
        let path = at.str(attached.path);
        debug!(
            process = at.process,
            ?versions,
            path,
            "a process attached CUPTI"
        );
        self.activity.versions = Some(versions);
        self.status.attach(versions, run);
        self.cupti_path = Some(path.into());
    }

    fn note_refusal(&mut self, at: Envelope, refusal: &message::Unavailable, run: &mut RunState) {
        let reason = at.str(refusal.reason);
        let status = &mut self.status;
        match present(refusal.activity) {
            Some(activity) => status.activity_refused(ActivityKind(activity), reason, run),
            None => status.switch_refused(at.str(refusal.switch), reason, &mut run.out),
        }
    }

    fn note_cupti_state(
        &mut self,
        at: Envelope,
        state: &message::StateCallback,
        run: &mut RunState,
    ) {
        callbacks::add_state(at, state, run);
        let message = at.str(state.message);
        let text = format!("CUPTI reports error {}: {message}", state.result);
        match state.severity {
            state_severity::FATAL => self.status.not_collected(&text, run),
            state_severity::ERROR => self.status.notice(&text, &mut run.out),
            _ => {}
        }
    }

    fn follow_window(&mut self, at: Envelope, window: &message::Window, run: &mut RunState) {
        let is_open = window.open != 0;
        self.window = ProcessWindow::settled(is_open);
        if window.triggered == 0 {
            return;
        }
        let edge = if is_open { Edge::Start } else { Edge::Stop };
        // A stop may come twice, from the runtime's call and from the driver's. The second would
        // close a window that other processes still hold.
        let is_repeated_stop = edge == Edge::Stop && self.last_trigger == Some(Edge::Stop);
        self.last_trigger = Some(edge);
        if !is_repeated_stop {
            run.windows.trigger(at.process, edge, at.time, &mut run.out);
        }
    }
}

/// Hands what a reader finds to a decoder.
struct Delivery<'d, 'a> {
    decoder: &'d mut ProcessDecoder,
    run: &'d mut RunState<'a>,
}

impl Visitor for Delivery<'_, '_> {
    type Text = AppText;

    fn text(&mut self, bytes: &[u8]) -> AppText {
        AppText::new(bytes)
    }

    #[inline]
    fn event(&mut self, origin: Origin, event: Event<'_>, texts: &Texts) {
        let at = Envelope {
            process: self.decoder.status.id,
            thread: origin.thread,
            time: self.run.out.timestamp(origin.time),
            texts,
        };
        self.decoder.handle(at, event, self.run);
        self.run.out.send_if_full();
    }

    fn lost(&mut self, what: Lost, count: u64) {
        self.decoder.status.lost(what, count, self.run);
    }
}

/// An earlier profiler can leave CUPTI unable to trace a thread, and CUPTI does not say so.
fn state_missing_records(process: u64, count: u64, run: &mut RunState) {
    let text = format!(
        "CUPTI gave no record for {count} launches, so their work is in no table, and the GPU looks \
         idle while it runs. Trace the program from its start."
    );
    run.out
        .blind_spot(Some(process), "missing_records", blindness::UNSEEN, &text);
}

fn state_device_launches(process: u64, run: &mut RunState) {
    if run.plan.delivers(kernel::KIND) {
        let text = "The app has loaded code that launches kernels from the GPU. CUPTI does not trace those, \
                    so they are in no table, and the GPU looks idle while they run.";
        run.out
            .blind_spot(Some(process), "device_launch", blindness::UNSEEN, text);
    }
}

fn state_whole_graphs(process: u64, run: &mut RunState) {
    let text = "Another profiler in this process has made CUPTI trace graphs whole, so the work inside \
                them is in no table, and the GPU looks idle while it runs. Pass --graphs graph.";
    run.out
        .blind_spot(Some(process), "unseen_graph_nodes", blindness::UNSEEN, text);
}
