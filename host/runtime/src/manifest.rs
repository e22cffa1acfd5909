//! What a plugin says about itself, and the options that it gets.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use cuhost_events::{ColumnId, KindId, Subscription};

use crate::Settings;

const MAX_OPTION_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub about: String,
    pub needs_interface: Option<String>,
    pub options: Vec<OptionDeclaration>,
    pub filter: bool,
}

#[derive(Clone, Debug)]
pub struct OptionDeclaration {
    pub name: String,
    pub help: String,
    pub default: Option<String>,
    /// The user gives a path, and the plugin gets the file's text.
    pub file: bool,
}

/// What a plugin subscribed to.
#[derive(Clone, Debug, Default)]
pub struct Wants {
    pub all: Subscription,
    /// The part that it can't do without.
    pub required: Subscription,
    /// The kinds of which it reads only some columns.
    pub(crate) columns: BTreeMap<KindId, BTreeSet<ColumnId>>,
}

impl Wants {
    pub(crate) fn may_read(&self, column: ColumnId) -> bool {
        self.columns
            .get(&column.kind)
            .is_none_or(|columns| columns.contains(&column))
    }
}

impl Manifest {
    /// The values of each option: the user's, else its default.
    pub(crate) fn resolve(&self, settings: &Settings) -> Result<BTreeMap<String, Vec<String>>> {
        let mut values: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (name, value) in &settings.options {
            let Some(option) = self.options.iter().find(|option| option.name == *name) else {
                let names: Vec<_> = self
                    .options
                    .iter()
                    .map(|option| option.name.as_str())
                    .collect();
                bail!(
                    "it has no option `{name}`; it has {}",
                    if names.is_empty() {
                        "none".into()
                    } else {
                        names.join(", ")
                    }
                );
            };
            let value = if option.file {
                read_option_file(name, value, settings)?
            } else {
                value.clone()
            };
            values.entry(name.clone()).or_default().push(value);
        }
        for option in &self.options {
            values
                .entry(option.name.clone())
                .or_insert_with(|| Vec::from_iter(option.default.clone()));
        }
        Ok(values)
    }
}

fn read_option_file(name: &str, path: &str, settings: &Settings) -> Result<String> {
    ensure!(
        !settings.untrusted,
        "its option `{name}` would read {path}: name the configuration with --config to allow that"
    );
    let mut text = String::new();
    let read = File::open(settings.folder.join(path)).and_then(|file| {
        file.take(MAX_OPTION_FILE_BYTES + 1)
            .read_to_string(&mut text)
    });
    let bytes = read.with_context(|| format!("--opt {name}={path}"))?;
    ensure!(
        bytes as u64 <= MAX_OPTION_FILE_BYTES,
        "--opt {name}={path}: the file is larger than 16 MiB"
    );
    Ok(text.trim_start_matches('\u{feff}').into())
}
