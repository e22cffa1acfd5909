//! Takes the calls of a model's parts past the hook's wrapper.
//!
//! The wrapper's frame alone costs a launch-bound step about 1%. It can't be taken away, since torch.compile and torch.fx
//! have noted it as PyTorch's own method. But a function can keep its identity and be entered through other code. Where
//! CPython skips that entry, as it may when one function calls another, the wrapper does the same work.

use std::ffi::c_int;
use std::sync::OnceLock;

use cuhost_cpython::layout::{OBJECT_TYPE, TYPE_ENTRY_OFFSET};

use super::interpreter::{Interpreter, field, symbol};
use super::{Object, modules, watch};
use crate::ffi::guarded;
use crate::operators;

/// CPython's `vectorcallfunc`. It may unwind, since a daemon thread is ended from inside its calls.
type Vectorcall = unsafe extern "C-unwind" fn(Object, *const Object, usize, Object) -> Object;

/// The bit of a vectorcall's count that is not part of the number.
const ARGUMENTS_OFFSET: usize = 1 << (usize::BITS - 1);

struct Shortcut {
    /// How CPython enters a Python function.
    run_function: Vectorcall,
    /// The method that the wrapper wraps.
    method: Object,
    /// In a watched run, a set of the ids of the modules whose calls mark no step.
    parts: Object,
    new_id: unsafe extern "C" fn(Object) -> Object,
    set_contains: unsafe extern "C" fn(set: Object, item: Object) -> c_int,
    release: unsafe extern "C" fn(Object),
}

// SAFETY: the objects are never freed, and only threads that are running Python use them.
unsafe impl Send for Shortcut {}
// SAFETY: as above.
unsafe impl Sync for Shortcut {}

static SHORTCUT: OnceLock<Shortcut> = OnceLock::new();

/// Makes a call of `wrapper` go straight to `method` where the collector can do the wrapper's work. With an unknown Python,
/// or a second time, it does nothing.
///
/// # Safety
/// The caller holds the GIL. `wrapper` is a Python function, and `parts` is a set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuhost_shorten_module_calls(
    wrapper: Object,
    method: Object,
    parts: Object,
) {
    // SAFETY: the caller's promises are the same.
    unsafe { install(wrapper, method, parts) };
}

/// # Safety
/// As for [`cuhost_shorten_module_calls`].
unsafe fn install(wrapper: Object, method: Object, parts: Object) -> Option<()> {
    Interpreter::find().ok()?;
    // SAFETY: the layout is that of the running version, and each type is the one that CPython declares.
    unsafe {
        let function_type: Object = field(wrapper, OBJECT_TYPE);
        if field::<Object>(method, OBJECT_TYPE) != function_type {
            return None;
        }
        let entry = wrapper.add(field(function_type, TYPE_ENTRY_OFFSET));
        let entry = entry.cast::<Vectorcall>().cast_mut();
        let keep: unsafe extern "C" fn(Object) = symbol(c"Py_IncRef")?;
        let shortcut = Shortcut {
            run_function: entry.read(),
            method,
            parts,
            new_id: symbol(c"PyLong_FromVoidPtr")?,
            set_contains: symbol(c"PySet_Contains")?,
            release: symbol(c"Py_DecRef")?,
        };
        SHORTCUT.set(shortcut).ok()?;
        keep(method);
        keep(parts);
        entry.write(enter);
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
    // SAFETY: the thread holds the GIL, and the arguments are passed on as they came.
    unsafe {
        let run = |function| (shortcut.run_function)(function, arguments, count, keywords);
        if count & !ARGUMENTS_OFFSET == 0 {
            return run(wrapper);
        }
        let module = *arguments;
        if watch::is_watched() {
            let id = (shortcut.new_id)(module);
            if id.is_null() {
                return id;
            }
            let is_part = (shortcut.set_contains)(shortcut.parts, id) == 1;
            (shortcut.release)(id);
            if !is_part {
                return run(wrapper);
            }
            if watch::hook_rests() {
                return run(shortcut.method);
            }
        }
        let has_entered = guarded(|| {
            let next_node = operators::next_node()?;
            modules::enter_inner(module.addr() as u64, next_node)
        });
        if has_entered.is_none() {
            return run(wrapper);
        }
        let result = run(shortcut.method);
        // This runs no Python, so an error that the call has set stays as it is.
        guarded(|| operators::next_node().map(modules::leave));
        result
    }
}
