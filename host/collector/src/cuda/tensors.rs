//! Follows PyTorch's caching allocator.
//!
//! The allocator, in `libc10_cuda.so`, tells `libc10.so` of every block that it gives out or takes
//! back, in case a profiler listens. The collector steps into those calls and passes them on. It
//! therefore needs none of PyTorch's struct layouts, and changes nothing that the app can ask about,
//! such as the allocator's history or its peaks. A mangled name states the function's parameters,
//! so a version with others is simply not found.
//!
//! The allocator's lock is held throughout, which also keeps the messages of one GPU in order.

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use cuhost_wire::message::{GpuMemory, TensorChange, TensorRole, tensor_change};
use cuhost_wire::{Lost, TextId};

use super::{Tracer, tracer};
use crate::ffi::{c_bytes, guarded};
use crate::hooks::{self, Redirection};
use crate::process::thread::{self, Outbox};
use crate::{operators, process};

const ALLOCATOR_LIBRARY: &str = "libc10_cuda.so";
const REPORT_USAGE: &CStr = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
const REPORT_FAILURE: &CStr = c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";

const UNKNOWN_VERSION: &str = "cuhost does not know the allocator of this version of PyTorch, so its \
    tensors are not followed. All else is collected";

/// `c10::Device`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Device {
    device_type: i8,
    index: u8,
}

type ReportUsage = unsafe extern "C-unwind" fn(usize, i64, usize, usize, Device);
type ReportFailure = unsafe extern "C-unwind" fn(i64, usize, usize, Device);

static REAL_REPORT_USAGE: AtomicUsize = AtomicUsize::new(0);
static REAL_REPORT_FAILURE: AtomicUsize = AtomicUsize::new(0);

/// The highest reserve so far, by the GPU's number.
static HIGHEST_RESERVES: [AtomicUsize; 1 << u8::BITS] = [const { AtomicUsize::new(0) }; _];

/// Steps into the allocator's reports, if it is loaded and tensors are wanted. Doing so again changes nothing.
pub(super) fn follow(tracer: &Tracer) {
    if !tracer.collector.config.tensors || !hooks::is_loaded(ALLOCATOR_LIBRARY) {
        return;
    }
    let redirections = [
        Redirection {
            name: REPORT_USAGE,
            replacement: report_usage as *const () as usize,
            real: &REAL_REPORT_USAGE,
        },
        Redirection {
            name: REPORT_FAILURE,
            replacement: report_failure as *const () as usize,
            real: &REAL_REPORT_FAILURE,
        },
    ];
    // SAFETY: each replacement has the type that the mangled name states.
    let is_installed = unsafe { hooks::install_in(ALLOCATOR_LIBRARY, &redirections) };
    if !is_installed {
        tracer.collector.send_notice(UNKNOWN_VERSION);
    }
}

/// The start-up hook calls this once PyTorch is imported, since another library may have started
/// CUDA before that. Returns whether this PyTorch has a CUDA allocator at all.
#[unsafe(no_mangle)]
pub extern "C" fn cuhost_follow_tensors() -> c_int {
    guarded(|| {
        if let Some(tracer) = tracer() {
            follow(tracer);
        }
        hooks::is_loaded(ALLOCATOR_LIBRARY).into()
    })
}

/// Says that the hook can't list roles. All GPU work is still seen, so that is only a note.
///
/// # Safety
/// `text` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuhost_tensor_roles_off(text: *const c_char) {
    guarded(|| {
        // SAFETY: the caller promises a C string.
        let text = unsafe { c_bytes(text) }?;
        process::collector()?.send_notice(&String::from_utf8_lossy(text));
        Some(())
    });
}

/// The start-up hook says what a tensor is for.
///
/// # Safety
/// `module` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuhost_tensor_role(
    address: u64,
    device: u32,
    role: u32,
    module: *const c_char,
) {
    // SAFETY: the caller's promise is the same.
    let module = unsafe { c_bytes(module) };
    send(|_, outbox| {
        let message = TensorRole {
            address,
            device,
            role,
            module: outbox.writer.optional_text(module)?,
            padding: 0,
        };
        outbox.writer.send(&message, &[])
    });
}

/// `bytes` is negative for a release.
extern "C-unwind" fn report_usage(
    address: usize,
    bytes: i64,
    allocated: usize,
    reserved: usize,
    device: Device,
) {
    send(|tracer, outbox| {
        let mut change = TensorChange {
            address: address as u64,
            bytes: bytes.unsigned_abs(),
            allocated: allocated as u64,
            reserved: reserved as u64,
            line: TextId::NONE,
            device: device.index.into(),
            change: tensor_change::RELEASED,
        };
        if bytes > 0 {
            operators::send_running_node(outbox);
            change.change = tensor_change::MADE;
            let highest = &HIGHEST_RESERVES[usize::from(device.index)];
            if tracer.stream_captures.is_any_under_way() {
                change.change = tensor_change::MADE_IN_CAPTURE;
            } else if reserved > highest.load(Relaxed) {
                highest.store(reserved, Relaxed);
                send_gpu_memory(outbox, device);
            }
            change.line = outbox.lines.current(&mut outbox.writer)?;
        }
        outbox.writer.send(&change, &[])
    });
    // SAFETY: the address was stored before any call was redirected, and has this type.
    unsafe {
        let real = transmute::<usize, ReportUsage>(REAL_REPORT_USAGE.load(Acquire));
        real(address, bytes, allocated, reserved, device);
    }
}

extern "C-unwind" fn report_failure(bytes: i64, allocated: usize, reserved: usize, device: Device) {
    send(|tracer, outbox| {
        operators::send_running_node(outbox);
        if !tracer.stream_captures.is_any_under_way() {
            send_gpu_memory(outbox, device);
        }
        let change = TensorChange {
            address: 0,
            bytes: bytes.unsigned_abs(),
            allocated: allocated as u64,
            reserved: reserved as u64,
            line: outbox.lines.current(&mut outbox.writer)?,
            device: device.index.into(),
            change: tensor_change::REFUSED,
        };
        outbox.writer.send(&change, &[])
    });
    // SAFETY: the address was stored before any call was redirected, and has this type.
    unsafe {
        let real = transmute::<usize, ReportFailure>(REAL_REPORT_FAILURE.load(Acquire));
        real(bytes, allocated, reserved, device);
    }
}

/// Runs `write` while a window is open, and counts a loss if it finds no room.
#[inline]
fn send(write: impl FnOnce(&Tracer, &mut Outbox) -> Option<()>) {
    guarded(|| {
        let tracer = tracer()?;
        // The redirection outlasts a host that attached, and the next one may want no tensors.
        let is_wanted = tracer.collector.config.tensors && tracer.is_collecting.load(Relaxed);
        if !is_wanted {
            return None;
        }
        thread::with_outbox(|outbox| {
            outbox.send_or_count(Lost::Other, |outbox| {
                outbox.at_one_time(|outbox| write(tracer, outbox))
            })
        })
    });
}

/// The allocator has just asked the driver for memory, so the thread's context is that GPU's, and
/// one more call costs little.
#[cold]
fn send_gpu_memory(outbox: &mut Outbox, device: Device) -> Option<()> {
    /// The type of `cuMemGetInfo` in cuda.h.
    type GetInfo = unsafe extern "C" fn(free: *mut u64, total: *mut u64) -> u32;
    static GET_INFO: OnceLock<Option<GetInfo>> = OnceLock::new();
    // SAFETY: the driver is loaded, since it loaded the collector. The symbol is null or has this
    // type.
    let get_info = GET_INFO.get_or_init(|| unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        let address = libc::dlsym(driver, c"cuMemGetInfo_v2".as_ptr());
        transmute::<*mut libc::c_void, Option<GetInfo>>(address)
    });
    let get_info = (*get_info)?;

    let mut message = GpuMemory {
        device: device.index.into(),
        ..GpuMemory::default()
    };
    // SAFETY: both are valid to write.
    let result = unsafe { get_info(&mut message.free, &mut message.total) };
    if result != 0 {
        return None;
    }
    outbox.writer.send(&message, &[])
}
