//! Runs one plugin on its queue, and keeps its last good report.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use cuhost_events::kinds::loss;
use cuhost_events::{Batch, BatchBuilder};
use cuhost_report::{PluginCost, PluginReport, Severity, Status};

use crate::Plugin;
use crate::narrow::Narrower;
use crate::pipeline::Feed;
use crate::queue::{Next, Queue};

/// A report is saved, in case the plugin fails later, after each of its first batches with events...
const EARLY_CHECKPOINTS: u64 = 4;
/// ...and then this often, as long as that takes less than a fiftieth of the time.
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(1);
const CHECKPOINT_SHARE: u32 = 50;

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub report: PluginReport,
    pub cost: PluginCost,
    /// Events that it didn't get because its spool was full.
    pub dropped: u64,
}

/// A worker's latest outcome, for other threads.
#[derive(Default)]
pub(crate) struct Published {
    latest: Mutex<Latest>,
    changed: Condvar,
}

#[derive(Default)]
struct Latest {
    outcome: Outcome,
    /// How many requests for a report have been answered.
    answers: u64,
    last: bool,
}

impl Published {
    /// Calls `ask`, and gives the answer, or the latest outcome if none comes in time.
    pub fn fresh(&self, ask: impl FnOnce(), patience: Duration) -> Outcome {
        let latest = self.latest.lock().expect("no holder panics");
        let seen = latest.answers;
        ask();
        let waited = self.changed.wait_timeout_while(latest, patience, |latest| {
            latest.answers == seen && !latest.last
        });
        waited.expect("no holder panics").0.outcome.clone()
    }

    fn change(&self, change: impl FnOnce(&mut Latest)) {
        change(&mut self.latest.lock().expect("no holder panics"));
        self.changed.notify_all();
    }
}

pub(crate) struct Worker {
    plugin: Plugin,
    narrower: Narrower,
    queue: Arc<Queue>,
    published: Arc<Published>,
    /// For a filter, the plugins that get what it keeps.
    downstream: Vec<Feed>,
    outcome: Outcome,
    watermark: u64,
    batches_with_events: u64,
    next_checkpoint: Instant,
}

impl Worker {
    pub fn new(
        plugin: Plugin,
        queue: Arc<Queue>,
        published: Arc<Published>,
        downstream: Vec<Feed>,
    ) -> Self {
        let (name, version) = (
            plugin.manifest().name.clone(),
            plugin.manifest().version.clone(),
        );
        let cost = PluginCost {
            name: name.clone(),
            ..PluginCost::default()
        };
        let outcome = Outcome {
            report: PluginReport {
                name,
                version,
                ..PluginReport::default()
            },
            cost,
            dropped: 0,
        };
        published.change(|latest| latest.outcome = outcome.clone());
        Worker {
            narrower: Narrower::new(&plugin.wants().all),
            plugin,
            queue,
            published,
            downstream,
            outcome,
            watermark: 0,
            batches_with_events: 0,
            next_checkpoint: Instant::now() + CHECKPOINT_PERIOD,
        }
    }

    pub fn run(mut self) -> Outcome {
        let ended = self.serve();
        let report = &mut self.outcome.report;
        let failed_filter = match ended {
            Ok(None) => None,
            Ok(Some(filter)) => {
                report.status = Status::FilterFailed;
                report.error = Some(format!(
                    "the filter {filter} failed, so this covers only the events before that"
                ));
                Some(filter)
            }
            Err(error) => {
                self.queue.abandon();
                (report.status, report.error) = (Status::Failed, Some(format!("{error:#}")));
                Some(report.name.clone())
            }
        };
        self.publish();
        self.published.change(|latest| latest.last = true);
        self.downstream
            .into_iter()
            .for_each(|feed| feed.end(failed_filter.clone()));
        self.outcome
    }

    /// Gives the name of a filter whose failure ended the events early, if any.
    fn serve(&mut self) -> Result<Option<String>> {
        loop {
            match self.queue.next() {
                Next::Batch(batch) => self.deliver(&batch)?,
                Next::Dropped(events) => {
                    self.outcome.dropped += events;
                    self.deliver(&loss_batch(events, self.watermark))?;
                }
                Next::Report => {
                    self.checkpoint()?;
                    self.published.change(|latest| latest.answers += 1);
                }
                Next::End(failed_filter) => {
                    self.plugin.finish()?;
                    self.take_report()?;
                    return Ok(failed_filter);
                }
            }
        }
    }

    fn deliver(&mut self, batch: &Batch) -> Result<()> {
        self.watermark = batch.watermark;
        let view = self.narrower.view(batch);
        let events = view.events();
        self.outcome.cost.events += events;
        if let Some(selection) = self.plugin.feed(view)? {
            let kept = selection
                .widened(&self.narrower.selection(batch), batch)
                .apply(batch);
            self.downstream.iter().for_each(|feed| feed.send(&kept));
        }
        self.batches_with_events += u64::from(events > 0);
        if events > 0
            && (self.batches_with_events <= EARLY_CHECKPOINTS
                || Instant::now() >= self.next_checkpoint)
        {
            self.checkpoint()?;
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        let began = Instant::now();
        self.take_report()?;
        self.publish();
        self.next_checkpoint =
            Instant::now() + CHECKPOINT_PERIOD.max(began.elapsed() * CHECKPOINT_SHARE);
        Ok(())
    }

    fn take_report(&mut self) -> Result<()> {
        let report = &mut self.outcome.report;
        (report.tables, report.findings) = self.plugin.report()?;
        let check_failed = report
            .findings
            .iter()
            .any(|finding| finding.severity == Severity::Error);
        report.status = if check_failed {
            Status::CheckFailed
        } else {
            Status::Ok
        };
        Ok(())
    }

    fn publish(&mut self) {
        let Outcome { report, cost, .. } = &mut self.outcome;
        report.files = self.plugin.files();
        cost.time_ns = self.plugin.busy().as_nanos() as u64;
        cost.memory_bytes = self.plugin.memory_bytes();
        cost.spooled_bytes = self.queue.spooled_bytes.load(Relaxed);
        self.published
            .change(|latest| latest.outcome = self.outcome.clone());
    }
}

/// Tells a plugin that events were dropped on the way to it.
fn loss_batch(events: u64, time: u64) -> Batch {
    let mut builder = BatchBuilder::standalone();
    let cause = builder.intern("spool_full");
    builder
        .row(loss::KIND)
        .set(loss::TIME, time)
        .set(loss::COUNT, events)
        .set(loss::CAUSE, cause);
    builder.finish(time)
}
