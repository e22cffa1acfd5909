//! Builds a JavaScript or TypeScript plugin with jco.
//!
//! It uses jco's default engine, StarlingMonkey, since the QuickJS backend never releases a
//! borrowed batch.

use std::path::Path;

use anyhow::{Result, ensure};

use super::WORLD;
use crate::packages::JCO;
use crate::{Download, Language, files, tools, vendor};

const JCO_SCRIPT: &str = "node_modules/@bytecodealliance/jco/dist/jco.js";

pub fn build(folder: &Path, on_download: impl FnOnce(&Download)) -> Result<Vec<u8>> {
    let vendored = vendor::ensure(folder, Language::Js)?;
    let mut node = tools::node()?;
    let jco = JCO.install(on_download)?.join(JCO_SCRIPT);
    let scratch = tempfile::tempdir()?;
    let output = scratch.path().join("plugin.wasm");

    // Where a plugin uses one of Node's modules, jco adds to the WIT, so it gets a copy.
    let wit = scratch.path().join("wit");
    for file in files::list(&vendored.wit, &["wit"])? {
        let name = file.strip_prefix(&vendored.wit)?;
        files::write(&wit.join(name), &files::read(&file)?)?;
    }

    let entry_point = vendored.sdk.join("exports.ts");
    let bundle_config = vendored.sdk.join("bundle.config.mjs");
    node.current_dir(folder);
    node.arg(jco).arg("componentize").arg(entry_point);
    node.args(["--disable", "http", "fetch-event"]);
    node.args(["--world-name", WORLD]);
    node.arg("--wit").arg(&wit);
    node.arg("--bundle-config").arg(bundle_config);
    node.arg("--out").arg(&output);
    tools::run("jco", &mut node)?;

    let uses_node = wit.join("deps").exists();
    ensure!(
        !uses_node,
        "the plugin uses a Node.js module or global, named above, that cuhost does not provide"
    );
    files::read(&output)
}
