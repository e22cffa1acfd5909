//! Hands on the ranges of libraries that a view leaves out, as `outside_range` rows.
//!
//! The range in which a graph was captured lies before the steps that replay it, but only its payload
//! says what the graph's work is.

use cuhost_events::kinds::{outside_range, outside_range_field, range, range_field};
use cuhost_events::{Batch, ColumnId, KindId, Projection, Row, Table};

/// The id of the empty string, which names the default domain.
const DEFAULT_DOMAIN: u32 = 0;

pub(super) fn add_columns(projection: &mut Projection) {
    let twins = [
        (outside_range::KIND, range::KIND),
        (outside_range_field::KIND, range_field::KIND),
    ];
    for (outside, inside) in twins {
        for pair in column_pairs(outside, inside) {
            projection.add(pair.inside);
        }
    }
}

/// Gives `kept` the outside ranges of `whole`, and those of its ranges that `mask` drops.
pub(super) fn add_rows(whole: &Batch, mask: &[u8], kept: &mut Batch) {
    let mut ranges = Twin::new(whole, outside_range::KIND, range::KIND);
    let mut new_rows = vec![None; mask.len()];
    for (index, row) in whole.each_row(range::KIND).enumerate() {
        let domain = row.get(range::DOMAIN).unwrap_or(DEFAULT_DOMAIN);
        if mask[index] == 0 && domain != DEFAULT_DOMAIN {
            new_rows[index] = Some(ranges.add(row, None));
        }
    }

    let mut fields = Twin::new(whole, outside_range_field::KIND, range_field::KIND);
    for row in whole.each_row(range_field::KIND) {
        let parent = row.get(range_field::PARENT);
        if let Some(parent) = parent.and_then(|parent| new_rows[parent as usize]) {
            fields.add(row, Some(parent));
        }
    }
    kept.insert(ranges.table);
    kept.insert(fields.table);
}

struct ColumnPair {
    outside: ColumnId,
    inside: ColumnId,
}

fn column_pairs(outside: KindId, inside: KindId) -> Vec<ColumnPair> {
    let pair = |column: ColumnId| {
        Some(ColumnPair {
            outside: column,
            inside: inside.column(column.name())?,
        })
    };
    outside.columns().filter_map(pair).collect()
}

/// A table that takes rows of another kind, by the names of their columns.
struct Twin {
    table: Table,
    columns: Vec<ColumnPair>,
}

impl Twin {
    fn new(batch: &Batch, outside: KindId, inside: KindId) -> Twin {
        let given = batch.table(outside).cloned();
        Twin {
            table: given.unwrap_or_else(|| Table::new(outside, 0)),
            columns: column_pairs(outside, inside),
        }
    }

    /// Returns the number of the new row.
    fn add(&mut self, source: Row, parent: Option<u32>) -> u32 {
        let mut row = self.table.push_row();
        for pair in &self.columns {
            let bits = if pair.outside == outside_range_field::PARENT.id {
                parent.map(u64::from)
            } else {
                source.bits(pair.inside)
            };
            if let Some(bits) = bits {
                row.set_bits(pair.outside, bits);
            }
        }
        row.index()
    }
}
