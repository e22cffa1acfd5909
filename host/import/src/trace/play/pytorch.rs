//! Tells the join what cuhost's own hook would have, so that backward work goes to its modules.

use cuhost_join::{BackwardPass, HookRange};

use super::{ProcessPlayer, Span};
use crate::trace::{RangeRole, Sequence};

impl ProcessPlayer<'_> {
    /// Call it before the range is pushed at `depth`.
    pub(super) fn announce(
        &mut self,
        role: RangeRole,
        name: &str,
        thread: u32,
        depth: u32,
        span: Span,
    ) {
        match role {
            RangeRole::Module => self.join.announce(thread, HookRange::Module),
            RangeRole::Backward => {
                let pass = HookRange::Backward(BackwardPass::default());
                self.join.announce(thread, pass);
            }
            RangeRole::Operator(_) if !self.described.has_nodes => {}
            RangeRole::Operator(Sequence::Forward(node)) => {
                self.thread(thread, span).offered_node = node;
                self.raise_next_node(thread, node, span);
            }
            RangeRole::Operator(Sequence::Backward(node)) => {
                self.join.announce_operator(thread, depth, name, Some(node));
            }
            RangeRole::Operator(Sequence::Unknown) => {
                self.join.announce_operator(thread, depth, name, None);
            }
            RangeRole::Pushed | RangeRole::Started { .. } => {}
        }
    }

    /// Operators that make no node have the next node's number too, so only this uses one up.
    pub(super) fn note_new_node(&mut self, thread: u32, span: Span) {
        let made = self.thread(thread, span).offered_node;
        self.raise_next_node(thread, made.saturating_add(1), span);
    }

    fn raise_next_node(&mut self, thread: u32, node: u64, span: Span) {
        let own = self.thread(thread, span);
        own.next_node = own.next_node.max(node);
        let next_node = own.next_node;
        self.join.set_next_node(thread, next_node);
    }
}
