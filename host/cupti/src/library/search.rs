//! Where to look for libcupti, and in what order.
//!
//! The dynamic loader keeps one library for each soname. Loading an older copy than the app's own
//! would therefore break the app's later imports, so the app's environment comes before cuhost's
//! and the system's.

use std::collections::HashSet;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use super::places::{Place, expand, is_cupti, prefix_of, runtime_series};

/// What the process can't find out by itself.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// The user's `--cupti`: a library, or a folder that holds one. No other is then tried.
    pub explicit: Option<PathBuf>,
    /// The cuhost binary, whose Python environment may hold the wheel of its `cu12` or `cu13`
    /// extra.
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

const SYSTEM_PREFIXES: [&str; 3] = ["/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"];
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib"];

impl Search {
    /// Returns the candidates, best first. Each origin is searched only when it is reached, so the
    /// usual case reads few folders.
    pub fn candidates(&self) -> impl Iterator<Item = Candidate> {
        let loaded = loaded_libraries();
        let origins: &[Origin] = match self.explicit {
            Some(_) => &[Origin::Explicit],
            None => &[Origin::Loaded, Origin::App, Origin::Cuhost, Origin::System],
        };
        let found = origins.iter().flat_map(move |&origin| {
            let paths = self.paths(origin, &loaded);
            paths
                .into_iter()
                .map(move |path| Candidate { path, origin })
        });
        // Many links may lead to one file.
        let mut seen = HashSet::new();
        found.filter(move |Candidate { path, .. }| {
            let file = fs::canonicalize(path).unwrap_or_else(|_| path.clone());
            seen.insert(file)
        })
    }

    fn paths(&self, origin: Origin, loaded: &[PathBuf]) -> Vec<PathBuf> {
        let places = match (origin, &self.explicit) {
            (Origin::Explicit, Some(folder)) if folder.is_dir() => {
                vec![Place::folder(folder).and(Place::prefix(folder))]
            }
            (Origin::Explicit, file) => return Vec::from_iter(file.clone()),
            (Origin::Loaded, _) => {
                return loaded
                    .iter()
                    .filter(|path| is_cupti(path))
                    .cloned()
                    .collect();
            }
            (Origin::App, _) => app_places(loaded),
            (Origin::Cuhost, _) => {
                let prefix = self.cuhost.as_deref().and_then(prefix_of);
                Vec::from_iter(prefix.as_deref().map(Place::prefix))
            }
            (Origin::System, _) => system_places(),
        };
        let app_series = loaded.iter().find_map(|path| runtime_series(path));
        let libraries = places.iter().flat_map(|place| place.libraries(app_series));
        libraries.collect()
    }
}

/// Returns each environment that the app may take its own libraries from.
fn app_places(loaded: &[PathBuf]) -> Vec<Place> {
    let mut places = Vec::new();
    for folder in packages_in_use(loaded) {
        places.push(Place::packages(folder));
    }
    for folder in folders_in("PYTHONPATH") {
        places.push(Place::packages(&folder));
    }
    for prefix in app_prefixes(loaded) {
        places.push(Place::prefix(&prefix));
    }
    let is_python = |path: &PathBuf| path.to_string_lossy().contains("python");
    if loaded.iter().any(is_python) {
        places.extend(shared_python_places());
    }
    for folder in folders_in("LD_LIBRARY_PATH") {
        places.push(Place::folder(&folder));
    }
    for toolkit in toolkits() {
        places.push(Place::prefix(&toolkit));
    }
    places
}

/// Returns the folders of Python packages from which the process has loaded libraries.
fn packages_in_use(loaded: &[PathBuf]) -> Vec<&Path> {
    let is_packages =
        |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let mut folders: Vec<&Path> = loaded
        .iter()
        .filter_map(|path| path.ancestors().find(is_packages))
        .collect();
    folders.dedup();
    folders
}

/// Returns the prefixes of the program, of its CUDA runtime, and of the active environments.
fn app_prefixes(loaded: &[PathBuf]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    // A virtual environment's `python` is a link, so the name that was run says more than
    // `/proc/self/exe` does.
    files.extend(executed_path());
    files.extend(env::args_os().next().map(PathBuf::from));
    files.extend(env::current_exe());
    let runtimes = loaded.iter().filter(|path| runtime_series(path).is_some());
    files.extend(runtimes.cloned());

    let mut prefixes: Vec<PathBuf> = files.iter().filter_map(|file| prefix_of(file)).collect();
    // That is the system, which comes last.
    prefixes.retain(|prefix| prefix != Path::new("/usr"));
    prefixes.extend(folders_in("VIRTUAL_ENV"));
    prefixes.extend(folders_in("CONDA_PREFIX"));
    prefixes
}

/// Returns the CUDA toolkits that the environment names.
fn toolkits() -> Vec<PathBuf> {
    let mut toolkits = folders_in("CUDA_HOME");
    toolkits.extend(folders_in("CUDA_PATH"));
    let compiler = on_path("nvcc").and_then(|link| fs::canonicalize(link).ok());
    toolkits.extend(compiler.as_deref().and_then(prefix_of));
    toolkits
}

/// Returns where pip installs outside a virtual environment.
fn shared_python_places() -> Vec<Place> {
    let mut places = Vec::new();
    for home in folders_in("HOME") {
        places.push(Place::wheels(&home.join(".local")));
    }
    places.push(Place::wheels(Path::new("/usr/local")));
    places.push(Place::wheels(Path::new("/usr")));
    places
}

fn system_places() -> Vec<Place> {
    let root = Path::new("/");
    let mut toolkits = Place::default();
    for prefix in expand(root, &SYSTEM_PREFIXES) {
        toolkits = toolkits.and(Place::prefix(&prefix));
    }
    let mut places = vec![toolkits, Place::matching(root, &SYSTEM_FOLDERS)];
    if let Some(prefix) = on_path("python3").as_deref().and_then(prefix_of) {
        places.push(Place::wheels(&prefix));
    }
    places.extend(shared_python_places());
    places
}

/// Returns the folders that an environment variable lists. An empty entry is left out, so that no
/// library is taken from the working folder unasked.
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

/// Returns the path that was given to `execve`.
fn executed_path() -> Option<PathBuf> {
    // SAFETY: the call has no preconditions.
    let address = unsafe { libc::getauxval(libc::AT_EXECFN) };
    if address == 0 {
        return None;
    }
    // SAFETY: it is a C string that lives as long as the process.
    let path = unsafe { CStr::from_ptr(address as *const _) };
    Some(OsStr::from_bytes(path.to_bytes()).into())
}

/// The shared libraries in this process, by the names that they were loaded under.
fn loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn add(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid entry, and `paths` is the vector below.
        unsafe {
            let name = (*info).dlpi_name;
            if !name.is_null() {
                let path = OsStr::from_bytes(CStr::from_ptr(name).to_bytes());
                (*paths.cast::<Vec<PathBuf>>()).push(path.into());
            }
        }
        0
    }
    let mut paths: Vec<PathBuf> = Vec::new();
    // SAFETY: `add` is called only during this call, while `paths` is alive.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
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
