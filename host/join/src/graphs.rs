//! The scope in which each graph node of a process was captured.
//!
//! One launch replays a whole graph, so the launch's ranges say nothing of the single kernels. The ranges that were
//! open as each node was captured do.

use std::collections::{BTreeMap, VecDeque};

use crate::scopes::LinkKey;

/// How many nodes are remembered. Past it, the oldest graph is forgotten.
const MAX_NODES: usize = 1 << 20;

/// How many destroyed graphs are remembered, since the records of their last replays come later.
const MAX_DESTROYED: usize = 1024;

#[derive(Debug)]
struct Node {
    number: u32,
    scope: Option<LinkKey>,
}

#[derive(Debug, Default)]
pub(crate) struct Graphs {
    /// By graph id, the nodes that were captured inside a range, sorted by number. No list is empty.
    nodes: BTreeMap<u32, Vec<Node>>,
    node_count: usize,
    /// Newest first.
    destroyed: VecDeque<u32>,
    /// How many nodes were forgotten while their graph lived.
    pub evicted: u64,
}

/// Splits a node's id into its graph's id and its number within that graph.
fn split(node: u64) -> (u32, u32) {
    ((node >> 32) as u32, node as u32)
}

impl Graphs {
    /// A node that instantiation clones is first announced as new, so a later scope replaces an earlier one.
    pub fn set_scope(&mut self, node: u64, scope: Option<LinkKey>) {
        if scope.is_none() && self.scope_of(node).is_none() {
            return;
        }
        let (graph, number) = split(node);
        let nodes = self.nodes.entry(graph).or_default();
        match nodes.binary_search_by_key(&number, |node| node.number) {
            Ok(place) => nodes[place].scope = scope,
            Err(place) => {
                nodes.insert(place, Node { number, scope });
                self.node_count += 1;
            }
        }
        if self.node_count > MAX_NODES
            && let Some((&oldest, _)) = self.nodes.first_key_value()
        {
            self.evicted += self.forget(oldest) as u64;
        }
    }

    #[inline]
    pub fn scope_of(&self, node: u64) -> Option<LinkKey> {
        let (graph, number) = split(node);
        let nodes = self.nodes.get(&graph)?;

        // Numbers mostly have no gaps, and then the place follows from the first of them.
        let likely_place = number.wrapping_sub(nodes[0].number) as usize;
        if let Some(node) = nodes.get(likely_place)
            && node.number == number
        {
            return node.scope;
        }
        let place = nodes.binary_search_by_key(&number, |node| node.number);
        nodes[place.ok()?].scope
    }

    pub fn destroy(&mut self, graph: u32) {
        if !self.nodes.contains_key(&graph) {
            return;
        }
        self.destroyed.push_front(graph);
        if self.destroyed.len() > MAX_DESTROYED {
            let oldest = self.destroyed.pop_back().expect("the list is full");
            self.forget(oldest);
        }
    }

    pub fn scopes(&self) -> impl Iterator<Item = Option<LinkKey>> {
        self.nodes.values().flatten().map(|node| node.scope)
    }

    /// Returns how many nodes the graph had.
    fn forget(&mut self, graph: u32) -> usize {
        let count = self.nodes.remove(&graph).map_or(0, |nodes| nodes.len());
        self.node_count -= count;
        count
    }
}
