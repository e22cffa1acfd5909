//! Builds a Python plugin with componentize-py, which bundles CPython with the plugin's modules.

use std::path::Path;

use anyhow::Result;

use super::WORLD;
use crate::packages::COMPONENTIZE_PY;
use crate::{Download, Language, files, tools, vendor};

/// Does what the package's own script does. That script names the Python that installed it, which
/// may since have gone.
const RUN_COMPONENTIZE_PY: &str = "import sys, componentize_py; sys.exit(componentize_py.script())";

pub fn build(folder: &Path, on_download: impl FnOnce(&Download)) -> Result<Vec<u8>> {
    let vendored = vendor::ensure(folder, Language::Python)?;
    let mut python = tools::python()?;
    let compiler = COMPONENTIZE_PY.install(on_download)?;
    let scratch = tempfile::tempdir()?;
    let output = scratch.path().join("plugin.wasm");

    // `-c` puts the working folder on Python's path, so it must not hold the project's modules.
    python.current_dir(scratch.path());
    python.env("PYTHONPATH", compiler);
    python.args(["-c", RUN_COMPONENTIZE_PY, "--quiet", "--world", WORLD]);
    python.arg("--wit-path").arg(&vendored.wit);
    python.args(["componentize", "cuhost_exports"]);
    python.arg("--output").arg(&output);
    for modules in [&vendored.sdk, folder, &folder.join("packages")] {
        if modules.is_dir() {
            python.arg("--python-path").arg(modules);
        }
    }
    tools::run("componentize-py", &mut python)?;
    files::read(&output)
}
