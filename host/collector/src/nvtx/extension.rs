//! NVTX's payload extension, through which NCCL and others attach structs to their ranges.

use std::ffi::c_int;
use std::slice;

use super::functions::on_thread;
use super::types::{EnumAttributes, Handle, List, Payload, SchemaAttributes};
use super::{collector_wanting_nvtx, ranges, schemas};
use crate::ffi::guarded;

const PAYLOAD_MODULE: u16 = 2;
/// The major version of the extension, in the upper byte of its compatibility id.
const PAYLOAD_VERSION: u16 = 1;

/// An `nvtxExtModuleInfo_t`.
#[repr(C)]
pub struct Extension {
    nvtx_version: u16,
    size: u16,
    module: u16,
    compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

/// An `nvtxExtModuleSegment_t`.
#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut usize,
}

/// NVTX calls this for each extension, at its first use. Slots that stay empty become no-ops.
///
/// It succeeds even for an extension that it doesn't serve, since PyPI's `nvtx` otherwise drops all
/// of its annotations.
///
/// # Safety
/// `extension` is NVTX's description of one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: &Extension) -> c_int {
    let collector = guarded(collector_wanting_nvtx);
    if collector.is_none() {
        return 0;
    }
    let is_served =
        extension.module == PAYLOAD_MODULE && extension.compatibility >> 8 == PAYLOAD_VERSION;
    if is_served && extension.segment_count > 0 {
        // SAFETY: there is a first segment, with this many slots.
        let slots = unsafe {
            let segment = &*extension.segments;
            slice::from_raw_parts_mut(segment.slots, segment.slot_count)
        };
        for (slot, &function) in slots.iter_mut().zip(&FUNCTIONS) {
            *slot = function as usize;
        }
    }
    1
}

/// The first slots of the extension, in order.
const FUNCTIONS: [*const (); 8] = [
    register_schema as _,
    register_enumeration as _,
    mark as _,
    push as _,
    pop as _,
    start as _,
    end as _,
    domain_is_enabled as _,
];

extern "C" fn register_schema(domain: Handle, attributes: Option<&SchemaAttributes>) -> u64 {
    guarded(|| attributes.map_or(0, |attributes| schemas::register(domain, attributes)))
}

extern "C" fn register_enumeration(domain: Handle, attributes: Option<&EnumAttributes>) -> u64 {
    let register = |attributes| schemas::register_enumeration(domain, attributes);
    guarded(|| attributes.map_or(0, register))
}

extern "C" fn mark(domain: Handle, payloads: List<Payload>, count: usize) {
    on_thread(|thread| ranges::mark(thread, domain, payloads.items(count).into()))
}

extern "C" fn push(domain: Handle, payloads: List<Payload>, count: usize) -> c_int {
    on_thread(|thread| ranges::push(thread, domain, payloads.items(count).into()))
}

extern "C" fn pop(domain: Handle, payloads: List<Payload>, count: usize) -> c_int {
    on_thread(|thread| ranges::pop(thread, domain, payloads.items(count).into()))
}

extern "C" fn start(domain: Handle, payloads: List<Payload>, count: usize) -> u64 {
    on_thread(|thread| ranges::start(thread, domain, payloads.items(count).into()))
}

extern "C" fn end(domain: Handle, id: u64, payloads: List<Payload>, count: usize) {
    on_thread(|thread| ranges::end(thread, domain, id, payloads.items(count).into()))
}

extern "C" fn domain_is_enabled(_domain: Handle) -> u8 {
    1
}
