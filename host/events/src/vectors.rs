//! Loops over whole columns, with the widest vectors that are common.

/// Runs `work`, compiled for AVX2 where the processor has that. Only what is inlined into it gains.
///
/// The baseline of x86-64 can neither widen numbers nor compare 64-bit ones in one instruction.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: The processor has the one feature that the function needs.
        return unsafe { with_avx2(work) };
    }
    work()
}
