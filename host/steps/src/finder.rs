//! Says when steps are decided, and holds batches back until then.
//!
//! A longer look gives a better answer, so nothing is decided before there is a reason: the run ends,
//! the look-ahead is full, a round is due, or a known loop has made many turns at its usual pace. All of
//! these follow from the batches alone, so a replay decides as its run did. Only somebody who watches a
//! live run can make it decide sooner.

use std::ops::Range;

use cuhost_events::kinds::{process, stall, step, window};
use cuhost_events::{BATCH_ROWS, Batch, Projection, Subscription, id};

use crate::NamedRanges;
use crate::backlog::{Backlog, Held};
use crate::read::Reader;
use crate::stamp::{self, Latest, StepRows};
use crate::track::{Demand, Track, Tracks};

/// The look-ahead grows with the number of busy processes, up to this many.
pub const UNCROWDED_PROCESSES: usize = 8;
/// Measuring the look-ahead goes through every process. So it skips a batch for each time this many.
const PROCESSES_FOR_A_SKIP: usize = 32;
/// With fewer ops than this for each process, three steps of a large model don't fit.
const AMPLE_OPS: usize = 1 << 15;
/// Complete steps are passed on this often, in the run's time.
const ROUND_NS: u64 = 30_000_000_000;
const WATCHED_ROUND_NS: u64 = 200_000_000;
/// In a run that is watched, a batch waits this long for its steps to be known.
const PATIENCE_NS: u64 = 4_000_000_000;
/// Where steps are long it waits for three of them, but no longer than this.
const LONGEST_PATIENCE_NS: u64 = 300_000_000_000;

#[derive(Clone, Debug)]
pub struct FinderOptions {
    /// How many launches, waits and ranges of a process are looked at together.
    pub look_ahead_ops: usize,
    /// How many rows, of all kinds, are held for a process.
    pub look_ahead_rows: usize,
    /// The glob of `--step`, for [`StepFinder::named_ranges`].
    pub named: Option<String>,
}

impl Default for FinderOptions {
    fn default() -> Self {
        FinderOptions {
            look_ahead_ops: 1 << 18,
            look_ahead_rows: 1 << 19,
            named: None,
        }
    }
}

/// Takes the batches of one run in order, and gives them back in order with their steps.
///
/// After each [`push`](Self::push), call [`next_batch`](Self::next_batch) until it gives `None`.
pub struct StepFinder {
    options: FinderOptions,
    reader: Reader,
    tracks: Tracks,
    backlog: Backlog,
    /// The watermarks of the last batch that came, of the last that left, and of the last round.
    watermark: u64,
    watermark_passed: u64,
    watermark_of_round: u64,
    /// Plugins are promised a batch every so often, so an empty one stands in for each that is held.
    owes_empty_batch: bool,
    has_windows: bool,
    is_watched: bool,
    /// How many batches have come since the look-ahead was measured.
    unmeasured: usize,
    was_crowded: bool,
    /// A batch with no rows, and with the strings of the last one that came.
    closing_batch: Option<Batch>,
    /// The columns that batches keep while they wait, unless they keep all.
    kept_columns: Option<Projection>,
}

impl StepFinder {
    pub fn new(options: FinderOptions) -> Self {
        StepFinder {
            reader: Reader::new(options.named.as_deref()),
            options,
            tracks: Tracks::default(),
            backlog: Backlog::default(),
            watermark: 0,
            watermark_passed: 0,
            watermark_of_round: 0,
            owes_empty_batch: false,
            has_windows: false,
            is_watched: false,
            unmeasured: 0,
            was_crowded: false,
            closing_batch: None,
            kept_columns: None,
        }
    }

    /// Adds the kinds from which steps are found. It can do without any of them.
    pub fn add_kinds(subscription: &mut Subscription) {
        Reader::add_kinds(subscription);
    }

    /// Adds the columns that it reads.
    pub fn add_columns(projection: &mut Projection) {
        Reader::add_columns(projection);
        stamp::add_columns(projection);
    }

    /// Says that only these columns are read of the batches that leave. Others then take no memory
    /// while they wait, and a kind gets no stamps if neither its `step` nor its `phase` is read.
    pub fn keep_only(&mut self, mut columns: Projection) {
        stamp::add_columns_for_wanted_stamps(&mut columns);
        self.kept_columns = Some(columns);
    }

    /// Says that somebody watches the run. From now on a batch is held for a few seconds only.
    pub fn hurry(&mut self) {
        self.is_watched = true;
    }

    pub fn push(&mut self, mut batch: Batch) {
        // A scenario can state such rows, but they would contradict those found here.
        batch.retain(|kind| kind != step::KIND);
        self.reader.read(&batch, &mut self.tracks);
        self.note_ends(&batch);
        self.watermark = batch.watermark;
        self.closing_batch = Some(empty_like(&batch, batch.watermark));
        self.has_windows |= batch.rows(window::KIND) > 0;

        let closes_window = batch
            .each_row(window::KIND)
            .any(|row| row.get(window::OPEN) == Some(0));
        let is_stalled = batch.rows(stall::KIND) > 0;
        let mut held = Held::new(batch);
        if let Some(kept) = &self.kept_columns {
            for table in held.batch.tables_mut() {
                table.retain_columns(|column| kept.has(column));
            }
        }
        self.backlog.push(held);
        self.unmeasured = (self.unmeasured + 1) % (1 + self.tracks.0.len() / PROCESSES_FOR_A_SKIP);

        if closes_window && self.has_one_source() {
            self.finish();
        } else if is_stalled {
            self.pass_everything_on();
        } else if self.unmeasured == 0 && self.is_fuller_than(1) {
            self.make_room();
        } else {
            self.keep_time();
        }
        self.owes_empty_batch = self.backlog.ready.is_empty();
    }

    /// Lets every batch leave, for a report that is wanted now. The step under way gets no stamps.
    pub fn pass_everything_on(&mut self) {
        self.force(self.backlog.waiting().len(), Demand::Report);
    }

    /// Says that the run, or a capture window, has ended. Every batch can then leave.
    pub fn finish(&mut self) {
        self.decide(|_| Demand::All);
        self.backlog.release(self.backlog.waiting().len());
        if let Some(batch) = self.closing_batch.take() {
            let mut last = Held::new(batch);
            for &process in self.tracks.0.keys() {
                last.follow_everything_of(process);
            }
            self.backlog.ready.push_back(last);
        }
    }

    /// The next batch that can leave. `step` rows come in batches of their own.
    pub fn next_batch(&mut self) -> Option<Batch> {
        if self.backlog.ready.is_empty() {
            return self.stand_in();
        }
        self.due_step_rows().or_else(|| self.next_stamped())
    }

    /// Whether steps had to be decided on a short look, because many processes shared the look-ahead.
    pub fn was_crowded(&self) -> bool {
        self.was_crowded
    }

    /// How the ranges of [`FinderOptions::named`] relate to the steps of a process.
    pub fn named_ranges(&self, process: u64) -> NamedRanges {
        let track = self.tracks.0.get(&process);
        track.map(|track| track.named_ranges).unwrap_or_default()
    }

    /// Which of those ranges, counted from 0, open in a `step` row that has just been given.
    pub fn named_ranges_in(&self, process: u64, start: u64) -> Range<u64> {
        let Some(Track { stretches, .. }) = self.tracks.0.get(&process) else {
            return 0..0;
        };
        let place = stretches.partition_point(|stretch| stretch.start < start);
        let stretch = stretches.get(place);
        stretch.map_or(0..0, |stretch| stretch.named_ranges.clone())
    }

    fn stand_in(&mut self) -> Option<Batch> {
        if !self.owes_empty_batch {
            return None;
        }
        self.owes_empty_batch = false;
        let next = self.backlog.waiting().next()?;
        Some(empty_like(&next.batch, self.watermark_passed))
    }

    /// The `step` rows that must go before the next batch.
    fn due_step_rows(&mut self) -> Option<Batch> {
        let next = self.backlog.ready.front()?;
        let mut rows = StepRows::default();
        for &Latest { process, time } in &next.latest {
            if let Some(track) = self.tracks.0.get_mut(&process) {
                for stretch in track.deliver(time, BATCH_ROWS - rows.len()) {
                    rows.push(process, stretch);
                }
            }
        }
        if rows.len() == 0 {
            return None;
        }
        Some(rows.into_batch(empty_like(&next.batch, self.watermark_passed)))
    }

    fn next_stamped(&mut self) -> Option<Batch> {
        let mut held = self.backlog.ready.pop_front()?;
        stamp::stamp(&mut held.batch, &self.tracks, self.kept_columns.as_ref());
        let processes = self.tracks.0.len();
        for Latest { process, .. } in &held.latest {
            if let Some(track) = self.tracks.0.get_mut(process) {
                track.forget_old_stretches(held.leaving.contains(process), processes);
            }
        }
        self.watermark_passed = held.batch.watermark;
        Some(held.batch)
    }

    fn note_ends(&mut self, batch: &Batch) {
        for row in batch.each_row(process::KIND) {
            let process = row.get(process::ID).unwrap_or(0);
            if let Some(track) = self.tracks.0.get_mut(&process) {
                track.ended = row.get(process::END).or(track.ended);
            }
        }
    }

    /// A `window` row doesn't say which file of a merge it is from.
    fn has_one_source(&self) -> bool {
        let mut sources = self.tracks.0.keys().map(|&process| id::source_of(process));
        let first = sources.next();
        sources.all(|source| Some(source) == first)
    }

    /// Whether more than one in `parts` parts of the look-ahead is in use.
    fn is_fuller_than(&self, parts: usize) -> bool {
        let row_limit = self.options.look_ahead_rows * self.shares();
        self.backlog.waiting_rows() > row_limit / parts || self.has_more_ops_than(parts)
    }

    fn has_more_ops_than(&self, parts: usize) -> bool {
        let ops: usize = self.tracks.0.values().map(Track::undecided_ops).sum();
        ops > self.options.look_ahead_ops * self.shares() / parts
    }

    fn busy_processes(&self) -> usize {
        let tracks = self.tracks.0.values();
        tracks.filter(|track| track.undecided_ops() > 0).count()
    }

    fn shares(&self) -> usize {
        self.busy_processes().clamp(1, UNCROWDED_PROCESSES)
    }

    /// Frees most of the look-ahead, so that this is seldom needed.
    fn make_room(&mut self) {
        self.decide(|_| Demand::WhatIsSure);
        self.release_decided();
        // A long step may take half of it and still be left in peace.
        if !self.is_fuller_than(2) {
            return;
        }
        let busy = self.busy_processes();
        let ops_of_each = self.options.look_ahead_ops * UNCROWDED_PROCESSES / busy.max(1);
        self.was_crowded |= busy > UNCROWDED_PROCESSES && ops_of_each < AMPLE_OPS;
        let leaving = self.backlog.count_beyond(self.backlog.waiting_rows() / 4);
        self.force(leaving, Demand::Until);

        // The ops of batches that left earlier, or of a process with no loop, are still there.
        if !self.has_more_ops_than(2) {
            return;
        }
        for track in self.tracks.0.values_mut() {
            let kept = track.undecided_ops() / 4;
            if track.step_ns().is_some() {
                let demand = Demand::Until(track.time_before_latest(kept));
                track.decide(demand, self.watermark, self.reader.titles());
            } else {
                track.drop_oldest_ops(kept);
            }
        }
    }

    /// The watermark is the run's clock.
    fn keep_time(&mut self) {
        let (period, demand) = if self.is_watched {
            (WATCHED_ROUND_NS, Demand::WhatIsSure)
        } else {
            (ROUND_NS, Demand::WhatHasLasted)
        };
        if self.watermark >= self.watermark_of_round.saturating_add(period) {
            self.watermark_of_round = self.watermark;
            self.decide(|_| demand);
        } else if self.unmeasured == 0 {
            self.decide_ripe_tracks();
        }
        self.release_decided();
        if self.is_watched {
            self.release_overdue();
        }
    }

    fn decide_ripe_tracks(&mut self) {
        for track in self.tracks.0.values_mut() {
            if track.is_ripe() && track.ended.is_none() {
                track.decide(Demand::WhatIsSure, self.watermark, self.reader.titles());
            }
        }
    }

    fn release_overdue(&mut self) {
        let step_times = self.tracks.0.values().filter_map(Track::step_ns);
        let three_steps = step_times.max().unwrap_or(0).saturating_mul(3);
        let patience = three_steps.clamp(PATIENCE_NS, LONGEST_PATIENCE_NS);
        let older_than = |age: u64| {
            let is_older = |held: &&Held| self.watermark.saturating_sub(held.batch.watermark) > age;
            self.backlog.waiting().take_while(is_older).count()
        };
        if older_than(patience) > 0 {
            // Some more go with them, so that the next batch doesn't cost another search.
            self.force(older_than(patience / 4 * 3), Demand::Until);
        }
    }

    /// Lets the first `count` batches leave, after deciding as much of them as `demand` says.
    fn force(&mut self, count: usize, demand: fn(u64) -> Demand) {
        let ends = self.backlog.ends_of_first(count);
        self.decide(|process| match ends.get(&process) {
            Some(&end) => demand(end),
            None => Demand::WhatIsSure,
        });
        self.backlog.release(count);
        self.release_decided();
    }

    fn decide(&mut self, demand_on: impl Fn(u64) -> Demand) {
        for (&process, track) in &mut self.tracks.0 {
            let demand = match track.ended {
                Some(_) => Demand::All,
                None => demand_on(process),
            };
            track.starts_midway |= self.has_windows;
            track.decide(demand, self.watermark, self.reader.titles());
        }
    }

    fn release_decided(&mut self) {
        let is_decided = |latest: &Latest| {
            let track = self.tracks.0.get(&latest.process);
            track.is_none_or(|track| track.is_decided(latest.time))
        };
        let can_leave = |held: &&Held| held.latest.iter().all(is_decided);
        let count = self.backlog.waiting().take_while(can_leave).count();
        self.backlog.release(count);
    }
}

/// A batch with no rows, which names the same stable strings.
fn empty_like(batch: &Batch, watermark: u64) -> Batch {
    Batch::new(watermark, batch.strings.with_local(Vec::new()))
}
