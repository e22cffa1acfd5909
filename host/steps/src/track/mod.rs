//! Follows one process: finds its loop, and turns its ops into stretches as they are decided.

mod baseline;
mod checkpoints;
mod compiling;
mod demand;
mod divide;
mod loops;
mod nearly_sorted;
mod pauses;
mod queue;
mod stretches;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::named::{self, NamedRanges};
use crate::op::{Op, Traits};
use crate::read::Titles;
use crate::search::{self, Ends};
use baseline::Baseline;
pub(crate) use demand::Demand;
use demand::{cut_off, is_convincing, settled_count};
use divide::Divider;
use loops::Loops;
use queue::OpQueue;
pub(crate) use stretches::Stretch;
use stretches::{Decided, Progress};

/// How many stretches are kept after their delivery, for rows that come late.
const REMEMBERED_STRETCHES: usize = 4096;
/// All processes together keep no more than this.
const REMEMBERED_IN_RUN: usize = 1 << 19;

/// Once the loop is known, this many new ops are decided without waiting for the look-ahead to fill. Their rows are
/// then still in the processor's cache.
const RIPE_OPS: usize = 1 << 15;
/// They must also hold this many turns, since a step is judged by those around it.
const RIPE_TURNS: usize = 32;

/// The tracks of a run, by process.
#[derive(Default)]
pub(crate) struct Tracks(pub BTreeMap<u64, Track>);

impl Tracks {
    pub fn entry(&mut self, process: u64) -> &mut Track {
        self.0.entry(process).or_default()
    }
}

#[derive(Default)]
pub(crate) struct Track {
    queue: OpQueue,
    loops: Loops,
    progress: Progress,
    first_call: Option<u64>,
    /// When the process ended.
    pub ended: Option<u64>,
    /// Whether its first ops may be from the middle of a turn.
    pub starts_midway: bool,
    /// The end of the last stretch; `None` before the first of a run or capture window.
    decided_until: Option<u64>,
    /// The loop of the last stretch.
    running: Option<u32>,
    unstamped_until: u64,
    /// How many ops the last decision left.
    left_undecided: usize,
    pub named_ranges: NamedRanges,
    /// Those that have been delivered, and then the rest.
    pub stretches: VecDeque<Stretch>,
    delivered: usize,
}

impl Track {
    pub fn incoming(&mut self) -> &mut Vec<Op> {
        self.queue.incoming()
    }

    pub fn note_call(&mut self, time: u64) {
        self.first_call = Some(self.first_call.map_or(time, |first| first.min(time)));
    }

    pub fn note_pause(&mut self, pause: Range<u64>) {
        self.progress.pauses.add(pause);
    }

    pub fn undecided_ops(&self) -> usize {
        self.queue.len()
    }

    pub fn has_launches(&self) -> bool {
        self.queue.has_launches()
    }

    pub fn step_ns(&self) -> Option<u64> {
        Some(self.loops.main()?.pattern.typical_ns)
    }

    /// Whether a row of this time can leave: it has its stretch, or has been given up on.
    pub fn is_decided(&self, time: u64) -> bool {
        let has_left =
            self.ended.is_some() && self.queue.len() == 0 && self.decided_until.is_none();
        has_left
            || time < self.unstamped_until
            || self.decided_until.is_some_and(|until| time < until)
    }

    /// The stretches that start by `time` and have not been delivered, up to `most` of them.
    pub fn deliver(&mut self, time: u64, most: usize) -> impl ExactSizeIterator<Item = &Stretch> {
        let due = self
            .stretches
            .partition_point(|stretch| stretch.start <= time);
        let first = self.delivered;
        self.delivered = due.clamp(first, first + most);
        self.stretches.range(first..self.delivered)
    }

    /// Call this once the rows that were waiting for the delivered stretches have been stamped.
    pub fn forget_old_stretches(&mut self, has_left: bool, processes: usize) {
        let share = (REMEMBERED_IN_RUN / processes).clamp(1, REMEMBERED_STRETCHES);
        let kept = if has_left { 1 } else { share };
        let old = self.delivered.saturating_sub(kept);
        self.stretches.drain(..old);
        self.delivered -= old;
        if has_left {
            self.stretches.shrink_to_fit();
        }
    }

    pub fn decide(&mut self, demand: Demand, watermark: u64, titles: &Titles) {
        if self.loops.main().is_some() || demand != Demand::WhatIsSure {
            self.advance(demand, watermark, titles);
        }
        match demand {
            Demand::WhatIsSure | Demand::WhatHasLasted => {}
            Demand::Report(time) | Demand::Until(time) => {
                if self.decided_until.is_none_or(|until| until < time) {
                    self.unstamped_until = self.unstamped_until.max(time);
                }
            }
            Demand::All => self.pause(),
        }
        self.left_undecided = self.queue.len();
    }

    /// Whether enough turns of a known loop may have come to be worth deciding. Where the pace has changed, only
    /// the whole look-ahead tells a slow spell from a lasting change.
    pub fn is_ripe(&self) -> bool {
        self.loops.main().is_some_and(|main| {
            let enough = RIPE_OPS.max(RIPE_TURNS * main.pattern.length);
            // A long interlude stays undecided, and each try goes through all of it.
            self.queue.len() >= enough + 2 * self.left_undecided
                && main.pattern.keeps_its_pace(self.queue.ops())
        })
    }

    /// Makes room by giving up on all but the latest `kept` ops.
    pub fn drop_oldest_ops(&mut self, kept: usize) {
        let ops = self.queue.prepared();
        let count = ops.len().saturating_sub(kept);
        let Some(last) = ops[..count].last() else {
            return;
        };
        let time = last.time;
        let began = ops[0].time;
        self.progress.count_named_ranges(&ops[..count]);
        self.note_call(began);
        self.queue.remove(count, time);
        self.starts_midway = true;
    }

    /// The time before which all but the latest `kept` ops began.
    pub fn time_before_latest(&mut self, kept: usize) -> u64 {
        let ops = self.queue.prepared();
        let count = ops.len().saturating_sub(kept);
        ops[..count]
            .last()
            .map_or(0, |op| op.time.saturating_add(1))
    }

    fn advance(&mut self, demand: Demand, watermark: u64, titles: &Titles) {
        let ops = self.queue.prepared();
        let count = settled_count(ops, demand, watermark);
        let main = self.loops.main();
        if main.is_none_or(|main| main.pattern.is_outgrown_by(&ops[..count])) {
            if demand == Demand::WhatIsSure {
                return;
            }
            search::mark_trials(&mut ops[..count]);
            self.search(count, demand, titles);
        }
        if self.loops.main().is_some() {
            self.make_stretches(count, demand, titles);
        }
    }

    /// What comes next is another capture window, which has its own start-up.
    fn pause(&mut self) {
        self.drop_oldest_ops(0);
        self.queue.release_memory();
        self.first_call = None;
        self.decided_until = None;
        self.running = None;
        self.progress.baseline = Baseline::default();
        self.progress.is_warm = false;
    }

    fn search(&mut self, count: usize, demand: Demand, titles: &Titles) {
        let ends = Ends {
            has_start: !self.starts_midway && self.decided_until.is_none(),
            has_end: demand == Demand::All && (self.ended.is_some() || !self.starts_midway),
        };
        let search = |ops: &[Op]| {
            search::main_loop(ops, ends, titles).filter(|found| is_convincing(found, demand))
        };
        let mut found = search(&self.queue.ops()[..count]);

        // A range's name may have made a whole benchmark look like autotuning.
        let tuning = self.queue.ops().iter().filter(|op| op.is(Traits::TUNING));
        if found.is_none() && demand == Demand::All && tuning.count() * 2 > count {
            for op in self.queue.prepared() {
                op.traits.remove(Traits::TUNING);
            }
            found = search(self.queue.ops());
        }

        let ops = &self.queue.ops()[..count];
        let pattern = found.as_ref().map(|found| &found.pattern);
        match named::judge(ops, pattern) {
            NamedRanges::NoneSeen => {}
            judged => self.named_ranges = judged,
        }
        if let Some(found) = found {
            let is_another = self.loops.replace_main(found);
            if is_another {
                self.progress.baseline = Baseline::default();
            }
        }
    }

    fn make_stretches(&mut self, count: usize, demand: Demand, titles: &Titles) {
        let ops = &self.queue.ops()[..count];
        let first_op = ops.first().map(|op| op.time);
        let began = self.first_call.into_iter().chain(first_op).min();
        let Some(start) = self.decided_until.or(began) else {
            return;
        };
        if self.decided_until.is_none() && ops.is_empty() {
            return;
        }
        // In a later window, the first call may be from before the previous window's end.
        let start = start.max(self.stretches.back().map_or(0, |last| last.end));

        let divider = Divider {
            ops,
            loops: &mut self.loops,
            titles,
            searches_the_end: matches!(demand, Demand::Until(_) | Demand::All),
            has_end: demand == Demand::All,
            running: self.running,
        };
        let mut pieces = divider.divide(start);
        let main = self.loops.strongest();
        let end = cut_off(&mut pieces, ops, demand, self.ended);
        if main != 0 {
            tracing::debug!(time = start, "another loop becomes the main one");
            self.progress.baseline = Baseline::default();
        }

        if let Some(last) = pieces.last().cloned() {
            if self.decided_until.is_none() {
                self.progress.finished = self.progress.finished.max(start);
                let head_end = pieces.get(1).map_or(end, |next| next.start);
                let head = compiling::split(&pieces[0], head_end, ops);
                pieces.splice(..1, head);
            }
            let decided = Decided {
                ops,
                pieces: &pieces,
                end,
                main,
                is_last: demand == Demand::All,
                unstamped_until: self.unstamped_until,
            };
            self.stretches
                .extend(self.progress.make_stretches(&decided, &mut self.loops));
            self.running = last.turn_of().map(|place| self.loops.known[place].number);
            self.decided_until = Some(end);
            self.queue.remove(last.ops.end, end);
        }
        self.loops.tidy(main);
    }
}
