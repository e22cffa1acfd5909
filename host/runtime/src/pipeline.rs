//! Plugins in order, each on its own thread. A slow one delays only those that it filters for.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use cuhost_events::{Batch, Projection, Subscription};

use crate::compile::WASM_STACK_BYTES;
use crate::narrow::Narrower;
use crate::queue::{Queue, Spooler};
use crate::worker::{Published, Worker};
use crate::{Limits, Outcome, Plugin};

/// How long a snapshot waits for each plugin before it takes that plugin's previous report.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(1);

/// How many batches may wait for a spooler that is writing.
const SPOOLER_BACKLOG: usize = 32;

/// What happens when a plugin falls behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Its events are spooled.
    Live,
    /// The source waits.
    Replay,
}

/// The way into one plugin's queue.
pub(crate) struct Feed {
    /// What the plugin, and those that it filters for, subscribed to.
    wanted: Subscription,
    queue: Arc<Queue>,
    spooler: Option<(crossbeam_channel::Sender<Batch>, JoinHandle<()>)>,
}

impl Feed {
    fn new(wanted: Subscription, queue: Arc<Queue>, pace: Pace, limits: &Limits) -> Result<Feed> {
        let mut feed = Feed {
            wanted,
            queue: queue.clone(),
            spooler: None,
        };
        if pace == Pace::Live {
            let (sender, batches) = crossbeam_channel::bounded(SPOOLER_BACKLOG);
            let mut spooler = Spooler::new(queue, limits);
            let spool = move || batches.into_iter().for_each(|batch| spooler.add(batch));
            feed.spooler = Some((
                sender,
                thread::Builder::new().name("spool".into()).spawn(spool)?,
            ));
        }
        Ok(feed)
    }

    pub fn send(&self, batch: &Batch) {
        let mut batch = batch.clone();
        batch.retain(|kind| self.wanted.has(kind));
        match &self.spooler {
            Some((sender, _)) => {
                self.queue.expect();
                sender.send(batch).expect("the spooler runs until `end`");
            }
            None => self.queue.add_when_there_is_room(batch),
        }
    }

    pub fn end(self, failed_filter: Option<String>) {
        if let Some((sender, thread)) = self.spooler {
            drop(sender);
            thread.join().expect("the spooler does not panic");
        }
        self.queue.end(failed_filter);
    }
}

pub struct Pipeline {
    /// The plugins up to and including the first filter.
    feeds: Vec<Feed>,
    workers: Vec<JoinHandle<Outcome>>,
    viewer: Viewer,
}

/// Gets reports from a pipeline while it runs, from any thread.
#[derive(Clone, Default)]
pub struct Viewer(Vec<(Arc<Queue>, Arc<Published>)>);

impl Pipeline {
    /// The columns that a pipeline of these started plugins reads.
    pub fn projection(plugins: &[Plugin]) -> Projection {
        let mut projection = Projection::minimal();
        Narrower::add_columns(&mut projection);
        if plugins.iter().any(|plugin| plugin.manifest().filter) {
            projection.add_scope_links();
        }
        plugins
            .iter()
            .flat_map(Plugin::columns)
            .for_each(|column| projection.add(column));
        projection
    }

    /// Takes plugins that have been started.
    pub fn new(plugins: Vec<Plugin>, pace: Pace) -> Result<Pipeline> {
        let mut pipeline = Pipeline {
            feeds: Vec::new(),
            workers: Vec::new(),
            viewer: Viewer::default(),
        };
        // From the last plugin back, so that each filter can take the feeds of those after it.
        for plugin in plugins.into_iter().rev() {
            let downstream = if plugin.manifest().filter {
                std::mem::take(&mut pipeline.feeds)
            } else {
                Vec::new()
            };
            let mut wanted = plugin.wants().all.clone();
            downstream
                .iter()
                .for_each(|feed| wanted.extend(&feed.wanted));
            let (queue, published) = (Arc::<Queue>::default(), Arc::<Published>::default());
            pipeline
                .feeds
                .push(Feed::new(wanted, queue.clone(), pace, plugin.limits())?);
            pipeline
                .viewer
                .0
                .insert(0, (queue.clone(), published.clone()));
            let thread = thread::Builder::new()
                .name("plugin".into())
                .stack_size(4 * WASM_STACK_BYTES);
            let worker = Worker::new(plugin, queue, published, downstream);
            pipeline
                .workers
                .insert(0, thread.spawn(move || worker.run())?);
        }
        Ok(pipeline)
    }

    pub fn push(&self, batch: &Batch) {
        self.feeds.iter().for_each(|feed| feed.send(batch));
    }

    pub fn viewer(&self) -> Viewer {
        self.viewer.clone()
    }

    /// Waits until every plugin has had every batch, and gives their final reports, in order.
    pub fn finish(self) -> Vec<Outcome> {
        self.feeds.into_iter().for_each(|feed| feed.end(None));
        self.workers
            .into_iter()
            .map(|worker| worker.join().expect("a plugin's failure is no panic"))
            .collect()
    }
}

impl Viewer {
    pub fn snapshot(&self) -> Vec<Outcome> {
        self.0
            .iter()
            .map(|(queue, published)| published.fresh(|| queue.ask_for_report(), SNAPSHOT_PATIENCE))
            .collect()
    }
}
