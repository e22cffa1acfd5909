//! Follows graph nodes from their capture to the ids in activity records.
//!
//! The ranges that were open as a node was captured say what its kernel is for. But records name
//! the clone that instantiation made, so the host is told of each node and of what it was cloned
//! from.

use std::ffi::c_void;

use cuhost_cupti::callback::{GraphData, resource};
use cuhost_wire::message::{GraphDestroyed, GraphNode};
use rustc_hash::FxHashMap;

use crate::cuda::Tracer;
use crate::process::thread;

/// The resource callbacks that this needs.
pub const TRACKED: [u32; 5] = [
    resource::GRAPHNODE_CREATED,
    resource::GRAPHNODE_CLONED,
    resource::GRAPHNODE_DESTROY_STARTING,
    resource::GRAPH_DESTROY_STARTING,
    resource::GRAPHEXEC_DESTROY_STARTING,
];

/// A running `cuGraphInstantiate`.
///
/// The driver moves the nodes of child graphs into their parent, which gives them new ids with no
/// callback. So the ids of all clones are read again as the call returns.
#[derive(Default)]
pub struct Instantiation {
    /// The live clones, by handle.
    clones: FxHashMap<*mut c_void, GraphNode>,
}

pub fn begin_instantiation() {
    thread::with_outbox(|outbox| outbox.instantiation = Some(Instantiation::default()));
}

/// Calls `change` if this thread is instantiating a graph.
fn change_instantiation<T>(change: impl FnOnce(&mut Instantiation) -> T) {
    thread::with_outbox(|outbox| outbox.instantiation.as_mut().map(change));
}

impl Tracer {
    pub(super) fn end_instantiation(&self, succeeded: bool) {
        let taken = thread::with_outbox(|outbox| outbox.instantiation.take());
        let Some(instantiation) = taken.flatten() else {
            return;
        };
        if !succeeded {
            return;
        }
        for (handle, clone) in instantiation.clones {
            // SAFETY: the node was not destroyed, and its graph is one that the app has yet to see.
            let current_id = unsafe { self.node_id(handle) };
            if let Some(node) = current_id
                && node != clone.node
            {
                thread::send(&GraphNode { node, ..clone });
            }
        }
    }

    /// # Safety
    /// `graph` is the data of a running callback with this id.
    pub(super) unsafe fn track_graph(&self, id: u32, graph: &GraphData) -> Option<()> {
        match id {
            resource::GRAPHNODE_CREATED => {
                // SAFETY: a callback's handles are null or alive.
                let node = unsafe { self.node_id(graph.node) }?;
                thread::send(&GraphNode { node, original: 0 });
            }
            resource::GRAPHNODE_CLONED => {
                // SAFETY: a callback's handles are null or alive.
                let clone = unsafe {
                    GraphNode {
                        node: self.node_id(graph.node)?,
                        original: self.node_id(graph.original_node)?,
                    }
                };
                change_instantiation(|running| running.clones.insert(graph.node, clone));
                thread::send(&clone);
            }
            resource::GRAPHNODE_DESTROY_STARTING => {
                change_instantiation(|running| running.clones.remove(&graph.node));
            }
            resource::GRAPH_DESTROY_STARTING | resource::GRAPHEXEC_DESTROY_STARTING => {
                // SAFETY: the caller's promise is the same.
                let graph_id = unsafe { self.graph_id(id, graph) }?;
                thread::send(&GraphDestroyed { graph_id });
            }
            _ => {}
        }
        Some(())
    }

    /// # Safety
    /// `node` is null or alive.
    pub(super) unsafe fn node_id(&self, node: *mut c_void) -> Option<u64> {
        if node.is_null() {
            return None;
        }
        // SAFETY: the node is alive.
        unsafe { self.cupti.graph_node_id(node) }.ok()
    }

    /// Returns the id of the graph or executable graph that a callback is about.
    ///
    /// # Safety
    /// `graph` is the data of a running callback with this id.
    pub(super) unsafe fn graph_id(&self, id: u32, graph: &GraphData) -> Option<u32> {
        // Only in these callbacks is the executable graph whole.
        let is_executable = matches!(
            id,
            resource::GRAPHEXEC_CREATED | resource::GRAPHEXEC_DESTROY_STARTING
        );
        if is_executable && !graph.graph_exec.is_null() {
            // SAFETY: a callback's handles are null or alive.
            unsafe { self.cupti.graph_exec_id(graph.graph_exec) }.ok()
        } else if !is_executable && !graph.graph.is_null() {
            // SAFETY: a callback's handles are null or alive.
            unsafe { self.cupti.graph_id(graph.graph) }.ok()
        } else {
            None
        }
    }
}
