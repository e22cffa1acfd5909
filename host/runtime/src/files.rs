//! A plugin's output files, which stay inside the output folder.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use wasmtime::error::Context;
use wasmtime::{Result, ensure};

use crate::Limits;
use crate::limits::Allowance;

const MAX_NAME_BYTES: usize = 128;

/// The folder that the plugins of one pipeline write to. It is made by the first write.
#[derive(Clone)]
pub struct OutputFolder {
    path: PathBuf,
    taken: Arc<Mutex<HashSet<String>>>,
}

impl OutputFolder {
    pub fn new(path: PathBuf) -> Self {
        OutputFolder {
            path,
            taken: Arc::default(),
        }
    }

    /// Creates `name`, or `2-name` where another plugin has that. It replaces a link rather than follow it.
    fn create(&self, name: &str) -> io::Result<(PathBuf, File)> {
        let mut taken = self.taken.lock().expect("no holder panics");
        let mut choices =
            std::iter::once(name.into()).chain((2..).map(|number| format!("{number}-{name}")));
        let path = self.path.join(
            choices
                .find(|choice| taken.insert(choice.clone()))
                .expect("the choices never end"),
        );
        fs::create_dir_all(&self.path)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok((path.clone(), File::create_new(path)?)),
        }
    }
}

pub(crate) struct Files {
    folder: OutputFolder,
    open: BTreeMap<String, (PathBuf, File)>,
    max_files: usize,
    allowance: Allowance,
}

impl Files {
    pub fn new(folder: OutputFolder, limits: &Limits) -> Self {
        let allowance = Allowance::new(limits.max_output, "its output files (--max-output)");
        Files {
            folder,
            open: BTreeMap::new(),
            max_files: limits.max_handles,
            allowance,
        }
    }

    pub fn append(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        self.allowance.spend(bytes.len())?;
        if !self.open.contains_key(name) {
            let plain = !name.starts_with('.')
                && !name.contains(|c: char| c.is_control() || "/\\:".contains(c));
            ensure!(
                plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
                "{name:.128} is not a name for an output file: it must have no folder part or leading dot"
            );
            ensure!(
                self.open.len() < self.max_files,
                "it made more than {} files (--max-handles)",
                self.max_files
            );
            let created = self.folder.create(name);
            self.open.insert(
                name.into(),
                created.with_context(|| cannot_write(&self.folder.path.join(name)))?,
            );
        }
        let (path, file) = &self.open[name];
        (&*file)
            .write_all(bytes)
            .with_context(|| cannot_write(path))
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.open.values().map(|(path, _)| path.clone()).collect()
    }
}

fn cannot_write(path: &std::path::Path) -> String {
    format!("cannot write {}", path.display())
}
