//! The entry and exit of driver and runtime calls. Every launch passes through here.
//!
//! Code that runs here pushes the app's own code out of the processor's caches. So the functions that a plain launch
//! doesn't need are `#[cold]`, even those that some options call for every launch.
//!
//! Each unsafe function of this file needs `data` to be that of a running callback for its call.

use std::sync::atomic::Ordering::Relaxed;

use cuhost_cupti::api::{Function, Work};
use cuhost_cupti::callback::{ApiData, SITE_ENTER};
use cuhost_wire::message::{
    ABSENT, ApiEnter, ApiExit, ConditionalNodes, Launch, LaunchFailed, work,
};
use cuhost_wire::{Lost, TextId};

use super::call_table::{CallPlan, Reaction};
use super::graphs;
use crate::cuda::launch_gate::LAUNCH_GATE;
use crate::cuda::{Flush, Tracer};
use crate::ffi::c_bytes;
use crate::process::thread::{self, Outbox, Thread};
use crate::process::window;
use crate::{launch_stacks, operators};

const CUDA_SUCCESS: u32 = 0;
/// A query returns this for unfinished work. That is no failure, and the query still has a record.
const CUDA_ERROR_NOT_READY: u32 = 600;
/// Ending a capture that an error has spoilt returns this, and ends it all the same.
const CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: u32 = 901;

/// A reported call that has not returned.
pub struct OpenCall {
    function: &'static Function,
    /// How many windows had been opened when it was entered.
    window: u32,
}

impl Tracer {
    #[inline]
    pub(super) unsafe fn on_call(&'static self, domain: u32, id: u32, data: &ApiData) {
        let Some(plan) = self.calls.get(domain, id) else {
            return;
        };
        if plan.is_wait {
            self.count_wait(data.site == SITE_ENTER);
        }
        if !self.heeds(plan) {
            return;
        }
        // SAFETY: the plan is that of the running callback's function.
        unsafe {
            if data.site == SITE_ENTER {
                self.on_entry(plan, data);
            } else {
                self.on_exit(plan, data);
            }
        }
    }

    #[inline]
    unsafe fn on_entry(&'static self, plan: &CallPlan, data: &ApiData) {
        if let Some(reaction) = plan.reaction {
            // SAFETY: the callback is still running.
            unsafe { self.react_to_entry(reaction, data) };
        }
        if plan.launch.is_some_and(|work| work != work::NONE) {
            self.final_flush.note_launch(self.collector);
            // The devices are described in one thread's buffer, which must reach the host before
            // the work in any other's.
            if !self.has_launched.load(Relaxed) {
                self.flush_from_call();
                self.has_launched.store(true, Relaxed);
            }
            // SAFETY: the callback is still running.
            unsafe { self.before_work(plan.function, data) };
        }
        thread::with(|thread| {
            if plan.passes_gate() {
                leave_gate(thread);
                thread.gate_pass = Some(LAUNCH_GATE.enter());
            }
            if let Some(outbox) = &mut thread.outbox {
                // SAFETY: the callback is still running.
                outbox.at_one_time(|outbox| unsafe { self.send_call(outbox, plan, data) });
            }
        });
    }

    #[inline]
    unsafe fn send_call(&self, outbox: &mut Outbox, plan: &CallPlan, data: &ApiData) {
        operators::send_running_node(outbox);
        if plan.is_reported || (plan.is_probed && self.probes_calls.load(Relaxed)) {
            // SAFETY: the callback is still running.
            unsafe { self.report_entry(outbox, plan, data) };
        }
        let Some(work) = plan.launch else {
            return;
        };
        // SAFETY: the callback is still running.
        unsafe {
            let is_captured = self.stream_captures.takes(plan.function, data);
            outbox.send_or_count(Lost::Launch, |outbox| {
                let line = python_line(outbox)?;
                if operators::are_wanted() {
                    self.send_operator(outbox, plan, data, line, is_captured)?;
                }
                send_launch(outbox, plan, data, work, line, is_captured)
            });
        }
    }

    #[inline]
    unsafe fn on_exit(&self, plan: &CallPlan, data: &ApiData) {
        if plan.passes_gate() {
            thread::with(leave_gate);
        }
        // SAFETY: this is the call's exit callback.
        let result = unsafe { plan.function.result(data.return_value) };
        let error = result.filter(|&result| result != CUDA_SUCCESS);
        if let Some(wait_type) = plan.wait
            && error != Some(CUDA_ERROR_NOT_READY)
        {
            // SAFETY: this is the call's exit callback.
            unsafe { self.send_wait(plan.function, wait_type, data, error) };
        }
        if let Some(error) = error
            && plan.launch.is_some()
            && error != CUDA_ERROR_NOT_READY
        {
            thread::send(&LaunchFailed {
                correlation_id: data.correlation_id,
                result: error,
            });
        }
        if plan.is_reported || plan.is_probed {
            // SAFETY: the callback is still running.
            thread::with_outbox(|outbox| unsafe { report_exit(outbox, plan, data, result) });
        }
        // SAFETY: the callback is still running.
        unsafe { self.after_work(plan.function, data) };
        if let Some(reaction) = plan.reaction {
            // SAFETY: the callback is still running.
            unsafe { self.react_to_exit(reaction, plan.function, data, error) };
        }
    }

    unsafe fn send_operator(
        &self,
        outbox: &mut Outbox,
        plan: &CallPlan,
        data: &ApiData,
        line: TextId,
        is_captured: bool,
    ) -> Option<()> {
        let is_needed = is_captured || self.is_collecting.load(Relaxed);
        let Some(shape) = plan.shape.filter(|_| is_needed) else {
            return Some(());
        };
        let launch = operators::Launch {
            correlation_id: data.correlation_id,
            // SAFETY: the callback is still running, and the shape is that of its function.
            signature: unsafe { shape.read(data) },
            line,
            is_captured,
        };
        operators::send_for(&launch, &mut outbox.writer)
    }

    #[cold]
    unsafe fn report_entry(&self, outbox: &mut Outbox, plan: &CallPlan, data: &ApiData) {
        // A call that was open as the last window closed never showed its exit.
        let window = self.windows_opened.load(Relaxed);
        outbox.open_calls.retain(|open| open.window == window);
        // Some callbacks are permanent, but calls are reported only inside a window.
        if !self.is_collecting.load(Relaxed) {
            return;
        }
        // SAFETY: the callback is still running.
        let send = |outbox: &mut Outbox| unsafe { send_entry(outbox, plan, data) };
        let sent = outbox.send_or_count(Lost::ApiCall, send);
        if sent {
            let function = plan.function;
            outbox.open_calls.push(OpenCall { function, window });
        }
    }

    /// CUPTI allows a flush from the callbacks of API calls, and from no others.
    #[cold]
    fn flush_from_call(&self) {
        if !self.is_usable() {
            return;
        }
        if let Some(_held) = window::lock(self.collector) {
            self.flush(Flush::Finished);
        }
    }

    /// A window closes at its call's entry and opens at the exit, so neither call is inside it.
    #[cold]
    unsafe fn react_to_entry(&'static self, reaction: Reaction, data: &ApiData) {
        match reaction {
            Reaction::CloseWindow => window::close_by_trigger(self.collector),
            Reaction::FlushContext => self.flush_from_call(),
            Reaction::FollowGraphCall => graphs::begin_graph_call(),
            Reaction::NoteConditionalNodes => thread::send(&ConditionalNodes {}),
            Reaction::BeginCapture | Reaction::PrepareSampling => {
                // SAFETY: the callback is still running.
                unsafe { self.prepare_sampling(data.context) };
                self.inspector.wait_while_held();
            }
            Reaction::OpenWindow | Reaction::EndCapture | Reaction::UpdateGraph => {}
        }
    }

    #[cold]
    unsafe fn react_to_exit(
        &self,
        reaction: Reaction,
        function: &Function,
        data: &ApiData,
        error: Option<u32>,
    ) {
        match (reaction, error) {
            (Reaction::OpenWindow, _) => window::open_by_trigger(self.collector),
            (Reaction::FollowGraphCall, _) => self.end_graph_call(error.is_none()),
            (Reaction::UpdateGraph, None) => {
                // SAFETY: the callback is still running, and the call succeeded.
                unsafe { self.send_update(function, data) };
            }
            (Reaction::BeginCapture, None) => {
                self.stream_captures.note_begin();
                operators::begin_capture();
                self.follow_captures();
            }
            (Reaction::EndCapture, None | Some(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)) => {
                self.stream_captures.note_end();
                self.follow_captures();
            }
            _ => {}
        }
    }

    /// A graph that is captured outside a window may be replayed inside one. Its nodes get their
    /// operators from its launches, so those are followed while the capture lasts.
    #[cold]
    fn follow_captures(&self) {
        if operators::are_wanted()
            && let Some(window) = window::lock(self.collector)
            && !window.is_open
            && self.is_usable()
        {
            self.switch_windowed_calls(self.stream_captures.is_any_under_way());
        }
    }
}

#[inline]
fn leave_gate(thread: &mut Thread) {
    if let Some(pass) = thread.gate_pass.take() {
        LAUNCH_GATE.leave(pass);
    }
}

#[cold]
unsafe fn kernel_symbol(outbox: &mut Outbox, plan: &CallPlan, data: &ApiData) -> Option<TextId> {
    // Other calls leave the symbol undefined.
    if plan.function.work != Some(Work::Kernel) {
        return Some(TextId::NONE);
    }
    // SAFETY: a kernel launch's symbol is null or a C string.
    let symbol = unsafe { c_bytes(data.symbol_name) };
    outbox.writer.optional_text(symbol)
}

#[inline]
fn python_line(outbox: &mut Outbox) -> Option<TextId> {
    if !outbox.collector.config.python_lines {
        return Some(TextId::NONE);
    }
    outbox.lines.current(&mut outbox.writer)
}

#[inline]
unsafe fn send_launch(
    outbox: &mut Outbox,
    plan: &CallPlan,
    data: &ApiData,
    work: u32,
    line: TextId,
    is_captured: bool,
) -> Option<()> {
    if let Some(which) = outbox.collector.config.launch_stacks
        && work != work::NONE
    {
        // Only a kernel's launch has a symbol, and the driver keeps each in one place.
        let is_kernel = plan.function.work == Some(Work::Kernel);
        let launched = if is_kernel {
            data.symbol_name.addr()
        } else {
            plan.function.id as usize
        };
        launch_stacks::send_if_chosen(outbox, which, launched, data.correlation_id);
    }
    let symbol = if outbox.collector.config.launch_symbols {
        // SAFETY: the callback is still running.
        unsafe { kernel_symbol(outbox, plan, data) }?
    } else {
        TextId::NONE
    };
    let launch = Launch {
        correlation_id: data.correlation_id,
        function: plan.function.id,
        symbol,
        line,
        work,
        captured: is_captured.into(),
    };
    outbox.writer.send(&launch, &[])
}

pub(super) fn context_id(data: &ApiData) -> u32 {
    if data.context.is_null() {
        ABSENT
    } else {
        data.context_id
    }
}

unsafe fn send_entry(outbox: &mut Outbox, plan: &CallPlan, data: &ApiData) -> Option<()> {
    let function = plan.function;
    let entry = ApiEnter {
        domain: function.domain as u32,
        callback_id: function.id,
        name: outbox.writer.text(function.name.as_bytes())?,
        correlation_id: data.correlation_id,
        context_id: context_id(data),
        // SAFETY: the callback is still running.
        symbol: unsafe { kernel_symbol(outbox, plan, data) }?,
        line: python_line(outbox)?,
        depth: outbox.open_calls.len() as u32,
    };
    outbox.bytes.clear();
    if plan.with_parameters {
        // SAFETY: the callback is still running.
        unsafe { function.capture_inputs(data.parameters, &mut outbox.bytes) };
    }
    outbox.writer.send(&entry, &outbox.bytes)
}

#[cold]
unsafe fn report_exit(outbox: &mut Outbox, plan: &CallPlan, data: &ApiData, result: Option<u32>) {
    let function = plan.function;
    let is_this_call = |open: &OpenCall| std::ptr::eq(open.function, function);
    // An exit with no entry is that of a call that was lost, or entered before the window opened.
    let Some(depth) = outbox.open_calls.iter().rposition(is_this_call) else {
        return;
    };
    outbox.open_calls.truncate(depth);

    outbox.bytes.clear();
    let succeeded = result.is_none_or(|result| result == CUDA_SUCCESS);
    if plan.with_parameters && succeeded {
        // SAFETY: the exit callback is still running, and the call succeeded.
        unsafe { function.capture_outputs(data.parameters, &mut outbox.bytes) };
    }
    let exit = ApiExit {
        depth: depth as u32,
        result: result.unwrap_or(ABSENT),
    };
    outbox.send_or_count(Lost::ApiExit, |outbox| {
        outbox.writer.send(&exit, &outbox.bytes)
    });
}
