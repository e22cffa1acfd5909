//! `nvtxRangePushA` and `nvtxRangePop` for the usual case, in few instructions.
//!
//! They neither report calls nor trigger windows. Whatever they can't do, such as a thread's first
//! call or counting a loss, they leave untouched for the full function.

use std::ffi::c_int;

use cuhost_wire::message::{PlainPop, PlainPush};
use cuhost_wire::{TextId, Writer};

use super::functions::{nvtxRangePop, nvtxRangePushA};
use super::ranges::flag;
use super::types::Narrow;
use crate::ffi::guarded;
use crate::process::thread;

/// Returns the address of an NVTX function's short form, if it has one.
pub fn replacement_for(name: &str) -> Option<usize> {
    match name {
        "nvtxRangePushA" => Some(push as *const () as usize),
        "nvtxRangePop" => Some(pop as *const () as usize),
        _ => None,
    }
}

extern "C" fn push(name: Narrow) -> c_int {
    let depth = with_default_stack(|writer, stack| {
        let name = name.id(writer)?;
        send_push(writer, stack, name)
    });
    depth.unwrap_or_else(|| nvtxRangePushA(name))
}

/// Returns the depth of the new range.
#[inline(always)]
pub fn send_push(writer: &mut Writer, stack: &mut Vec<u8>, name: TextId) -> Option<c_int> {
    let depth = u16::try_from(stack.len()).ok()?;
    let name = name.0 as u16;
    writer.send(&PlainPush { name, depth }, &[])?;
    stack.push(flag::NONE);
    Some(depth.into())
}

extern "C" fn pop() -> c_int {
    let depth = with_default_stack(|writer, stack| {
        let [outer @ .., flag::NONE] = &stack[..] else {
            return None;
        };
        let depth = outer.len();
        let message = PlainPop {
            depth: depth as u32,
        };
        writer.send(&message, &[])?;
        stack.truncate(depth);
        Some(depth as c_int)
    });
    depth.unwrap_or_else(|| nvtxRangePop())
}

#[inline(always)]
fn with_default_stack(
    body: impl FnOnce(&mut Writer, &mut Vec<u8>) -> Option<c_int>,
) -> Option<c_int> {
    guarded(|| {
        thread::with_if_ready(|thread| {
            let writer = &mut thread.outbox.as_mut()?.writer;
            body(writer, &mut thread.ranges.default)
        })
    })
}
