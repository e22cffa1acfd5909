//! `--plugin`, and the flags that belong to the `--plugin` before them.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, Error, ValueHint};
use cuhost_runtime::{DirGrant, Settings};

pub const DEFAULT_PLUGIN: &str = "kernel_stats";

#[derive(Clone, Debug)]
pub struct PluginChoice {
    /// A name or a path.
    pub name: String,
    pub settings: Settings,
}

impl PluginChoice {
    pub fn new(name: &str) -> Self {
        PluginChoice {
            name: name.into(),
            settings: Settings::default(),
        }
    }
}

/// The plugins that the command line names, in order.
#[derive(Clone, Debug, Default)]
pub struct PluginArgs(pub Vec<PluginChoice>);

/// Reads `DIR` or `DIR:rw`.
pub fn dir_grant(text: &str) -> DirGrant {
    let writable = text.strip_suffix(":rw");
    DirGrant {
        path: PathBuf::from(writable.unwrap_or(text)),
        writable: writable.is_some(),
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("expected KEY=VALUE")
}

impl clap::Args for PluginArgs {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str, value: &'static str, help: &'static str| {
            Arg::new(name)
                .long(name)
                .value_name(value)
                .help(help)
                .action(ArgAction::Append)
                .help_heading("Plugins")
        };
        command.args([
            flag(
                "plugin",
                "NAME|PATH",
                "A plugin to run; repeat it, in pipeline order [default: kernel_stats]",
            )
            .value_hint(ValueHint::FilePath),
            flag("opt", "KEY=VALUE", "An option of the --plugin before it")
                .value_parser(key_and_value),
            flag(
                "allow-dir",
                "DIR[:rw]",
                "Let the --plugin before it read a folder; with :rw, also write there",
            ),
            flag(
                "allow-env",
                "NAME",
                "Let the --plugin before it read an environment variable",
            ),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for PluginArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut plugins: Vec<_> = placed::<String>(matches, "plugin")
            .map(|(at, name)| (at, PluginChoice::new(name)))
            .collect();
        if plugins.is_empty()
            && ["opt", "allow-dir", "allow-env"]
                .iter()
                .any(|flag| matches.contains_id(flag))
        {
            plugins.push((0, PluginChoice::new(DEFAULT_PLUGIN)));
        }
        for (at, option) in placed::<(String, String)>(matches, "opt") {
            owner(&mut plugins, at, "opt")?.options.push(option.clone());
        }
        for (at, dir) in placed::<String>(matches, "allow-dir") {
            owner(&mut plugins, at, "allow-dir")?
                .dirs
                .push(dir_grant(dir));
        }
        for (at, name) in placed::<String>(matches, "allow-env") {
            owner(&mut plugins, at, "allow-env")?.env.push(name.clone());
        }
        Ok(PluginArgs(
            plugins.into_iter().map(|(_, plugin)| plugin).collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// A flag's values, each with its place on the command line.
fn placed<'a, T: Clone + Send + Sync + 'static>(
    matches: &'a ArgMatches,
    flag: &str,
) -> impl Iterator<Item = (usize, &'a T)> {
    matches
        .indices_of(flag)
        .into_iter()
        .flatten()
        .zip(matches.get_many(flag).into_iter().flatten())
}

fn owner<'a>(
    plugins: &'a mut [(usize, PluginChoice)],
    at: usize,
    flag: &str,
) -> Result<&'a mut Settings, Error> {
    let before = plugins
        .iter_mut()
        .rfind(|(plugin_at, _)| *plugin_at < at)
        .map(|(_, plugin)| &mut plugin.settings);
    before.ok_or_else(|| {
        Error::raw(
            ErrorKind::ArgumentConflict,
            format!("--{flag} must follow the --plugin that it is for"),
        )
    })
}
