//! Turns the paths that a user gave into the files to open.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;

use crate::input::{Format, Input};

pub struct Listed {
    pub path: PathBuf,
    /// Whether it was only found in a folder, and may therefore be something else.
    pub is_found: bool,
    /// The format of a regular file. A pipe can be read only once, so it has none yet.
    pub format: Option<Format>,
    pub bytes: u64,
}

impl Listed {
    pub fn is_trace(&self) -> bool {
        matches!(
            self.format,
            Some(Format::Json | Format::Sqlite | Format::NsysReport)
        )
    }

    fn new(path: &Path, is_found: bool) -> Result<Listed> {
        let mut listed = Listed {
            path: path.into(),
            is_found,
            format: None,
            bytes: 0,
        };
        if path.is_file() {
            let input = Input::open(path).with_context(|| path.display().to_string())?;
            listed.format = Some(input.format);
            listed.bytes = input.bytes;
        }
        Ok(listed)
    }
}

/// The files of `paths`, with those of each folder in its place.
pub fn list(paths: &[impl AsRef<Path>]) -> Result<Vec<Listed>> {
    let mut files = Vec::new();
    for path in paths {
        let path = path.as_ref();
        if path.is_dir() {
            files.extend(list_folder(path)?);
        } else {
            files.push(Listed::new(path, false)?);
        }
    }
    let mut seen = FxHashSet::<PathBuf>::default();
    for file in &files {
        // A pipe has no canonical path.
        let canonical = file.path.canonicalize().unwrap_or(file.path.clone());
        let is_new = seen.insert(canonical);
        ensure!(
            is_new,
            "{} is given twice, which would count its events twice",
            file.path.display()
        );
    }
    Ok(files)
}

fn list_folder(folder: &Path) -> Result<Vec<Listed>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let entry = entry.with_context(|| folder.display().to_string())?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && entry.path().is_file() {
            paths.push(entry.path());
        }
    }
    // Going by length first puts rank 9 before rank 10.
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));

    let mut files = Vec::new();
    for path in &paths {
        files.push(Listed::new(path, true)?);
    }
    // A report and its export are the same run.
    let exports = files
        .iter()
        .filter(|file| file.format == Some(Format::Sqlite));
    let exported = FxHashSet::from_iter(exports.map(|file| stem(&file.path)));
    files.retain(|file| {
        file.format != Some(Format::NsysReport) || !exported.contains(&stem(&file.path))
    });
    Ok(files)
}

fn stem(path: &Path) -> PathBuf {
    let is_packed = path.extension().is_some_and(|ending| ending == "gz");
    let stem = path.with_extension("");
    if is_packed {
        stem.with_extension("")
    } else {
        stem
    }
}

/// The number in a name such as `rank3.json` or `job-rank_03.sqlite`.
pub fn rank_in_name(path: &Path) -> Option<u32> {
    let name = path.file_name()?.to_str()?.to_ascii_lowercase();
    let (before, after) = name.rsplit_once("rank")?;
    // `8rank_2.json` and `frank2.json` name no rank.
    if before.ends_with(char::is_alphanumeric) {
        return None;
    }
    let after = after.strip_prefix(['-', '_']).unwrap_or(after);
    let digits = after.split(|other: char| !other.is_ascii_digit()).next()?;
    digits.parse().ok()
}
