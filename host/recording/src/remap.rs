//! Moves a batch's string ids into another stream's numbering.

use cuhost_events::{ColumnData, LOCAL_STRING, StringId, Strings, Values};

/// What has been worked out for each string of a stream. Entries for local ids last one batch.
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
    pub fn begin_batch(&mut self, strings: &Strings) {
        self.stable
            .resize(self.stable.len().max(strings.stable_count() as usize), None);
        self.local.clear();
        self.local.resize(strings.local().len(), None);
    }

    #[inline]
    fn slot(&mut self, id: StringId) -> &mut Option<T> {
        let slots = if id & LOCAL_STRING == 0 {
            &mut self.stable
        } else {
            &mut self.local
        };
        &mut slots[(id & !LOCAL_STRING) as usize]
    }

    #[inline]
    pub fn get(&mut self, strings: &Strings, id: StringId, work_out: impl FnOnce(&str) -> T) -> &T {
        self.slot(id)
            .get_or_insert_with(|| work_out(&strings.get(id).unwrap_or_default()))
    }
}

/// The ids in a target stream of a source's strings.
#[derive(Default)]
pub struct Remap {
    targets: StringCache<StringId>,
    /// Source ids whose targets are local, and so end with the batch.
    short_lived: Vec<StringId>,
}

impl Remap {
    pub fn begin_batch(&mut self, strings: &Strings) {
        for id in self.short_lived.drain(..) {
            *self.targets.slot(id) = None;
        }
        self.targets.begin_batch(strings);
    }

    /// Rewrites a string column, calling `intern` for each text that is new to it.
    pub fn column(
        &mut self,
        data: &mut ColumnData,
        strings: &Strings,
        mut intern: impl FnMut(&str) -> StringId,
    ) {
        let Values::W32(ids) = &mut data.values else {
            return;
        };
        for id in ids.iter_mut().filter(|id| **id != 0) {
            let source = *id;
            *id = *self.targets.get(strings, source, |text| {
                let target = intern(text);
                self.short_lived
                    .extend((target & LOCAL_STRING != 0).then_some(source));
                target
            });
        }
    }
}
