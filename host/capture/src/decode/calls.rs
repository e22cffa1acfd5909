//! API calls. Each comes as two events, its entry and its exit, and gets one row at the second.
//!
//! Either event may be lost. Both carry their depth, so a loss affects only its own call.

use cuhost_cupti::api;
use cuhost_events::enums::api_domain;
use cuhost_events::kinds::{api_call, api_parameter};
use cuhost_join::{Scope, Text};
use cuhost_wire::message;
use rustc_hash::FxHashMap;

use super::values::{PARAMETERS, PayloadField};
use super::{AppText, Envelope, ProcessJoin, present};
use crate::ingest::{Output, RunState};

/// Calls nest two or three deep. Deeper ones than this are left out, to bound memory.
const MAX_NESTING: usize = 16;

enum Inputs {
    /// The parameters of a driver or runtime call, as the collector copied them.
    Copied(Vec<u8>),
    Nvtx(Vec<PayloadField>),
}

struct OpenCall {
    enter: message::ApiEnter,
    thread: u32,
    start: u64,
    context: Option<u64>,
    scope: Scope,
    name: Option<Text>,
    symbol: Option<Text>,
    line: Option<Text>,
    inputs: Inputs,
}

#[derive(Clone, Copy)]
struct Return<'r> {
    time: u64,
    result: Option<u32>,
    outputs: &'r [u8],
}

pub struct CallDecoder {
    process: u64,
    /// The calls that each thread is inside, outermost first.
    open: FxHashMap<u32, Vec<OpenCall>>,
}

impl CallDecoder {
    pub fn new(process: u64) -> CallDecoder {
        CallDecoder {
            process,
            open: FxHashMap::default(),
        }
    }

    pub(super) fn enter(
        &mut self,
        at: Envelope,
        enter: &message::ApiEnter,
        tail: &[u8],
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        self.abandon_from(enter.depth, at.thread, join, run);
        let open = self.open.entry(at.thread).or_default();
        if open.len() >= MAX_NESTING || !run.keeps(api_call::KIND, at.time) {
            return;
        }
        let inputs = if enter.domain == api_domain::NVTX {
            let fields = bytemuck::try_cast_slice(tail).unwrap_or_default();
            Inputs::Nvtx(PayloadField::keep_all(fields, at.texts))
        } else {
            Inputs::Copied(tail.to_vec())
        };
        open.push(OpenCall {
            enter: *enter,
            thread: at.thread,
            start: at.time,
            context: at.id_of(enter.context_id),
            scope: join.hold_scope(at.thread),
            name: at.text(enter.name).cloned(),
            symbol: at.texts.get(enter.symbol).map(AppText::demangled).cloned(),
            line: at.text(enter.line).cloned(),
            inputs,
        });
    }

    pub(super) fn exit(
        &mut self,
        at: Envelope,
        exit: &message::ApiExit,
        outputs: &[u8],
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        self.abandon_from(exit.depth.saturating_add(1), at.thread, join, run);
        if let Some(call) = self.take_innermost(at.thread, exit.depth) {
            let returned = Return {
                time: at.time,
                result: present(exit.result),
                outputs,
            };
            self.add_row(call, Some(returned), join, run);
        }
    }

    pub(super) fn end_thread(&mut self, thread: u32, join: &mut ProcessJoin, run: &mut RunState) {
        self.abandon_from(0, thread, join, run);
        self.open.remove(&thread);
    }

    /// Adds the calls that have not returned, as the process or a window ends.
    pub(super) fn add_open(&mut self, join: &mut ProcessJoin, run: &mut RunState) {
        let open = std::mem::take(&mut self.open);
        for call in open.into_values().flatten() {
            self.add_row(call, None, join, run);
            run.out.send_if_full();
        }
    }

    fn take_innermost(&mut self, thread: u32, least_depth: u32) -> Option<OpenCall> {
        let open = self.open.get_mut(&thread)?;
        open.pop_if(|call| call.enter.depth >= least_depth)
    }

    /// Adds the calls at `depth` or deeper, whose exits were lost.
    fn abandon_from(
        &mut self,
        depth: u32,
        thread: u32,
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        while let Some(call) = self.take_innermost(thread, depth) {
            self.add_row(call, None, join, run);
        }
    }

    fn add_row(
        &self,
        call: OpenCall,
        returned: Option<Return>,
        join: &mut ProcessJoin,
        run: &mut RunState,
    ) {
        let enter = &call.enter;
        let out = &mut run.out;
        let name = call.name.map_or(0, |name| name.id(out));
        let symbol = call.symbol.map(|symbol| symbol.id(out));
        let line = call.line.map(|line| line.id(out));
        let scope = join.held_scope_row(&call.scope, out);
        join.release_scope(call.scope);

        let row = out
            .row(api_call::KIND)
            .set(api_call::PROCESS, self.process)
            .set(api_call::THREAD, call.thread)
            .set_some(api_call::SCOPE, scope)
            .set(api_call::DOMAIN, enter.domain)
            .set(api_call::NAME, name)
            .set(api_call::CALLBACK_ID, enter.callback_id)
            .set(api_call::START, call.start)
            .set_some(api_call::END, returned.map(|returned| returned.time))
            .set_some(
                api_call::RESULT,
                returned.and_then(|returned| returned.result),
            )
            .set_some(api_call::SYMBOL, symbol)
            .set_some(api_call::CORRELATION_ID, present(enter.correlation_id))
            .set_some(api_call::CONTEXT, call.context)
            .set(api_call::NESTED, (enter.depth > 0).into())
            .set_some(api_call::LINE, line)
            .index();
        if !run.plan.delivers(api_parameter::KIND) {
            return;
        }
        match &call.inputs {
            Inputs::Nvtx(fields) => {
                for field in fields {
                    PARAMETERS
                        .add_field(row, field, out)
                        .set(api_parameter::OUTPUT, 0);
                }
            }
            Inputs::Copied(inputs) => {
                let outputs = returned.map_or(&[][..], |returned| returned.outputs);
                add_parameters(row, enter, inputs, outputs, out);
            }
        }
    }
}

fn add_parameters(
    call_row: u32,
    enter: &message::ApiEnter,
    inputs: &[u8],
    outputs: &[u8],
    out: &mut Output,
) {
    let domain = api::Domain::of(enter.domain);
    let Some(function) = domain.and_then(|domain| api::function(domain, enter.callback_id)) else {
        return;
    };
    // The collector copies nothing for a function whose parameters nobody asked for.
    if inputs.is_empty() {
        return;
    }
    let mut add = |name: &str, value: api::Value, is_output: bool| {
        let mut row = PARAMETERS.add_value(call_row, name, value, out);
        row.set(api_parameter::OUTPUT, is_output.into());
    };
    function.decode_inputs(inputs, |name, value| add(name, value, false));
    if !outputs.is_empty() {
        function.decode_outputs(outputs, |name, value| add(name, value, true));
    }
}
