//! Sweeps through one GPU's work in order of start, and accounts for every nanosecond once.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::host::{Host, Idle};
use crate::input::{Class, Work};
use crate::ledger::{Call, Cause, Gap, Phases, Problem, Site, Tally};
use crate::places::{Name, Nest, Place};

const MAX_STREAMS: usize = 4096;
/// A shorter kernel would gain nothing from more blocks.
const SHORTEST_SMALL_GRID_NS: u64 = 20_000;

/// The runs of one outermost range.
#[derive(Clone, Copy, Default)]
pub struct Runs {
    pub runs: u64,
    pub span_ns: u64,
    pub idle_ns: u64,
    closed_launch_bound: u64,
    open_range: u64,
    open_span_ns: u64,
    open_launch_ns: u64,
}

impl Runs {
    /// How many spent a quarter of their time in short waits for launches.
    pub fn launch_bound(&self) -> u64 {
        self.closed_launch_bound + u64::from(self.open_launch_ns > self.open_span_ns / 4)
    }

    fn enter(&mut self, range: u64) {
        if self.runs == 0 || range != self.open_range {
            self.closed_launch_bound = self.launch_bound();
            (
                self.runs,
                self.open_range,
                self.open_span_ns,
                self.open_launch_ns,
            ) = (self.runs + 1, range, 0, 0);
        }
    }
}

#[derive(Default)]
pub struct Gpu {
    pub multiprocessors: u32,
    pub phases: Phases,
    pub runs: FxHashMap<Nest, Runs>,
    /// Time of work that arrived after its turn, and that the accounts therefore lack.
    pub late_ns: u64,
    /// All time before this is accounted for. None before the first work, and between capture windows.
    cursor: Option<u64>,
    /// By [`Class`].
    busy_until: [u64; 3],
    /// The kernel that has the GPU to itself, and the fraction of it that it leaves unused.
    small_grid: Option<(Site, f64)>,
    blocking_copy: Option<Site>,
    seen: FxHashSet<Name>,
    stream_launches: FxHashMap<u64, u64>,
    last_launch: (u64, Call),
}

impl Gpu {
    pub fn add(&mut self, work: &Work, host: &mut Host) {
        let cursor = *self
            .cursor
            .get_or_insert(host.first_call().unwrap_or(work.start).min(work.start));
        let busy_before = self.all_done().max(cursor);
        self.late_ns += cursor.min(work.end).saturating_sub(work.start);
        self.advance(work.start);
        let first_run = work.call.kernel != 0 && self.seen.insert(work.call.kernel);
        if first_run {
            self.phases.cut();
        }
        if self.stream_launches.len() > MAX_STREAMS {
            self.stream_launches.clear();
        }
        let launch_time = work.launch_time.unwrap_or(0);
        let previous_launch = self
            .stream_launches
            .insert(work.stream, launch_time)
            .unwrap_or(0);
        host.note(work);

        let idle_ns = work.start.saturating_sub(busy_before);
        let mid_graph = work.in_graph && launch_time == self.last_launch.0;
        let idle = Idle {
            start: busy_before,
            next: work,
            first_run,
            mid_graph,
            previous_launch,
        };
        let launch_ns = if idle_ns > 0 {
            self.add_gap(&idle, host)
        } else {
            0
        };
        self.begin(work);
        self.last_launch = self.last_launch.max((launch_time, work.call));

        if work.run.nest != 0 {
            let span_ns = work.end.saturating_sub(busy_before);
            let runs = self.runs.entry(work.run.nest).or_default();
            runs.enter(work.run.range);
            // The wait for a kernel's first run is start-up, and can dwarf every run after it.
            let start_up_ns = if first_run { idle_ns } else { 0 };
            runs.span_ns += span_ns - start_up_ns;
            runs.idle_ns += idle_ns - start_up_ns;
            runs.open_span_ns += span_ns;
            runs.open_launch_ns += launch_ns;
        }
    }

    /// Ends the accounts at the end of the last work.
    pub fn close(&mut self) {
        self.advance(self.all_done());
        self.cursor = None;
    }

    fn all_done(&self) -> u64 {
        self.busy_until.into_iter().max().unwrap_or(0)
    }

    /// Accounts for the busy time up to `time`, and moves the cursor there.
    fn advance(&mut self, time: u64) {
        let Some(mut cursor) = self.cursor else {
            return;
        };
        let ledger = &mut self.phases.current;
        for class in [Class::Compute, Class::Communication, Class::Copy] {
            let ns = self.busy_until[class as usize]
                .min(time)
                .saturating_sub(cursor);
            cursor += ns;
            ledger.busy_ns[class as usize] += ns;
            let waste = match class {
                Class::Compute => self.small_grid,
                Class::Communication => None,
                Class::Copy => self.blocking_copy.map(|site| (site, 1.0)),
            };
            if let Some((site, fraction)) = waste.filter(|_| ns > 0) {
                ledger.tally(site).recoverable_ns += (ns as f64 * fraction) as u64;
            }
        }
        self.cursor = Some(cursor.max(time));
    }

    /// Returns the part of the gap that is the cost of launching.
    fn add_gap(&mut self, idle: &Idle, host: &mut Host) -> u64 {
        let verdict = host.explain(idle);
        let gap = Gap {
            start: idle.start,
            ns: idle.next.start - idle.start,
            cause: verdict.cause,
            before: verdict
                .last_call
                .unwrap_or_default()
                .max(self.last_launch)
                .1,
            after: idle.next.call,
        };
        let first = self.phases.current.operations == 0;
        let ledger = if first {
            &mut self.phases.start_up
        } else {
            &mut self.phases.current
        };
        ledger.add_gap(gap);
        // Large copies are counted as they run.
        let copies = [Problem::PageableCopy, Problem::SynchronousCopy];
        if let Some(site) = verdict
            .occurred
            .filter(|site| !copies.contains(&site.problem))
        {
            ledger.tally(site).occurrences += 1;
        }
        let Some((site, recoverable_ns)) = verdict.blamed else {
            return 0;
        };
        let occurrences = u64::from(matches!(gap.cause, Cause::Launch | Cause::StreamDependency));
        ledger.tally(site).add(&Tally {
            recoverable_ns,
            occurrences,
            longest: gap,
            ..Tally::default()
        });
        if matches!(site.problem, Problem::LaunchBound | Problem::ShortGraphs) {
            gap.ns
        } else {
            0
        }
    }

    fn begin(&mut self, work: &Work) {
        let ledger = &mut self.phases.current;
        ledger.operations += 1;
        ledger.kernels += u64::from(work.call.kernel != 0);
        let busy_until = &mut self.busy_until[work.class as usize];
        let alone = *busy_until <= work.start;
        *busy_until = work.end.max(*busy_until);
        match work.class {
            Class::Compute => {
                let small = (1..=self.multiprocessors / 2).contains(&work.blocks);
                self.small_grid = (alone
                    && small
                    && work.end - work.start >= SHORTEST_SMALL_GRID_NS)
                    .then(|| {
                        let nest = if work.capture != 0 {
                            work.capture
                        } else {
                            work.call.place.nest
                        };
                        let call = Call {
                            place: Place {
                                nest,
                                ..work.call.place
                            },
                            ..work.call
                        };
                        let site = Site {
                            problem: Problem::SmallGrid,
                            call,
                        };
                        ledger.tally(site).add(&Tally {
                            occurrences: 1,
                            blocks: work.blocks,
                            ..Tally::default()
                        });
                        (
                            site,
                            1.0 - f64::from(work.blocks) / f64::from(self.multiprocessors),
                        )
                    });
            }
            Class::Communication => {}
            Class::Copy => {
                self.blocking_copy = work
                    .blocking
                    .filter(|problem| *problem != Problem::SyncInLoop)
                    .map(|problem| {
                        let site = Site {
                            problem,
                            call: work.call,
                        };
                        ledger.tally(site).add(&Tally {
                            occurrences: 1,
                            bytes: work.bytes,
                            ..Tally::default()
                        });
                        site
                    });
            }
        }
    }
}
