//! How the writer chooses to code a column. A reader needs none of this, so it can change freely.

use cuhost_events::{ColumnData, ColumnId, ColumnType, Values};

use super::varint::zigzag;

/// Columns that others are often close to, in the order in which a table stores them.
const LIKELY_BASES: [&str; 4] = ["id", "launch", "start", "end"];

/// Plain numbers that CUPTI counts up as a run goes on.
const COUNTERS: [&str; 4] = [
    "correlation_id",
    "grid_id",
    "graph_node_id",
    "event_sync_id",
];

/// How many rows are looked at to choose a coding.
const SAMPLES: usize = 48;

/// Differences widen a small alphabet, so they are used only where they save this many bits a row.
const DELTA_PENALTY_BITS: u32 = 3;

/// What is subtracted from a column's values to make them small.
#[derive(Clone, Copy, Default)]
pub struct Coding<'a> {
    pub base: Option<Base<'a>>,
    /// Whether the previous row is subtracted too.
    pub delta: bool,
}

/// An earlier column of the same table, which is subtracted row by row.
#[derive(Clone, Copy)]
pub struct Base<'a> {
    /// Its position among the table's stored columns.
    pub place: usize,
    pub values: &'a Values,
}

/// The key that sorts a table's columns for storing. A base must come before those that use it.
pub fn storage_order(column: ColumnId) -> usize {
    let position = LIKELY_BASES.iter().position(|name| *name == column.name());
    position.unwrap_or(LIKELY_BASES.len())
}

impl<'a> Coding<'a> {
    /// The coding that leaves the fewest bits in a sample of the rows.
    pub fn choose(
        column: ColumnId,
        data: &ColumnData,
        earlier: &[(ColumnId, &'a ColumnData)],
    ) -> Self {
        let base_at = |place: usize| Base {
            place,
            values: &earlier[place].1.values,
        };
        let twin = earlier
            .iter()
            .position(|(_, other)| other.values == data.values);
        if let Some(place) = twin {
            let base = Some(base_at(place));
            return Coding { base, delta: false };
        }
        if !drifts(column) {
            return Coding::default();
        }

        let alone = Coding::better_of_two(data, None);
        let Some(place) = earlier
            .iter()
            .rposition(|(other, _)| is_close_to(column, *other))
        else {
            return alone.coding;
        };
        let with_base = Coding::better_of_two(data, Some(base_at(place)));
        alone.or_cheaper(with_base).coding
    }

    /// Tries a base with and without differences.
    fn better_of_two(data: &ColumnData, base: Option<Base<'a>>) -> Candidate<'a> {
        let plain = Coding { base, delta: false }.try_on(data);
        let differences = Coding { base, delta: true }.try_on(data);
        plain.or_cheaper(differences)
    }

    fn try_on(self, data: &ColumnData) -> Candidate<'a> {
        let residual = |row| {
            let base = self.base.map_or(0, |base| base.values.bits(row));
            data.values.bits(row).wrapping_sub(base)
        };
        let rows = data.values.len();
        // An odd stride cannot keep in step with a pattern of 2, 4 or 8 rows.
        let stride = (rows / SAMPLES) | 1;

        let mut bits = 0;
        // Without differences the minimum is subtracted, and the first sample stands in for that.
        let mut first_sample = None;
        for row in (1..rows).step_by(stride) {
            if !data.is_valid(row) || !data.is_valid(row - 1) {
                continue;
            }
            let value = residual(row);
            let subtracted = if self.delta {
                bits += DELTA_PENALTY_BITS;
                residual(row - 1)
            } else {
                *first_sample.get_or_insert(value)
            };
            let difference = value.wrapping_sub(subtracted) as i64;
            bits += significant_bits(zigzag(difference));
        }
        Candidate { coding: self, bits }
    }
}

/// A coding, and the bits that it leaves in the sample.
struct Candidate<'a> {
    coding: Coding<'a>,
    bits: u32,
}

impl Candidate<'_> {
    /// A tie goes to `self`, which is the simpler.
    fn or_cheaper(self, other: Self) -> Self {
        if other.bits < self.bits { other } else { self }
    }
}

pub fn significant_bits(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Whether a column may grow as the run goes on. The others repeat a few values, which differences
/// would spoil.
fn drifts(column: ColumnId) -> bool {
    match column.schema().ty {
        ColumnType::Timestamp | ColumnType::Id("launch" | "range") | ColumnType::Row(_) => true,
        _ => COUNTERS.contains(&column.name()),
    }
}

/// Whether `column` is likely to follow `base` from row to row.
fn is_close_to(column: ColumnId, base: ColumnId) -> bool {
    match (column.name(), base.name()) {
        (_, "start") => column.schema().ty == ColumnType::Timestamp,
        ("correlation_id", "id" | "launch") => true,
        _ => false,
    }
}
