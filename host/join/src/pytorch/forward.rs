//! Which calls of modules made which autograd nodes, on one thread.
//!
//! PyTorch numbers the nodes of each thread as it makes them. A call therefore owns one run of numbers, which lies
//! within that of the call around it.

use std::collections::VecDeque;

use crate::scopes::RangeKey;

/// How many calls are remembered. Only those that made nodes count.
const MAX_CALLS: usize = 1 << 16;

#[derive(Debug)]
struct Call {
    range: RangeKey,
    first_node: u64,
    /// `None` while the call runs.
    end_node: Option<u64>,
    /// The serial of the call around it.
    parent: Option<u64>,
}

/// A call that has not returned.
#[derive(Clone, Copy, Debug)]
pub(super) struct OpenCall {
    pub range: RangeKey,
    serial: u64,
}

#[derive(Debug, Default)]
pub(super) struct ForwardCalls {
    /// In the order in which they began, which is that of their first nodes.
    calls: VecDeque<Call>,
    /// The serial of the first of `calls`.
    first_serial: u64,
    /// Nodes below this number may be those of calls that were forgotten.
    forgotten_below: u64,
    /// Outermost first.
    pub open: Vec<OpenCall>,
}

impl ForwardCalls {
    pub fn begin(&mut self, range: RangeKey, first_node: u64) {
        // Numbers fall only where a new thread has taken the id of one that ended.
        let last = self.calls.back();
        if last.is_some_and(|last| last.first_node > first_node) {
            self.clear();
        }
        if self.calls.len() == MAX_CALLS {
            self.calls.pop_front();
            self.first_serial += 1;
            self.forgotten_below = self.calls[0].first_node;
        }
        let serial = self.next_serial();
        self.calls.push_back(Call {
            range,
            first_node,
            end_node: None,
            parent: self.open.last().map(|open| open.serial),
        });
        self.open.push(OpenCall { range, serial });
    }

    /// Ends the innermost open call, and returns whether it made nodes.
    pub fn end(&mut self, end_node: u64) -> bool {
        let open = self.open.pop();
        let Some(place) = open.and_then(|open| self.place_of(open.serial)) else {
            return false;
        };
        let call = &mut self.calls[place];
        call.end_node = Some(end_node);
        let has_nodes = end_node > call.first_node;
        if !has_nodes {
            self.calls.truncate(place);
        }
        has_nodes
    }

    pub fn clear(&mut self) {
        self.first_serial = self.next_serial();
        self.forgotten_below = 0;
        self.calls.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn has_forgotten(&self, node: u64) -> bool {
        node < self.forgotten_below
    }

    /// The ranges of the calls in which `node` was made, outermost first.
    pub fn makers_of(&self, node: u64) -> Vec<RangeKey> {
        let begun = self.calls.partition_point(|call| call.first_node <= node);
        let mut makers = Vec::new();
        let mut next = begun.checked_sub(1);
        while let Some(place) = next {
            let call = &self.calls[place];
            if call.end_node.is_none_or(|end| node < end) {
                makers.push(call.range);
            }
            next = call.parent.and_then(|parent| self.place_of(parent));
        }
        makers.reverse();
        makers
    }

    pub fn ranges(&self) -> impl Iterator<Item = RangeKey> {
        let open = self.open.iter().map(|open| open.range);
        self.calls.iter().map(|call| call.range).chain(open)
    }

    fn next_serial(&self) -> u64 {
        self.first_serial + self.calls.len() as u64
    }

    fn place_of(&self, serial: u64) -> Option<usize> {
        let place = serial.checked_sub(self.first_serial)? as usize;
        (place < self.calls.len()).then_some(place)
    }
}
