//! Perfetto pairs each end with the latest begin on its track, and silently shows wrong durations where slices
//! overlap without nesting. So a slice that would clash moves to another lane, which is a track of its own.

/// A slice, or several in a row.
#[derive(Clone, Copy)]
struct Block {
    start: u64,
    end: u64,
    depth: Option<u32>,
}

impl Block {
    fn encloses(&self, inner: &Block) -> bool {
        let is_deeper = self.depth.is_some() && inner.depth > self.depth;
        // Of two slices with one start, Perfetto takes the first written for the outer one, which would be wrong.
        is_deeper && inner.start > self.start && inner.end <= self.end
    }
}

#[derive(Default)]
pub struct Lane {
    /// What it holds that no later slice has enclosed, in order of time, with neighbours of one depth joined.
    blocks: Vec<Block>,
    /// The end of the last block. With this copy, a search through lanes need not follow a pointer for each.
    busy_until: u64,
}

impl Lane {
    /// Takes a slice if it is sure to be shown right. Slices fit best in order of their ends.
    #[inline(always)]
    pub fn take(&mut self, start: u64, end: u64, depth: Option<u32>) -> bool {
        // GPU work encloses nothing. Where much of it overlaps, each slice is offered to hundreds of lanes.
        let clashes = depth.is_none() && self.busy_until > start;
        !clashes && self.take_around_blocks(Block { start, end, depth })
    }

    #[inline(never)]
    fn take_around_blocks(&mut self, mut slice: Block) -> bool {
        let Block { start, end, depth } = slice;
        let newest_first = self.blocks.iter().rev();
        let enclosed = newest_first
            .take_while(|block| slice.encloses(block))
            .count();
        let kept = self.blocks.len() - enclosed;
        if self.blocks[..kept]
            .last()
            .is_some_and(|block| block.end > start)
        {
            return false;
        }

        // A later slice encloses all of these neighbours or none, so one block can stand for them.
        self.blocks.truncate(kept);
        while let Some(neighbour) = self.blocks.pop_if(|last| last.depth >= depth) {
            slice.start = neighbour.start;
        }
        self.blocks.push(slice);
        self.busy_until = end;
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn nested_ranges_share_a_lane() {
        let mut lane = Lane::default();
        for step in [0, 100] {
            let ranges = [
                (2, 3, 2),
                (4, 5, 2),
                (1, 6, 1),
                (8, 9, 2),
                (7, 9, 1),
                (0, 100, 0),
            ];
            for (start, end, depth) in ranges {
                assert!(lane.take(step + start, step + end, Some(depth)));
            }
        }
        assert_eq!(lane.blocks.len(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_a_lane_takes_is_paired_rightly(
            slices in prop::collection::vec((0..30u64, 0..12u64, prop::option::of(0..4u32)), 1..40),
        ) {
            let mut slices = Vec::from_iter(slices.into_iter().map(|(start, length, depth)| (start, start + length, depth)));
            slices.sort_by_key(|(_, end, _)| end / 4);
            let mut lane = Lane::default();
            slices.retain(|&(start, end, depth)| lane.take(start, end, depth));
            let edges = slices.iter().flat_map(|&(start, end, _)| [(start, Some(end)), (end, None)]);
            let mut edges = Vec::from_iter(edges);
            edges.sort_by_key(|(time, _)| *time);
            let mut open = Vec::new();
            for (time, end) in edges {
                match end {
                    Some(end) => open.push(end),
                    None => prop_assert_eq!(open.pop(), Some(time)),
                }
            }
        }
    }
}
