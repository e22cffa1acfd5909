//! Follows graph nodes from their capture to the ids in activity records, so that the host can give them a scope.

use std::ffi::c_void;

use cuhost_cupti::callback::{GraphData, resource};
use cuhost_wire::message::{GraphDestroyed, GraphNode};
use rustc_hash::FxHashMap;

use super::Tracer;
use super::resources::send;
use crate::thread;

/// The resource callbacks that this needs.
pub const TRACKED: [u32; 5] = [
    resource::GRAPHNODE_CREATED,
    resource::GRAPHNODE_CLONED,
    resource::GRAPHNODE_DESTROY_STARTING,
    resource::GRAPH_DESTROY_STARTING,
    resource::GRAPHEXEC_DESTROY_STARTING,
];

/// The live nodes that a running `cuGraphInstantiate` has cloned, by handle. The driver moves the nodes of child graphs
/// into their parent, which gives them new ids with no callback.
#[derive(Default)]
pub struct Instantiation(FxHashMap<*mut c_void, GraphNode>);

pub fn begin_instantiation() {
    thread::with_link(|link| link.instantiation = Some(Instantiation::default()));
}

fn with_clones(change: impl FnOnce(&mut FxHashMap<*mut c_void, GraphNode>) -> Option<GraphNode>) {
    thread::with_link(|link| change(&mut link.instantiation.as_mut()?.0));
}

impl Tracer {
    pub(super) fn end_instantiation(&self, succeeded: bool) {
        let finished = thread::with_link(|link| link.instantiation.take())
            .flatten()
            .filter(|_| succeeded);
        for (handle, clone) in finished.unwrap_or_default().0 {
            // SAFETY: the node was not destroyed, and belongs to a graph that the app has yet to see.
            if let Some(node) = unsafe { self.node_id(handle) }.filter(|&node| node != clone.node) {
                send(&GraphNode { node, ..clone });
            }
        }
    }

    /// # Safety
    /// `graph` is that of a running callback with this id.
    pub(super) unsafe fn track_graph(&self, id: u32, graph: &GraphData) -> Option<()> {
        // SAFETY: as above, so its handles are null or alive.
        unsafe {
            match id {
                resource::GRAPHNODE_CREATED => send(&GraphNode {
                    node: self.node_id(graph.node)?,
                    original: 0,
                }),
                resource::GRAPHNODE_CLONED => {
                    let clone = GraphNode {
                        node: self.node_id(graph.node)?,
                        original: self.node_id(graph.original_node)?,
                    };
                    with_clones(|clones| clones.insert(graph.node, clone));
                    send(&clone)
                }
                resource::GRAPHNODE_DESTROY_STARTING => {
                    with_clones(|clones| clones.remove(&graph.node));
                    None
                }
                resource::GRAPH_DESTROY_STARTING | resource::GRAPHEXEC_DESTROY_STARTING => {
                    send(&GraphDestroyed {
                        graph_id: self.graph_id(id, graph)?,
                    })
                }
                _ => None,
            }
        }
    }
}
