//! Builds a C plugin with `zig cc`, which brings clang, a linker and a WASI libc in one package.

use std::env::consts::EXE_SUFFIX;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use wit_bindgen_core::Files;
use wit_parser::Resolve;

use super::{WORLD, component};
use crate::packages::ZIG;
use crate::{Download, Language, files, tools, vendor};

pub fn build(folder: &Path, on_download: impl FnOnce(&Download)) -> Result<Vec<u8>> {
    let vendored = vendor::ensure(folder, Language::C)?;
    // The bindings stay in the project, where the author's editor can find their header.
    let build_folder = folder.join("build");
    write_bindings(&vendored.wit, &build_folder)?;
    let module = build_folder.join("core.wasm");

    let package = ZIG.install(on_download)?;
    let mut zig = Command::new(package.join(format!("ziglang/zig{EXE_SUFFIX}")));
    zig.current_dir(folder);
    // A reactor has no `main`. The SDK reads every list through one struct type, which strict
    // aliasing would forbid.
    zig.args(["cc", "-target", "wasm32-wasi", "-mexec-model=reactor"]);
    zig.args(["-O2", "-fno-strict-aliasing", "-Wall"]);
    zig.arg("-I").arg(&vendored.sdk);
    zig.arg("-I").arg(&build_folder);
    zig.arg("-o").arg(&module);
    for sources in [folder, &folder.join("src"), &vendored.sdk, &build_folder] {
        zig.args(files::list(sources, &["c", "o"])?);
    }
    tools::run("zig cc", &mut zig)?;
    component::from_module(&module)
}

/// Writes wit-bindgen's header and source, and the object file that holds the component's type.
fn write_bindings(wit: &Path, folder: &Path) -> Result<()> {
    let mut resolve = Resolve::default();
    let (package, _sources) = resolve.push_dir(wit)?;
    let world = resolve.select_world(&[package], Some(WORLD))?;
    let options = wit_bindgen_c::Opts {
        // The bindings then release the lent batch as each call returns.
        autodrop_borrows: wit_bindgen_c::Enabled::Yes,
        ..Default::default()
    };
    let mut bindings = Files::default();
    options
        .build()
        .generate(&mut resolve, world, &mut bindings)?;
    for (name, contents) in bindings.iter() {
        files::write(&folder.join(name), contents)?;
    }
    Ok(())
}
