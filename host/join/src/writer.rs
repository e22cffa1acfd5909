//! Where the join writes its rows.

use cuhost_events::{BatchBuilder, KindId, RowWriter, StringId};

/// The batch that a source is building.
pub trait BatchWriter {
    /// Tells this batch from every other of its stream. Scope rows and local strings hold only within one batch, so
    /// the join adds them again when this number changes.
    fn batch_number(&self) -> u64;

    fn intern(&mut self, text: &str) -> StringId;

    /// Adds a row, which is null until its columns are set.
    fn row(&mut self, kind: KindId) -> RowWriter<'_>;
}

impl BatchWriter for BatchBuilder {
    #[inline]
    fn batch_number(&self) -> u64 {
        self.batches_finished()
    }

    #[inline]
    fn intern(&mut self, text: &str) -> StringId {
        BatchBuilder::intern(self, text)
    }

    #[inline]
    fn row(&mut self, kind: KindId) -> RowWriter<'_> {
        BatchBuilder::row(self, kind)
    }
}
