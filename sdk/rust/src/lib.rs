//! Write cuhost plugins in Rust.
