//! The functions that NVTX calls, and their places in its tables.
//!
//! Parameters have their C names, because `api_call` reports them by those.
#![allow(non_snake_case)]

use std::ffi::{c_int, c_void};

use super::description::Description;
use super::names::{name_category, name_object, name_resource};
use super::parameters::report_call;
use super::ranges::{end, mark, pop, push, start};
use super::registry::register;
use super::types::{Attributes, DEFAULT, Handle, Narrow, Resource, SyncUser, Wide};
use crate::ffi::guarded;
use crate::process::thread::{self, Thread};

// The values of `NvtxCallbackModule`.
const CORE: u32 = 1;
const DRIVER: u32 = 2;
const RUNTIME: u32 = 4;
const DOMAINS: u32 = 5;
const SYNC: u32 = 6;

/// The handle of an object about which nothing is kept.
const OPAQUE: Handle = Handle(usize::MAX);

/// A function, and its place in one module's table.
pub struct Slot {
    pub module: u32,
    pub index: usize,
    /// CUPTI's id for the function.
    pub callback_id: u32,
    pub name: &'static str,
    pub address: usize,
}

/// Runs the body of an NVTX function. A panic or a nested call gives the default value.
#[inline]
pub fn on_thread<T: Default>(body: impl FnOnce(&mut Thread) -> T) -> T {
    guarded(|| thread::with(body)).unwrap_or_default()
}

fn create_resource(thread: &mut Thread, domain: Handle, resource: Option<&Resource>) -> Handle {
    let Some(resource) = resource else {
        return Handle::default();
    };
    name_resource(thread, domain, resource);
    OPAQUE
}

/// Defines the functions and [`slots`], from `MODULE INDEX, CALLBACK_ID: signature => body;`.
macro_rules! functions {
    ($(
        $module:ident $index:literal, $id:literal:
        $name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)?
            => |$thread:pat_param| $body:expr;
    )*) => {
        $(
            #[inline(never)]
            pub(super) extern "C" fn $name($($parameter: $type),*) $(-> $result)? {
                on_thread(|thread| {
                    if let Some(outbox) = &mut thread.outbox
                        && outbox.collector.nvtx.reported.contains($id)
                    {
                        let name = stringify!($name);
                        report_call(outbox, $id, name, &[$((stringify!($parameter), &$parameter)),*]);
                    }
                    let $thread = thread;
                    $body
                })
            }
        )*

        pub fn slots() -> Vec<Slot> {
            vec![$(Slot {
                module: $module,
                index: $index,
                callback_id: $id,
                name: stringify!($name),
                address: $name as *const () as usize,
            }),*]
        }
    };
}

functions! {
    CORE 1, 3: nvtxMarkEx(eventAttrib: Option<&Attributes>)
        => |thread| mark(thread, DEFAULT, eventAttrib.into());
    CORE 2, 1: nvtxMarkA(message: Narrow)
        => |thread| mark(thread, DEFAULT, message.text().into());
    CORE 3, 2: nvtxMarkW(message: Wide)
        => |thread| mark(thread, DEFAULT, message.text().into());
    CORE 4, 6: nvtxRangeStartEx(eventAttrib: Option<&Attributes>) -> u64
        => |thread| start(thread, DEFAULT, eventAttrib.into());
    CORE 5, 4: nvtxRangeStartA(message: Narrow) -> u64
        => |thread| start(thread, DEFAULT, message.text().into());
    CORE 6, 5: nvtxRangeStartW(message: Wide) -> u64
        => |thread| start(thread, DEFAULT, message.text().into());
    CORE 7, 7: nvtxRangeEnd(id: u64)
        => |thread| end(thread, DEFAULT, id, Description::default());
    CORE 8, 10: nvtxRangePushEx(eventAttrib: Option<&Attributes>) -> c_int
        => |thread| push(thread, DEFAULT, eventAttrib.into());
    CORE 9, 8: nvtxRangePushA(message: Narrow) -> c_int
        => |thread| push(thread, DEFAULT, message.text().into());
    CORE 10, 9: nvtxRangePushW(message: Wide) -> c_int
        => |thread| push(thread, DEFAULT, message.text().into());
    CORE 11, 11: nvtxRangePop() -> c_int
        => |thread| pop(thread, DEFAULT, Description::default());
    CORE 12, 12: nvtxNameCategoryA(category: u32, name: Narrow)
        => |thread| name_category(thread, DEFAULT, category, name.text());
    CORE 13, 13: nvtxNameCategoryW(category: u32, name: Wide)
        => |thread| name_category(thread, DEFAULT, category, name.text());
    CORE 14, 14: nvtxNameOsThreadA(threadId: u32, name: Narrow)
        => |thread| name_object(thread, DEFAULT, "thread", threadId.into(), name.text());
    CORE 15, 15: nvtxNameOsThreadW(threadId: u32, name: Wide)
        => |thread| name_object(thread, DEFAULT, "thread", threadId.into(), name.text());
    DRIVER 1, 16: nvtxNameCuDeviceA(device: i32, name: Narrow)
        => |thread| name_object(thread, DEFAULT, "device", device as u64, name.text());
    DRIVER 2, 17: nvtxNameCuDeviceW(device: i32, name: Wide)
        => |thread| name_object(thread, DEFAULT, "device", device as u64, name.text());
    DRIVER 3, 18: nvtxNameCuContextA(context: *mut c_void, name: Narrow)
        => |thread| name_object(thread, DEFAULT, "context", context as u64, name.text());
    DRIVER 4, 19: nvtxNameCuContextW(context: *mut c_void, name: Wide)
        => |thread| name_object(thread, DEFAULT, "context", context as u64, name.text());
    DRIVER 5, 20: nvtxNameCuStreamA(stream: *mut c_void, name: Narrow)
        => |thread| name_object(thread, DEFAULT, "stream", stream as u64, name.text());
    DRIVER 6, 21: nvtxNameCuStreamW(stream: *mut c_void, name: Wide)
        => |thread| name_object(thread, DEFAULT, "stream", stream as u64, name.text());
    DRIVER 7, 22: nvtxNameCuEventA(event: *mut c_void, name: Narrow)
        => |thread| name_object(thread, DEFAULT, "event", event as u64, name.text());
    DRIVER 8, 23: nvtxNameCuEventW(event: *mut c_void, name: Wide)
        => |thread| name_object(thread, DEFAULT, "event", event as u64, name.text());
    RUNTIME 1, 24: nvtxNameCudaDeviceA(device: i32, name: Narrow)
        => |thread| name_object(thread, DEFAULT, "device", device as u64, name.text());
    RUNTIME 2, 25: nvtxNameCudaDeviceW(device: i32, name: Wide)
        => |thread| name_object(thread, DEFAULT, "device", device as u64, name.text());
    RUNTIME 3, 26: nvtxNameCudaStreamA(stream: *mut c_void, name: Narrow)
        => |thread| name_object(thread, DEFAULT, "stream", stream as u64, name.text());
    RUNTIME 4, 27: nvtxNameCudaStreamW(stream: *mut c_void, name: Wide)
        => |thread| name_object(thread, DEFAULT, "stream", stream as u64, name.text());
    RUNTIME 5, 28: nvtxNameCudaEventA(event: *mut c_void, name: Narrow)
        => |thread| name_object(thread, DEFAULT, "event", event as u64, name.text());
    RUNTIME 6, 29: nvtxNameCudaEventW(event: *mut c_void, name: Wide)
        => |thread| name_object(thread, DEFAULT, "event", event as u64, name.text());
    DOMAINS 1, 30: nvtxDomainMarkEx(domain: Handle, eventAttrib: Option<&Attributes>)
        => |thread| mark(thread, domain, eventAttrib.into());
    DOMAINS 2, 31: nvtxDomainRangeStartEx(domain: Handle, eventAttrib: Option<&Attributes>) -> u64
        => |thread| start(thread, domain, eventAttrib.into());
    DOMAINS 3, 32: nvtxDomainRangeEnd(domain: Handle, id: u64)
        => |thread| end(thread, domain, id, Description::default());
    DOMAINS 4, 33: nvtxDomainRangePushEx(domain: Handle, eventAttrib: Option<&Attributes>) -> c_int
        => |thread| push(thread, domain, eventAttrib.into());
    DOMAINS 5, 34: nvtxDomainRangePop(domain: Handle) -> c_int
        => |thread| pop(thread, domain, Description::default());
    DOMAINS 6, 35: nvtxDomainResourceCreate(domain: Handle, attribs: Option<&Resource>) -> Handle
        => |thread| create_resource(thread, domain, attribs);
    DOMAINS 7, 36: nvtxDomainResourceDestroy(resource: Handle)
        => |_| ();
    DOMAINS 8, 37: nvtxDomainNameCategoryA(domain: Handle, category: u32, name: Narrow)
        => |thread| name_category(thread, domain, category, name.text());
    DOMAINS 9, 38: nvtxDomainNameCategoryW(domain: Handle, category: u32, name: Wide)
        => |thread| name_category(thread, domain, category, name.text());
    DOMAINS 10, 39: nvtxDomainRegisterStringA(domain: Handle, string: Narrow) -> Handle
        => |_| register(string.text().as_deref());
    DOMAINS 11, 40: nvtxDomainRegisterStringW(domain: Handle, string: Wide) -> Handle
        => |_| register(string.text().as_deref());
    DOMAINS 12, 41: nvtxDomainCreateA(name: Narrow) -> Handle
        => |_| register(name.text().as_deref());
    DOMAINS 13, 42: nvtxDomainCreateW(name: Wide) -> Handle
        => |_| register(name.text().as_deref());
    DOMAINS 14, 43: nvtxDomainDestroy(domain: Handle)
        => |_| ();
    SYNC 1, 44: nvtxDomainSyncUserCreate(domain: Handle, attribs: Option<&SyncUser>) -> Handle
        => |_| OPAQUE;
    SYNC 2, 45: nvtxDomainSyncUserDestroy(handle: Handle)
        => |_| ();
    SYNC 3, 46: nvtxDomainSyncUserAcquireStart(handle: Handle)
        => |_| ();
    SYNC 4, 47: nvtxDomainSyncUserAcquireFailed(handle: Handle)
        => |_| ();
    SYNC 5, 48: nvtxDomainSyncUserAcquireSuccess(handle: Handle)
        => |_| ();
    SYNC 6, 49: nvtxDomainSyncUserReleasing(handle: Handle)
        => |_| ();
}
