//! Finds a plugin by name or path, and compiles it.

use std::borrow::Cow;
use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cuhost_runtime::{Compiled, Limits, Runtime};
use indicatif::{ProgressBar, ProgressFinish};

pub const BUILT_IN: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/plugins.rs"));

/// Smaller plugins compile too quickly to mention.
const SLOW_TO_COMPILE_BYTES: usize = 1 << 20;

pub struct Catalog {
    runtime: Runtime,
    max_bytes: u64,
}

/// The folders in `CUHOST_PLUGIN_PATH`.
pub fn search_path() -> Vec<PathBuf> {
    let folders = std::env::var_os("CUHOST_PLUGIN_PATH").unwrap_or_default();
    std::env::split_paths(&folders)
        .filter(|folder| !folder.as_os_str().is_empty())
        .collect()
}

/// The line goes out in one write, so that the app's output can't split it. A closed stderr is no
/// reason to stop a plugin.
fn print_log_line(line: cuhost_runtime::LogLine) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes());
}

impl Catalog {
    pub fn new(limits: &Limits) -> Result<Catalog> {
        let cache = std::env::var_os("CUHOST_CACHE")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("cuhost")));
        let cache = cache.map(|folder| folder.join("compiled"));
        let runtime = Runtime::new(limits.clone(), cache, std::sync::Arc::new(print_log_line))?;
        Ok(Catalog {
            runtime,
            max_bytes: limits.max_plugin_size.as_u64(),
        })
    }

    /// `name` may be a path from `folder`.
    pub fn compile(&self, name: &str, folder: &Path) -> Result<Compiled> {
        let wasm = self.find(name, folder)?;
        self.runtime.compile(&wasm, || {
            (wasm.len() >= SLOW_TO_COMPILE_BYTES).then(|| progress(name))
        })
    }

    fn find(&self, name: &str, folder: &Path) -> Result<Cow<'static, [u8]>> {
        let path = folder.join(name);
        if path.is_file() {
            return self.read(&path);
        }
        let stem = name.strip_suffix(".wasm").unwrap_or(name);
        if !stem.contains(std::path::is_separator) {
            let mut installed = search_path()
                .into_iter()
                .map(|folder| folder.join(format!("{stem}.wasm")));
            if let Some(path) = installed.find(|path| path.is_file()) {
                return self.read(&path);
            }
            if let Some((_, wasm)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == stem) {
                return Ok(Cow::Borrowed(wasm));
            }
        }
        if path.is_dir() {
            bail!(
                "it is a folder; name the .wasm file that `cuhost plugin build {name}` writes there"
            );
        }
        let names: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).collect();
        bail!(
            "there is no such file, and no such plugin in CUHOST_PLUGIN_PATH. Built in: {}",
            names.join(", ")
        )
    }

    /// Reads no more than it takes to see that a file is too large.
    fn read(&self, path: &Path) -> Result<Cow<'static, [u8]>> {
        let mut wasm = Vec::new();
        let read = File::open(path).and_then(|file| {
            file.take(self.max_bytes.saturating_add(1))
                .read_to_end(&mut wasm)
        });
        read.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Cow::Owned(wasm))
    }
}

fn progress(name: &str) -> ProgressBar {
    let message = format!(
        "compiling {}; later runs will use the cache",
        cuhost_report::plain(name)
    );
    if !std::io::stderr().is_terminal() {
        crate::complain(&message);
    }
    let spinner = ProgressBar::new_spinner()
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}
