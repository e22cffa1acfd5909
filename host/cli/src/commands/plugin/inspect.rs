//! `cuhost plugin inspect` and `cuhost plugin list`.

use std::path::Path;

use anyhow::{Context, Result};
use cuhost_report::{Stream, plain};
use cuhost_runtime::{Compiled, OutputFolder, Plugin, Settings};

use crate::catalog::{self, BUILT_IN, Catalog};

#[derive(clap::Args)]
pub struct InspectArgs {
    #[arg(value_name = "NAME|PATH")]
    plugin: String,

    #[command(flatten)]
    limits: crate::flags::limits::LimitFlags,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    limits: crate::flags::limits::LimitFlags,
}

/// Whatever the plugin writes goes to `scratch`.
fn describe(catalog: &Catalog, name: &str, scratch: &Path) -> Result<(Compiled, Plugin)> {
    let compiled = catalog.compile(name, Path::new(""))?;
    let plugin = Plugin::describe(
        &compiled,
        name,
        &Settings::default(),
        OutputFolder::new(scratch.into()),
    )?;
    Ok((compiled, plugin))
}

fn print(lines: Vec<String>) -> Result<u8> {
    crate::output::print(
        Stream::Stdout,
        &lines
            .iter()
            .map(|line| format!("{}\n", plain(line)))
            .collect::<String>(),
    )?;
    Ok(0)
}

pub fn inspect(args: InspectArgs) -> Result<u8> {
    let scratch = tempfile::tempdir()?;
    let described = describe(
        &Catalog::new(&args.limits.into())?,
        &args.plugin,
        scratch.path(),
    );
    let (compiled, mut plugin) =
        described.with_context(|| format!("cannot load the plugin {}", args.plugin))?;
    let started = plugin.start();
    let (manifest, wants) = (plugin.manifest(), plugin.wants());

    let mut lines = vec![
        format!("{} {}: {}", manifest.name, manifest.version, manifest.about),
        String::new(),
    ];
    let needs = manifest
        .needs_interface
        .as_ref()
        .map(|version| format!(", needs {version}"))
        .unwrap_or_default();
    lines.push(format!(
        "Interface: built for {}{needs}",
        compiled.interface_version
    ));
    lines.push(format!(
        "Filter: {}",
        if manifest.filter { "yes" } else { "no" }
    ));

    lines.push(format!(
        "Options:{}",
        if manifest.options.is_empty() {
            " none"
        } else {
            ""
        }
    ));
    for option in &manifest.options {
        let default = option
            .default
            .as_ref()
            .map(|value| format!(" [default: {value}]"))
            .unwrap_or_default();
        lines.push(format!(
            "  {}={}  {}{default}",
            option.name,
            if option.file { "FILE" } else { "VALUE" },
            option.help
        ));
    }

    lines.push("Subscription, with default options:".into());
    for (kind, functions) in &wants.all.kinds {
        let optional = if wants.required.kinds.contains_key(kind) {
            ""
        } else {
            " (optional)"
        };
        let functions: String = functions.iter().map(|glob| format!(" {glob}")).collect();
        lines.push(format!("  {kind}{optional}{functions}"));
    }
    lines.extend(
        wants
            .all
            .metrics
            .iter()
            .map(|metric| format!("  metric {metric}")),
    );
    if let Err(error) = started {
        lines.push(format!(
            "  (perhaps more: with no options, {})",
            error.to_string().lines().next().unwrap_or_default()
        ));
    }

    lines.push("Imports:".into());
    lines.extend(compiled.imports.iter().map(|import| {
        format!(
            "  {} ({} functions)",
            import.interface,
            import.functions.len()
        )
    }));
    print(lines)
}

pub fn list(args: ListArgs) -> Result<u8> {
    let (catalog, scratch) = (Catalog::new(&args.limits.into())?, tempfile::tempdir()?);
    let files = catalog::search_path()
        .into_iter()
        .flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let wasm = files
        .map(|file| file.path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "wasm"));
    let mut installed: Vec<String> = wasm.map(|path| path.display().to_string()).collect();
    installed.sort();
    let names: Vec<&str> = BUILT_IN
        .iter()
        .map(|(name, _)| *name)
        .chain(installed.iter().map(String::as_str))
        .collect();
    let width = names
        .iter()
        .map(|name| name.chars().count())
        .max()
        .unwrap_or(0);
    let line = |name: &&str| match describe(&catalog, name, scratch.path()) {
        Ok((_, plugin)) => format!("{name:width$}  {}", plugin.manifest().about),
        Err(error) => format!("{name:width$}  cannot be loaded: {error:#}"),
    };
    print(names.iter().map(line).collect())
}
