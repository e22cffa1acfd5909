//! A map from keys that come in the same order again and again.
//!
//! Between two launches, the app pushes much of a hash table out of the processor's caches. So each entry knows
//! the one that came after it last time, and those lie side by side.

use cuhost_wire::prefetch_to_write;
use rustc_hash::FxHashMap;

struct Entry<T> {
    key: u64,
    follower: u32,
    value: T,
}

#[derive(Default)]
pub struct LoopMap<T> {
    entries: Vec<Entry<T>>,
    numbers: FxHashMap<u64, u32>,
    latest: usize,
    /// The follower of the latest entry, which may have left the caches by the next visit.
    expected: usize,
}

impl<T: Default> LoopMap<T> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn contains(&self, key: u64) -> bool {
        self.numbers.contains_key(&key)
    }

    /// Returns the key's value, which is the default for a new key.
    #[inline]
    pub fn visit(&mut self, key: u64) -> &mut T {
        self.latest = match self.entries.get(self.expected) {
            Some(entry) if entry.key == key => self.expected,
            _ => self.look_up(key) as usize,
        };
        self.expected = self.entries[self.latest].follower as usize;
        prefetch_to_write(self.entries.as_ptr().wrapping_add(self.expected));
        &mut self.entries[self.latest].value
    }

    #[cold]
    fn look_up(&mut self, key: u64) -> u32 {
        let number = *self.numbers.entry(key).or_insert_with(|| {
            self.entries.push(Entry {
                key,
                follower: 0,
                value: T::default(),
            });
            self.entries.len() as u32 - 1
        });
        self.entries[self.latest].follower = number;
        number
    }

    pub fn retain(&mut self, keeps: impl Fn(&T) -> bool) {
        for entry in std::mem::take(self).entries {
            if keeps(&entry.value) {
                *self.visit(entry.key) = entry.value;
            }
        }
    }
}

#[test]
fn a_key_keeps_its_value_in_any_order_and_through_a_purge() {
    let mut map = LoopMap::<u64>::default();
    let mut expected = FxHashMap::<u64, u64>::default();
    for turn in 0..10_000_u64 {
        // A loop of seven keys, with a stranger now and then.
        let key = if turn % 11 == 0 { turn % 97 } else { turn % 7 };
        *map.visit(key) += 1;
        *expected.entry(key).or_default() += 1;
        assert_eq!(*map.visit(key), expected[&key]);
        if turn % 1000 == 999 {
            map.retain(|&count| count > 1);
            expected.retain(|_, &mut count| count > 1);
            assert_eq!(map.len(), expected.len());
        }
    }
}
