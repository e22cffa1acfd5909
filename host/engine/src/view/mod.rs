//! The part of a run that plugins see, and the names under which they see its ranges.

mod names;
mod steps;

use std::time::Duration;

use anyhow::{Result, ensure};
use cuhost_events::{
    Batch, ColumnData, ColumnId, ColumnType, KindId, Projection, Selection, Subscription, Table,
};

pub use names::RenameRule;
use names::Renamer;
use steps::Steps;

#[derive(Clone, Debug, Default)]
pub struct ViewOptions {
    /// Leave out events that began before this time in the run, such as 2s or 1500ms
    pub from: Option<Duration>,

    /// Leave out events that began at or after this time in the run
    pub to: Option<Duration>,

    /// Keep only what was launched inside ranges with this name, each of which is one step.
    /// `*` and `?` are wildcards; brackets match themselves
    pub step: Option<String>,

    /// Leave out each process's first N steps, as warm-up
    pub skip: Option<u64>,

    /// Keep only M steps of each process, after those skipped
    pub steps: Option<u64>,

    /// Call every range that REGEX matches NAME, in which ${1} stands for the first group.
    /// Repeatable; the first rule that matches is used
    pub range_name: Vec<RenameRule>,

    /// Keep the counters that PyTorch puts in range names, such as `, seq = 5`
    pub raw_range_names: bool,
}

/// Applies [`ViewOptions`] to the batches of one run, in order.
pub struct View {
    period: Period,
    steps: Option<Steps>,
    renamer: Renamer,
}

/// The times from `from` up to, but without, `to`.
#[derive(Clone, Copy, PartialEq)]
struct Period {
    from: u64,
    to: Option<u64>,
}

impl Period {
    const ALL: Period = Period { from: 0, to: None };

    fn contains(self, time: u64) -> bool {
        time >= self.from && self.to.is_none_or(|to| time < to)
    }

    /// Clears the mask of rows that began outside. A row with no time stays.
    fn restrict(self, table: &Table, mask: &mut [u8]) {
        if self == Period::ALL {
            return;
        }
        let times: Vec<&ColumnData> = time_columns(table.kind())
            .filter_map(|column| table.column(column))
            .collect();
        for (row, keep) in mask.iter_mut().enumerate() {
            *keep &= u8::from(
                times
                    .iter()
                    .find_map(|data| data.bits(row))
                    .is_none_or(|time| self.contains(time)),
            );
        }
    }
}

/// The columns that say when a row began, best first.
fn time_columns(kind: KindId) -> impl Iterator<Item = ColumnId> {
    let named = ["start", "time", "launch_time"]
        .into_iter()
        .filter_map(move |name| kind.column(name));
    named.filter(|column| column.schema().ty == ColumnType::Timestamp)
}

impl View {
    pub fn new(options: &ViewOptions) -> Result<View> {
        let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let period = Period {
            from: options.from.map_or(0, nanoseconds),
            to: options.to.map(nanoseconds),
        };
        ensure!(
            period.contains(period.from),
            "--to must be later than --from; both count from the run's start"
        );
        Ok(View {
            period,
            steps: options
                .step
                .as_ref()
                .map(|glob| Steps::new(glob, options.skip.unwrap_or(0), options.steps, period)),
            renamer: Renamer::new(options.range_name.clone(), !options.raw_range_names),
        })
    }

    /// Adds the kinds and columns that the view itself reads.
    pub fn needs(&self, subscription: &mut Subscription, projection: &mut Projection) {
        if self.selects() {
            KindId::all()
                .flat_map(time_columns)
                .for_each(|column| projection.add(column));
        }
        if self.steps.is_some() {
            Steps::needs(subscription, projection);
        }
    }

    /// Each capture window of a live run counts its own steps.
    pub fn begin_window(&mut self) {
        if let Some(steps) = &mut self.steps {
            steps.restart();
        }
    }

    pub fn apply(&mut self, mut batch: Batch) -> Batch {
        self.renamer.apply(&mut batch);
        if !self.selects() {
            return batch;
        }
        let in_steps = self.steps.as_mut().map(|steps| steps.select(&batch));
        let mut selection = Selection::default();
        for table in batch
            .tables()
            .filter(|table| !table.kind().always_passes() && table.kind().parent().is_none())
        {
            let mut mask = in_steps
                .as_ref()
                .map_or_else(|| vec![1; table.rows()], |in_steps| in_steps.mask(table));
            self.period.restrict(table, &mut mask);
            selection
                .keep_rows(&batch, table.kind(), mask)
                .expect("the mask is as long as the table");
        }
        selection.apply(&batch)
    }

    /// Under `--step`, how many steps have been kept, in the process that has the most.
    pub fn steps(&self) -> Option<u64> {
        self.steps.as_ref().map(Steps::kept)
    }

    /// Explains why `--step` has kept fewer steps than were asked for, or none.
    pub fn shortfall(&self) -> Option<String> {
        self.steps.as_ref()?.shortfall()
    }

    fn selects(&self) -> bool {
        self.period != Period::ALL || self.steps.is_some()
    }
}
