//! Carries strings and scopes from one finished batch to another, and edits such batches.

use std::sync::Arc;

use cuhost_events::kinds::scope;
use cuhost_events::{
    Batch, ColumnData, ColumnId, KindId, LOCAL_STRING, RowWriter, StringId, Strings, Table, Values,
};

use crate::BatchWriter;

/// A string of a batch, kept for a later one of the same stream.
#[derive(Clone, Debug)]
pub(crate) enum KeptText {
    Stable(StringId),
    Local(Arc<str>),
}

impl KeptText {
    pub fn of(id: StringId, strings: &Strings) -> KeptText {
        if id & LOCAL_STRING == 0 {
            return KeptText::Stable(id);
        }
        KeptText::Local(strings.get(id).unwrap_or_default())
    }
}

/// A scope that has outlived its batch: one range, and those around it.
#[derive(Debug)]
pub(crate) struct KeptScope {
    outer: Option<Arc<KeptScope>>,
    range: u64,
    name: KeptText,
    domain: KeptText,
    start: u64,
    process: u64,
    thread: u32,
    inherited: u8,
}

/// Keeps scopes of one batch. Those that share their outer ranges there go on sharing them.
pub(crate) struct ScopeKeeper<'b> {
    batch: &'b Batch,
    by_row: Vec<Option<Arc<KeptScope>>>,
}

impl<'b> ScopeKeeper<'b> {
    /// A join's scopes are far less deep. A damaged file's must not overflow the stack.
    const MAX_DEPTH: usize = 1024;

    pub fn new(batch: &'b Batch) -> Self {
        ScopeKeeper {
            batch,
            by_row: vec![None; batch.rows(scope::KIND)],
        }
    }

    pub fn keep(&mut self, row: u32) -> Option<Arc<KeptScope>> {
        self.keep_within(row as usize, Self::MAX_DEPTH)
    }

    fn keep_within(&mut self, row: usize, depth: usize) -> Option<Arc<KeptScope>> {
        if let Some(kept) = self.by_row.get(row)? {
            return Some(kept.clone());
        }
        let depth = depth.checked_sub(1)?;
        let table = self.batch.table(scope::KIND)?;
        let text = |column| KeptText::of(table.get(column, row).unwrap_or(0), &self.batch.strings);
        let (name, domain) = (text(scope::NAME), text(scope::DOMAIN));
        let parent = table.get(scope::PARENT, row);
        let kept = Arc::new(KeptScope {
            outer: parent.and_then(|parent| self.keep_within(parent as usize, depth)),
            range: table.get(scope::RANGE, row)?,
            name,
            domain,
            start: table.get(scope::START, row)?,
            process: table.get(scope::PROCESS, row)?,
            thread: table.get(scope::THREAD, row)?,
            inherited: table.get(scope::INHERITED, row)?,
        });
        self.by_row[row] = Some(kept.clone());
        Some(kept)
    }
}

/// Rows and strings that are being added to a finished batch.
pub(crate) struct Additions {
    batch: Batch,
    /// Copies of the tables that have got rows.
    tables: Vec<Table>,
    local: Vec<Arc<str>>,
}

impl BatchWriter for Additions {
    /// Each is used for one batch alone.
    fn batch_number(&self) -> u64 {
        0
    }

    fn intern(&mut self, text: &str) -> StringId {
        self.local.push(text.into());
        LOCAL_STRING | (self.local.len() - 1) as StringId
    }

    fn row(&mut self, kind: KindId) -> RowWriter<'_> {
        let known = self.tables.iter().position(|table| table.kind() == kind);
        let place = known.unwrap_or_else(|| {
            let earlier = self.batch.table(kind).cloned();
            self.tables
                .push(earlier.unwrap_or_else(|| Table::new(kind, 0)));
            self.tables.len() - 1
        });
        self.tables[place].push_row()
    }
}

impl Additions {
    pub fn to(batch: &Batch) -> Additions {
        Additions {
            batch: batch.clone(),
            tables: Vec::new(),
            local: batch.strings.local().to_vec(),
        }
    }

    pub fn text(&mut self, text: &KeptText) -> StringId {
        match text {
            KeptText::Stable(id) => *id,
            KeptText::Local(text) => self.intern(text),
        }
    }

    /// Adds the rows of a scope, and returns that of its innermost range.
    pub fn scope(&mut self, kept: &KeptScope) -> u32 {
        let parent = kept.outer.as_ref().map(|outer| self.scope(outer));
        let name = self.text(&kept.name);
        let domain = self.text(&kept.domain);
        self.row(scope::KIND)
            .set_some(scope::PARENT, parent)
            .set(scope::RANGE, kept.range)
            .set(scope::NAME, name)
            .set(scope::DOMAIN, domain)
            .set(scope::START, kept.start)
            .set(scope::PROCESS, kept.process)
            .set(scope::THREAD, kept.thread)
            .set(scope::INHERITED, kept.inherited)
            .index()
    }

    /// Adds a copy of one of the batch's own rows, inside another parent.
    pub fn moved_row(&mut self, original: &Table, row: usize, parent: Option<u32>) -> u32 {
        let mut copy = self.row(scope::KIND);
        copy.set_some(scope::PARENT, parent);
        for (column, data) in original.columns() {
            if column != scope::PARENT.id
                && let Some(bits) = data.bits(row)
            {
                copy.set_bits(column, bits);
            }
        }
        copy.index()
    }

    /// Puts the additions into the batch that they were made for.
    pub fn finish(self, batch: &mut Batch) {
        batch.strings = batch.strings.with_local(self.local);
        for table in self.tables {
            batch.insert(table);
        }
    }
}

/// Replaces a column. `None` is null.
pub(crate) fn set_column(
    table: &mut Table,
    column: ColumnId,
    values: impl IntoIterator<Item = Option<u64>>,
) {
    let mut data = ColumnData::from(Values::zeros(column.schema().ty.width(), 0));
    for (row, value) in values.into_iter().enumerate() {
        match value {
            Some(bits) => data.push(bits),
            None => data.pad(row + 1),
        }
    }
    table.set_column(column, data);
}
