//! Text that outlives a batch, and finds its string id without hashing.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cuhost_events::{LOCAL_STRING, StringId};

use crate::BatchWriter;

/// No string has this id, so it marks a text that was never interned.
const NO_ID: StringId = StringId::MAX;

/// A name or a line of source, which remembers its string id. It must be used with only one stream of batches.
///
/// A clone costs an atomic operation, so code that runs for every kernel borrows it instead.
#[derive(Clone, Debug)]
pub struct Text(Arc<SharedText>);

#[derive(Debug)]
struct SharedText {
    text: Box<str>,
    /// The string id in the lower half, and in the upper half the low bits of the batch that gave it. One word keeps
    /// the two consistent, and a relaxed load of it is an ordinary load.
    cached_id: AtomicU64,
}

impl Text {
    pub fn new(text: impl Into<Box<str>>) -> Text {
        Text(Arc::new(SharedText {
            text: text.into(),
            cached_id: AtomicU64::new(NO_ID.into()),
        }))
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// The text's string id in the batch that `out` is building.
    #[inline]
    pub fn id(&self, out: &mut impl BatchWriter) -> StringId {
        let cached = self.0.cached_id.load(Relaxed);
        let id = cached as StringId;
        let is_stable = id & LOCAL_STRING == 0;
        if is_stable {
            return id;
        }
        let is_of_this_batch = (cached >> 32) as u32 == out.batch_number() as u32;
        if id != NO_ID && is_of_this_batch {
            return id;
        }
        self.intern(out)
    }

    #[cold]
    fn intern(&self, out: &mut impl BatchWriter) -> StringId {
        let id = out.intern(self.as_str());
        let cached = out.batch_number() << 32 | u64::from(id);
        self.0.cached_id.store(cached, Relaxed);
        id
    }
}

impl PartialEq for Text {
    #[inline]
    fn eq(&self, other: &Text) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.as_str() == other.as_str()
    }
}

impl Eq for Text {}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use cuhost_events::BatchBuilder;

    use super::*;

    #[test]
    fn a_local_id_is_not_carried_into_the_next_batch() {
        let mut out = BatchBuilder::standalone();
        let text = Text::new("kept");
        let first_id = text.id(&mut out);
        assert_eq!(text.id(&mut out), first_id);
        out.finish(0);

        assert_eq!(out.intern("takes the first id"), first_id);
        let second_id = text.id(&mut out);
        let strings = out.finish(0).strings;
        assert_eq!(strings.get(second_id).as_deref(), Some("kept"));
    }
}
