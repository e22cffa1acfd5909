//! The launches of one process that may still produce work, by correlation id.

use cuhost_events::enums::work_type;

use crate::scopes::{self, Scope};
use crate::text::Text;

/// How many launches of a process may wait for their work. Past it the oldest quarter is evicted.
pub const MAX_WAITING: usize = 1 << 18;

/// How many scope links, over all processes, may be held before waiting launches are evicted to free them.
const MAX_LINKS: usize = 1 << 18;

/// How many launches arrive, at least, between two sweeps.
const SWEEP_EVERY: usize = 4096;

/// A graph or a batched copy gives many records, so its launch is kept this long after the latest.
const KEEP_SECONDS: u32 = 5;

#[derive(Debug)]
pub struct Launch {
    pub id: u64,
    pub time: u64,
    pub scope: Scope,
    pub call: Text,
    pub line: Option<Text>,
    pub thread: u32,
    /// One of the wire's `work` values.
    pub work: u8,
    /// Whether work must follow, so that its absence is worth counting.
    pub expects_work: bool,
    /// Whether it was made in a capture window.
    pub in_window: bool,
}

#[derive(Debug)]
struct Entry {
    /// The correlation id, continued past its wraps.
    key: i64,
    /// When it was made or last gave work, in seconds.
    used: u32,
    matched: bool,
    launch: Launch,
}

impl Entry {
    fn is_waiting(&self) -> bool {
        self.launch.expects_work && !self.matched
    }
}

#[derive(Debug, Default)]
pub struct Launches {
    /// Sorted by key. Launches and their work both come nearly in that order.
    entries: Vec<Entry>,
    newest: Option<i64>,
    last_found: usize,
    sweep_at: usize,
    seconds: u32,
    /// How many scope links are taken to be held by others.
    links_elsewhere: usize,
    waiting: u64,
    /// Launches that were dropped while they waited. The caller takes the count.
    pub evicted: u64,
}

impl Launches {
    pub fn set_time(&mut self, now: u64) {
        self.seconds = (now / 1_000_000_000) as u32;
    }

    #[inline]
    fn key(&self, correlation_id: u32) -> i64 {
        self.newest.map_or(correlation_id.into(), |newest| {
            newest + i64::from(correlation_id.wrapping_sub(newest as u32) as i32)
        })
    }

    #[inline]
    pub fn insert(&mut self, correlation_id: u32, launch: Launch) {
        if self.entries.len() >= self.sweep_at {
            self.sweep();
        }
        let key = self.key(correlation_id);
        self.newest = Some(key);
        self.waiting += u64::from(launch.expects_work);
        let entry = Entry {
            key,
            used: self.seconds,
            matched: false,
            launch,
        };
        if self.entries.last().is_none_or(|last| last.key <= key) {
            self.entries.push(entry);
        } else {
            self.entries.insert(
                self.entries.partition_point(|other| other.key <= key),
                entry,
            );
        }
    }

    /// Finds the launch of some work, and notes that the work came. The place holds until the next insertion.
    #[inline]
    pub fn claim(&mut self, correlation_id: u32, work: u8) -> Option<usize> {
        let key = self.key(correlation_id);
        let fits = |place: &usize| {
            self.entries.get(*place).is_some_and(|entry| {
                entry.key == key && entry.launch.work == work && !entry.matched
            })
        };
        let place = Some(self.last_found + 1)
            .filter(fits)
            .or_else(|| self.search(key, work))?;
        self.last_found = place;
        let entry = &mut self.entries[place];
        entry.used = self.seconds;
        if work < work_type::OTHER as u8 || work == entry.launch.work {
            self.waiting -= u64::from(entry.is_waiting());
            entry.matched = true;
        }
        Some(place)
    }

    /// One runtime call may make several driver calls under one id: takes the first that still waits for such work.
    fn search(&self, key: i64, work: u8) -> Option<usize> {
        let is_only = |place: usize| {
            let has_key = |place: usize| {
                self.entries
                    .get(place)
                    .is_some_and(|entry| entry.key == key)
            };
            has_key(place) && !has_key(place + 1) && !has_key(place.wrapping_sub(1))
        };
        if is_only(self.last_found) {
            return Some(self.last_found);
        }
        let first = self.entries.partition_point(|entry| entry.key < key);
        let sharing = self.entries[first..]
            .iter()
            .take_while(|entry| entry.key == key)
            .enumerate();
        sharing
            .min_by_key(|(_, entry)| (entry.launch.work != work, entry.matched))
            .map(|(offset, _)| first + offset)
    }

    #[inline]
    pub fn at(&self, place: usize) -> &Launch {
        &self.entries[place].launch
    }

    /// Notes that a launch failed, so that no work follows from it.
    pub fn cancel(&mut self, correlation_id: u32) {
        let key = self.key(correlation_id);
        let end = self.entries.partition_point(|entry| entry.key <= key);
        if let Some(entry) = self.entries[..end]
            .last_mut()
            .filter(|entry| entry.key == key)
        {
            self.waiting -= u64::from(entry.is_waiting());
            entry.launch.expects_work = false;
        }
    }

    /// How many launches still wait for their work.
    pub fn waiting(&self) -> u64 {
        self.waiting
    }

    /// Counts the launches that still wait, and stops waiting for them.
    pub fn give_up(&mut self) -> u64 {
        self.entries
            .iter_mut()
            .for_each(|entry| entry.launch.expects_work = false);
        std::mem::take(&mut self.waiting)
    }

    #[cold]
    fn sweep(&mut self) {
        let now = self.seconds;
        self.entries.retain(|entry| {
            let is_spent = entry.matched && entry.launch.work == work_type::KERNEL as u8;
            entry.is_waiting() || !(is_spent || now.saturating_sub(entry.used) > KEEP_SECONDS)
        });
        let links = scopes::live_links();
        let has_too_many_links = links > self.links_elsewhere + MAX_LINKS;
        if has_too_many_links || self.entries.len() >= MAX_WAITING {
            self.evict(self.entries.len() / 4);
        }
        // Where evicting frees few links, graphs or other processes hold them, and evicting more would not help.
        let is_futile =
            has_too_many_links && links.saturating_sub(scopes::live_links()) < MAX_LINKS / 16;
        self.links_elsewhere = if is_futile {
            links
        } else {
            self.links_elsewhere.min(links)
        };
        let held = self.entries.len();
        self.sweep_at = (held + SWEEP_EVERY.max(held / 2)).min(MAX_WAITING + SWEEP_EVERY);
        self.entries.reserve_exact(self.sweep_at - held);
    }

    /// Drops the oldest `count` launches, taking those that wait for nothing first.
    fn evict(&mut self, count: usize) {
        let mut idle = count.min(
            self.entries
                .iter()
                .filter(|entry| !entry.is_waiting())
                .count(),
        );
        let mut waiting = count - idle;
        self.evicted += waiting as u64;
        self.waiting -= waiting as u64;
        self.entries.retain(|entry| {
            let quota = if entry.is_waiting() {
                &mut waiting
            } else {
                &mut idle
            };
            quota.checked_sub(1).map(|left| *quota = left).is_none()
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const KERNEL: u8 = work_type::KERNEL as u8;

    fn launch(id: u64, work: u8) -> Launch {
        let (scope, call) = (Scope::default(), Text::new("call"));
        Launch {
            id,
            time: 0,
            scope,
            call,
            line: None,
            thread: 1,
            work,
            expects_work: true,
            in_window: true,
        }
    }

    fn claim(launches: &mut Launches, correlation_id: u32, work: u8) -> Option<u64> {
        launches
            .claim(correlation_id, work)
            .map(|place| launches.at(place).id)
    }

    #[test]
    fn launches_whose_work_never_comes_level_off_and_are_counted() {
        let (mut launches, count) = (Launches::default(), 2 * MAX_WAITING as u32);
        (0..count).for_each(|id| launches.insert(id, launch(id.into(), KERNEL)));
        assert!(launches.entries.capacity() <= MAX_WAITING + SWEEP_EVERY);
        assert_eq!(claim(&mut launches, 0, KERNEL), None);
        assert_eq!(launches.evicted + launches.give_up(), u64::from(count));
    }

    #[test]
    fn a_graph_launch_outlasts_the_kernels_around_it() {
        let mut launches = Launches::default();
        launches.insert(0, launch(0, work_type::GRAPH as u8));
        for id in 1..3 * SWEEP_EVERY as u32 {
            launches.insert(id, launch(id.into(), KERNEL));
            assert_eq!(
                [id, 0].map(|id| claim(&mut launches, id, KERNEL)),
                [Some(id.into()), Some(0)]
            );
        }
        assert!(launches.entries.len() <= SWEEP_EVERY + 1);
    }

    #[test]
    fn calls_that_share_an_id_each_get_their_own_work() {
        let (mut launches, copy) = (Launches::default(), work_type::COPY as u8);
        for (id, work) in [(1, copy), (2, KERNEL), (3, KERNEL)] {
            launches.insert(9, launch(id, work));
        }
        assert_eq!(
            [KERNEL, copy, KERNEL].map(|work| claim(&mut launches, 9, work)),
            [2, 1, 3].map(Some)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]
        #[test]
        fn work_finds_its_launch_in_any_order_across_a_wrap(
            made in Just(Vec::from_iter(0..200u32)).prop_shuffle(),
            finished in Just(Vec::from_iter(0..200u32)).prop_shuffle(),
            stride in 1..1000u32,
        ) {
            let correlation_id = |index: u32| (index * stride).wrapping_sub(100 * stride);
            let mut launches = Launches::default();
            made.iter().for_each(|&index| launches.insert(correlation_id(index), launch(index.into(), KERNEL)));
            for index in finished {
                prop_assert_eq!(claim(&mut launches, correlation_id(index), KERNEL), Some(index.into()));
            }
            prop_assert_eq!(launches.give_up(), 0);
        }
    }
}
