//! A queue of large items in order of time.

use crate::Timed;
use crate::sorted_runs::SortedRuns;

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
    /// Each has an item's time as its start, and the item's place in `slots`.
    order: SortedRuns<usize>,
    /// They are filled round and round, so that items which leave together lie together.
    slots: Vec<Option<T>>,
    next_slot: usize,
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
        self.order.push(Timed {
            start: time,
            end: time,
            item: slot,
        });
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
        entries.filter_map(|entry| Some((entry.start, self.slots[entry.item].as_ref()?)))
    }

    /// Removes the first `count` items, and lends each to `look` with its time.
    #[inline]
    pub fn pop_first(&mut self, count: usize, mut look: impl FnMut(u64, &T)) {
        let lend = |piece: &[Timed<usize>]| lend_and_drop(&mut self.slots, piece, &mut look);
        self.order.take_first(count, lend);
    }

    /// Removes the first `count` items, and returns them with their times.
    pub fn split_off_first(&mut self, count: usize) -> Vec<(u64, T)> {
        let mut items = Vec::with_capacity(count.min(self.len()));
        self.order.take_first(count, |piece| {
            for entry in piece {
                let item = self.slots[entry.item].take();
                items.extend(item.map(|item| (entry.start, item)));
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
        for slot in self.order.items_mut() {
            kept.push(self.slots[*slot].take());
            *slot = kept.len() - 1;
        }
        self.next_slot = kept.len();
        self.slots = kept;
    }
}

/// In a function of its own, the loop keeps more in registers.
#[inline(never)]
fn lend_and_drop<T>(
    slots: &mut [Option<T>],
    entries: &[Timed<usize>],
    look: &mut impl FnMut(u64, &T),
) {
    for entry in entries {
        let slot = &mut slots[entry.item];
        if let Some(item) = slot {
            look(entry.start, item);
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
