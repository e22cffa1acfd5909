//! Where wheels, conda and toolkits put libcupti, and what they call it.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Where Python keeps its packages, under a prefix.
const PACKAGE_FOLDERS: [&str; 2] = ["lib/python3*/*-packages", "lib64/python3*/*-packages"];
/// Where wheels put libcupti, among those packages.
const IN_PACKAGES: [&str; 3] = ["nvidia/cu[0-9]*/lib", "nvidia/cuda_cupti/lib", "torch/lib"];
/// Where toolkits and conda put it, under their prefix.
const IN_PREFIX: [&str; 4] = ["extras/CUPTI/lib64", "lib64", "lib", "targets/*/lib"];

/// The folders of one environment. Their libraries are ranked together.
#[derive(Default)]
pub struct Place(Vec<PathBuf>);

impl Place {
    pub fn folder(folder: &Path) -> Place {
        Place(vec![folder.to_owned()])
    }

    pub fn matching(folder: &Path, patterns: &[&str]) -> Place {
        Place(expand(folder, patterns))
    }

    /// The wheels in a folder such as `site-packages`.
    pub fn packages(folder: &Path) -> Place {
        Place::matching(folder, &IN_PACKAGES)
    }

    /// The wheels of every Python under a prefix.
    pub fn wheels(prefix: &Path) -> Place {
        let mut place = Place::default();
        for folder in expand(prefix, &PACKAGE_FOLDERS) {
            place = place.and(Place::packages(&folder));
        }
        place
    }

    /// A whole Python environment, conda environment or toolkit.
    pub fn prefix(prefix: &Path) -> Place {
        Place::wheels(prefix).and(Place::matching(prefix, &IN_PREFIX))
    }

    pub fn and(mut self, other: Place) -> Place {
        self.0.extend(other.0);
        self
    }

    /// Returns the copies of libcupti: those of the app's own CUDA series first, then the newest.
    pub fn libraries(&self, app_series: Option<u32>) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for folder in &self.0 {
            paths.extend(expand(folder, &["libcupti*"]));
        }
        paths.retain(|path| is_cupti(path));
        paths.sort_by_key(|path| {
            let series = cupti_series(path);
            let differs_from_app = app_series.is_some() && series != app_series;
            (differs_from_app, Reverse(series))
        });
        paths
    }
}

/// Returns `PREFIX` for `PREFIX/bin/program` or `PREFIX/lib/library`. A file in any other folder
/// belongs to no environment, and its neighbours, in `/tmp` say, may be anyone's.
pub fn prefix_of(path: &Path) -> Option<PathBuf> {
    let folder = path.parent()?;
    let is_standard = ["bin", "lib", "lib64"]
        .iter()
        .any(|name| folder.ends_with(name));
    if !is_standard {
        return None;
    }
    let folder = std::path::absolute(folder).ok()?;
    Some(folder.parent()?.to_owned())
}

/// Returns the existing paths under `folder` that match each pattern in turn. For each, the last
/// name comes first, since that is usually the newest.
pub fn expand(folder: &Path, patterns: &[&str]) -> Vec<PathBuf> {
    let Some(folder) = folder.to_str().filter(|folder| !folder.is_empty()) else {
        return Vec::new();
    };
    let folder = glob::Pattern::escape(folder.trim_end_matches('/'));
    let mut paths = Vec::new();
    for pattern in patterns {
        let pattern = pattern.trim_start_matches('/');
        let Ok(matches) = glob::glob(&format!("{folder}/{pattern}")) else {
            continue;
        };
        let readable: Vec<PathBuf> = matches.filter_map(Result::ok).collect();
        paths.extend(readable.into_iter().rev());
    }
    paths
}

pub fn is_cupti(path: &Path) -> bool {
    ending_of(path, "libcupti").is_some()
}

/// Returns the CUDA series in a libcupti's file name.
pub fn cupti_series(path: &Path) -> Option<u32> {
    series_of(path, "libcupti")
}

/// Returns the CUDA series of a file that is a CUDA runtime.
pub fn runtime_series(path: &Path) -> Option<u32> {
    series_of(path, "libcudart")
}

fn series_of(path: &Path, library: &str) -> Option<u32> {
    let numbers = ending_of(path, library)?.strip_prefix('.')?;
    let first: u32 = numbers.split('.').next()?.parse().ok()?;
    // Toolkits also have names with a year, such as `libcupti.so.2025.1.0`.
    (first < 100).then_some(first)
}

/// Returns what follows `LIBRARY.so` in a file's name. Wheel builders may add a hash before `.so`.
fn ending_of<'a>(path: &'a Path, library: &str) -> Option<&'a str> {
    let name = path.file_name().and_then(OsStr::to_str)?;
    let (stem, ending) = name.split_once(".so")?;
    let is_library = stem.split('-').next() == Some(library);
    is_library.then_some(ending)
}
