//! Stand-ins for imported functions, which let the collector act just before a call.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

#[derive(Clone, Copy)]
pub struct Hook {
    pub name: &'static CStr,
    pub replacement: usize,
    /// Gets the function's address before any call is redirected.
    pub real: &'static AtomicUsize,
    /// The library whose function is meant, where a process may hold several; otherwise null.
    pub library: *mut c_void,
}

impl Hook {
    /// Returns false where there is no such function.
    pub fn find_real(&self) -> bool {
        const RTLD_DL_SYMENT: c_int = 1;
        // SAFETY: the library is open or `RTLD_DEFAULT`, the name is a C string, and the out-parameters are valid.
        let address = unsafe {
            let address = libc::dlsym(self.library, self.name.as_ptr());
            let (mut info, mut symbol) = (std::mem::zeroed(), ptr::null::<libc::Elf64_Sym>());
            libc::dladdr1(address, &mut info, (&raw mut symbol).cast(), RTLD_DL_SYMENT);
            // A program that isn't position-independent may answer with its own stub, which would lead back here.
            let is_stub = symbol.as_ref().is_some_and(|symbol| symbol.st_shndx == 0);
            if is_stub {
                libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr())
            } else {
                address
            }
        };
        self.real.store(address as usize, Release);
        !address.is_null()
    }

    /// Whether an object's calls by this name go to the function that is meant.
    ///
    /// # Safety
    /// `object` is an open handle.
    pub unsafe fn applies_to(&self, object: *mut c_void) -> bool {
        // SAFETY: as above.
        self.library.is_null()
            || unsafe { libc::dlsym(object, self.name.as_ptr()) } as usize
                == self.real.load(Acquire)
    }
}

/// Calls `$before`, then jumps to the real function with every argument in place, a variadic list included.
#[cfg(target_arch = "x86_64")]
macro_rules! trampoline {
    ($before:ident, $real:ident) => {
        std::arch::naked_asm!(
            "endbr64",
            "push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9",
            "call {before}",
            "pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax",
            "jmp qword ptr [rip + {real}]",
            before = sym $before, real = sym $real,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! trampoline {
    ($before:ident, $real:ident) => {
        std::arch::naked_asm!(
            "hint #34",
            "stp x29, x30, [sp, #-80]!",
            "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
            "bl {before}",
            "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]",
            "ldp x29, x30, [sp], #80",
            "adrp x16, {real}",
            "ldr x16, [x16, :lo12:{real}]",
            "br x16",
            before = sym $before, real = sym $real,
        )
    };
}

/// An array of hooks, from `function_to_call_first: c"name" c"name";`.
macro_rules! hooks {
    ($($before:ident: $($name:literal)*;)*) => {
        [$($({
            static REAL: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
            #[unsafe(naked)]
            extern "C" fn replacement() {
                $crate::hook::trampoline!($before, REAL)
            }
            Hook { name: $name, replacement: replacement as *const () as usize, real: &REAL, library: libc::RTLD_DEFAULT }
        },)*)*]
    };
}

pub(crate) use {hooks, trampoline};
