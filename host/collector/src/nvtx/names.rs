//! The names that the app gives to categories, threads, streams and other objects.

use std::ffi::c_void;
use std::ptr;

use cuhost_wire::Lost;
use cuhost_wire::message::{ABSENT, ResourceName};

use super::ranges::send_if_collected;
use super::registry;
use super::types::{Handle, Resource, Text};
use crate::process::thread::Thread;

pub fn name_category(thread: &mut Thread, domain: Handle, category: u32, name: Text) {
    let collector = thread.outbox.as_ref().map(|outbox| outbox.collector);
    registry::name_category(collector, domain, category, &name.unwrap_or_default());
}

/// `object` is one of the words that [`ResourceName::object`] lists.
pub fn name_object(thread: &mut Thread, domain: Handle, object: &str, handle: u64, name: Text) {
    send_if_collected(thread, Lost::Other, |outbox| {
        let stream_id = match outbox.collector.tracer.get() {
            Some(tracer) if object == "stream" => {
                // SAFETY: NVTX takes a live stream.
                unsafe { tracer.stream_id(ptr::null_mut(), handle as *mut c_void) }
            }
            _ => ABSENT,
        };
        let writer = &mut outbox.writer;
        let message = ResourceName {
            handle,
            object: writer.text(object.as_bytes())?,
            domain: writer.optional_text(registry::text(domain))?,
            name: writer.optional_text(name.as_deref())?,
            stream_id,
        };
        writer.send(&message, &[])
    });
}

pub fn name_resource(thread: &mut Thread, domain: Handle, resource: &Resource) {
    // An identifier's type has a class in its upper half, and a number within that class.
    const GENERIC: u32 = 1;
    const DRIVER: u32 = 4;
    const RUNTIME: u32 = 5;
    let class = resource.kind >> 16;
    let number = resource.kind & 0xffff;
    let object = match (class, number) {
        (GENERIC, 3) => "thread",
        (DRIVER, 1) | (RUNTIME, 0) => "device",
        (DRIVER, 2) => "context",
        (DRIVER, 3) | (RUNTIME, 1) => "stream",
        (DRIVER, 4) | (RUNTIME, 2) => "event",
        _ => "resource",
    };
    let name = resource.message.text();
    name_object(thread, domain, object, resource.handle, name);
}
