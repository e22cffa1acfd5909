//! `nvtxRangePushA` and `nvtxRangePop` for the usual case, in few instructions. Anything else goes to the full ones.

use std::ffi::c_int;

use cuhost_wire::Writer;
use cuhost_wire::message::{PlainPop, PlainPush};

use super::functions::{nvtxRangePop, nvtxRangePushA};
use super::types::Narrow;
use crate::{guarded, thread};

/// The quick form of an NVTX function, if it has one. These neither report calls nor trigger windows.
pub fn replacing(name: &str) -> Option<usize> {
    match name {
        "nvtxRangePushA" => Some(push as *const () as usize),
        "nvtxRangePop" => Some(pop as *const () as usize),
        _ => None,
    }
}

extern "C" fn push(name: Narrow) -> c_int {
    let depth = with_default_stack(|writer, stack| {
        let depth = u16::try_from(stack.len()).ok()?;
        let name = name.id(writer)?.0 as u16;
        writer.send(&PlainPush { name, depth }, &[])?;
        stack.push(0);
        Some(depth.into())
    });
    depth.unwrap_or_else(|| nvtxRangePushA(name))
}

extern "C" fn pop() -> c_int {
    let depth = with_default_stack(|writer, stack| {
        // A range with a flag needs more.
        let [outer @ .., 0] = &stack[..] else {
            return None;
        };
        let depth = outer.len();
        writer.send(
            &PlainPop {
                depth: depth as u32,
            },
            &[],
        )?;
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
        thread::with_as_it_is(|thread| {
            body(
                &mut thread.link.as_mut()?.writer,
                &mut thread.stacks.default,
            )
        })
    })
}
