//! Turns the core module that a Rust or C compiler makes into a component.

use std::path::Path;

use anyhow::{Context, Result};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmparser::{Parser, Payload};
use wit_component::ComponentEncoder;

use crate::files;

/// Wraps a core module, which must carry its component type, as wit-bindgen's output does.
pub fn from_module(path: &Path) -> Result<Vec<u8>> {
    let module = without_debug_info(&files::read(path)?)?;
    // C's libc imports WASI preview 1, which the adapter translates. The encoder leaves the adapter
    // out of a module that has no such import.
    ComponentEncoder::default()
        .validate(true)
        .module(&module)?
        .adapter(
            WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
            WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
        )?
        .encode()
        .with_context(|| format!("{} is not a cuhost plugin", path.display()))
}

/// Returns the module without its DWARF, which is most of a C plugin's size. Function names stay,
/// for backtraces.
fn without_debug_info(module: &[u8]) -> Result<Vec<u8>> {
    let mut kept = Vec::new();
    // The parser gives the range of a section's contents, without its header. The whole section
    // starts where the previous one ended, and the first also brings the module's own header.
    let mut section_start = 0;
    for payload in Parser::new(0).parse_all(module) {
        let payload = payload?;
        let Some((_id, contents)) = payload.as_section() else {
            continue;
        };
        if !is_debug_info(&payload) {
            kept.extend(&module[section_start..contents.end]);
        }
        section_start = contents.end;
    }
    Ok(kept)
}

fn is_debug_info(payload: &Payload) -> bool {
    match payload {
        Payload::CustomSection(section) => section.name().starts_with(".debug_"),
        _ => false,
    }
}
