//! `cuhost.toml`: the plugins that a team shares.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cuhost_runtime::{DirGrant, Settings};
use serde::Deserialize;

use crate::plugin_args::{PluginChoice, dir_grant};

const FILE_NAME: &str = "cuhost.toml";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigText {
    #[serde(default)]
    plugin: Vec<PluginText>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PluginText {
    name: String,
    #[serde(default)]
    options: toml::Table,
    #[serde(default)]
    allow_dir: Vec<String>,
    #[serde(default)]
    allow_env: Vec<String>,
}

/// The plugins of the file that the user named, with their grants.
pub fn named(path: &Path) -> Result<Vec<PluginChoice>> {
    read(path, true).with_context(|| path.display().to_string())
}

/// The plugins of the nearest `cuhost.toml` in or above the current folder, without their grants.
pub fn nearest() -> Result<Vec<PluginChoice>> {
    let here = std::env::current_dir().unwrap_or_default();
    let Some(path) = here
        .ancestors()
        .map(|folder| folder.join(FILE_NAME))
        .find(|path| path.is_file())
    else {
        return Ok(Vec::new());
    };
    read(&path, false).with_context(|| path.display().to_string())
}

fn read(path: &Path, trusted: bool) -> Result<Vec<PluginChoice>> {
    let mut text = String::new();
    let bytes = std::fs::File::open(path)?
        .take(MAX_BYTES + 1)
        .read_to_string(&mut text)?;
    ensure!(bytes as u64 <= MAX_BYTES, "it is larger than 1 MiB");
    let config: ConfigText = toml::from_str(&text)?;
    ensure!(!config.plugin.is_empty(), "it has no [[plugin]]");
    if !trusted
        && config
            .plugin
            .iter()
            .any(|plugin| !plugin.allow_dir.is_empty() || !plugin.allow_env.is_empty())
    {
        crate::complain(format_args!(
            "ignoring the grants in {0}; to apply them, add --config {0}",
            path.display()
        ));
    }
    let folder = path.parent().unwrap_or(Path::new(""));
    config
        .plugin
        .into_iter()
        .map(|plugin| plugin.choice(folder, trusted))
        .collect()
}

impl PluginText {
    fn choice(self, folder: &Path, trusted: bool) -> Result<PluginChoice> {
        let mut settings = Settings {
            folder: PathBuf::from(folder),
            untrusted: !trusted,
            ..Settings::default()
        };
        for (key, value) in self.options {
            let values = if let toml::Value::Array(values) = value {
                values
            } else {
                vec![value]
            };
            for value in values {
                let text = match value {
                    toml::Value::String(text) => text,
                    toml::Value::Array(_) | toml::Value::Table(_) => {
                        bail!("the option `{key}` must be a value or a list of them")
                    }
                    other => other.to_string(),
                };
                settings.options.push((key.clone(), text));
            }
        }
        if trusted {
            settings.dirs = self
                .allow_dir
                .iter()
                .map(|dir| dir_grant(dir))
                .collect::<Vec<DirGrant>>();
            settings.env = self.allow_env;
        }
        Ok(PluginChoice {
            name: self.name,
            settings,
        })
    }
}
