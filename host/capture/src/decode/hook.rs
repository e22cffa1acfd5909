//! What the PyTorch hook says of its ranges.

use cuhost_join::{BackwardPass, HookRange};
use cuhost_wire::message::{HookPush, hook_range};

use super::ProcessJoin;

pub(super) fn announce(thread: u32, push: &HookPush, join: &mut ProcessJoin) {
    let role = match push.role {
        hook_range::MODULE => {
            join.set_next_node(thread, push.next_node);
            HookRange::Module
        }
        hook_range::BACKWARD => HookRange::Backward(BackwardPass {
            hides_nodes: push.flags & hook_range::HIDES_NODES != 0,
            creates_graph: push.flags & hook_range::CREATES_GRAPH != 0,
        }),
        _ => HookRange::Other,
    };
    join.announce(thread, role);
}
