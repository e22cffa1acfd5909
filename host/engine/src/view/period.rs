//! The part of a run between two times.

use cuhost_events::{ColumnData, ColumnId, ColumnType, KindId, Table};

/// The times from `from` up to, but without, `to`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Period {
    pub from: u64,
    pub to: Option<u64>,
}

impl Period {
    pub const ALL: Period = Period { from: 0, to: None };

    pub fn contains(self, time: u64) -> bool {
        time >= self.from && self.to.is_none_or(|to| time < to)
    }

    /// The shortest period that contains both.
    pub fn around(self, other: Period) -> Period {
        Period {
            from: self.from.min(other.from),
            to: self.to.zip(other.to).map(|(ours, theirs)| ours.max(theirs)),
        }
    }

    /// Clears the mask of rows that began outside. A row with no time stays.
    pub fn restrict(self, table: &Table, mask: &mut [u8]) {
        if self == Period::ALL {
            return;
        }
        let times: Vec<&ColumnData> = time_columns(table.kind())
            .filter_map(|column| table.column(column))
            .collect();
        for (row, keep) in mask.iter_mut().enumerate() {
            let began = times.iter().find_map(|data| data.bits(row));
            *keep &= u8::from(began.is_none_or(|time| self.contains(time)));
        }
    }
}

/// The columns that say when a row began, best first.
pub(super) fn time_columns(kind: KindId) -> impl Iterator<Item = ColumnId> {
    let named = ["start", "time", "launch_time"]
        .into_iter()
        .filter_map(move |name| kind.column(name));
    named.filter(|column| column.schema().ty == ColumnType::Timestamp)
}
