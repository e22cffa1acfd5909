//! Follows graph nodes from their capture to the ids in activity records.
//!
//! The ranges that were open as a node was captured say what its kernel is for. But records name
//! the clone that instantiation made, so the host is told of each node and of what it was cloned
//! from.

use std::ffi::c_void;

use cuhost_cupti::api::Function;
use cuhost_cupti::callback::{ApiData, GraphData, resource};
use cuhost_wire::message::{GraphDestroyed, GraphNode, GraphNodeMoved, GraphUpdated, Subgraph};
use rustc_hash::FxHashMap;

use super::arguments::pointer_argument;
use crate::cuda::Tracer;
use crate::process::thread;

/// The resource callbacks that this needs.
pub const TRACKED: [u32; 6] = [
    resource::GRAPH_CREATED,
    resource::GRAPHNODE_CREATED,
    resource::GRAPHNODE_CLONED,
    resource::GRAPHNODE_DESTROY_STARTING,
    resource::GRAPH_DESTROY_STARTING,
    resource::GRAPHEXEC_DESTROY_STARTING,
];

/// A running call that instantiates or clones a graph, or adds a node that may have subgraphs.
#[derive(Default)]
pub struct GraphCall {
    /// The graphs that it has made, and that no node has claimed. The driver makes a node's
    /// subgraphs just before the node.
    new_graphs: Vec<u32>,
    /// The first ids of the live clones, by handle. Instantiation moves the nodes of subgraphs into
    /// their parent, which gives them new ids with no callback, so the ids are read again.
    clones: FxHashMap<*mut c_void, u64>,
}

pub fn begin_graph_call() {
    thread::with_outbox(|outbox| outbox.graph_call = Some(GraphCall::default()));
}

/// Calls `change` if this thread is inside a [`GraphCall`].
fn change_graph_call<T>(change: impl FnOnce(&mut GraphCall) -> T) -> Option<T> {
    thread::with_outbox(|outbox| outbox.graph_call.as_mut().map(change))?
}

fn send_subgraphs(node: u64) {
    let parent = (node >> 32) as u32;
    let subgraphs = change_graph_call(|call| {
        let older = call.new_graphs.partition_point(|&graph| graph <= parent);
        call.new_graphs.split_off(older)
    });
    for graph_id in subgraphs.unwrap_or_default() {
        thread::send(&Subgraph {
            node,
            graph_id,
            padding: 0,
        });
    }
}

impl Tracer {
    pub(super) fn end_graph_call(&self, succeeded: bool) {
        let taken = thread::with_outbox(|outbox| outbox.graph_call.take());
        let Some(call) = taken.flatten().filter(|_| succeeded) else {
            return;
        };
        let mut clones = Vec::from_iter(call.clones);
        // The host keeps a graph's nodes sorted, which is fastest if they come in about that order.
        clones.sort_unstable_by_key(|&(_, former)| former);
        for (handle, former) in clones {
            // SAFETY: the node was not destroyed, and the app has yet to see it.
            unsafe { self.send_if_moved(handle, former) };
        }
    }

    /// # Safety
    /// `handle` is null or alive.
    unsafe fn send_if_moved(&self, handle: *mut c_void, former: u64) {
        // SAFETY: the caller's promise is the same.
        if let Some(node) = unsafe { self.node_id(handle) }
            && node != former
        {
            thread::send(&GraphNodeMoved { node, former });
        }
    }

    /// # Safety
    /// `data` is that of the running exit callback of `function`, which has updated a graph.
    pub(super) unsafe fn send_update(&self, function: &Function, data: &ApiData) -> Option<()> {
        // SAFETY: these parameters are handles, and the call that took them has succeeded.
        unsafe {
            let handle = |name| Some(pointer_argument(function, data, name)? as *mut c_void);
            let source = handle("hGraph").or_else(|| handle("childGraph"))?;
            let child_node = match handle("hNode") {
                Some(node) => self.node_id(node)?,
                None => 0,
            };
            thread::send(&GraphUpdated {
                child_node,
                executable_id: self.cupti.graph_exec_id(handle("hGraphExec")?).ok()?,
                source_id: self.cupti.graph_id(source).ok()?,
            });
        }
        Some(())
    }

    /// # Safety
    /// `graph` is the data of a running callback with this id.
    pub(super) unsafe fn track_graph(&self, id: u32, graph: &GraphData) -> Option<()> {
        match id {
            resource::GRAPH_CREATED => {
                // SAFETY: the caller's promise is the same.
                let graph_id = unsafe { self.graph_id(id, graph) }?;
                change_graph_call(|call| call.new_graphs.push(graph_id));
            }
            resource::GRAPHNODE_CREATED => {
                // SAFETY: a callback's handles are null or alive.
                let node = unsafe { self.node_id(graph.node) }?;
                send_subgraphs(node);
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
                change_graph_call(|call| call.clones.insert(graph.node, clone.node));
                thread::send(&clone);
            }
            resource::GRAPHNODE_DESTROY_STARTING => {
                // A body's copies and memsets are replaced by kernels, whose records keep these ids.
                let former = change_graph_call(|call| call.clones.remove(&graph.node))??;
                // SAFETY: a callback's handles are null or alive.
                unsafe { self.send_if_moved(graph.node, former) };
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
