//! The scope in which each graph node of a process was captured.

use std::collections::{BTreeMap, VecDeque};

use crate::scopes::Scope;

/// How many nodes are remembered. Past it the oldest graph is forgotten.
const MAX_NODES: usize = 1 << 20;

/// How many destroyed graphs are remembered, since the records of their last runs come later.
const MAX_DESTROYED: usize = 1024;

/// A node's id holds its graph's id in the upper half, and its number within the graph in the lower.
#[derive(Debug, Default)]
pub struct Captures {
    /// For each graph, the nodes that have a scope, sorted by number.
    graphs: BTreeMap<u32, Vec<(u32, Scope)>>,
    destroyed: VecDeque<u32>,
    nodes: usize,
    /// Nodes that were forgotten while their graph lived. The caller takes the count.
    pub evicted: u64,
}

fn halves(node: u64) -> (u32, u32) {
    ((node >> 32) as u32, node as u32)
}

impl Captures {
    /// A node that instantiation clones is first announced as new, so a later scope replaces an earlier one.
    pub fn insert(&mut self, node: u64, scope: Scope) {
        if scope.is_empty() && self.scope_of(node).is_none() {
            return;
        }
        let (graph, number) = halves(node);
        let nodes = self.graphs.entry(graph).or_default();
        match nodes.binary_search_by_key(&number, |entry| entry.0) {
            Ok(place) => nodes[place].1 = scope,
            Err(place) => {
                nodes.insert(place, (number, scope));
                self.nodes += 1;
            }
        }
        if self.nodes > MAX_NODES
            && let Some((&oldest, _)) = self.graphs.first_key_value()
        {
            self.evicted += self.forget(oldest) as u64;
        }
    }

    #[inline]
    pub fn scope_of(&self, node: u64) -> Option<&Scope> {
        let (graph, number) = halves(node);
        let nodes = self.graphs.get(&graph)?;
        let unless_gaps = nodes
            .get(number.wrapping_sub(nodes[0].0) as usize)
            .filter(|entry| entry.0 == number);
        let entry = unless_gaps
            .or_else(|| Some(&nodes[nodes.binary_search_by_key(&number, |entry| entry.0).ok()?]));
        entry.map(|entry| &entry.1)
    }

    pub fn destroy(&mut self, graph: u32) {
        if self.graphs.contains_key(&graph) {
            self.destroyed.push_front(graph);
            if let Some(oldest) = self.destroyed.remove(MAX_DESTROYED) {
                self.forget(oldest);
            }
        }
    }

    fn forget(&mut self, graph: u32) -> usize {
        let count = self.graphs.remove(&graph).map_or(0, |nodes| nodes.len());
        self.nodes -= count;
        count
    }
}
