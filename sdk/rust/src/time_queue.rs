//! A queue of large items in order of time.

use crate::sorted_runs::{Ordered, SortedRuns};

/// So many items stay in the processor's nearest cache between the passes over them.
const GROUP_LENGTH: usize = 128;

/// Gives items back in order of their times, and those with one time in the order in which they were pushed.
///
/// An item stays where it was first put, since moving a large one costs more than ordering it. The caller decides when
/// items leave. [`InOrder`](crate::InOrder) decides that by the watermark.
///
/// ```
/// let mut queue = cuhost_sdk::TimeQueue::default();
/// queue.push(20, "later");
/// queue.push(10, "sooner");
/// queue.pop_first(queue.count_before(15), |time, item| assert_eq!((time, *item), (10, "sooner")));
/// assert_eq!(queue.len(), 1);
/// ```
#[derive(Clone, Debug)]
pub struct TimeQueue<T> {
    order: SortedRuns<Entry>,
    /// They are filled round and round, so that items which leave together lie together.
    slots: Vec<Option<T>>,
    next_slot: usize,
}

/// An item's time, and its place in the slots.
#[derive(Clone, Debug)]
struct Entry {
    time: u64,
    slot: usize,
}

impl Ordered for Entry {
    #[inline(always)]
    fn start(&self) -> u64 {
        self.time
    }

    /// Only the time orders items.
    #[inline(always)]
    fn end(&self) -> u64 {
        0
    }
}

impl<T> Default for TimeQueue<T> {
    fn default() -> Self {
        TimeQueue {
            order: SortedRuns::default(),
            slots: Vec::new(),
            next_slot: 0,
        }
    }
}

impl<T> TimeQueue<T> {
    /// How many items it holds.
    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Holds an item.
    #[inline(always)]
    pub fn push(&mut self, time: u64, item: T) {
        if !matches!(self.slots.get(self.next_slot), Some(None)) {
            self.find_free_slot();
        }
        let slot = self.next_slot;
        self.next_slot += 1;
        // The slot is empty, so there is nothing to drop.
        std::mem::forget(self.slots[slot].replace(item));
        self.order.push(Entry { time, slot });
    }

    #[inline(never)]
    fn find_free_slot(&mut self) {
        // With a quarter of the slots free, a round takes four looks for each item at most.
        let has_room = 4 * self.len() < 3 * self.slots.len();
        loop {
            match self.slots.get(self.next_slot) {
                Some(None) => return,
                Some(Some(_)) => self.next_slot += 1,
                None if has_room => self.next_slot = 0,
                None => self.slots.push(None),
            }
        }
    }

    /// How many items have a time before `time`.
    pub fn count_before(&self, time: u64) -> usize {
        self.order.count_before(time)
    }

    /// The items with their times, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        let entries = self.order.iter();
        entries.filter_map(|entry| Some((entry.time, self.slots[entry.slot].as_ref()?)))
    }

    /// Removes the first `count` items, and lends each to `look` with its time.
    #[inline]
    pub fn pop_first(&mut self, count: usize, mut look: impl FnMut(u64, &T)) {
        let lend = |piece: &[Entry]| lend_and_drop(&mut self.slots, piece, &mut look);
        self.order.take_first(count, lend);
    }

    /// Removes the first `count` items, and lends them to `look` in order, a group at a time. Returns the time of the last.
    ///
    /// Unlike [`pop_first`](Self::pop_first), this lets a caller do once what neighbouring items have in common.
    pub fn pop_groups(&mut self, count: usize, mut look: impl FnMut(&[&T])) -> Option<u64> {
        let mut last_time = None;
        let mut leaving = Vec::with_capacity(count.min(self.len()));
        self.order.take_first(count, |piece| {
            leaving.extend(piece.iter().map(|entry| entry.slot));
            last_time = piece.last().map(|entry| entry.time);
        });
        for group in leaving.chunks(GROUP_LENGTH) {
            let item_in = |&slot: &usize| self.slots[slot].as_ref().expect("it is held");
            look(&Vec::from_iter(group.iter().map(item_in)));
            for &slot in group {
                self.slots[slot] = None;
            }
        }
        last_time
    }

    /// Removes the first `count` items, and returns them with their times.
    pub fn split_off_first(&mut self, count: usize) -> Vec<(u64, T)> {
        let mut items = Vec::with_capacity(count.min(self.len()));
        self.order.take_first(count, |piece| {
            for entry in piece {
                let item = self.slots[entry.slot].take();
                items.extend(item.map(|item| (entry.time, item)));
            }
        });
        items
    }

    /// Gives back memory, if it has far more than `room` items need.
    pub fn shrink_to(&mut self, room: usize) {
        if self.slots.len() <= room.max(self.len()) * 3 / 2 {
            self.slots.shrink_to(room * 3 / 2);
            return;
        }
        let mut kept = Vec::with_capacity(self.len());
        for entry in self.order.iter_mut() {
            kept.push(self.slots[entry.slot].take());
            entry.slot = kept.len() - 1;
        }
        self.next_slot = kept.len();
        self.slots = kept;
    }
}

/// In a function of its own, the loop keeps more in registers.
#[inline(never)]
fn lend_and_drop<T>(slots: &mut [Option<T>], entries: &[Entry], look: &mut impl FnMut(u64, &T)) {
    for entry in entries {
        let slot = &mut slots[entry.slot];
        if let Some(item) = slot {
            look(entry.time, item);
        }
        *slot = None;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_sorted_list(rounds in prop::collection::vec((prop::collection::vec(0..20u64, 0..40), 0..40usize, 0..60usize), 1..20)) {
            let mut queue = TimeQueue::default();
            let mut plain = Vec::new();
            let mut arrivals = 0..;
            let mut most_held = 0;
            for (times, leaving, room) in rounds {
                for (time, item) in times.into_iter().zip(arrivals.by_ref()) {
                    queue.push(time, item);
                    plain.push((time, item));
                }
                plain.sort_by_key(|&(time, _)| time);
                most_held = most_held.max(plain.len());
                prop_assert_eq!(queue.iter().count(), plain.len());

                let grouped = (leaving / 3).min(plain.len());
                let expected = Vec::from_iter(plain.drain(..grouped));
                let mut items = Vec::<u32>::new();
                let last_time = queue.pop_groups(grouped, |group| items.extend(group.iter().copied()));
                prop_assert_eq!(last_time, expected.last().map(|&(time, _)| time));
                prop_assert_eq!(items, Vec::from_iter(expected.iter().map(|&(_, item)| item)));

                let leaving = leaving.min(plain.len());
                let mut left = queue.split_off_first(leaving / 2);
                queue.pop_first(leaving - leaving / 2, |time, &item: &u32| left.push((time, item)));
                prop_assert_eq!(left, Vec::from_iter(plain.drain(..leaving)));
                prop_assert!(queue.slots.len() <= most_held * 4 / 3 + 1);
                queue.shrink_to(room);
            }
        }
    }
}
