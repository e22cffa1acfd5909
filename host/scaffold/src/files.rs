//! File operations whose errors name their path.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a file, and creates any folder that it needs.
pub(crate) fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let complaint = || format!("cannot write {}", path.display());
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(complaint)?;
    }
    fs::write(path, contents).with_context(complaint)
}

/// Lists the files directly in `folder` that have one of `extensions`, sorted. A missing folder has
/// none.
pub(crate) fn list(folder: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let path = entry?.path();
        if extensions.iter().any(|wanted| has_extension(&path, wanted)) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

pub(crate) fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|found| found == wanted)
}
