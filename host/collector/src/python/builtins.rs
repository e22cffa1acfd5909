//! The functions that the start-up hook calls in every step.
//!
//! One call through `ctypes` costs more than all else that such a function does. So the hook gets these as
//! built-ins of CPython. Each returns a number, which is 0 where it has nothing to say.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::{ptr, slice};

use cuhost_wire::message::{TaskCreated, TaskRuns};

use super::interpreter::symbol;
use super::{Object, lines, modules, ranges, watch};
use crate::ffi::{c_bytes, guarded};
use crate::operators;
use crate::process::thread;

/// A function that takes its arguments by `METH_FASTCALL`.
type FastFunction = unsafe extern "C" fn(Object, *const Object, isize) -> Object;
const METH_FASTCALL: c_int = 0x80;

/// A `PyMethodDef`.
#[repr(C)]
struct Builtin {
    name: *const c_char,
    function: FastFunction,
    flags: c_int,
    documentation: *const c_char,
}

/// Lists built-ins as `name(parameter: type, ...) => body;`. Each type is a method of [`Cpython`].
macro_rules! builtins {
    ($($name:ident($($parameter:ident: $type:ident),*) => $body:expr;)*) => {
        &[$({
            unsafe extern "C" fn $name(_: Object, arguments: *const Object, count: isize) -> Object {
                let call = |_cpython: &Cpython, arguments: &[Object]| {
                    let &[$($parameter),*] = arguments else {
                        return None;
                    };
                    // SAFETY: the caller holds the GIL, and keeps each argument alive.
                    $(let $parameter = unsafe { _cpython.$type($parameter) }?;)*
                    Some(Answer::number($body))
                };
                // SAFETY: CPython calls a built-in so.
                unsafe { run(arguments, count, call) }
            }
            Builtin {
                name: concat!(stringify!($name), "\0").as_ptr().cast(),
                function: $name,
                flags: METH_FASTCALL,
                documentation: ptr::null(),
            }
        }),*]
    };
}

const BUILTINS: &[Builtin] = builtins! {
    label_module(module: address, label: bytes) => modules::label(module, label);
    // This one is called for a weak reference to a module that is gone.
    forget_module(module: int, _reference: address) => modules::forget(module);
    enter_module(module: address, next_node: int) => modules::enter(module, next_node).unwrap_or(0);
    leave_module(next_node: int) => modules::leave(next_node);
    push_range(label: bytes) => ranges::push(label);
    pop_range() => ranges::pop();
    begin_backward(flags: int) => ranges::begin_backward(flags as u32);
    end_backward(_arguments: address) => ranges::end_backward();
    begin_optimizer_step(optimizer: address, flags: int) => ranges::begin_optimizer_step(optimizer, flags as u32);
    end_optimizer_step() => ranges::end_optimizer_step();
    // This one takes what `gc.callbacks` passes.
    mark_collection(is_start: phase, generation: info) => ranges::mark_collection(is_start, generation);
    task_runs(task: int) => thread::send(&TaskRuns { task });
    task_created(task: int) => thread::send(&TaskCreated { task });
    lend_line(_arguments: address) => lines::lend();
    take_line_back(_arguments: address) => lines::take_back();
    enter_pass(seed: int) => operators::enter_pass(seed);
    leave_pass() => operators::leave_pass();
    next_node() => operators::next_node().unwrap_or(0);
    mark_step(source: int, subject: int) => watch::mark_step(source as u32, subject);
};

trait Answer {
    fn number(self) -> u64;
}

impl Answer for u64 {
    fn number(self) -> u64 {
        self
    }
}

impl Answer for () {
    fn number(self) -> u64 {
        0
    }
}

/// The functions of CPython that the built-ins need. All are in its stable ABI.
struct Cpython {
    new_builtin: unsafe extern "C" fn(*const Builtin, Object, Object) -> Object,
    new_int: unsafe extern "C" fn(u64) -> Object,
    read_int: unsafe extern "C" fn(Object) -> u64,
    read_bytes: unsafe extern "C" fn(Object) -> *const c_char,
    compare: unsafe extern "C" fn(string: Object, text: *const c_char) -> c_int,
    item: unsafe extern "C" fn(dict: Object, key: *const c_char) -> Object,
}

impl Cpython {
    #[inline]
    fn get() -> Option<&'static Cpython> {
        static CPYTHON: OnceLock<Option<Cpython>> = OnceLock::new();
        CPYTHON.get_or_init(Cpython::find).as_ref()
    }

    fn find() -> Option<Cpython> {
        // SAFETY: each type is the one that CPython declares.
        unsafe {
            Some(Cpython {
                new_builtin: symbol(c"PyCFunction_NewEx")?,
                new_int: symbol(c"PyLong_FromUnsignedLongLong")?,
                read_int: symbol(c"PyLong_AsUnsignedLongLongMask")?,
                read_bytes: symbol(c"PyBytes_AsString")?,
                compare: symbol(c"PyUnicode_CompareWithASCIIString")?,
                item: symbol(c"PyDict_GetItemString")?,
            })
        }
    }
}

/// # Safety
/// For each of these, the caller holds the GIL, and the object outlives the result.
impl Cpython {
    /// What `id` gives.
    unsafe fn address(&self, object: Object) -> Option<u64> {
        Some(object.addr() as u64)
    }

    /// Gives the lowest 64 bits.
    unsafe fn int(&self, object: Object) -> Option<u64> {
        // SAFETY: this takes any object.
        Some(unsafe { (self.read_int)(object) })
    }

    unsafe fn bytes<'o>(&self, object: Object) -> Option<&'o [u8]> {
        // SAFETY: this takes any object, and gives null or the object's own C string.
        unsafe { c_bytes((self.read_bytes)(object)) }
    }

    /// Whether a collection's phase, which is a `str`, is its start.
    unsafe fn phase(&self, string: Object) -> Option<bool> {
        // SAFETY: the caller promises a `str`.
        Some(unsafe { (self.compare)(string, c"start".as_ptr()) } == 0)
    }

    /// The generation in a collection's `dict`.
    unsafe fn info(&self, dict: Object) -> Option<u64> {
        const KEY: &CStr = c"generation";
        // SAFETY: this takes any object, and the dictionary keeps its item alive.
        let item = unsafe { (self.item)(dict, KEY.as_ptr()) };
        if item.is_null() {
            return Some(0);
        }
        // SAFETY: the item is alive.
        unsafe { self.int(item) }
    }
}

/// Returns a new reference to the built-in with this name, or null.
///
/// # Safety
/// The caller holds the GIL, and `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuhost_builtin(name: *const c_char) -> Object {
    let made = guarded(|| {
        // SAFETY: both names are C strings.
        let is_named = |builtin: &&Builtin| unsafe { c_bytes(builtin.name) == c_bytes(name) };
        let builtin = BUILTINS.iter().find(is_named)?;
        let none = ptr::null();
        // SAFETY: the caller holds the GIL, and the definition is static.
        Some(unsafe { (Cpython::get()?.new_builtin)(builtin, none, none) })
    });
    made.unwrap_or(ptr::null())
}

/// # Safety
/// The caller holds the GIL, and passes the arguments of a `METH_FASTCALL` function.
#[inline]
unsafe fn run(
    arguments: *const Object,
    count: isize,
    call: impl FnOnce(&Cpython, &[Object]) -> Option<u64>,
) -> Object {
    let Some(cpython) = Cpython::get() else {
        return ptr::null();
    };
    let arguments = match count {
        // With no arguments, the pointer may be null.
        0 => &[],
        // SAFETY: the caller promises that many objects.
        _ => unsafe { slice::from_raw_parts(arguments, count as usize) },
    };
    let answer = guarded(|| call(cpython, arguments));
    // SAFETY: the caller holds the GIL.
    unsafe { (cpython.new_int)(answer.unwrap_or(0)) }
}
