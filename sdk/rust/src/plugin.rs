//! The trait that a plugin implements, and what it tells the host before the app starts.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use crate::{Batch, Report, Selection};

/// An error stops the plugin, and the user sees its text.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[allow(unused_variables)]
pub trait Plugin: Default + 'static {
    /// Declares options. The name, version and summary come from `Cargo.toml`.
    fn describe(manifest: &mut Manifest) {}

    /// Reads options and subscribes, before the app starts.
    fn start(&mut self, setup: &mut Setup) -> Result;

    /// In a live run this is called at least every 250 ms, even with no rows.
    fn on_batch(&mut self, batch: &Batch) -> Result {
        Ok(())
    }

    /// For a [filter](Manifest::filter): chooses what later plugins get. Called after `on_batch`.
    fn select(&mut self, batch: &Batch, keep: &mut Selection) -> Result {
        Ok(())
    }

    /// Called after the last batch.
    fn finish(&mut self) -> Result {
        Ok(())
    }

    /// Called at any time, for live views too.
    fn report(&self, report: &mut Report) {}
}

/// Makes a [`Plugin`] the one that this crate's `.wasm` exports.
#[macro_export]
macro_rules! export {
    ($plugin:ty) => {
        #[cfg(target_arch = "wasm32")]
        #[unsafe(no_mangle)]
        fn cuhost_new_plugin() -> $crate::wasm::Exported {
            let identity = [
                env!("CARGO_PKG_NAME"),
                env!("CARGO_PKG_VERSION"),
                env!("CARGO_PKG_DESCRIPTION"),
            ];
            $crate::wasm::Exported::new::<$plugin>(identity)
        }

        // Keeps a native build from calling the plugin dead code.
        #[cfg(not(target_arch = "wasm32"))]
        const _: fn() -> $plugin = <$plugin>::default;
    };
}

/// What a plugin says about itself.
#[derive(Debug, Default)]
pub struct Manifest {
    pub(crate) options: Vec<OptionDeclaration>,
    pub(crate) filter: bool,
    pub(crate) interface: Option<String>,
}

#[derive(Debug)]
#[cfg_attr(
    not(target_arch = "wasm32"),
    expect(dead_code, reason = "only the real host shows help and reads files")
)]
pub(crate) struct OptionDeclaration {
    pub name: String,
    pub help: String,
    pub default: Option<String>,
    pub file: bool,
}

impl Manifest {
    /// Declares an option for `--opt NAME=VALUE`.
    pub fn option(&mut self, name: &str, default: Option<&str>, help: &str) -> &mut Self {
        let default = default.map(Into::into);
        self.options.push(OptionDeclaration {
            name: name.into(),
            help: help.into(),
            default,
            file: false,
        });
        self
    }

    /// Declares an option whose value the user gives as a path. The plugin gets the file's text.
    pub fn file_option(&mut self, name: &str, help: &str) -> &mut Self {
        self.options.push(OptionDeclaration {
            name: name.into(),
            help: help.into(),
            default: None,
            file: true,
        });
        self
    }

    /// Makes the plugin a filter: see [`Plugin::select`].
    pub fn filter(&mut self) -> &mut Self {
        self.filter = true;
        self
    }

    /// States the oldest interface version that the plugin can run on, such as `0.1.2`.
    pub fn need_interface(&mut self, version: &str) -> &mut Self {
        self.interface = Some(version.into());
        self
    }
}

/// The user's options, and the plugin's subscriptions.
#[derive(Debug, Default)]
pub struct Setup {
    pub(crate) values: BTreeMap<String, Vec<String>>,
    /// Kind, function globs, and whether it is required.
    pub(crate) kinds: Vec<(String, Vec<String>, bool)>,
    pub(crate) metrics: Vec<(Vec<String>, u64)>,
    /// The kinds of which only some columns are read.
    pub(crate) columns: BTreeMap<String, Vec<String>>,
}

impl Setup {
    /// Every value that the user gave for an option, in order; else its default, if any.
    pub fn values(&self, name: &str) -> &[String] {
        self.values.get(name).map_or(&[], Vec::as_slice)
    }

    /// An option's values, with those that are joined by commas taken apart.
    pub fn list(&self, name: &str) -> Vec<String> {
        self.values(name)
            .iter()
            .flat_map(|value| value.split(','))
            .map(|item| item.trim().into())
            .collect()
    }

    /// The last value of an option that must have one.
    pub fn option<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let value = self
            .values(name)
            .last()
            .ok_or_else(|| format!("it needs --opt {name}=..."))?;
        Ok(value
            .parse()
            .map_err(|error| format!("--opt {name}={value}: {error}"))?)
    }

    /// Asks for a kind. A replay that lacks it is refused.
    pub fn subscribe(&mut self, kind: impl AsRef<str>) -> &mut Self {
        self.subscribe_functions(kind, &[] as &[&str], true)
    }

    /// Asks for a kind that the plugin can do without.
    pub fn subscribe_optional(&mut self, kind: impl AsRef<str>) -> &mut Self {
        self.subscribe_functions(kind, &[] as &[&str], false)
    }

    /// Asks for the API calls or parameters of these functions, which may be globs.
    pub fn subscribe_functions(
        &mut self,
        kind: impl AsRef<str>,
        functions: &[impl AsRef<str>],
        required: bool,
    ) -> &mut Self {
        self.kinds
            .push((kind.as_ref().into(), owned(functions), required));
        self
    }

    /// Promises to read no other columns of a kind, so that the host can skip them. Without this, it fills every
    /// column that the plugin's code names. Calls add up.
    pub fn limit_columns(
        &mut self,
        kind: impl AsRef<str>,
        columns: &[impl AsRef<str>],
    ) -> &mut Self {
        self.columns
            .entry(kind.as_ref().into())
            .or_default()
            .extend(owned(columns));
        self
    }

    /// Asks for hardware metrics, which arrive as `metric_samples` and `metric_values`.
    pub fn subscribe_metrics(
        &mut self,
        metrics: &[impl AsRef<str>],
        interval_ns: u64,
    ) -> &mut Self {
        self.metrics.push((owned(metrics), interval_ns));
        self
    }
}

pub(crate) fn owned(texts: &[impl AsRef<str>]) -> Vec<String> {
    texts.iter().map(|text| text.as_ref().into()).collect()
}
