//! Work that is done once for each distinct string of a stream, however many rows name it.

use crate::{ColumnData, LOCAL_STRING, StringId, Strings, Values};

/// A value for each string of one stream of batches. Those for local ids last one batch.
pub struct StringCache<T> {
    stable: Vec<Option<T>>,
    local: Vec<Option<T>>,
}

impl<T> Default for StringCache<T> {
    fn default() -> Self {
        StringCache {
            stable: Vec::new(),
            local: Vec::new(),
        }
    }
}

impl<T: Clone> StringCache<T> {
    /// Call this for each batch, before asking for any of its strings.
    pub fn begin_batch(&mut self, strings: &Strings) {
        let stable_count = strings.stable_count() as usize;
        if self.stable.len() < stable_count {
            self.stable.resize(stable_count, None);
        }
        self.local.clear();
        self.local.resize(strings.local().len(), None);
    }

    /// The value for `id`. The first time, `compute` makes it from the text.
    #[inline]
    pub fn get(&mut self, strings: &Strings, id: StringId, compute: impl FnOnce(&str) -> T) -> &T {
        self.slot(id)
            .get_or_insert_with(|| compute(&strings.get(id).unwrap_or_default()))
    }

    #[inline]
    fn slot(&mut self, id: StringId) -> &mut Option<T> {
        let index = (id & !LOCAL_STRING) as usize;
        if id & LOCAL_STRING == 0 {
            &mut self.stable[index]
        } else {
            &mut self.local[index]
        }
    }
}

/// Moves the string ids of one stream of batches into the numbering of another.
#[derive(Default)]
pub struct Remap {
    new_ids: StringCache<StringId>,
    /// The old ids whose new ids are local, and so end with the batch even if the old ones don't.
    short_lived: Vec<StringId>,
}

impl Remap {
    /// Call this for each batch, before rewriting any of its columns.
    pub fn begin_batch(&mut self, strings: &Strings) {
        for old_id in self.short_lived.drain(..) {
            *self.new_ids.slot(old_id) = None;
        }
        self.new_ids.begin_batch(strings);
    }

    /// Rewrites a string column. `intern` gives the new id of each text that is seen first here.
    pub fn column(
        &mut self,
        data: &mut ColumnData,
        strings: &Strings,
        mut intern: impl FnMut(&str) -> StringId,
    ) {
        let Values::W32(ids) = &mut data.values else {
            return;
        };
        // 0 is the empty string in every stream, and also what a null row holds.
        for id in ids.iter_mut().filter(|id| **id != 0) {
            let old_id = *id;
            *id = *self.new_ids.get(strings, old_id, |text| {
                let new_id = intern(text);
                if new_id & LOCAL_STRING != 0 {
                    self.short_lived.push(old_id);
                }
                new_id
            });
        }
    }
}
