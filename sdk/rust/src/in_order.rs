//! Putting unordered rows in order of time, in bounded memory.

/// Past this many items, the older half leaves without waiting for the watermark.
const MAX_HELD: usize = 1 << 18;
/// The watermark speaks of ends. Holding items for longer lets one that lasts this long still come in its turn.
const LONGEST_NS: u64 = 500_000_000;
/// Sorting waits until the watermark has moved this far.
const STRIDE_NS: u64 = 100_000_000;

/// Holds items until the [watermark](crate::Batch::watermark) has passed them, and gives them back by start time.
///
/// One that lasts over half a second, or that the host delivers late, may still come out after later ones.
#[derive(Clone, Debug)]
pub struct InOrder<T> {
    held: Vec<(u64, T)>,
    released_until: u64,
}

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        InOrder {
            held: Vec::new(),
            released_until: 0,
        }
    }
}

impl<T> InOrder<T> {
    #[inline]
    pub fn push(&mut self, start: u64, item: T) {
        self.held.push((start, item));
    }

    /// Removes the items whose turn has come. `u64::MAX` gives them all.
    pub fn release(&mut self, watermark: u64) -> impl Iterator<Item = T> {
        let until = watermark.saturating_sub(LONGEST_NS);
        let overflow = if self.held.len() > MAX_HELD {
            self.held.len() - MAX_HELD / 2
        } else {
            0
        };
        let mut count = 0;
        if watermark == u64::MAX {
            self.held.sort_by_key(|(start, _)| *start);
            count = self.held.len();
        } else if overflow > 0 || until >= self.released_until.saturating_add(STRIDE_NS) {
            self.released_until = until;
            self.held.sort_by_key(|(start, _)| *start);
            count = self
                .held
                .partition_point(|(start, _)| *start < until)
                .max(overflow);
        }
        self.held.drain(..count).map(|(_, item)| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_wait_for_the_watermark() {
        let mut order = InOrder::default();
        [3, 1, 9, 2]
            .into_iter()
            .for_each(|second| order.push(second * 1_000_000_000, second));
        assert_eq!(order.release(0).count(), 0);
        assert_eq!(Vec::from_iter(order.release(4_000_000_000)), [1, 2, 3]);
        assert_eq!(Vec::from_iter(order.release(u64::MAX)), [9]);
    }

    #[test]
    fn a_watermark_that_stands_still_does_not_fill_memory() {
        let mut order = InOrder::default();
        (0..=MAX_HELD)
            .rev()
            .for_each(|start| order.push(start as u64, start));
        assert!(order.release(0).eq(0..=MAX_HELD / 2));
    }
}
