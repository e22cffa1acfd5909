//! Remembers what a text turned out to mean.

use crate::Text;

/// A value for each text, found by its id. Reading a text is a call to the host, which this saves after the first row.
///
/// Unlike [`ByName`](crate::ByName) it never lets two texts share a value. It forgets those that have no
/// [stable id](Text::stable_id), and that bounds its memory. So it suits only values that can be worked out again.
#[derive(Clone, Debug)]
pub struct TextCache<T> {
    by_id: Vec<Option<T>>,
}

impl<T> Default for TextCache<T> {
    fn default() -> Self {
        TextCache { by_id: Vec::new() }
    }
}

impl<T> TextCache<T> {
    /// The value that was last inserted for this text, if it was kept.
    #[inline(always)]
    pub fn get(&self, text: Text) -> Option<&T> {
        self.by_id.get(text.stable_id()? as usize)?.as_ref()
    }

    /// Keeps a value, in place of any earlier one, if the text has a stable id.
    pub fn insert(&mut self, text: Text, value: T) {
        let Some(id) = text.stable_id() else {
            return;
        };
        let id = id as usize;
        if id >= self.by_id.len() {
            self.by_id.resize_with(id + 1, || None);
        }
        self.by_id[id] = Some(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Batch;
    use crate::testing::TestBatch;

    #[test]
    fn it_keeps_the_last_value_of_each_text_that_has_a_stable_id() {
        let batch = Batch::new(TestBatch::default());
        let mut cache = TextCache::default();
        for (id, value) in [(5, "old"), (2, "other"), (5, "new"), (u32::MAX, "local")] {
            cache.insert(batch.text(id), value);
        }
        let found = [2, 3, 5, 6, u32::MAX].map(|id| cache.get(batch.text(id)).copied());
        assert_eq!(found, [Some("other"), None, Some("new"), None, None]);
    }
}
