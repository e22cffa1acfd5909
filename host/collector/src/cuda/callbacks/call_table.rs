//! Which driver and runtime functions get a callback, and what for.
//!
//! PyTorch makes about 24 API calls for each kernel, so a callback on all of them would be most of
//! the cost of tracing. Only the functions in this table have one.
//!
//! A callback that is on stays on, and is ignored while it is not needed. If CUPTI turns one off while a thread is inside
//! that call, the thread may get no callbacks and no records from then on, and CUPTI does not say so.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_cupti::ActivityKind as Kind;
use cuhost_cupti::api::{self, Domain, Function};
use cuhost_wire::message::work;
use cuhost_wire::{Config, PcSampling, Trigger};

use super::signature::LaunchShape;
use super::waits;
use crate::cuda::Tracer;
use crate::globs::Globs;

/// Driver functions that give the GPU no work, but whose records are joined to their calls as work
/// is to its launch.
struct JoinedCalls {
    kinds: &'static [Kind],
    functions: &'static [&'static str],
}

const JOINED_CALLS: [JoinedCalls; 3] = [
    JoinedCalls {
        kinds: &[Kind::MEMORY2, Kind::MEMORY_POOL],
        functions: &[
            "cuMemAlloc*",
            "cuMemFree*",
            "cuMemHostAlloc",
            "cuMemHost*egister",
            "cuMemCreate",
            "cuMemRelease",
            // CUPTI records virtual memory when it is made accessible, and when it is unmapped.
            "cuMemMap*",
            "cuMemSetAccess",
            "cuMemUnmap",
            "cuIpc*MemHandle",
            // These get and release the memory of graphs.
            "cuGraphUpload",
            "cuDeviceGraphMemTrim",
            "cuMemPoolCreate",
            "cuMemPoolDestroy",
            "cuMemPoolTrimTo",
            "cuMemPoolImportPointer",
            "cu*Array*Create",
            "cu*ArrayDestroy",
        ],
    },
    JoinedCalls {
        kinds: &[Kind::SYNCHRONIZATION],
        functions: &[
            "cu*Synchronize",
            "cu*WaitEvent",
            "cuEventQuery",
            "cuStreamQuery",
        ],
    },
    JoinedCalls {
        kinds: &[Kind::CUDA_EVENT],
        functions: &["cuEventRecord*", "cu*CtxRecordEvent"],
    },
];

/// What the collector itself has to do about a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Reaction {
    OpenWindow,
    CloseWindow,
    BeginCapture,
    EndCapture,
    /// The call may make subgraphs, or move nodes.
    FollowGraphCall,
    UpdateGraph,
    NoteConditionalNodes,
    /// The records of a context lose their times unless they are flushed while it still exists.
    FlushContext,
    /// The call may be among the first in its context, or begins a graph.
    PrepareSampling,
}

/// What is done when one function is called.
pub struct CallPlan {
    pub function: &'static Function,
    /// One of [`work`], for a call that is sent as a launch.
    pub launch: Option<u32>,
    /// For a kernel, a copy or a memset.
    pub shape: Option<LaunchShape>,
    /// For a wait that is reported from its callbacks, as [`waits::type_of`] gives it.
    pub wait: Option<u32>,
    /// Whether it waits for the GPU, however that is reported.
    pub is_wait: bool,
    /// Whether its entry and exit are sent.
    pub is_reported: bool,
    /// Whether they are sent while the probe of calls is on.
    pub is_probed: bool,
    pub with_parameters: bool,
    pub reaction: Option<Reaction>,
    is_enabled: AtomicBool,
}

impl CallPlan {
    /// Whether it needs a callback for more than the probe.
    fn is_followed(&self) -> bool {
        self.launch.is_some() || self.is_reported || self.reaction.is_some()
    }
}

impl CallPlan {
    /// Returns whether CUPTI instruments work during the call, so that no kind may be switched then.
    #[inline]
    pub fn passes_gate(&self) -> bool {
        self.launch.is_some_and(|work| work != work::NONE)
            || self.reaction == Some(Reaction::FollowGraphCall)
    }
}

/// The plans of each domain, indexed by callback id.
#[derive(Default)]
pub struct CallTable {
    /// The driver's come first, and then the runtime's.
    domains: [Vec<Option<CallPlan>>; 2],
}

impl CallTable {
    pub fn new(config: &Config) -> Self {
        let joined = joined_functions(config);
        let reported = Globs::new(&config.api_calls.functions);
        let with_parameters = Globs::new(&config.api_calls.parameters);
        let mut table = Self::default();
        for function in api::functions() {
            let with_parameters = with_parameters.matches(function.name);
            let plan = CallPlan {
                function,
                launch: launch_of(function, config, &joined),
                shape: LaunchShape::of(function),
                wait: wait_of(function, config),
                is_wait: waits::type_of(function.name).is_some(),
                is_reported: with_parameters || reported.matches(function.name),
                is_probed: config.call_probe,
                with_parameters,
                reaction: reaction_to(function.name, config),
                is_enabled: AtomicBool::new(false),
            };
            if plan.is_followed() || plan.is_probed {
                // Functions come in order of id, so this only ever lengthens the list.
                let plans = &mut table.domains[function.domain as usize - 1];
                plans.resize_with(function.id as usize, || None);
                plans.push(Some(plan));
            }
        }
        table
    }

    #[inline]
    pub fn get(&self, domain: u32, id: u32) -> Option<&CallPlan> {
        let plans = self.domains.get(domain as usize - 1)?;
        plans.get(id as usize)?.as_ref()
    }

    fn plans(&self) -> impl Iterator<Item = &CallPlan> {
        self.domains.iter().flatten().flatten()
    }
}

fn joined_functions(config: &Config) -> Globs {
    let is_collected = |kind: &Kind| config.activities.contains(&kind.0);
    let mut patterns = Vec::new();
    for calls in &JOINED_CALLS {
        if calls.kinds.iter().any(is_collected) {
            patterns.extend_from_slice(calls.functions);
        }
    }
    Globs::new(&patterns)
}

fn launch_of(function: &Function, config: &Config, joined: &Globs) -> Option<u32> {
    // A runtime call makes a driver call with the same correlation id, so the driver's is enough.
    if !config.launches || function.domain != Domain::Driver {
        return None;
    }
    match function.work {
        Some(work) => Some(work as u32),
        None if joined.matches(function.name) => Some(work::NONE),
        None => wait_of(function, config).map(|_| work::NONE),
    }
}

fn wait_of(function: &Function, config: &Config) -> Option<u32> {
    if !config.waits_by_calls || function.domain != Domain::Driver {
        return None;
    }
    waits::type_of(function.name)
}

fn reaction_to(name: &str, config: &Config) -> Option<Reaction> {
    let is_trigger = config.trigger == Some(Trigger::ProfilerApi);
    // The word is "Capture" or "Recapture".
    let begins_capture = name.starts_with("cuStreamBegin") && name.contains("apture");
    let reaction = match name {
        "cuProfilerStart" | "cudaProfilerStart" if is_trigger => Reaction::OpenWindow,
        "cuProfilerStop" | "cudaProfilerStop" if is_trigger => Reaction::CloseWindow,
        "cuCtxDestroy" | "cuDevicePrimaryCtxReset" | "cudaDeviceReset" => Reaction::FlushContext,
        "cuStreamEndCapture" => Reaction::EndCapture,
        _ if begins_capture => Reaction::BeginCapture,
        _ if prepares_sampling(name, &config.inspection.pc_sampling) => Reaction::PrepareSampling,
        _ if config.graph_nodes => return reaction_to_graph_call(name),
        _ => return None,
    };
    Some(reaction)
}

fn prepares_sampling(name: &str, sampling: &PcSampling) -> bool {
    const FIRST_USES: [&str; 4] = [
        "cuMemAlloc",
        "cuMemCreate",
        "cuModuleLoadData",
        "cuStreamCreate",
    ];
    match sampling {
        PcSampling::Off => false,
        PcSampling::WhereItHelps => name == "cuGraphCreate",
        PcSampling::Matching(_) => name == "cuGraphCreate" || FIRST_USES.contains(&name),
    }
}

fn reaction_to_graph_call(name: &str) -> Option<Reaction> {
    let reaction = match name {
        "cuGraphAddNode" | "cuGraphAddChildGraphNode" | "cuGraphClone" => Reaction::FollowGraphCall,
        "cuGraphExecUpdate" | "cuGraphExecChildGraphNodeSetParams" => Reaction::UpdateGraph,
        "cuGraphConditionalHandleCreate" => Reaction::NoteConditionalNodes,
        _ if name.starts_with("cuGraphInstantiate") => Reaction::FollowGraphCall,
        _ => return None,
    };
    Some(reaction)
}

impl Tracer {
    /// Whether a callback is needed now.
    #[inline]
    pub(super) fn heeds(&self, plan: &CallPlan) -> bool {
        if !plan.is_followed() {
            return self.probes_calls.load(Relaxed);
        }
        self.heeds_windowed_calls.load(Relaxed) || self.call_is_permanent(plan)
    }

    fn call_is_permanent(&self, plan: &CallPlan) -> bool {
        let work = plan.function.work;
        let is_always_traced = work.is_some_and(|work| self.kinds.always_traces(work));
        plan.reaction.is_some() || (plan.launch.is_some() && is_always_traced)
    }
}

/// These need the window's lock.
impl Tracer {
    pub(in crate::cuda) fn enable_permanent_calls(&self) {
        self.enable_calls(|plan| self.call_is_permanent(plan));
    }

    pub(in crate::cuda) fn switch_windowed_calls(&self, on: bool) {
        self.heeds_windowed_calls.store(on, Relaxed);
        if on {
            self.enable_calls(CallPlan::is_followed);
        }
    }

    pub(in crate::cuda) fn switch_call_probe(&self, on: bool) {
        let was_on = self.probes_calls.swap(on, Relaxed);
        if was_on == on {
            return;
        }
        if on {
            self.enable_calls(|plan| !plan.is_followed());
        } else {
            // As at the end of a window, the calls that are open now will never show their exits.
            self.windows_opened.fetch_add(1, Relaxed);
        }
    }

    fn enable_calls(&self, is_chosen: impl Fn(&CallPlan) -> bool) {
        for plan in self.calls.plans().filter(|plan| is_chosen(plan)) {
            // The flag spares CUPTI a second request while threads are inside the call.
            let was_enabled = plan.is_enabled.swap(true, Relaxed);
            if !was_enabled {
                let function = plan.function;
                self.switch_callback(function.domain as u32, function.id, true);
            }
        }
    }

    pub(super) fn switch_callback(&self, domain: u32, id: u32, on: bool) {
        let _ = self.cupti.enable_callback(self.subscriber, domain, id, on);
    }
}
