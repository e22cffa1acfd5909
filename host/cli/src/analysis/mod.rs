//! The plugins of a run, and what every batch goes through on its way to them, live or replayed.

mod replay;

use std::path::PathBuf;

use anyhow::{Context, Result};
use cuhost_events::kinds::window;
use cuhost_events::{Batch, Projection, Subscription};
use cuhost_recording::View;
use cuhost_report::{Report, Status};
use cuhost_runtime::{Compiled, OutputFolder, Pipeline, Plugin};

pub use replay::{progress_bar, replay, replay_windows};

use crate::catalog::Catalog;
use crate::config;
use crate::plugin_args::{DEFAULT_PLUGIN, PluginArgs, PluginChoice};
use crate::summary::{Summary, rows};

#[derive(Clone, Debug, clap::Args)]
pub struct AnalysisArgs {
    #[command(flatten)]
    pub plugins: PluginArgs,

    /// Take plugins, options and grants from this file [default, without grants: the nearest cuhost.toml]
    #[arg(long, value_name = "FILE", help_heading = "Plugins")]
    pub config: Option<PathBuf>,

    /// The folder for plugins' output files
    #[arg(
        long,
        value_name = "DIR",
        default_value = "cuhost-output",
        help_heading = "Plugins"
    )]
    pub output_dir: PathBuf,

    #[command(flatten)]
    pub view: crate::flags::view::ViewFlags,

    #[command(flatten)]
    pub limits: crate::flags::limits::LimitFlags,
}

impl AnalysisArgs {
    /// A named configuration's plugins come first. One that was only found applies where no plugin is named.
    fn choices(&self) -> Result<Vec<PluginChoice>> {
        let mut choices = match &self.config {
            Some(path) => config::named(path)?,
            None if self.plugins.0.is_empty() => config::nearest()?,
            None => Vec::new(),
        };
        choices.extend(self.plugins.0.iter().cloned());
        Ok(if choices.is_empty() {
            vec![PluginChoice::new(DEFAULT_PLUGIN)]
        } else {
            choices
        })
    }
}

/// The chosen plugins, compiled. Each capture window starts them anew.
pub struct Plugins(Vec<(PluginChoice, Compiled)>);

impl Plugins {
    pub fn compile(args: &AnalysisArgs) -> Result<Plugins> {
        let choices = args.choices()?;
        let catalog = Catalog::new(&args.limits.clone().into())?;
        let compile = |choice: PluginChoice| {
            let compiled = catalog.compile(&choice.name, &choice.settings.folder);
            Ok((
                choice.clone(),
                compiled.with_context(|| format!("cannot load the plugin {}", choice.name))?,
            ))
        };
        choices
            .into_iter()
            .map(compile)
            .collect::<Result<_>>()
            .map(Plugins)
    }

    pub fn start(&self, output_dir: PathBuf) -> Result<Vec<Plugin>> {
        let output = OutputFolder::new(output_dir);
        let start = |(choice, compiled): &(PluginChoice, Compiled)| {
            let described =
                Plugin::describe(compiled, &choice.name, &choice.settings, output.clone());
            let mut plugin =
                described.with_context(|| format!("cannot load the plugin {}", choice.name))?;
            let title = format!("{} {}", plugin.manifest().name, plugin.manifest().version);
            plugin
                .start()
                .with_context(|| format!("cannot start the plugin {}", title.trim_end()))?;
            Ok(plugin)
        };
        self.0.iter().map(start).collect()
    }
}

/// What comes between a source and the plugins: capture windows, the user's view, and the run's summary.
pub struct Intake {
    /// What the plugins and the view need from the source.
    pub subscription: Subscription,
    pub projection: Projection,
    pub summary: Summary,
    view: View,
    reported: Windows,
    /// How many capture windows there have been.
    pub windows: u32,
    admitting: bool,
}

/// Which capture windows a report covers.
#[derive(Clone, Copy, PartialEq)]
pub enum Windows {
    #[cfg(capture)]
    EachApart,
    Together,
    Only(u32),
}

/// A batch as the plugins get it.
#[cfg_attr(
    not(capture),
    expect(dead_code, reason = "only a live run reports on each window")
)]
pub struct Admitted {
    pub batch: Batch,
    pub opens_window: bool,
    pub closes_window: bool,
}

impl Intake {
    pub fn new(args: &AnalysisArgs, started: &[Plugin], reported: Windows) -> Result<Intake> {
        let mut subscription = Subscription::default();
        started
            .iter()
            .for_each(|plugin| subscription.extend(&plugin.wants().all));
        let mut projection = Pipeline::projection(started);
        let summary = Summary::new(subscription.clone(), projection.clone());
        let view = View::new(&args.view.clone().into())?;
        view.needs(&mut subscription, &mut projection);
        let admitting = !matches!(reported, Windows::Only(2..));
        Ok(Intake {
            subscription,
            projection,
            summary,
            view,
            reported,
            windows: 0,
            admitting,
        })
    }

    pub fn admit(&mut self, mut batch: Batch) -> Admitted {
        let (mut opens_window, mut closes_window) = (false, false);
        for (table, row) in rows(&batch, window::KIND) {
            let index = table.get(window::INDEX, row).unwrap_or(1);
            self.windows = self.windows.max(index);
            if table.get(window::OPEN, row) != Some(1) {
                closes_window = true;
                continue;
            }
            opens_window = true;
            self.admitting = !matches!(self.reported, Windows::Only(only) if only != index);
            if self.admitting && (index == 1 || self.reported != Windows::Together) {
                self.summary
                    .begin_window(index, table.get(window::TIME, row).unwrap_or(0));
            }
        }
        self.summary.observe(&batch);
        if !self.admitting {
            batch.retain(|kind| kind.always_passes());
        }
        let batch = self.view.apply(batch);
        if self.admitting {
            self.summary.count(&batch);
        }
        self.summary.steps = self.view.steps();
        self.admitting &= !closes_window;
        Admitted {
            batch,
            opens_window,
            closes_window,
        }
    }

    /// No more batches come.
    pub fn end(&mut self) {
        self.view
            .shortfall()
            .into_iter()
            .for_each(|note| self.summary.note(note));
        self.summary.end();
    }
}

/// Whether a plugin failed, or one of its checks did.
pub fn has_failure(report: &Report) -> bool {
    report
        .plugins
        .iter()
        .any(|plugin| plugin.status != Status::Ok)
}
