//! Sets how the library is linked.

fn main() {
    // It stays loaded for good. NVTX closes a library that declines it, but fork and thread-exit
    // handlers still lead into this one.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // Its imports are bound as it loads, so its own calls never reach the hooks that it installs.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,now");
}
