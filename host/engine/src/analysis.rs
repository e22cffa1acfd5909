//! The making of one report: batches go past the witness and through the view, to the summary and the plugins.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use anyhow::Result;
use cuhost_events::{Batch, Projection, Subscription};
use cuhost_report::Report;
use cuhost_runtime::{Pace, Pipeline, Plugin, Viewer};

use crate::summary::Summary;
use crate::verdict::{Reading, Witness};
use crate::{View, ViewOptions};

/// How to analyse a run, whichever plugins do it.
#[derive(Clone, Debug)]
pub struct Options {
    pub view: ViewOptions,
    /// The folder for plugins' output files. It is made by the first write.
    pub output_dir: PathBuf,
    /// In a replay, the one capture window to report on, from 1. Without it, all are taken together.
    pub window: Option<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            view: ViewOptions::default(),
            output_dir: "cuhost-output".into(),
            window: None,
        }
    }
}

/// The kinds and columns that somebody reads.
#[derive(Clone, Debug)]
pub struct Needs {
    pub subscription: Subscription,
    pub projection: Projection,
}

impl Needs {
    pub(crate) fn of_plugins(started: &[Plugin]) -> Needs {
        let mut subscription = Subscription::default();
        for plugin in started {
            subscription.extend(&plugin.wants().all);
        }
        Needs {
            subscription,
            projection: Pipeline::projection(started),
        }
    }

    /// Widens this to what a recording has.
    pub(crate) fn add_for_recording(&mut self) {
        self.subscription.extend(&Subscription::of_a_recording());
        self.projection = Projection::everything();
    }

    pub(crate) fn with_view(mut self, view: &View) -> Needs {
        view.needs(&mut self.subscription, &mut self.projection);
        self
    }
}

pub(crate) struct Analysis {
    pace: Pace,
    witness: Witness,
    pipeline: Pipeline,
    handle: ReportHandle,
    /// That of the last batch that was passed on.
    watermark: u64,
}

impl Analysis {
    /// `began` is when cuhost began to work on the run, for the report's account of its cost.
    pub fn new(started: Vec<Plugin>, view: &View, pace: Pace, began: Instant) -> Result<Analysis> {
        let mut used = Needs::of_plugins(&started);
        let witness = Witness::new(&used.clone().with_view(view));
        // The user should hear of a probe that can't run.
        used.subscription = used.subscription.with_probes_on();
        let summary = Summary::new(used, readings(&started, view), began);
        let pipeline = Pipeline::new(started, pace)?;
        let handle = ReportHandle {
            summary: Arc::new(Mutex::new(summary)),
            plugins: pipeline.viewer(),
        };
        Ok(Analysis {
            pace,
            witness,
            pipeline,
            handle,
            watermark: 0,
        })
    }

    /// Adds the columns that the verdict is drawn from, in a run that collects `collected`.
    pub fn add_columns(&self, collected: &Subscription, projection: &mut Projection) {
        self.witness.add_columns(collected, projection);
    }

    /// The view is lent, because one view serves all of a run's windows.
    pub fn push(&mut self, batch: Batch, view: &mut View) {
        let sightings = self.witness.observe(&batch);
        view.push(batch);
        if let Some(sightings) = sightings {
            view.push(sightings);
        }
        self.take_from(view);
    }

    /// Passes on the batches that the view has ready.
    pub fn take_from(&mut self, view: &mut View) {
        while let Some(batch) = view.next_batch() {
            // The finder gives an empty batch for each that it holds. Only a live run promises plugins regular calls.
            if self.pace == Pace::ReplayInBursts && !batch.is_news_after(self.watermark) {
                continue;
            }
            self.watermark = batch.watermark;
            self.handle.summary().observe(&batch);
            self.pipeline.push(&batch);
        }
        // Counting them goes through every process, and a replay reports only at its end.
        if self.pace == Pace::Live {
            self.handle.summary().steps = view.steps();
        }
    }

    /// Says that no more batches come. The plugins go on until they have caught up.
    pub fn close(&mut self, view: &mut View) {
        if let Some(sightings) = self.witness.finish() {
            view.push(sightings);
        }
        view.finish();
        self.take_from(view);
        self.pipeline.close();
        let mut summary = self.handle.summary();
        summary.is_closed = true;
        summary.steps = view.steps();
        for note in view.notes() {
            summary.note(note);
        }
    }

    pub fn handle(&self) -> &ReportHandle {
        &self.handle
    }
}

/// What each plugin's numbers are made from. That includes what the filters before it go by.
fn readings(started: &[Plugin], view: &View) -> Vec<Reading> {
    let mut readings = Vec::new();
    let mut is_filtered = false;
    for plugin in started {
        let mut needs = Needs::of_plugins(std::slice::from_ref(plugin)).with_view(view);
        if is_filtered {
            needs.projection.add_scope_links();
        }
        readings.push(Reading::of(&needs));
        is_filtered |= plugin.manifest().filter;
    }
    readings
}

/// Gives an analysis's report, from any thread and at any time.
#[derive(Clone)]
pub(crate) struct ReportHandle {
    summary: Arc<Mutex<Summary>>,
    plugins: Viewer,
}

impl ReportHandle {
    pub fn summary(&self) -> MutexGuard<'_, Summary> {
        self.summary.lock().expect("no holder panics")
    }

    /// The report so far. Once the analysis is closed, this waits for the plugins' last word.
    pub fn report(&self) -> Report {
        // A copy, so that waiting for the plugins keeps no batch from being added.
        let summary = self.summary().clone();
        if summary.is_closed {
            summary.report(self.plugins.wait_for_end())
        } else {
            summary.report(self.plugins.snapshot())
        }
    }

    /// Waits until the plugins of a closed analysis have ended.
    pub fn wait_for_plugins(&self) {
        self.plugins.wait_for_end();
    }

    /// The report so far, without waiting long for a plugin that is behind.
    pub fn snapshot(&self) -> Report {
        let summary = self.summary().clone();
        summary.report(self.plugins.snapshot())
    }
}
