//! Text as ids: stable for the run up to a size, and local to one batch past it.

use std::sync::{Arc, RwLock};

use rustc_hash::FxHashMap;

/// Names a string. 0 is the empty string.
pub type StringId = u32;

/// Set in an id that means something only in its own batch.
pub const LOCAL_STRING: StringId = 1 << 31;

/// How much text gets stable ids, bookkeeping included.
pub const STABLE_STRING_BYTES: usize = 16 << 20;

const BOOKKEEPING_BYTES: usize = 64;

type StableTexts = Arc<RwLock<Vec<Arc<str>>>>;

/// The strings that one batch can name.
#[derive(Clone, Debug)]
pub struct Strings {
    stable: StableTexts,
    stable_count: u32,
    local: Arc<[Arc<str>]>,
}

impl Strings {
    pub fn get(&self, id: StringId) -> Option<Arc<str>> {
        if id & LOCAL_STRING != 0 {
            return self.local.get((id & !LOCAL_STRING) as usize).cloned();
        }
        // The list is shared with later batches, which may have added to it.
        if id >= self.stable_count {
            return None;
        }
        let stable = self.stable.read().expect("no writer panics");
        Some(stable[id as usize].clone())
    }

    /// The stable ids are those below this number.
    pub fn stable_count(&self) -> u32 {
        self.stable_count
    }

    /// The same stable strings with other local ones, for a batch that is made from earlier rows.
    pub fn with_local(&self, local: Vec<Arc<str>>) -> Strings {
        Strings {
            local: local.into(),
            ..self.clone()
        }
    }

    /// The batch-local strings; the first has the id [`LOCAL_STRING`].
    pub fn local(&self) -> &[Arc<str>] {
        &self.local
    }
}

/// Rebuilds the strings of a stream of batches whose ids were given elsewhere.
#[derive(Debug)]
pub struct StringLog(StableTexts);

impl Default for StringLog {
    fn default() -> Self {
        StringLog(Arc::new(RwLock::new(vec!["".into()])))
    }
}

impl StringLog {
    /// The strings of the next batch. Those in `stable` take the next stable ids.
    pub fn next_batch(&mut self, stable: Vec<Arc<str>>, local: Vec<Arc<str>>) -> Strings {
        let mut texts = self.0.write().expect("no writer panics");
        texts.extend(stable);
        Strings {
            stable: self.0.clone(),
            stable_count: texts.len() as u32,
            local: local.into(),
        }
    }
}

/// Gives ids to the strings of a stream of batches.
#[derive(Debug)]
pub struct Interner {
    stable: StableTexts,
    stable_ids: FxHashMap<Arc<str>, StringId>,
    room: usize,
    local: Vec<Arc<str>>,
    local_ids: FxHashMap<Arc<str>, StringId>,
}

impl Default for Interner {
    fn default() -> Self {
        Self::with_room(STABLE_STRING_BYTES)
    }
}

impl Interner {
    /// An interner that gives stable ids to `room` bytes of text.
    pub fn with_room(room: usize) -> Self {
        let empty: Arc<str> = "".into();
        Interner {
            stable: Arc::new(RwLock::new(vec![empty.clone()])),
            stable_ids: FxHashMap::from_iter([(empty, 0)]),
            room,
            local: Vec::new(),
            local_ids: FxHashMap::default(),
        }
    }

    /// The id of `text`. One with [`LOCAL_STRING`] set lasts until [`Interner::finish_batch`].
    pub fn intern(&mut self, text: &str) -> StringId {
        if let Some(&id) = self.stable_ids.get(text) {
            return id;
        }
        if let Some(&id) = self.local_ids.get(text) {
            return id;
        }
        let bytes = text.len() + BOOKKEEPING_BYTES;
        if bytes > self.room {
            return self.add_local(text.into());
        }
        self.room -= bytes;
        self.add_stable(text.into())
    }

    fn add_stable(&mut self, text: Arc<str>) -> StringId {
        let id = self.stable_ids.len() as StringId;
        let mut stable = self.stable.write().expect("no writer panics");
        stable.push(text.clone());
        self.stable_ids.insert(text, id);
        id
    }

    fn add_local(&mut self, text: Arc<str>) -> StringId {
        let id = LOCAL_STRING | self.local.len() as StringId;
        self.local.push(text.clone());
        self.local_ids.insert(text, id);
        id
    }

    /// The strings of the batch now ending.
    pub fn finish_batch(&mut self) -> Strings {
        self.local_ids.clear();
        Strings {
            stable: self.stable.clone(),
            stable_count: self.stable_ids.len() as u32,
            local: std::mem::take(&mut self.local).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_past_the_limit_is_local_and_kept() {
        let mut interner = Interner::with_room(100);
        let (first, second) = (interner.intern("first"), interner.intern("second"));
        assert_eq!(
            (first, second, interner.intern("second")),
            (1, LOCAL_STRING, LOCAL_STRING)
        );
        let strings = interner.finish_batch();
        assert_eq!(
            (interner.intern("third"), interner.intern("first")),
            (LOCAL_STRING, 1)
        );
        assert_eq!(strings.get(second).as_deref(), Some("second"));
        assert_eq!(
            interner.finish_batch().get(LOCAL_STRING).as_deref(),
            Some("third")
        );
        assert_eq!(
            (strings.get(2), strings.get(0).as_deref()),
            (None, Some(""))
        );
    }
}
