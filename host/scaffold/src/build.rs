//! `cuhost plugin build`: from a project's source to a component.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use wasi_preview1_component_adapter_provider as adapter;
use wasmparser::Payload;
use wit_bindgen_core::Files;

use crate::project::files_in;
use crate::tools::{self, COMPONENTIZE_PY, JCO, RUST_TARGET, ZIG};
use crate::{Language, Project, vendor};

const WORLD: &str = "filter-plugin";

/// Writes [`Project::wasm`]. A build that fails leaves the previous one in place.
pub fn build(project: &Project) -> Result<()> {
    let folder = &project.folder;
    let component = match project.language()? {
        Language::Rust => rust(folder)?,
        Language::Python => python(folder)?,
        Language::Js => javascript(folder)?,
        Language::C => c(folder)?,
    };
    vendor::write(&project.wasm(), &component)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The module without its DWARF, which is most of a C plugin's size. Function names stay, for backtraces.
fn without_debug_info(module: &[u8]) -> Result<Vec<u8>> {
    let (mut kept, mut start) = (Vec::new(), 0);
    for payload in wasmparser::Parser::new(0).parse_all(module) {
        let payload = payload?;
        let Some((_, contents)) = payload.as_section() else {
            continue;
        };
        if !matches!(payload, Payload::CustomSection(section) if section.name().starts_with(".debug_"))
        {
            kept.extend(&module[start..contents.end]);
        }
        start = contents.end;
    }
    Ok(kept)
}

/// Wraps a core module that carries its component type.
fn component_of(module: &Path) -> Result<Vec<u8>> {
    let encoder = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&without_debug_info(&read(module)?)?)?;
    let mut encoder = encoder.adapter(
        adapter::WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
        adapter::WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
    )?;
    encoder
        .encode()
        .with_context(|| format!("{} is not a cuhost plugin", module.display()))
}

fn rust(folder: &Path) -> Result<Vec<u8>> {
    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }

    if String::from_utf8_lossy(&read(&folder.join("Cargo.toml"))?).contains(vendor::FOLDER) {
        vendor::ensure(folder, Language::Rust)?;
    }
    let mut cargo = tools::cargo(folder)?;
    cargo.args([
        "build",
        "--release",
        "--lib",
        "--target",
        RUST_TARGET,
        "--message-format=json-render-diagnostics",
    ]);
    let built = cargo
        .current_dir(folder)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(
        built.status.success(),
        "cargo failed ({}); its messages are above",
        built.status
    );
    let messages = built.stdout.split(|&byte| byte == b'\n');
    let mut files = messages
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok())
        .flat_map(|a| a.filenames);
    let module = files.rfind(|file| {
        file.extension()
            .is_some_and(|extension| extension == "wasm")
    });
    component_of(
        &module.context(
            "cargo made no .wasm; Cargo.toml needs `crate-type = [\"cdylib\"]` under [lib]",
        )?,
    )
}

fn python(folder: &Path) -> Result<Vec<u8>> {
    let (vendored, mut python) = (vendor::ensure(folder, Language::Python)?, tools::python()?);
    let scratch = tempfile::tempdir()?;
    let output = scratch.path().join("plugin.wasm");
    python
        .env("PYTHONPATH", COMPONENTIZE_PY.install()?)
        .current_dir(scratch.path());
    python.args([
        "-c",
        "import sys, componentize_py; sys.exit(componentize_py.script())",
    ]);
    python
        .args(["--quiet", "--world", WORLD, "--wit-path"])
        .arg(&vendored.wit);
    python
        .args(["componentize", "cuhost_exports", "--output"])
        .arg(&output);
    for path in [&vendored.sdk, folder, &folder.join("packages")]
        .into_iter()
        .filter(|path| path.is_dir())
    {
        python.arg("--python-path").arg(path);
    }
    tools::run("componentize-py", &mut python)?;
    read(&output)
}

/// Uses jco's default engine, StarlingMonkey. Its QuickJS backend never releases a borrowed batch.
fn javascript(folder: &Path) -> Result<Vec<u8>> {
    let (vendored, mut node) = (vendor::ensure(folder, Language::Js)?, tools::node()?);
    // jco edits the WIT where a plugin uses one of Node's modules, so it gets a copy.
    let scratch = tempfile::tempdir()?;
    let (wit, output) = (
        scratch.path().join("wit"),
        scratch.path().join("plugin.wasm"),
    );
    for file in files_in(&vendored.wit, &["wit"])? {
        vendor::write(&wit.join(file.strip_prefix(&vendored.wit)?), &read(&file)?)?;
    }
    node.arg(
        JCO.install()?
            .join("node_modules/@bytecodealliance/jco/dist/jco.js"),
    )
    .current_dir(folder);
    node.arg("componentize")
        .arg(vendored.sdk.join("exports.ts"));
    node.args([
        "--disable",
        "http",
        "fetch-event",
        "--world-name",
        WORLD,
        "--wit",
    ])
    .arg(&wit);
    node.arg("--bundle-config")
        .arg(vendored.sdk.join("bundle.config.mjs"))
        .arg("--out")
        .arg(&output);
    tools::run("jco", &mut node)?;
    let uses_node = wit.join("deps").exists();
    ensure!(
        !uses_node,
        "the plugin uses a Node.js module or global, named above, that cuhost does not provide"
    );
    read(&output)
}

fn c(folder: &Path) -> Result<Vec<u8>> {
    let vendored = vendor::ensure(folder, Language::C)?;
    let build = folder.join("build");
    write_c_bindings(&vendored.wit, &build)?;
    let module = build.join("core.wasm");
    let mut zig = Command::new(ZIG.install()?.join(format!("ziglang/zig{EXE_SUFFIX}")));
    zig.args([
        "cc",
        "-target",
        "wasm32-wasi",
        "-mexec-model=reactor",
        "-O2",
        "-fno-strict-aliasing",
        "-Wall",
    ]);
    zig.arg("-I")
        .arg(&vendored.sdk)
        .arg("-I")
        .arg(&build)
        .arg("-o")
        .arg(&module)
        .current_dir(folder);
    for sources in [folder, &folder.join("src"), &vendored.sdk, &build] {
        zig.args(files_in(sources, &["c", "o"])?);
    }
    tools::run("zig cc", &mut zig)?;
    component_of(&module)
}

/// Writes wit-bindgen's header and source, and the object file that holds the component's type.
fn write_c_bindings(wit: &Path, folder: &Path) -> Result<()> {
    let mut resolve = wit_parser::Resolve::default();
    let (package, _) = resolve.push_dir(wit)?;
    let world = resolve.select_world(&[package], Some(WORLD))?;
    let options = wit_bindgen_c::Opts {
        autodrop_borrows: wit_bindgen_c::Enabled::Yes,
        ..Default::default()
    };
    let mut files = Files::default();
    options.build().generate(&mut resolve, world, &mut files)?;
    files
        .iter()
        .try_for_each(|(name, contents)| vendor::write(&folder.join(name), contents))
}
