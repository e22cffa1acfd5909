//! Sets `cfg(capture)` where live programs can be traced: with the feature, on Linux.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(capture)");
    let has_feature = env::var_os("CARGO_FEATURE_CAPTURE").is_some();
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if has_feature && is_linux {
        println!("cargo::rustc-cfg=capture");
    }
}
