//! The code that takes a hooked function's place.
//!
//! It calls `$before`, and then jumps to the address in `$real` with the integer arguments and the
//! stack as they were. This is assembly because Rust can't forward a variadic call such as `execl`.

/// `rax` is saved because a variadic call passes a count in it. Seven pushes also leave the stack
/// aligned for the call. `endbr64` marks the target of an indirect jump.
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

/// `hint #34` is `bti c`, which marks the target of an indirect call.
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

/// Makes an array of hooks, from lines of `function_to_call_first: c"name" c"name";`.
macro_rules! hooks {
    ($($before:ident: $($name:literal)*;)*) => {
        [$($({
            static REAL: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
            #[unsafe(naked)]
            extern "C" fn replacement() {
                $crate::hooks::trampoline!($before, REAL)
            }
            $crate::hooks::Hook {
                name: $name,
                replacement: replacement as *const () as usize,
                real: &REAL,
                library: libc::RTLD_DEFAULT,
            }
        },)*)*]
    };
}

pub(crate) use {hooks, trampoline};
