fn main() {
    // NVTX closes a library that declines it, but fork and thread-exit handlers still lead into this one.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
