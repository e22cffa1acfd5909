//! Finds a plugin by name or path, and compiles it.

use std::any::Any;
use std::borrow::Cow;
use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use cuhost_embedded::PLUGINS as BUILT_IN;
use cuhost_runtime::{Compiled, Limits, LogListener, Runtime};

use super::PluginChoice;

/// Is given a plugin's name and size as the compiler starts on it. What it returns, such as a
/// progress bar, is dropped when the compiler is done.
pub type CompileListener = fn(name: &str, wasm_bytes: usize) -> Box<dyn Any>;

/// Where plugins come from, and what each may use.
#[derive(Clone)]
pub struct Catalog {
    pub limits: Limits,
    /// Folders of installed plugins. They are searched before the built-in ones.
    pub search_path: Vec<PathBuf>,
    /// Where compiled plugins are kept between runs.
    pub cache_dir: Option<PathBuf>,
    pub on_compile: CompileListener,
    /// Is given what plugins log or print.
    pub on_log: LogListener,
}

/// Follows `CUHOST_PLUGIN_PATH` and `CUHOST_CACHE`.
impl Default for Catalog {
    fn default() -> Self {
        let folders = env::var_os("CUHOST_PLUGIN_PATH").unwrap_or_default();
        let search_path =
            env::split_paths(&folders).filter(|folder| !folder.as_os_str().is_empty());
        let cache = match env::var_os("CUHOST_CACHE") {
            Some(folder) => Some(PathBuf::from(folder)),
            None => dirs::cache_dir().map(|folder| folder.join("cuhost")),
        };
        Catalog {
            limits: Limits::default(),
            search_path: search_path.collect(),
            cache_dir: cache.map(|folder| folder.join("compiled")),
            on_compile: |_, _| Box::new(()),
            on_log: Arc::new(|line| tracing::info!("{line}")),
        }
    }
}

impl Catalog {
    /// The built-in plugins' names, and then the installed ones' paths.
    pub fn list(&self) -> Vec<String> {
        let mut installed = Vec::new();
        for folder in self
            .search_path
            .iter()
            .filter_map(|folder| folder.read_dir().ok())
        {
            let paths = folder.flatten().map(|file| file.path());
            let plugins =
                paths.filter(|path| path.extension().is_some_and(|ending| ending == "wasm"));
            installed.extend(plugins.map(|path| path.display().to_string()));
        }
        installed.sort();
        built_in_names()
            .map(String::from)
            .chain(installed)
            .collect()
    }

    pub fn compiler(&self) -> Result<Compiler<'_>> {
        let runtime = Runtime::new(
            self.limits.clone(),
            self.cache_dir.clone(),
            self.on_log.clone(),
        )?;
        Ok(Compiler {
            catalog: self,
            runtime,
        })
    }

    /// `name` may be a path from `folder`.
    fn find(&self, name: &str, folder: &Path) -> Result<Cow<'static, [u8]>> {
        let path = folder.join(name);
        if path.is_file() {
            return self.read(&path);
        }

        let stem = name.strip_suffix(".wasm").unwrap_or(name);
        if !stem.contains(std::path::is_separator) {
            for folder in &self.search_path {
                let installed = folder.join(format!("{stem}.wasm"));
                if installed.is_file() {
                    return self.read(&installed);
                }
            }
            if let Some((_, wasm)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == stem) {
                tracing::debug!(name, "using a built-in plugin");
                return Ok(Cow::Borrowed(wasm));
            }
        }

        if path.is_dir() {
            bail!(
                "it is a folder; name the .wasm file that `cuhost plugin build {name}` writes there"
            );
        }
        bail!(
            "there is no such file, and no such plugin in CUHOST_PLUGIN_PATH. Built in: {}",
            Vec::from_iter(built_in_names()).join(", ")
        )
    }

    /// Reads no more than it takes for the runtime to see that a file is too large.
    fn read(&self, path: &Path) -> Result<Cow<'static, [u8]>> {
        tracing::debug!(?path, "reading a plugin");
        let most_bytes = self.limits.max_plugin_size.as_u64().saturating_add(1);
        let mut wasm = Vec::new();
        File::open(path)
            .and_then(|file| file.take(most_bytes).read_to_end(&mut wasm))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Cow::Owned(wasm))
    }
}

fn built_in_names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|(name, _)| *name)
}

/// Compiles a catalog's plugins, all for one runtime.
pub struct Compiler<'a> {
    catalog: &'a Catalog,
    runtime: Runtime,
}

impl Compiler<'_> {
    pub fn compile(&self, choice: &PluginChoice) -> Result<Compiled> {
        let name = &choice.name;
        let compile = |wasm: Cow<[u8]>| {
            let announce = || (self.catalog.on_compile)(name, wasm.len());
            self.runtime.compile(&wasm, announce)
        };
        self.catalog
            .find(name, &choice.settings.folder)
            .and_then(compile)
            .with_context(|| format!("cannot load the plugin {name}"))
    }
}
