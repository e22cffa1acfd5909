//! The copy of the SDK and the WIT that each project keeps, so that nothing has to be published.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry, include_dir};
use toml::{Table, Value};

use crate::Language;

/// From a project's folder. It is laid out like this repository, since the Rust SDK finds the WIT by a relative path.
pub(crate) const FOLDER: &str = "vendor/cuhost";

static SDKS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../sdk");
static WIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../wit");
const WORKSPACE_MANIFEST: &str = include_str!("../../../Cargo.toml");

pub(crate) struct Vendored {
    pub sdk: PathBuf,
    pub wit: PathBuf,
}

/// Gives the project a copy unless it has one. An existing copy is left as it is.
pub(crate) fn ensure(project: &Path, language: Language) -> Result<Vendored> {
    let root = project.join(FOLDER);
    let vendored = Vendored {
        sdk: root.join("sdk").join(language.id()),
        wit: root.join("wit"),
    };
    if !vendored.wit.exists() {
        for file in WIT.files() {
            write(&vendored.wit.join(file.path()), file.contents())?;
        }
    }
    if !vendored.sdk.exists() {
        extract(
            SDKS.get_dir(language.id())
                .context("every language has an SDK")?,
            &root.join("sdk"),
        )?;
        if language == Language::Rust {
            write(
                &vendored.sdk.join("Cargo.toml"),
                standalone_manifest()?.as_bytes(),
            )?;
        }
    }
    Ok(vendored)
}

/// Writes a file, and any folder that it needs.
pub(crate) fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let written = path
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, contents));
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn extract(folder: &Dir, destination: &Path) -> Result<()> {
    for entry in folder.entries() {
        match entry {
            DirEntry::Dir(inner) if inner.path().ends_with("__pycache__") => {}
            DirEntry::Dir(inner) => extract(inner, destination)?,
            DirEntry::File(file) => write(&destination.join(file.path()), file.contents())?,
        }
    }
    Ok(())
}

/// The Rust SDK's manifest, with what it inherits from the workspace written out.
fn standalone_manifest() -> Result<String> {
    let workspace = &WORKSPACE_MANIFEST.parse::<Table>()?["workspace"];
    let text = SDKS
        .get_file("rust/Cargo.toml")
        .and_then(|file| file.contents_utf8());
    let mut manifest: Table = text.context("the Rust SDK has a manifest")?.parse()?;
    manifest.remove("lints");
    manifest.remove("example");
    for (section, entries) in &mut manifest {
        let inherited = &workspace[if section == "package" {
            "package"
        } else {
            "dependencies"
        }];
        for (name, value) in entries.as_table_mut().into_iter().flatten() {
            if value.get("workspace") == Some(&Value::Boolean(true)) {
                *value = inherited[name].clone();
            }
        }
    }
    Ok(manifest.to_string())
}

#[test]
fn the_rust_sdk_inherits_nothing() {
    let manifest = standalone_manifest().unwrap();
    assert!(!manifest.contains("workspace"), "{manifest}");
    assert_eq!(
        manifest.parse::<Table>().unwrap()["package"]["edition"].as_str(),
        Some("2024")
    );
}
