//! API calls, from their two callbacks, and the callbacks of the other domains.

use cuhost_cupti::api;
use cuhost_cupti::callback::resource;
use cuhost_events::enums::api_domain;
use cuhost_events::id;
use cuhost_events::kinds::{
    api_call, api_parameter, code_module, resource_callback, state_callback, sync_callback,
};
use cuhost_wire::Origin;
use cuhost_wire::message::{self, ABSENT};
use rustc_hash::FxHashMap;

use crate::process::Run;
use crate::scopes::Scope;
use crate::text::{Text, Texts};
use crate::values::{Field, PARAMETERS};

/// Calls nest two or three deep. Past this, the innermost is taken to have lost its exit.
const MAX_NESTING: usize = 16;

enum Inputs {
    Captured(Vec<u8>),
    Nvtx(Vec<Field>),
}

struct OpenCall {
    enter: message::ApiEnter,
    at: Origin,
    scope: Scope,
    name: Option<Text>,
    symbol: Option<Text>,
    line: Option<Text>,
    inputs: Inputs,
}

struct Return<'a> {
    time: u64,
    result: Option<u32>,
    outputs: &'a [u8],
}

pub struct Calls {
    process: u64,
    /// The calls that each thread is inside, outermost first.
    open: FxHashMap<u32, Vec<OpenCall>>,
}

fn present(number: u32) -> Option<u32> {
    (number != ABSENT).then_some(number)
}

impl Calls {
    pub fn new(process: u64) -> Calls {
        Calls {
            process,
            open: FxHashMap::default(),
        }
    }

    fn id(&self, number: u32) -> Option<u64> {
        present(number).map(|number| id::within_process(self.process, number))
    }

    pub fn enter(
        &mut self,
        at: Origin,
        enter: &message::ApiEnter,
        tail: &[u8],
        scope: Scope,
        texts: &Texts,
        run: &mut Run,
    ) {
        let inputs = match enter.domain {
            api_domain::NVTX => Inputs::Nvtx(Field::all(
                bytemuck::try_cast_slice(tail).unwrap_or_default(),
                texts,
            )),
            _ => Inputs::Captured(tail.to_vec()),
        };
        let [name, symbol, line] =
            [enter.name, enter.symbol, enter.line].map(|id| texts.get(id).cloned());
        self.abandon(at.thread, enter.depth, run);
        let open = self.open.entry(at.thread).or_default();
        if open.len() < MAX_NESTING && run.keeps(api_call::KIND, at.time) {
            open.push(OpenCall {
                enter: *enter,
                at,
                scope,
                name,
                symbol,
                line,
                inputs,
            });
        }
    }

    pub fn exit(&mut self, at: Origin, exit: &message::ApiExit, outputs: &[u8], run: &mut Run) {
        self.abandon(at.thread, exit.depth.saturating_add(1), run);
        if let Some(call) = self.take(at.thread, exit.depth) {
            self.add(
                &call,
                Some(Return {
                    time: at.time,
                    result: present(exit.result),
                    outputs,
                }),
                run,
            );
        }
    }

    pub fn end_thread(&mut self, thread: u32, run: &mut Run) {
        self.abandon(thread, 0, run);
        self.open.remove(&thread);
    }

    /// Adds the calls that have not returned, as the process or a window ends.
    pub fn add_open(&mut self, run: &mut Run) {
        for call in std::mem::take(&mut self.open).values().flatten() {
            self.add(call, None, run);
            run.out.send_if_full();
        }
    }

    fn take(&mut self, thread: u32, least_depth: u32) -> Option<OpenCall> {
        self.open
            .get_mut(&thread)?
            .pop_if(|call| call.enter.depth >= least_depth)
    }

    fn abandon(&mut self, thread: u32, least_depth: u32, run: &mut Run) {
        while let Some(call) = self.take(thread, least_depth) {
            self.add(&call, None, run);
        }
    }

    fn add(&self, call: &OpenCall, returned: Option<Return>, run: &mut Run) {
        let (enter, out) = (&call.enter, &mut run.out);
        let symbol = call.symbol.as_ref().map(Text::demangled);
        let [name, symbol, line] =
            [call.name.as_ref(), symbol, call.line.as_ref()].map(|text| Some(text?.id(out)));
        let scope = call.scope.row(out);
        let mut row = out.row(api_call::KIND);
        row.set(api_call::PROCESS, self.process)
            .set(api_call::THREAD, call.at.thread)
            .set_some(api_call::SCOPE, scope);
        row.set(api_call::DOMAIN, enter.domain)
            .set(api_call::NAME, name.unwrap_or(0));
        row.set(api_call::CALLBACK_ID, enter.callback_id)
            .set(api_call::START, call.at.time);
        row.set_some(
            api_call::END,
            returned.as_ref().map(|returned| returned.time),
        );
        row.set_some(
            api_call::RESULT,
            returned.as_ref().and_then(|returned| returned.result),
        );
        row.set_some(api_call::SYMBOL, symbol)
            .set_some(api_call::CORRELATION_ID, present(enter.correlation_id));
        row.set_some(api_call::CONTEXT, self.id(enter.context_id))
            .set(api_call::NESTED, (enter.depth > 0).into());
        let parent = row.set_some(api_call::LINE, line).index();
        if !run.plan.delivers(api_parameter::KIND) {
            return;
        }

        match (
            &call.inputs,
            api::Domain::of(enter.domain)
                .and_then(|domain| api::function(domain, enter.callback_id)),
        ) {
            (Inputs::Nvtx(fields), _) => {
                for field in fields {
                    PARAMETERS
                        .add_field(parent, field, out)
                        .set(api_parameter::OUTPUT, 0);
                }
            }
            (Inputs::Captured(inputs), Some(function)) if !inputs.is_empty() => {
                let mut add = |name: &str, value: api::Value, output: bool| {
                    PARAMETERS
                        .add(parent, name, value, out)
                        .set(api_parameter::OUTPUT, output.into());
                };
                function.decode_inputs(inputs, |name, value| add(name, value, false));
                if let Some(returned) = returned.filter(|returned| !returned.outputs.is_empty()) {
                    function.decode_outputs(returned.outputs, |name, value| add(name, value, true));
                }
            }
            _ => {}
        }
    }

    pub fn resource(
        &self,
        at: Origin,
        resource: &message::Resource,
        scope: Scope,
        texts: &Texts,
        run: &mut Run,
    ) {
        use resource_callback::*;
        if run.keeps(KIND, at.time) {
            let name = texts
                .get(resource.name)
                .map_or(0, |name| name.id(&mut run.out));
            let scope = scope.row(&mut run.out);
            let mut row = run.out.row(KIND);
            row.set(PROCESS, self.process)
                .set(THREAD, at.thread)
                .set_some(SCOPE, scope)
                .set(TIME, at.time);
            row.set(NAME, name).set(CALLBACK_ID, resource.callback_id);
            row.set_some(CONTEXT, self.id(resource.context_id))
                .set_some(STREAM, self.id(resource.stream_id));
            row.set_some(MODULE_ID, present(resource.module_id))
                .set_some(GRAPH_ID, present(resource.graph_id));
            row.set_some(
                GRAPH_NODE_ID,
                Some(resource.graph_node_id).filter(|&node| node != 0),
            );
        }
    }

    /// Modules are listed outside windows too, since later work may come from them.
    pub fn module(&self, at: Origin, resource: &message::Resource, run: &mut Run) {
        use code_module::*;
        let loaded = resource.callback_id == resource::MODULE_LOADED;
        if run.plan.delivers(KIND)
            && (loaded || resource.callback_id == resource::MODULE_UNLOAD_STARTING)
        {
            let mut row = run.out.row(KIND);
            row.set(PROCESS, self.process)
                .set(TIME, at.time)
                .set_some(CONTEXT, self.id(resource.context_id));
            row.set(MODULE_ID, resource.module_id)
                .set(CUBIN_BYTES, resource.cubin_bytes)
                .set(LOADED, loaded.into());
        }
    }

    pub fn synchronized(
        &self,
        at: Origin,
        synchronized: &message::Synchronized,
        scope: Scope,
        run: &mut Run,
    ) {
        use sync_callback::*;
        if run.keeps(KIND, at.time) {
            let scope = scope.row(&mut run.out);
            let mut row = run.out.row(KIND);
            row.set(PROCESS, self.process)
                .set(THREAD, at.thread)
                .set_some(SCOPE, scope)
                .set(TIME, at.time);
            row.set_some(CONTEXT, self.id(synchronized.context_id))
                .set_some(STREAM, self.id(synchronized.stream_id));
        }
    }

    pub fn state(&self, at: Origin, state: &message::StateCallback, texts: &Texts, run: &mut Run) {
        use state_callback::*;
        if run.plan.delivers(KIND) {
            let message = texts
                .get(state.message)
                .map(|message| message.id(&mut run.out));
            let mut row = run.out.row(KIND);
            row.set(PROCESS, self.process)
                .set(TIME, at.time)
                .set(SEVERITY, state.severity);
            row.set(RESULT, state.result).set_some(MESSAGE, message);
        }
    }
}
