//! Finds the blind spots that a run's events show.

use std::collections::BTreeMap;

use cuhost_events::enums::blindness;
use cuhost_events::kinds::anomaly;
use cuhost_events::{Batch, Col, Projection, Subscription, Table};

use super::waits::Waits;
use super::{Sighting, WORK, WorkColumns, batch_of};
use crate::Needs;

const UNTIMED: &str = "Some GPU work has no times, so it is missing from every time and share. Most \
                       often it was still running when the records were taken, as after a hang, a fault or a kill.";

const UNJOINED: &str = "Some GPU work could not be tied to its launch, so it is in no range, line or step. \
                        It was launched before tracing began, or from the GPU.";

/// Sees every batch before a view or a filter can drop the rows that show a blind spot.
pub(crate) struct Witness {
    /// A gap in a column that nobody reads changes no number.
    required: Vec<Required>,
    waits: Waits,
    watermark: u64,
}

/// A column in which a null is a blind spot.
struct Required {
    work: &'static WorkColumns,
    column: Col<u64>,
    code: &'static str,
    effect: u32,
    text: &'static str,
    /// An anomaly that counts nulls which are no blind spot.
    excuse: Option<String>,
}

impl Witness {
    /// `used` is what the plugins and the view read.
    pub fn new(used: &Needs) -> Witness {
        let mut required = Vec::new();
        for work in WORK.iter().filter(|work| used.subscription.has(work.kind)) {
            if used.projection.has(work.end.id) {
                required.push(Required {
                    work,
                    column: work.end,
                    code: "untimed_work",
                    effect: blindness::UNTIMED,
                    text: UNTIMED,
                    excuse: None,
                });
            }
            if work.is_join_read(&used.projection) {
                required.push(Required {
                    work,
                    column: work.launch,
                    code: "unjoined_work",
                    effect: blindness::UNJOINED,
                    text: UNJOINED,
                    // Another tool's trace is a cut from a longer run, and often begins with such work.
                    excuse: Some(cuhost_import::early_work_anomaly(work.kind)),
                });
            }
        }
        Witness {
            required,
            waits: Waits::default(),
            watermark: 0,
        }
    }

    /// Adds the columns that it reads from a run that collects `collected`.
    pub fn add_columns(&self, collected: &Subscription, projection: &mut Projection) {
        for required in &self.required {
            projection.add(required.column.id);
            projection.add(required.work.process.id);
        }
        Waits::add_columns(collected, projection);
    }

    /// Gives the `blind_spot` rows that should follow `batch`.
    pub fn observe(&mut self, batch: &Batch) -> Option<Batch> {
        self.watermark = batch.watermark;
        let mut sightings = self.waits.observe(batch);
        for required in &self.required {
            if let Some(table) = batch.table(required.work.kind) {
                required.check(batch, table, &mut sightings);
            }
        }
        batch_of(&sightings, self.watermark)
    }

    /// Gives the last rows, once no more batches come.
    pub fn finish(&mut self) -> Option<Batch> {
        batch_of(&self.waits.finish(), self.watermark)
    }
}

impl Required {
    fn check(&self, batch: &Batch, table: &Table, sightings: &mut Vec<Sighting>) {
        let column = table.column(self.column.id);
        if column.is_some_and(|column| column.validity.is_empty()) {
            return;
        }
        let mut nulls_by_process = BTreeMap::<_, u64>::new();
        for row in 0..table.rows() {
            if table.get(self.column, row).is_none() {
                *nulls_by_process
                    .entry(table.get(self.work.process, row))
                    .or_default() += 1;
            }
        }
        for row in batch.each_row(anomaly::KIND) {
            if row.text(anomaly::NAME).as_deref() == self.excuse.as_deref()
                && let Some(nulls) = nulls_by_process.get_mut(&row.get(anomaly::PROCESS))
            {
                *nulls = nulls.saturating_sub(row.get(anomaly::COUNT).unwrap_or(0));
            }
        }
        nulls_by_process.retain(|_, nulls| *nulls > 0);
        for (process, count) in nulls_by_process {
            sightings.push(Sighting {
                process,
                code: self.code,
                effect: self.effect,
                count: Some(count),
                text: self.text.into(),
            });
        }
    }
}
