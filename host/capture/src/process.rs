//! Everything that the host keeps for one process, and where each of its events goes.

use std::mem::{replace, take};
use std::sync::{Mutex, MutexGuard};

use cuhost_cupti::ActivityKind;
use cuhost_cupti::api::{self, Domain};
use cuhost_events::KindId;
use cuhost_events::enums::state_severity;
use cuhost_events::kinds::{launch, stall};
use cuhost_wire::message::{self, work};
use cuhost_wire::{Event, Lost, Origin, Visitor};

use crate::activity::Gpu;
use crate::calls::Calls;
use crate::hardware::Hardware;
use crate::launches::Launch;
use crate::layouts::Versions;
use crate::nvtx::Nvtx;
use crate::output::Output;
use crate::plan::Plan;
use crate::status::Status;
use crate::text::{Text, Texts};
use crate::windows::Windows;

/// What all processes share.
pub struct Run<'a> {
    pub plan: &'a Plan,
    pub windows: Windows<'a>,
    pub hardware: &'a Mutex<Hardware>,
    pub out: Output<'a>,
}

impl<'a> Run<'a> {
    pub fn hardware(&self) -> MutexGuard<'a, Hardware> {
        self.hardware.lock().expect("no holder panics")
    }

    /// Whether an event of this kind and time gets a row.
    #[inline]
    pub fn keeps(&self, kind: KindId, time: u64) -> bool {
        self.plan.delivers(kind) && self.windows.contains(time)
    }
}

pub struct Process {
    pub status: Status,
    pub gpu: Gpu,
    nvtx: Nvtx,
    calls: Calls,
    /// Of the driver functions that have launched, by callback id.
    function_names: Vec<Option<Text>>,
    /// What it last said of its window, or how it started.
    pub window_open: bool,
    /// What it was last told, or said itself since.
    pub window_told: bool,
    /// Whether its latest trigger was a stop.
    has_stopped: bool,
    has_whole_graphs: bool,
    /// The ticket of the latest flush that it answered.
    pub flushed: u32,
    /// Since when launched work has waited with none finishing.
    pub waiting_since: Option<u64>,
}

impl Process {
    pub fn new(status: Status, window_open: bool) -> Process {
        let id = status.id;
        let (gpu, nvtx, calls) = (
            Gpu::new(id),
            Nvtx::new(id, status.hello.pid),
            Calls::new(id),
        );
        Process {
            status,
            gpu,
            nvtx,
            calls,
            function_names: Vec::new(),
            window_open,
            window_told: window_open,
            has_stopped: false,
            has_whole_graphs: false,
            flushed: 0,
            waiting_since: None,
        }
    }

    #[inline]
    fn handle(&mut self, at: Origin, event: Event, texts: &Texts, run: &mut Run) {
        let text = |id| texts.get(id).map_or("", Text::as_str);
        match event {
            Event::Launch(launch) => self.launch(at, launch, texts, run),
            Event::LaunchFailed(failed) => self.gpu.launches.cancel(failed.correlation_id),
            Event::Activity(header, records) => {
                if self.gpu.decode(header, records, texts, run).is_none() {
                    self.status.lost(Lost::Damaged, 1, run);
                }
                if header.kind == ActivityKind::GRAPH_TRACE.0
                    && !replace(&mut self.has_whole_graphs, true)
                {
                    let text = "under --graphs graph, the work inside graphs is not listed: each replay is one graph_trace";
                    self.status.notice(text, &mut run.out);
                }
                if take(&mut self.gpu.finished_work) {
                    self.waiting_since = (self.gpu.launches.waiting() > 0).then_some(at.time);
                }
            }
            Event::CuptiClock(clock) => self.gpu.clock.pair(clock.cupti_ns, at.time),
            Event::GraphNode(node) => {
                let scope = match node.original {
                    0 => self.nvtx.scopes.of_thread(at.thread),
                    original => self
                        .gpu
                        .captures
                        .scope_of(original)
                        .cloned()
                        .unwrap_or_default(),
                };
                self.gpu.captures.insert(node.node, scope);
            }
            Event::GraphDestroyed(destroyed) => self.gpu.captures.destroy(destroyed.graph_id),

            Event::Push(push, fields) => self.nvtx.push(at, push, fields, texts, run),
            Event::Pop(pop, fields) => self.nvtx.pop(at, pop, fields, texts, run),
            Event::PlainPush(&push) => self.nvtx.push(at, &push.into(), &[], texts, run),
            Event::PlainPop(&pop) => self.nvtx.pop(at, &pop.into(), &[], texts, run),
            Event::EmptyRanges { depth, ranges } => {
                self.nvtx.add_empty(at, depth, ranges, texts, run)
            }
            Event::RangeStart(start, fields) => self.nvtx.start(at, start, fields, texts, run),
            Event::RangeEnd(end, fields) => self.nvtx.end(at, end, fields, texts, run),
            Event::Mark(mark, fields) => self.nvtx.mark(at, &mark.annotation, fields, texts, run),
            Event::CategoryName(naming) => self.nvtx.name_category(naming, texts),
            Event::ResourceName(naming) => self.nvtx.name_resource(at, naming, texts, run),
            Event::ThreadEnd => {
                self.calls.end_thread(at.thread, run);
                self.nvtx.end_thread(at, run);
            }

            Event::ApiEnter(enter, inputs) => {
                self.calls.enter(
                    at,
                    enter,
                    inputs,
                    self.nvtx.scopes.of_thread(at.thread),
                    texts,
                    run,
                );
            }
            Event::ApiExit(exit, outputs) => self.calls.exit(at, exit, outputs, run),
            Event::Resource(resource) => {
                self.calls.module(at, resource, run);
                self.calls.resource(
                    at,
                    resource,
                    self.nvtx.scopes.of_thread(at.thread),
                    texts,
                    run,
                );
            }
            Event::Synchronized(synchronized) => {
                self.calls.synchronized(
                    at,
                    synchronized,
                    self.nvtx.scopes.of_thread(at.thread),
                    run,
                );
            }
            Event::StateCallback(state) => {
                self.calls.state(at, state, texts, run);
                let message = format!(
                    "CUPTI reports error {}: {}",
                    state.result,
                    text(state.message)
                );
                match state.severity {
                    state_severity::FATAL => self.status.not_collected(&message, run),
                    state_severity::ERROR => self.status.notice(&message, &mut run.out),
                    _ => {}
                }
            }

            Event::Attached(attached) if self.gpu.versions.is_none() => {
                self.gpu.versions = Some(Versions::of(attached));
                self.status.attach(attached, run);
                run.hardware().offer_library(text(attached.path));
            }
            Event::Attached(_) => self.status.lost(Lost::Damaged, 1, run),
            Event::Deferred(_) => self.status.deferred = true,
            Event::NotCollected(refusal) => self.status.not_collected(text(refusal.reason), run),
            Event::Unavailable(refusal) => {
                self.status.refused(
                    refusal.activity,
                    text(refusal.switch),
                    text(refusal.reason),
                    run,
                );
            }
            Event::Notice(notice) => self.status.notice(text(notice.text), &mut run.out),
            Event::Flushed(flushed) => {
                self.flushed = flushed.ticket;
                // A launch may rightly give no record, as an empty copy does. Only unfinished work shows a stall.
                if take(&mut self.gpu.untimed_work) > 0 && flushed.forced != 0 {
                    run.out
                        .row(stall::KIND)
                        .set(stall::PROCESS, self.status.id)
                        .set(stall::TIME, at.time);
                    run.out.send();
                }
            }
            Event::Window(window) => {
                (self.window_open, self.window_told) = (window.open != 0, window.open != 0);
                // A stop may come twice, from the runtime's call and from the driver's.
                if window.triggered != 0
                    && (!replace(&mut self.has_stopped, !self.window_open) || self.window_open)
                {
                    run.windows
                        .trigger(self.status.id, self.window_open, at.time, &mut run.out);
                }
            }
            Event::Finished(_) => self.status.finished = true,
            Event::Resumed(_) => self.status.finished = false,
        }
    }

    #[inline]
    fn launch(&mut self, at: Origin, call: &message::Launch, texts: &Texts, run: &mut Run) {
        let (captured, in_window) = (call.captured != 0, run.windows.contains(at.time));
        let launch = Launch {
            id: run.out.next_id(),
            time: at.time,
            scope: self.nvtx.scopes.of_thread(at.thread),
            call: self.function_name(call.function),
            line: texts.get(call.line).cloned(),
            thread: at.thread,
            work: call.work as u8,
            expects_work: in_window && run.plan.traces_work && call.work <= work::GRAPH,
            in_window,
        };
        if in_window && call.work < work::NONE && run.plan.delivers(launch::KIND) {
            let out = &mut run.out;
            let name = texts
                .get(call.symbol)
                .map(|symbol| symbol.demangled().id(out));
            let (function, scope) = (launch.call.id(out), launch.scope.row(out));
            let line = launch.line.as_ref().map(|line| line.id(out));
            let mut row = out.row(launch::KIND);
            row.set(launch::PROCESS, self.status.id)
                .set(launch::THREAD, at.thread)
                .set_some(launch::SCOPE, scope);
            row.set(launch::ID, launch.id)
                .set(launch::TIME, at.time)
                .set(launch::CALL, function);
            row.set(launch::WORK, call.work)
                .set_some(launch::NAME, name)
                .set(launch::CAPTURED, captured.into());
            row.set(launch::CORRELATION_ID, call.correlation_id)
                .set_some(launch::LINE, line);
        }
        if !captured {
            self.waiting_since = self
                .waiting_since
                .or(launch.expects_work.then_some(at.time));
            self.gpu.launches.insert(call.correlation_id, launch);
        }
    }

    #[inline]
    fn function_name(&mut self, id: u32) -> Text {
        if let Some(Some(name)) = self.function_names.get(id as usize) {
            return name.clone();
        }
        let Some(function) = api::function(Domain::Driver, id) else {
            return Text::new("");
        };
        self.function_names
            .resize(self.function_names.len().max(id as usize + 1), None);
        self.function_names[id as usize]
            .insert(Text::new(function.name))
            .clone()
    }

    /// Adds a row for each oddity counted since the last time.
    pub fn add_anomalies(&mut self, out: &mut Output) {
        let counts = [
            ("unjoined_work", &mut self.gpu.unjoined_work),
            ("evicted_launches", &mut self.gpu.launches.evicted),
            ("evicted_graph_nodes", &mut self.gpu.captures.evicted),
            ("evicted_ranges", &mut self.nvtx.scopes.evicted),
            ("ranges_out_of_scope", &mut self.nvtx.scopes.crowded_out),
            ("stray_pops", &mut self.nvtx.stray_pops),
        ];
        counts
            .into_iter()
            .for_each(|(name, count)| out.anomaly(self.status.id, name, take(count)));
    }

    /// Accounts for all that is still open at `time`, as the process or a window ends.
    pub fn settle(&mut self, time: u64, run: &mut Run) {
        self.nvtx.add_open(time, run);
        self.calls.add_open(run);
        self.add_anomalies(&mut run.out);
        run.out.anomaly(
            self.status.id,
            "launches_without_work",
            self.gpu.launches.give_up(),
        );
        self.waiting_since = None;
    }
}

/// Hands what a reader finds to its process.
pub struct Visit<'v, 'a> {
    pub process: &'v mut Process,
    pub run: &'v mut Run<'a>,
}

impl Visitor for Visit<'_, '_> {
    type Text = Text;

    fn text(&mut self, bytes: &[u8]) -> Text {
        Text::new(bytes)
    }

    #[inline]
    fn event(&mut self, origin: Origin, event: Event<'_>, texts: &Texts) {
        let at = Origin {
            time: self.run.out.timestamp(origin.time),
            ..origin
        };
        self.process.handle(at, event, texts, self.run);
        self.run.out.send_if_full();
    }

    fn lost(&mut self, what: Lost, count: u64) {
        self.process.status.lost(what, count, self.run);
    }
}
