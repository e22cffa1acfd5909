//! Sorts a list in which few items are out of place, as a batch's copies are after its kernels.

/// A stable sort. Only the items that come after a greater one are sorted, and they are then merged back.
pub(super) fn sort_by_key<T: Copy, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    let mut stragglers = Vec::new();
    // Up to the first straggler, nothing moves.
    let is_out_of_order = |pair: &[T]| key(&pair[1]) < key(&pair[0]);
    let Some(last_in_order) = items.windows(2).position(is_out_of_order) else {
        return;
    };
    let mut in_order = last_in_order + 1;
    for place in last_in_order + 1..items.len() {
        let item = items[place];
        if key(&item) < key(&items[in_order - 1]) {
            stragglers.push(item);
        } else {
            items[in_order] = item;
            in_order += 1;
        }
    }
    stragglers.sort_by_key(&key);

    // From the back, so that each item moves once. An equal item that stayed in order came before the straggler.
    while let Some(straggler) = stragglers.pop() {
        let greater = items[..in_order].iter().rev();
        let place = in_order
            - greater
                .take_while(|item| key(item) > key(&straggler))
                .count();
        let new_place = place + stragglers.len();
        items.copy_within(place..in_order, new_place + 1);
        items[new_place] = straggler;
        in_order = place;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_the_librarys_sort(noise in prop::collection::vec(0..12usize, 0..80)) {
            let mut items = Vec::from_iter(noise.iter().enumerate().map(|(place, noise)| (place / 4 + noise, place)));
            let mut expected = items.clone();
            expected.sort_by_key(|item| item.0);
            super::sort_by_key(&mut items, |item| item.0);
            prop_assert_eq!(items, expected);
        }
    }
}
