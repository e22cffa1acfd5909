//! Resource, synchronize and state callbacks.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_cupti::ActivityKind;
use cuhost_cupti::callback::{
    self, GraphData, ModuleData, ResourceData, StateData, SyncData, resource,
};
use cuhost_wire::Lost;
use cuhost_wire::message::{ABSENT, Message, Resource, StateCallback, Synchronized};

use super::{Tracer, graphs};
use crate::{c_bytes, thread, window};

const MODULE_IDS: [u32; 2] = [resource::MODULE_LOADED, resource::MODULE_UNLOAD_STARTING];
const FATAL: u32 = 1;

pub(super) fn send<M: Message>(message: &M) -> Option<()> {
    thread::with_link(|link| link.send_or_count(Lost::Other, |link| link.writer.send(message, &[])))
        .map(drop)
}

impl Tracer {
    /// Whether a resource callback is needed outside windows too.
    fn lasts(&self, id: u32) -> bool {
        (self.session.config.graph_nodes && graphs::TRACKED.contains(&id))
            || (id == resource::CU_INIT_FINISHED && self.waits_for_driver())
    }

    fn is_reported(&self, id: u32) -> bool {
        let config = &self.session.config;
        config.resource_callbacks
            || (MODULE_IDS.contains(&id) && config.activities.contains(&ActivityKind::MODULE.0))
    }

    /// Older versions of CUPTI refuse the ids and domains that they lack, which then never occur.
    fn enable_resources(&self, chosen: impl Fn(u32) -> bool, on: bool) {
        for id in (1..)
            .take_while(|&id| callback::resource_name(id).is_some())
            .filter(|&id| chosen(id))
        {
            let _ = self
                .cupti
                .enable_callback(self.subscriber, callback::RESOURCE, id, on);
        }
    }

    pub(super) fn enable_lasting_resources(&self, on: bool) {
        self.enable_resources(|id| self.lasts(id), on);
        if on {
            let _ = self
                .cupti
                .enable_domain(self.subscriber, callback::STATE, true);
        }
    }

    pub(super) fn enable_window_resources(&self, on: bool) {
        self.enable_resources(|id| self.is_reported(id) && !self.lasts(id), on);
        if self.session.config.sync_callbacks {
            // Id by id, since before 12.6.68 disabling a domain could disable others.
            for id in [
                callback::STREAM_SYNCHRONIZED,
                callback::CONTEXT_SYNCHRONIZED,
            ] {
                let _ = self
                    .cupti
                    .enable_callback(self.subscriber, callback::SYNCHRONIZE, id, on);
            }
        }
    }
}

/// # Safety
/// For each of these, `data` is that of a running callback with this id, so the handles in it are null or alive.
impl Tracer {
    pub(super) unsafe fn on_resource(&self, id: u32, data: &ResourceData) -> Option<()> {
        if id == resource::CU_INIT_FINISHED && self.waits_for_driver() {
            let window = window::lock(self.session)?;
            self.prepare_kinds_after_init(window.open);
        }
        // SAFETY: as above, and the id gives the descriptor's type.
        unsafe {
            let graph = data
                .descriptor
                .cast::<GraphData>()
                .as_ref()
                .filter(|_| resource::is_graph(id));
            if let Some(graph) = graph.filter(|_| self.session.config.graph_nodes) {
                self.track_graph(id, graph);
            }
            if self.is_reported(id) && self.collecting.load(Relaxed) {
                self.report_resource(id, data, graph);
            }
        }
        Some(())
    }

    pub(super) unsafe fn node_id(&self, node: *mut c_void) -> Option<u64> {
        // SAFETY: as above.
        (!node.is_null()).then(|| unsafe { self.cupti.graph_node_id(node) }.ok())?
    }

    pub(super) unsafe fn graph_id(&self, id: u32, graph: &GraphData) -> Option<u32> {
        // SAFETY: as above. Only these ids have an executable graph that is whole.
        unsafe {
            match id {
                resource::GRAPHEXEC_CREATED | resource::GRAPHEXEC_DESTROY_STARTING => {
                    (!graph.graph_exec.is_null())
                        .then(|| self.cupti.graph_exec_id(graph.graph_exec).ok())?
                }
                _ => (!graph.graph.is_null()).then(|| self.cupti.graph_id(graph.graph).ok())?,
            }
        }
    }

    unsafe fn context_id(&self, context: *mut c_void) -> u32 {
        // SAFETY: as above.
        if context.is_null() {
            ABSENT
        } else {
            unsafe { self.cupti.context_id(context) }.unwrap_or(ABSENT)
        }
    }

    unsafe fn report_resource(&self, id: u32, data: &ResourceData, graph: Option<&GraphData>) {
        use resource::*;
        let has_stream = matches!(id, STREAM_CREATED | STREAM_DESTROY_STARTING);
        let has_node = matches!(
            id,
            GRAPHNODE_CREATED..=GRAPHNODE_DEPENDENCY_DESTROY_STARTING | GRAPHNODE_CLONED
        );
        // SAFETY: as above, and each member is read only for the ids that set it.
        let event = unsafe {
            let module = data
                .descriptor
                .cast::<ModuleData>()
                .as_ref()
                .filter(|_| is_module(id));
            Resource {
                graph_node_id: graph
                    .filter(|_| has_node)
                    .and_then(|graph| self.node_id(graph.node))
                    .unwrap_or(0),
                cubin_bytes: module.map_or(0, |module| module.cubin_size as u64),
                callback_id: id,
                context_id: if id == CU_INIT_FINISHED {
                    ABSENT
                } else {
                    self.context_id(data.context)
                },
                stream_id: if has_stream {
                    self.stream_id(data.context, data.stream)
                } else {
                    ABSENT
                },
                module_id: module.map_or(ABSENT, |module| module.module_id),
                graph_id: graph
                    .and_then(|graph| self.graph_id(id, graph))
                    .unwrap_or(ABSENT),
                ..Default::default()
            }
        };
        thread::with_link(|link| {
            link.send_or_count(Lost::Other, |link| {
                let name = link
                    .writer
                    .optional_text(callback::resource_name(id).map(str::as_bytes))?;
                link.writer.send(&Resource { name, ..event }, &[])
            })
        });
    }

    pub(super) unsafe fn on_synchronized(&self, id: u32, data: &SyncData) -> Option<()> {
        let has_stream = id == callback::STREAM_SYNCHRONIZED;
        // SAFETY: as above.
        let (context_id, stream_id) = unsafe {
            (
                self.context_id(data.context),
                if has_stream {
                    self.stream_id(data.context, data.stream)
                } else {
                    ABSENT
                },
            )
        };
        send(&Synchronized {
            context_id,
            stream_id,
        })
    }

    pub(super) unsafe fn on_state(&self, severity: u32, data: &StateData) -> Option<()> {
        // SAFETY: the message is null or a C string.
        let message = unsafe { c_bytes(data.message) };
        self.session.report(|writer| {
            Some(StateCallback {
                severity,
                result: data.result,
                message: writer.optional_text(message)?,
            })
        });
        if severity == FATAL {
            self.failed.store(true, Relaxed);
            let message = String::from_utf8_lossy(message.unwrap_or(b"no message"));
            self.session.not_collected(&format!(
                "CUPTI stopped with error {}: {message}",
                data.result
            ));
        }
        Some(())
    }
}
