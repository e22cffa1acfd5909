//! Strings, which travel as ids and are fetched only when their text is needed.

use std::fmt;
use std::ops::Deref;

use crate::Batch;
use crate::values::Read;

/// A string id from here up holds only in its own batch.
const FIRST_LOCAL_ID: u32 = 1 << 31;

/// A string in a batch. It derefs to `str`. To group by it without reading its text, use
/// [`ByName`](crate::ByName).
#[derive(Clone, Copy)]
pub struct Text<'a> {
    batch: &'a Batch,
    id: u32,
}

impl<'a> Text<'a> {
    #[inline]
    pub(crate) fn new(batch: &'a Batch, id: u32) -> Self {
        Text { batch, id }
    }

    /// Returns an id that names this text for the whole run. Once a run has seen 16 MiB of distinct
    /// text, new strings have none.
    #[inline]
    pub fn stable_id(self) -> Option<u32> {
        if self.id < FIRST_LOCAL_ID {
            Some(self.id)
        } else {
            None
        }
    }

    /// Returns the text. The first call for a string in each batch copies it from the host.
    pub fn as_str(self) -> &'a str {
        self.batch.fetch_text(self.id)
    }
}

impl<'a> Read<'a, u32> for Text<'a> {
    #[inline]
    fn from_raw(batch: &'a Batch, id: u32) -> Self {
        Text::new(batch, id)
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self.as_str(), f)
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}
