//! A map for keys that come in the same order again and again.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};

/// Every step of a program runs the same kernels in the same order. So this map first tries the key that followed the
/// latest one last time, which needs no hashing, and reads memory in the order in which it lies.
///
/// ```
/// let mut calls = cuhost_sdk::Recurring::<&str, u64>::default();
/// for name in ["gemm", "relu", "gemm"] {
///     *calls.entry(name) += 1;
/// }
/// assert_eq!(Vec::from_iter(calls.iter()), [(&"gemm", &2), (&"relu", &1)]);
/// ```
#[derive(Clone, Debug)]
pub struct Recurring<K, V, S = RandomState> {
    /// In order of arrival.
    entries: Vec<Entry<K, V>>,
    places: HashMap<K, usize, S>,
    /// The place of the entry that was last found or added.
    latest: usize,
}

#[derive(Clone, Debug)]
struct Entry<K, V> {
    key: K,
    value: V,
    /// The place of the entry that was wanted next, the last time that this one was.
    follower: usize,
}

impl<K, V, S: Default> Default for Recurring<K, V, S> {
    fn default() -> Self {
        Recurring {
            entries: Vec::new(),
            places: HashMap::default(),
            latest: 0,
        }
    }
}

impl<K: Copy + Eq + Hash, V, S: BuildHasher> Recurring<K, V, S> {
    /// The value for a key, if it has one.
    #[inline(always)]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        let place = self.find(key)?;
        Some(&mut self.entries[place].value)
    }

    /// The value for a key. A new key starts with the default value.
    #[inline(always)]
    pub fn entry(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        let place = match self.find(key) {
            Some(place) => place,
            None => self.add(key),
        };
        &mut self.entries[place].value
    }

    #[inline(always)]
    fn find(&mut self, key: K) -> Option<usize> {
        let guess = self.entries.get(self.latest)?.follower;
        if self.entries[guess].key != key {
            return self.look_up(key);
        }
        self.latest = guess;
        Some(guess)
    }

    #[inline(never)]
    fn look_up(&mut self, key: K) -> Option<usize> {
        // A key that comes twice keeps its follower, since it may well come only once next time.
        if self.entries[self.latest].key == key {
            return Some(self.latest);
        }
        let place = *self.places.get(&key)?;
        self.turn_to(place);
        Some(place)
    }

    #[cold]
    fn add(&mut self, key: K) -> usize
    where
        V: Default,
    {
        let place = self.entries.len();
        self.places.insert(key, place);
        self.entries.push(Entry {
            key,
            value: V::default(),
            follower: place,
        });
        self.turn_to(place);
        place
    }

    fn turn_to(&mut self, place: usize) {
        self.entries[self.latest].follower = place;
        self.latest = place;
    }

    /// How many keys it has.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Forgets all keys.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.places.clear();
        self.latest = 0;
    }

    /// Keys and values, in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().map(|entry| (&entry.key, &entry.value))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_plain_map(steps in prop::collection::vec((prop::collection::vec((0..6u8, any::<bool>()), 0..12), any::<bool>()), 1..6)) {
            let mut map = Recurring::<u8, u32>::default();
            let mut plain = BTreeMap::<u8, u32>::new();
            for (keys, is_cleared) in steps {
                for (key, adds) in keys.repeat(3) {
                    if adds {
                        *map.entry(key) += 1;
                        *plain.entry(key).or_default() += 1;
                    } else {
                        prop_assert_eq!(map.get_mut(key), plain.get_mut(&key));
                    }
                }
                prop_assert_eq!(map.len(), plain.len());
                prop_assert_eq!(&BTreeMap::from_iter(map.iter().map(|(&key, &count)| (key, count))), &plain);
                if is_cleared {
                    map.clear();
                    plain.clear();
                }
            }
        }
    }
}
