//! Writes what has been found into batches: the `step` rows, and the columns `step` and `phase`.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use cuhost_events::kinds::step;
use cuhost_events::{
    Batch, ColumnData, ColumnId, ColumnType, KindId, LOCAL_STRING, Projection, Table, Values,
    vectorised,
};

use crate::cells::Cells;
use crate::read::by_process;
use crate::track::{Stretch, Tracks};

/// The columns of a kind that gets stamped.
#[derive(Clone, Copy)]
struct Layout {
    step: ColumnId,
    phase: ColumnId,
    process: ColumnId,
    launch_time: Option<ColumnId>,
    own_time: ColumnId,
    /// Whether `own_time` is when the GPU began it.
    runs_on_gpu: bool,
}

impl Layout {
    fn of(kind: KindId) -> Option<Layout> {
        static LAYOUTS: LazyLock<Vec<Option<Layout>>> =
            LazyLock::new(|| KindId::all().map(Layout::from_schema).collect());
        LAYOUTS[kind.index()]
    }

    /// When the host made each row, if one column says so for them all.
    fn whole_host_times(self, table: &Table) -> Option<&[u64]> {
        let own_time = Some(self.own_time).filter(|_| !self.runs_on_gpu);
        Cells::at(table, self.launch_time.or(own_time)).whole()
    }

    fn is_wanted_in(self, projection: &Projection) -> bool {
        projection.has(self.step) || projection.has(self.phase)
    }

    /// Adds the columns that it takes to stamp.
    fn add_columns(self, projection: &mut Projection) {
        projection.add(self.process);
        projection.add(self.own_time);
        if let Some(launch_time) = self.launch_time {
            projection.add(launch_time);
        }
    }

    fn from_schema(kind: KindId) -> Option<Layout> {
        let is_phase = |column: &ColumnId| column.schema().ty == ColumnType::Enum("Phase");
        Some(Layout {
            step: kind.column("step")?,
            phase: kind.column("phase").filter(is_phase)?,
            process: kind.column("process")?,
            launch_time: kind.column("launch_time"),
            own_time: kind.column("start").or(kind.column("time"))?,
            runs_on_gpu: kind.column("stream_id").is_some(),
        })
    }
}

/// Adds the columns that it takes to stamp. It does so for kinds that no plugin reads too, since
/// their times have a part in when batches leave, and that must not depend on the plugins.
pub(crate) fn add_columns(projection: &mut Projection) {
    for layout in KindId::all().filter_map(Layout::of) {
        layout.add_columns(projection);
    }
}

/// The same, only for the kinds whose stamps are in `projection`.
pub(crate) fn add_columns_for_wanted_stamps(projection: &mut Projection) {
    for layout in KindId::all().filter_map(Layout::of) {
        if layout.is_wanted_in(projection) {
            layout.add_columns(projection);
        }
    }
}

/// The time of one process's latest row in a batch.
#[derive(Clone, Copy)]
pub(crate) struct Latest {
    pub process: u64,
    pub time: u64,
}

pub(crate) fn latest_times(batch: &Batch) -> Vec<Latest> {
    let mut latest = Vec::new();
    for table in batch.tables() {
        let Some(layout) = Layout::of(table.kind()) else {
            continue;
        };
        let launch_times = Cells::<u64>::at(table, layout.launch_time);
        let own_times = Cells::<u64>::at(table, Some(layout.own_time));
        for (process, rows) in by_process(table) {
            let time_of = |row| launch_times.get(row).unwrap_or(own_times.or_zero(row));
            let time = match layout.whole_host_times(table) {
                Some(times) => vectorised(|| times[rows].iter().copied().fold(0, u64::max)),
                None => rows.map(time_of).fold(0, u64::max),
            };
            latest.push(Latest { process, time });
        }
    }
    latest.sort_unstable_by_key(|latest| (latest.process, std::cmp::Reverse(latest.time)));
    latest.dedup_by_key(|latest| latest.process);
    latest
}

/// Stamps the kinds whose stamps are `wanted`, or all kinds.
pub(crate) fn stamp(batch: &mut Batch, tracks: &Tracks, wanted: Option<&Projection>) {
    let is_wanted = |layout: &Layout| wanted.is_none_or(|wanted| layout.is_wanted_in(wanted));
    let layout_of = |table: &Table| Layout::of(table.kind()).filter(is_wanted);
    let has_stretches = |(process, _)| {
        tracks
            .0
            .get(&process)
            .is_some_and(|track| !track.stretches.is_empty())
    };
    let needs_stamps =
        |table: &Table| layout_of(table).is_some() && by_process(table).any(has_stretches);
    if !batch.tables().any(needs_stamps) {
        return;
    }
    for table in batch.tables_mut() {
        if let Some(layout) = layout_of(table) {
            stamp_table(table, layout, tracks);
        }
    }
}

fn stamp_table(table: &mut Table, layout: Layout, tracks: &Tracks) {
    let launch_times = Cells::<u64>::at(table, layout.launch_time);
    let own_times = Cells::<u64>::at(table, Some(layout.own_time));
    let (mut steps, mut has_step) = (vec![0; table.rows()], vec![0; table.rows()]);
    let (mut phases, mut has_phase) = (vec![0; table.rows()], vec![0; table.rows()]);
    let host_times = layout.whole_host_times(table).unwrap_or_default();

    for (process, mut rows) in by_process(table) {
        let Some(track) = tracks.0.get(&process) else {
            continue;
        };
        let mut lookup = Lookup {
            stretches: &track.stretches,
            latest: 0,
        };
        // In a trace with no launches at all, the stretches are on the GPU's clock already.
        let is_on_another_clock = layout.runs_on_gpu && track.has_launches();
        while let Some(row) = rows.next() {
            let stretch = match (launch_times.get(row), own_times.get(row)) {
                (None, Some(time)) if is_on_another_clock => lookup.on_gpu_at(time),
                (Some(time), _) | (None, Some(time)) => lookup.on_host_at(time),
                (None, None) => None,
            };
            let Some(stretch) = stretch else {
                continue;
            };
            // A step has many rows, and those that follow in it are stamped together.
            let following = host_times.get(rows.clone()).unwrap_or_default().iter();
            let span = stretch.start..stretch.end;
            rows.start += following.take_while(|time| span.contains(time)).count();
            let alike = row..rows.start;
            steps[alike.clone()].fill(stretch.number.unwrap_or(0));
            has_step[alike.clone()].fill(stretch.number.is_some().into());
            phases[alike.clone()].fill(stretch.phase);
            has_phase[alike].fill(1);
        }
    }
    table.set_column(layout.step, column(Values::W64(steps), has_step));
    table.set_column(layout.phase, column(Values::W32(phases), has_phase));
}

fn column(values: Values, mut validity: Vec<u8>) -> ColumnData {
    if !validity.contains(&0) {
        validity = Vec::new();
    }
    ColumnData { values, validity }
}

/// Finds the stretches of rows that come mostly in order of time.
struct Lookup<'a> {
    stretches: &'a VecDeque<Stretch>,
    latest: usize,
}

impl<'a> Lookup<'a> {
    #[inline]
    fn on_host_at(&mut self, time: u64) -> Option<&'a Stretch> {
        let stretches = self.stretches;
        let holds_time = |place: &usize| {
            stretches
                .get(*place)
                .is_some_and(|stretch| stretch.start <= time && time < stretch.end)
        };
        let nearby = [self.latest, self.latest + 1].into_iter().find(holds_time);
        let searched =
            || Some(stretches.partition_point(|stretch| stretch.end <= time)).filter(holds_time);
        self.latest = nearby.or_else(searched)?;
        stretches.get(self.latest)
    }

    fn on_gpu_at(&self, time: u64) -> Option<&'a Stretch> {
        let place = self
            .stretches
            .partition_point(|stretch| stretch.finished <= time);
        self.stretches
            .get(place)
            .filter(|stretch| stretch.start <= time)
    }
}

/// The `step` rows of one batch.
pub(crate) struct StepRows {
    table: Table,
    texts: Vec<Arc<str>>,
}

impl Default for StepRows {
    fn default() -> Self {
        StepRows {
            table: Table::new(step::KIND, 0),
            texts: Vec::new(),
        }
    }
}

impl StepRows {
    pub fn len(&self) -> usize {
        self.table.rows()
    }

    pub fn push(&mut self, process: u64, stretch: &Stretch) {
        let found_by = stretch.found_by.as_ref().map(|text| {
            if self
                .texts
                .last()
                .is_none_or(|last| !Arc::ptr_eq(last, text))
            {
                self.texts.push(text.clone());
            }
            LOCAL_STRING | (self.texts.len() - 1) as u32
        });
        self.table
            .push_row()
            .set(step::PROCESS, process)
            .set_some(step::NUMBER, stretch.number)
            .set(step::PHASE, stretch.phase)
            .set(step::START, stretch.start)
            .set(step::END, stretch.end)
            .set(step::FINISHED, stretch.finished)
            .set(step::DURATION, stretch.duration)
            .set_some(step::GPU_START, stretch.gpu.as_ref().map(|gpu| gpu.start))
            .set_some(step::GPU_END, stretch.gpu.as_ref().map(|gpu| gpu.end))
            .set_some(step::LOOP_NUMBER, stretch.loop_number)
            .set_some(step::OUTER_NUMBER, stretch.outer_number)
            .set_some(step::FOUND_BY, found_by);
    }

    /// Puts the rows into a batch that has no others.
    pub fn into_batch(self, mut empty: Batch) -> Batch {
        empty.strings = empty.strings.with_local(self.texts);
        empty.insert(self.table);
        empty
    }
}
