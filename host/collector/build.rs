//! Keeps the library loaded for good. NVTX closes a library that declines it, but fork and
//! thread-exit handlers still lead into this one.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
