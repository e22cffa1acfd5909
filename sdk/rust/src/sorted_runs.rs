//! Keeps work in order of start without ever sorting all that is held.
//!
//! Work arrives nearly in order. So it is kept in short runs, each sorted once while it is in the processor's cache,
//! and the runs are merged only as the work leaves. Most runs overlap no other, and leave whole.

use std::cmp::Reverse;

use crate::Timed;

/// The newest work becomes a run once there is this much of it.
const RUN_LENGTH: usize = 1024;

/// Work that is further than this from its place goes into a run of its own.
const NEAR_PLACES: usize = 8;

/// The newest work is divided into no more runs than this.
const MOST_RUNS_AT_ONCE: usize = 4;

/// What decides the place of some work.
pub(crate) trait Ordered {
    fn start(&self) -> u64;
    fn end(&self) -> u64;
}

impl<T> Ordered for Timed<T> {
    #[inline(always)]
    fn start(&self) -> u64 {
        self.start
    }

    #[inline(always)]
    fn end(&self) -> u64 {
        self.end
    }
}

/// Work with the same start and end leaves in the order in which it came.
#[derive(Clone, Debug)]
pub(crate) struct SortedRuns<T> {
    /// In order of arrival. None is empty.
    runs: Vec<Vec<T>>,
    /// Not sorted yet.
    newest: Vec<T>,
    in_runs: usize,
}

impl<T> Default for SortedRuns<T> {
    fn default() -> Self {
        SortedRuns {
            runs: Vec::new(),
            newest: Vec::new(),
            in_runs: 0,
        }
    }
}

impl<T: Ordered> SortedRuns<T> {
    pub fn len(&self) -> usize {
        self.in_runs + self.newest.len()
    }

    #[inline(always)]
    pub fn push(&mut self, work: T) {
        self.newest.push(work);
        if self.newest.len() >= RUN_LENGTH {
            self.close_run();
            self.newest.reserve_exact(RUN_LENGTH);
        }
    }

    #[inline]
    pub fn extend(&mut self, work: impl IntoIterator<Item = T>) {
        self.newest.extend(work);
        if self.newest.len() >= RUN_LENGTH {
            self.close_run();
        }
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.runs.iter().flatten().chain(&self.newest)
    }

    /// In no particular order.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.runs.iter_mut().flatten().chain(&mut self.newest)
    }

    /// How much of the work starts before `time`.
    pub fn count_before(&self, time: u64) -> usize {
        let is_before = |work: &T| work.start() < time;
        // Few runs have work on both sides, and a search waits for memory at each step.
        let count_in = |run: &Vec<T>| match (run.first(), run.last()) {
            (Some(first), _) if !is_before(first) => 0,
            (_, Some(last)) if is_before(last) => run.len(),
            _ => run.partition_point(is_before),
        };
        let in_runs = self.runs.iter().map(count_in);
        let in_newest = self.newest.iter().filter(|work| is_before(work));
        in_runs.sum::<usize>() + in_newest.count()
    }

    /// Removes the first `count`, and gives them to `take` in order, a piece at a time.
    pub fn take_first(&mut self, count: usize, take: impl FnMut(&[T])) {
        if count == 0 {
            return;
        }
        self.close_run();
        let mut rests = Vec::from_iter(self.runs.iter().map(Vec::as_slice));
        merge(&mut rests, count, take);

        let lengths = Vec::from_iter(rests.iter().map(|rest| rest.len()));
        self.in_runs = lengths.iter().sum();
        for (run, length) in self.runs.iter_mut().zip(lengths) {
            run.drain(..run.len() - length);
            run.shrink_to_fit();
        }
        self.runs.retain(|run| !run.is_empty());
    }

    /// Gives all the work to `look` in order, a piece at a time.
    pub fn peek(&self, look: impl FnMut(&[T]))
    where
        T: Clone,
    {
        let newest = sort_apart(self.newest.clone());
        let runs = self.runs.iter().chain(&newest);
        let mut rests = Vec::from_iter(runs.map(Vec::as_slice));
        merge(&mut rests, self.len(), look);
    }

    #[inline(never)]
    fn close_run(&mut self) {
        for mut run in sort_apart(std::mem::take(&mut self.newest)) {
            if !run.is_empty() {
                run.shrink_to_fit();
                self.in_runs += run.len();
                self.runs.push(run);
            }
        }
    }
}

/// Of two that start together the shorter goes first, since the longer may be waiting for it.
#[inline(always)]
fn turn<T: Ordered>(work: &T) -> (u64, u64) {
    (work.start(), work.end())
}

/// Sorts work into a few runs, of which each has what was far from its place in the one before. Often one is enough.
///
/// Of two that are equal, the one that came first is earlier in its run, or is in an earlier run.
fn sort_apart<T: Ordered>(mut work: Vec<T>) -> Vec<Vec<T>> {
    let mut runs = Vec::new();
    while !sort_nearby(&mut work, NEAR_PLACES) {
        if runs.len() + 1 == MOST_RUNS_AT_ONCE {
            work.sort_by_key(turn);
            break;
        }
        let stragglers = take_stragglers(&mut work);
        if !sort_nearby(&mut work, 2 * NEAR_PLACES) {
            work.sort_by_key(turn);
        }
        runs.push(work);
        work = stragglers;
    }
    runs.push(work);
    runs
}

/// A stable sort, which is quick where streams side by side have put a few kernels out of order. It gives up, and
/// returns `false`, once some work has moved by `most_places`.
fn sort_nearby<T: Ordered>(run: &mut [T], most_places: usize) -> bool {
    for next in 1..run.len() {
        if run[next - 1].start() < run[next].start() {
            continue;
        }
        let mut place = next;
        while place > 0 && turn(&run[place - 1]) > turn(&run[place]) {
            if next - place == most_places {
                return false;
            }
            run.swap(place - 1, place);
            place -= 1;
        }
    }
    true
}

/// Removes what starts before work that came well ahead of it, as a batch's copies do after its kernels.
fn take_stragglers<T: Ordered>(work: &mut Vec<T>) -> Vec<T> {
    let mut kept = 0;
    let mut latest_start = 0;
    // The latest start as it was at the last two multiples of `NEAR_PLACES`.
    let (mut floor, mut next_floor) = (0, 0);
    let is_straggler = |work: &mut T| {
        if work.start() < floor {
            return true;
        }
        latest_start = work.start().max(latest_start);
        kept += 1;
        if kept % NEAR_PLACES == 0 {
            (floor, next_floor) = (next_floor, latest_start);
        }
        false
    };
    work.extract_if(.., is_straggler).collect()
}

/// The first work that a run has left.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    turn: (u64, u64),
    run: usize,
}

impl Head {
    #[inline(always)]
    fn of<T: Ordered>(work: &T, run: usize) -> Head {
        let turn = turn(work);
        Head { turn, run }
    }
}

/// Gives the first `count` of sorted runs to `take`, and leaves what each run has left in `rests`.
fn merge<T: Ordered>(rests: &mut [&[T]], mut count: usize, mut take: impl FnMut(&[T])) {
    let head_of = |(run, rest): (usize, &&[T])| Some(Head::of(rest.first()?, run));
    // The next to go comes last. A run goes back in near that end, which makes this quicker than a heap.
    let mut heads = Vec::from_iter(rests.iter().enumerate().filter_map(head_of));
    heads.sort_unstable_by_key(|&head| Reverse(head));

    while count > 0
        && let Some(Head { run, .. }) = heads.pop()
    {
        let mut piece = &rests[run][..count.min(rests[run].len())];
        if let Some(&rival) = heads.last() {
            // The starts alone nearly always decide.
            let is_later = |work: &T| work.start() >= rival.turn.0 && Head::of(work, run) > rival;
            if piece.last().is_some_and(is_later) {
                let length = piece.iter().position(is_later);
                piece = &piece[..length.unwrap_or(piece.len())];
            }
        }
        take(piece);
        count -= piece.len();
        rests[run] = &rests[run][piece.len()..];

        if let Some(first) = rests[run].first() {
            let mut place = heads.len();
            heads.push(Head::of(first, run));
            while place > 0 && heads[place - 1] < heads[place] {
                heads.swap(place - 1, place);
                place -= 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// How much work comes, how far out of order it may be, and how much then leaves.
    fn any_round() -> impl Strategy<Value = (usize, u64, usize)> {
        let disorder = prop::sample::select(vec![1, 4, 40, 4000]);
        (0..2 * RUN_LENGTH, disorder, 0..RUN_LENGTH)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_stable_sort(rounds in prop::collection::vec(any_round(), 1..6), noise in prop::collection::vec(any::<u64>(), 97)) {
            let mut runs = SortedRuns::default();
            let mut plain = Vec::new();
            let mut arrivals = 0..;
            for (coming, disorder, leaving) in rounds {
                let work = Vec::from_iter(arrivals.by_ref().take(coming).map(|item: usize| {
                    let noise = noise[item % noise.len()];
                    let start = item as u64 / 2 + noise % disorder;
                    Timed { start, end: start + (noise >> 63), item }
                }));
                runs.extend(work.iter().copied());
                plain.extend(work);
                plain.sort_by_key(turn);

                let mut seen: Vec<Timed<usize>> = Vec::new();
                runs.peek(|piece| seen.extend(piece));
                prop_assert_eq!(&seen, &plain);
                prop_assert_eq!(runs.count_before(700), plain.partition_point(|work| work.start < 700));

                let leaving = leaving.min(plain.len());
                seen.clear();
                runs.take_first(leaving, |piece| seen.extend(piece));
                prop_assert_eq!(seen, Vec::from_iter(plain.drain(..leaving)));
                prop_assert_eq!(runs.len(), plain.len());
            }
        }
    }
}
