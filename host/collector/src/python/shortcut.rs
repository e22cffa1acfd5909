//! Between windows, takes the calls of a model's parts past the hook's wrapper.
//!
//! The wrapper has nothing to do for them, but its frame alone costs a launch-bound step about 1%. It can't be taken
//! away, since torch.compile and torch.fx have noted it as PyTorch's own method. From Python 3.12, a function can keep
//! its identity and be entered through other code.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use super::interpreter::symbol;
use super::watch::hook_rests;

type Object = *mut c_void;

/// CPython's `vectorcallfunc`. It may unwind, since a daemon thread is ended from inside its calls.
type Vectorcall = unsafe extern "C-unwind" fn(Object, *const Object, usize, Object) -> Object;

/// The bit of a vectorcall's count that is not part of the number.
const ARGUMENTS_OFFSET: usize = 1 << (usize::BITS - 1);

struct Shortcut {
    /// How CPython entered the wrapper before.
    enter_wrapper: Vectorcall,
    /// The method that it wraps.
    method: Object,
    /// A set of the ids of modules.
    parts: Object,
    call: Vectorcall,
    new_id: unsafe extern "C" fn(Object) -> Object,
    set_contains: unsafe extern "C" fn(set: Object, item: Object) -> c_int,
    release: unsafe extern "C" fn(Object),
}

// SAFETY: the objects are never freed, and only threads that are running Python use them.
unsafe impl Send for Shortcut {}
// SAFETY: as above.
unsafe impl Sync for Shortcut {}

static SHORTCUT: OnceLock<Shortcut> = OnceLock::new();

/// Makes a call of `wrapper` go straight to `method` while the hook rests, if the id of its first argument is in `parts`.
/// With an older Python, or a second time, it does nothing.
///
/// # Safety
/// The caller holds the GIL. `wrapper` is a Python function, `method` is callable, and `parts` is a set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuhost_skip_wrapper_at_rest(
    wrapper: Object,
    method: Object,
    parts: Object,
) {
    // SAFETY: the caller's promises are the same.
    unsafe { install(wrapper, method, parts) };
}

/// # Safety
/// As for [`cuhost_skip_wrapper_at_rest`].
unsafe fn install(wrapper: Object, method: Object, parts: Object) -> Option<()> {
    // SAFETY: each type is the one that CPython declares, and each object is of the sort that its function takes.
    unsafe {
        let set_entry: unsafe extern "C" fn(Object, Vectorcall) =
            symbol(c"PyFunction_SetVectorcall")?;
        let entry_of: unsafe extern "C" fn(Object) -> Option<Vectorcall> =
            symbol(c"PyVectorcall_Function")?;
        let keep: unsafe extern "C" fn(Object) = symbol(c"Py_IncRef")?;
        let shortcut = Shortcut {
            enter_wrapper: entry_of(wrapper)?,
            method,
            parts,
            call: symbol(c"PyObject_Vectorcall")?,
            new_id: symbol(c"PyLong_FromVoidPtr")?,
            set_contains: symbol(c"PySet_Contains")?,
            release: symbol(c"Py_DecRef")?,
        };
        SHORTCUT.set(shortcut).ok()?;
        keep(method);
        keep(parts);
        set_entry(wrapper, enter);
    }
    Some(())
}

/// # Safety
/// CPython calls this as the wrapper's [`Vectorcall`].
unsafe extern "C-unwind" fn enter(
    wrapper: Object,
    arguments: *const Object,
    count: usize,
    keywords: Object,
) -> Object {
    let shortcut = SHORTCUT.wait();
    let has_module = count & !ARGUMENTS_OFFSET > 0;
    // SAFETY: the thread holds the GIL, and the arguments are passed on as they came.
    unsafe {
        if has_module && hook_rests() {
            let id = (shortcut.new_id)(*arguments);
            if id.is_null() {
                return id;
            }
            let is_part = (shortcut.set_contains)(shortcut.parts, id) == 1;
            (shortcut.release)(id);
            if is_part {
                return (shortcut.call)(shortcut.method, arguments, count, keywords);
            }
        }
        (shortcut.enter_wrapper)(wrapper, arguments, count, keywords)
    }
}
