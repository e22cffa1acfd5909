//! Reads the handles among a call's arguments.

use cuhost_cupti::api::Function;
use cuhost_cupti::callback::ApiData;

/// Returns `None` where the function has no parameter of that name.
///
/// # Safety
/// `data` is that of a running callback for `function`, and the parameter is a pointer.
pub unsafe fn pointer_argument(function: &Function, data: &ApiData, name: &str) -> Option<usize> {
    let offset = function.parameter(name)?.offset;
    // SAFETY: the offset is that of a pointer among this function's arguments.
    unsafe { read_pointer(data.parameters as usize, offset) }
}

/// # Safety
/// `base` is 0, or the address of a struct with a pointer at `offset`.
pub unsafe fn read_pointer(base: usize, offset: usize) -> Option<usize> {
    if base == 0 {
        return None;
    }
    // SAFETY: the caller promises a pointer there.
    Some(unsafe { *((base + offset) as *const usize) })
}
