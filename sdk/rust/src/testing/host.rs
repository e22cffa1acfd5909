//! Stands in for the functions that a Wasm build imports from cuhost.

use std::cell::RefCell;
use std::collections::HashMap;

pub type HostBatch = super::TestBatch;

const NO_SCHEMA: &str = "the host's schema exists only under cuhost: use `cuhost plugin test`";

thread_local! {
    /// The output files by name. Each test has a thread of its own, so it sees only its own files.
    static FILES: RefCell<HashMap<String, Vec<u8>>> = RefCell::default();
}

pub fn log(message: &str) {
    eprintln!("{message}");
}

pub fn write_file(name: &str, bytes: &[u8]) {
    FILES.with_borrow_mut(|files| {
        let file = files.entry(name.into()).or_default();
        file.extend(bytes);
    });
}

/// Removes and returns what plugins on this thread have written to an output file.
pub fn take_file(name: &str) -> Option<Vec<u8>> {
    FILES.with_borrow_mut(|files| files.remove(name))
}

/// Returns the name of every kind. It panics in a native test.
pub fn kinds() -> Vec<String> {
    panic!("{NO_SCHEMA}")
}

/// Returns a kind's columns, each with its type. It panics in a native test.
pub fn columns(_kind: &str) -> Vec<(String, String)> {
    panic!("{NO_SCHEMA}")
}

/// Returns the name of one value of an enumeration. It panics in a native test.
pub fn enum_name(_enumeration: &str, _value: u32) -> Option<String> {
    panic!("{NO_SCHEMA}")
}
