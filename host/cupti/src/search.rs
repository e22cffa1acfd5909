//! Where to look for libcupti, and in what order.
//!
//! The dynamic loader keeps one library for each soname. Loading an older copy than the app's own would therefore break
//! the app's later imports, so the app's environment comes before cuhost's and the system's.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

/// What the process can't find out by itself.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// The user's `--cupti`: a library, or a folder that holds one. No other is then tried.
    pub explicit: Option<PathBuf>,
    /// The cuhost binary, whose Python environment may hold the wheel of its `cu12` or `cu13` extra.
    pub cuhost: Option<PathBuf>,
}

/// Why a library is a candidate, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Explicit,
    Loaded,
    App,
    Cuhost,
    System,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub path: PathBuf,
    pub origin: Origin,
}

/// Where wheels put libcupti, under `site-packages`.
const IN_PACKAGES: [&str; 3] = ["nvidia/cu[0-9]*/lib", "nvidia/cuda_cupti/lib", "torch/lib"];
/// Where toolkits and conda put it, under their prefix.
const IN_PREFIX: [&str; 4] = ["extras/CUPTI/lib64", "lib64", "lib", "targets/*/lib"];
const SYSTEM_PREFIXES: [&str; 3] = ["/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"];
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib"];

impl Search {
    /// The candidates, best first. Each origin is searched only when it is reached, so the usual case reads few folders.
    pub fn candidates(&self) -> impl Iterator<Item = Candidate> {
        let loaded = loaded_libraries();
        let runtime = loaded.iter().find_map(|path| major_of(path, "libcudart"));
        let origins: &[Origin] = match self.explicit {
            Some(_) => &[Origin::Explicit],
            None => &[Origin::Loaded, Origin::App, Origin::Cuhost, Origin::System],
        };
        let mut seen = HashSet::new();
        let found = origins.iter().flat_map(move |&origin| {
            self.paths(origin, &loaded, runtime)
                .into_iter()
                .map(move |path| Candidate { path, origin })
        });
        found.filter(move |one| {
            seen.insert(fs::canonicalize(&one.path).unwrap_or_else(|_| one.path.clone()))
        })
    }

    fn paths(&self, origin: Origin, loaded: &[PathBuf], runtime: Option<u32>) -> Vec<PathBuf> {
        let places: Vec<Vec<PathBuf>> = match (origin, &self.explicit) {
            (Origin::Explicit, Some(folder)) if folder.is_dir() => {
                vec![[vec![folder.clone()], under(folder)].concat()]
            }
            (Origin::Explicit, path) => return path.iter().cloned().collect(),
            (Origin::Loaded, _) => {
                return loaded
                    .iter()
                    .filter(|path| is_cupti(path))
                    .cloned()
                    .collect();
            }
            (Origin::App, _) => app_places(loaded),
            (Origin::Cuhost, _) => self
                .cuhost
                .iter()
                .filter_map(|binary| Some(under(&prefix_of(binary)?)))
                .collect(),
            (Origin::System, _) => system_places(),
        };
        let libraries = |folders: Vec<PathBuf>| {
            let mut paths: Vec<_> = folders
                .iter()
                .flat_map(|folder| expand(folder, "libcupti*"))
                .collect();
            paths.retain(|path| is_cupti(path));
            // Within one environment, the app's own CUDA series first, and else the newest.
            paths.sort_by_key(|path| {
                (
                    runtime.is_some() && major(path) != runtime,
                    Reverse(major(path)),
                )
            });
            paths
        };
        places.into_iter().flat_map(libraries).collect()
    }
}

/// The folders of each environment that the app may take its own libraries from.
fn app_places(loaded: &[PathBuf]) -> Vec<Vec<PathBuf>> {
    let is_packages =
        |path: &&Path| path.ends_with("site-packages") || path.ends_with("dist-packages");
    let mut packages: Vec<_> = loaded
        .iter()
        .filter_map(|path| path.ancestors().find(is_packages))
        .collect();
    packages.dedup();
    let mut places: Vec<_> = packages.into_iter().map(in_packages).collect();
    places.extend(
        folders_in("PYTHONPATH")
            .iter()
            .map(|folder| in_packages(folder)),
    );

    // A virtual environment's `python` is a link, so the name that was run says more than `/proc/self/exe` does.
    let programs = [
        executed_path(),
        env::args_os().next().map(PathBuf::from),
        env::current_exe().ok(),
    ];
    let runtimes = loaded
        .iter()
        .filter(|path| major_of(path, "libcudart").is_some())
        .cloned();
    let prefixes = programs
        .into_iter()
        .flatten()
        .chain(runtimes)
        .filter_map(|path| prefix_of(&path));
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .flat_map(folders_in);
    places.extend(
        prefixes
            .filter(|prefix| prefix != Path::new("/usr"))
            .chain(named)
            .map(|prefix| under(&prefix)),
    );
    if loaded
        .iter()
        .any(|path| path.to_string_lossy().contains("python"))
    {
        places.extend(shared_python_places());
    }

    places.extend(
        folders_in("LD_LIBRARY_PATH")
            .into_iter()
            .map(|folder| vec![folder]),
    );
    let toolkit = on_path("nvcc").and_then(|path| prefix_of(&fs::canonicalize(path).ok()?));
    places.extend(
        ["CUDA_HOME", "CUDA_PATH"]
            .into_iter()
            .flat_map(folders_in)
            .chain(toolkit)
            .map(|root| under(&root)),
    );
    places
}

/// Where pip installs outside a virtual environment.
fn shared_python_places() -> impl Iterator<Item = Vec<PathBuf>> {
    let home = folders_in("HOME")
        .into_iter()
        .map(|home| home.join(".local"));
    home.chain(["/usr/local".into(), "/usr".into()])
        .map(|prefix| wheels_under(&prefix))
}

fn system_places() -> Vec<Vec<PathBuf>> {
    let everywhere = |patterns: [&str; 3]| {
        patterns
            .map(|pattern| expand(Path::new("/"), pattern))
            .concat()
    };
    let toolkits = everywhere(SYSTEM_PREFIXES)
        .iter()
        .flat_map(|prefix| under(prefix))
        .collect();
    let python = on_path("python3")
        .and_then(|path| prefix_of(&path))
        .map(|prefix| wheels_under(&prefix));
    [toolkits, everywhere(SYSTEM_FOLDERS)]
        .into_iter()
        .chain(python)
        .chain(shared_python_places())
        .collect()
}

/// The folders that an environment variable lists. An empty entry is left out: no library is taken from the working
/// folder unasked.
fn folders_in(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value)
        .filter_map(|folder| std::path::absolute(folder).ok())
        .collect()
}

fn on_path(program: &str) -> Option<PathBuf> {
    folders_in("PATH")
        .into_iter()
        .map(|folder| folder.join(program))
        .find(|path| path.exists())
}

/// `PREFIX` for `PREFIX/bin/program` or `PREFIX/lib/library`. A file in any other folder belongs to no environment, and
/// its neighbours, in `/tmp` say, may be anyone's.
fn prefix_of(path: &Path) -> Option<PathBuf> {
    let folder = path.parent().filter(|folder| {
        ["bin", "lib", "lib64"]
            .iter()
            .any(|name| folder.ends_with(name))
    })?;
    Some(std::path::absolute(folder).ok()?.parent()?.to_owned())
}

fn in_packages(packages: &Path) -> Vec<PathBuf> {
    IN_PACKAGES
        .iter()
        .flat_map(|pattern| expand(packages, pattern))
        .collect()
}

fn wheels_under(prefix: &Path) -> Vec<PathBuf> {
    let packages = ["lib/python3*/*-packages", "lib64/python3*/*-packages"]
        .map(|pattern| expand(prefix, pattern));
    packages
        .concat()
        .iter()
        .flat_map(|folder| in_packages(folder))
        .collect()
}

/// The folders of a Python environment, conda environment or toolkit that may hold libcupti.
fn under(prefix: &Path) -> Vec<PathBuf> {
    let mut folders = wheels_under(prefix);
    folders.extend(IN_PREFIX.iter().flat_map(|pattern| expand(prefix, pattern)));
    folders
}

/// The existing paths that match `pattern` under `folder`, last name first, which is usually the newest.
fn expand(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let Some(folder) = folder.to_str().filter(|folder| !folder.is_empty()) else {
        return Vec::new();
    };
    let pattern = format!(
        "{}/{}",
        glob::Pattern::escape(folder.trim_end_matches('/')),
        pattern.trim_start_matches('/')
    );
    let mut paths: Vec<_> = glob::glob(&pattern)
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    paths.reverse();
    paths
}

/// Whether the file is named `libcupti.so*`, with the hash that wheel builders may add.
fn is_cupti(path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    name.split_once(".so")
        .is_some_and(|(stem, _)| stem.split('-').next() == Some("libcupti"))
}

/// The CUDA series in a libcupti's file name. Toolkits also have names without one, such as `libcupti.so.2025.1.0`.
pub(crate) fn major(path: &Path) -> Option<u32> {
    major_of(path, "libcupti")
}

fn major_of(path: &Path, library: &str) -> Option<u32> {
    let (stem, numbers) = path.file_name()?.to_str()?.split_once(".so.")?;
    let major = numbers.split('.').next()?.parse().ok()?;
    (stem.split('-').next() == Some(library) && major < 100).then_some(major)
}

/// The path that was given to `execve`.
fn executed_path() -> Option<PathBuf> {
    // SAFETY: AT_EXECFN is zero, or a C string that lives as long as the process.
    unsafe {
        let name = libc::getauxval(libc::AT_EXECFN);
        (name != 0).then(|| OsStr::from_bytes(CStr::from_ptr(name as *const _).to_bytes()).into())
    }
}

/// The shared libraries in this process, by the names that they were loaded under.
fn loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn note(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid entry, and the pointer that `loaded_libraries` gave it.
        unsafe {
            let name = (*info).dlpi_name;
            if !name.is_null() {
                (*paths.cast::<Vec<PathBuf>>())
                    .push(OsStr::from_bytes(CStr::from_ptr(name).to_bytes()).into());
            }
        }
        0
    }
    let mut paths: Vec<PathBuf> = Vec::new();
    // SAFETY: `note` is called only during this call, while `paths` is alive.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths.extend(env::current_exe());
    paths
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Origin::Explicit => "from --cupti",
            Origin::Loaded => "already loaded",
            Origin::App => "in the app's environment",
            Origin::Cuhost => "in cuhost's environment",
            Origin::System => "on the system",
        })
    }
}
