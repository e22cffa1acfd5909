//! The collector's own implementation of NVTX. It needs neither CUPTI nor a GPU.

mod annotate;
mod functions;
mod parameters;
mod quick;
mod registry;
mod types;

use std::ffi::{c_int, c_uint, c_void};
use std::{ptr, slice};

use cuhost_wire::{Config, Trigger};
use wildmatch::WildMatch;

pub use annotate::Stacks;
pub use registry::{lock_for_fork, resend_category_names, unlock_after_fork};

use crate::guarded;
use crate::session::{self, matcher};

const CALLBACKS_TABLE: u32 = 1;
const PAYLOAD_MODULE: u16 = 2;
/// The major version of the payload extension, in the upper byte of its compatibility id.
const PAYLOAD_VERSION: u16 = 1;

/// What the configuration asks of NVTX, in a form that is quick to test.
pub struct Settings {
    /// A bit for each callback id that is reported as an API call, and for those with parameters.
    reported: u64,
    with_parameters: u64,
    trigger: Option<WildMatch>,
}

impl Settings {
    pub fn new(config: &Config) -> Self {
        let chosen = |globs| {
            let matches = matcher(globs);
            functions::core()
                .filter(|slot| matches(slot.name))
                .fold(0, |set, slot| set | 1 << slot.callback_id)
        };
        let with_parameters = chosen(&config.api_calls.parameters);
        let trigger = match &config.trigger {
            Some(Trigger::Range(glob)) => Some(WildMatch::new(glob)),
            _ => None,
        };
        Self {
            reported: chosen(&config.api_calls.functions) | with_parameters,
            with_parameters,
            trigger,
        }
    }
}

/// Where nothing needs NVTX, its functions stay the no-ops that they are without a tool.
fn is_wanted() -> bool {
    session::current().is_some_and(|session| {
        session.config.nvtx || session.nvtx.reported != 0 || session.nvtx.trigger.is_some()
    })
}

/// An `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    function_table: Option<
        unsafe extern "C" fn(
            module: c_uint,
            table: *mut *const *mut usize,
            size: *mut c_uint,
        ) -> c_int,
    >,
}

/// Called by each copy of NVTX in the process, version 2 or 3, at its first use.
///
/// # Safety
/// `export_table` is NVTX's `NvtxGetExportTableFunc_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: unsafe extern "C" fn(u32) -> *const c_void,
) -> c_int {
    // SAFETY: the table's types are NVTX's, and each slot is checked against the size that it gives.
    let installed = guarded(|| unsafe {
        let function_table = export_table(CALLBACKS_TABLE)
            .cast::<Callbacks>()
            .as_ref()
            .filter(|_| is_wanted())?
            .function_table?;
        let session = session::existing()?;
        let is_plain =
            session.config.nvtx && session.nvtx.reported == 0 && session.nvtx.trigger.is_none();
        for slot in functions::core() {
            let (mut table, mut size) = (ptr::null(), 0);
            if function_table(slot.module, &mut table, &mut size) != 0
                && slot.index < size as usize
                && let Some(entry) = (*table.add(slot.index)).as_mut()
            {
                *entry = quick::replacing(slot.name)
                    .filter(|_| is_plain)
                    .unwrap_or(slot.address);
            }
        }
        Some(())
    });
    installed.is_some().into()
}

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

#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut usize,
}

/// Called for each NVTX extension at its first use. Slots that stay empty become no-ops.
///
/// # Safety
/// `extension` is NVTX's description of one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: &Extension) -> c_int {
    let wanted = guarded(is_wanted);
    if wanted
        && extension.module == PAYLOAD_MODULE
        && extension.compatibility >> 8 == PAYLOAD_VERSION
        && extension.segment_count > 0
    {
        // SAFETY: there is a first segment, with this many slots.
        let slots = unsafe {
            slice::from_raw_parts_mut(
                (*extension.segments).slots,
                (*extension.segments).slot_count,
            )
        };
        slots
            .iter_mut()
            .zip(functions::payload())
            .for_each(|(slot, address)| *slot = address);
    }
    wanted.into()
}
