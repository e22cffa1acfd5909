//! The collector's own implementation of NVTX. It needs neither CUPTI nor a GPU.
//!
//! NVTX is a header, so each library of the app has its own copy, with tables of function pointers
//! that start as no-ops. At its first use, each copy loads the collector and lets it fill them in.

mod copies;
mod description;
mod extension;
mod functions;
mod names;
mod own_ranges;
mod parameters;
mod ranges;
mod registry;
mod schemas;
mod short_path;
mod tasks;
mod types;

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::AtomicBool;

use cuhost_wire::{Config, Trigger};
use wildmatch::WildMatch;

pub use copies::{take_over_copies, take_over_new_copies};
pub use own_ranges::{pop_range, push_kept_name, push_range};
pub use ranges::{RangeStacks, forget_triggers};
pub use registry::{lock_for_fork, resend_category_names, unlock_after_fork};

use crate::ffi::guarded;
use crate::globs::Globs;
use crate::process::{self, Collector};

/// What the configuration asks of NVTX, in a form that is quick to test.
pub struct Settings {
    /// The functions that are reported as API calls.
    reported: FunctionSet,
    /// Those of them whose parameters are reported too.
    with_parameters: FunctionSet,
    /// The names of the ranges that open a window.
    trigger: Option<WildMatch>,
    has_noted_lost_names: AtomicBool,
}

impl Settings {
    pub fn new(config: &Config) -> Self {
        let with_parameters = FunctionSet::matching(&config.api_calls.parameters);
        let named = FunctionSet::matching(&config.api_calls.functions);
        let trigger = match &config.trigger {
            Some(Trigger::Range(glob)) => Some(WildMatch::new(glob)),
            _ => None,
        };
        Self {
            reported: FunctionSet(named.0 | with_parameters.0),
            with_parameters,
            trigger,
            has_noted_lost_names: AtomicBool::new(false),
        }
    }

    /// Returns whether any call has more to do than send its range or mark.
    fn has_side_effects(&self) -> bool {
        self.reported.0 != 0 || self.trigger.is_some()
    }
}

/// A bit for each callback id.
#[derive(Clone, Copy)]
struct FunctionSet(u64);

impl FunctionSet {
    fn matching(patterns: &[String]) -> Self {
        let globs = Globs::new(patterns);
        let mut bits = 0;
        for slot in functions::slots() {
            if globs.matches(slot.name) {
                bits |= 1 << slot.callback_id;
            }
        }
        Self(bits)
    }

    #[inline(always)]
    fn contains(self, callback_id: u32) -> bool {
        self.0 >> callback_id & 1 == 1
    }
}

/// Returns the collector if anything needs NVTX. Otherwise its functions stay the no-ops that they
/// are without a tool.
fn collector_wanting_nvtx() -> Option<&'static Collector> {
    process::collector()
        .filter(|collector| collector.config.nvtx || collector.nvtx.has_side_effects())
}

/// An `NvtxGetExportTableFunc_t`.
type GetExportTable = unsafe extern "C" fn(table_id: u32) -> *const c_void;

/// Gives a module's table, whose entries are the addresses of function pointers.
type GetFunctionTable =
    unsafe extern "C" fn(module: c_uint, table: *mut *const *mut usize, size: *mut c_uint) -> c_int;

/// An `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    get_function_table: Option<GetFunctionTable>,
}

/// Each copy of NVTX in the process, version 2 or 3, calls this at its first use.
///
/// # Safety
/// `get_export_table` is NVTX's own function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(get_export_table: GetExportTable) -> c_int {
    const CALLBACKS_TABLE: u32 = 1;
    let installed = guarded(|| {
        // SAFETY: this table is null or has that type.
        let callbacks = unsafe {
            get_export_table(CALLBACKS_TABLE)
                .cast::<Callbacks>()
                .as_ref()
        }?;
        let collector = collector_wanting_nvtx()?;
        // SAFETY: the function comes from NVTX.
        unsafe { install_functions(collector, callbacks.get_function_table?) };
        Some(())
    });
    installed.is_some().into()
}

/// # Safety
/// `get_function_table` is NVTX's own function.
unsafe fn install_functions(collector: &Collector, get_function_table: GetFunctionTable) {
    let allows_short_path = collector.config.nvtx
        && !collector.nvtx.has_side_effects()
        && tasks::watched_interpreter(collector).is_none();
    for slot in functions::slots() {
        let mut table = ptr::null();
        let mut size = 0;
        // SAFETY: both out-parameters are valid to write.
        let found = unsafe { get_function_table(slot.module, &mut table, &mut size) };
        // An older NVTX lacks some modules and functions.
        if found == 0 || slot.index >= size as usize {
            continue;
        }
        // SAFETY: the index is inside the table, and an entry is null or leads to a pointer.
        let Some(function) = (unsafe { (*table.add(slot.index)).as_mut() }) else {
            continue;
        };
        *function = match short_path::replacement_for(slot.name) {
            Some(address) if allows_short_path => address,
            _ => slot.address,
        };
    }
}
