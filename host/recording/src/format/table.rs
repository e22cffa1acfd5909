//! The rows of one kind in a batch: its columns, some of which are coded against earlier ones.

use std::io;

use cuhost_events::{ColumnData, ColumnId, KindId, Projection, Table, Values, Width};

use super::block::Unpacker;
use super::coding::{self, Coding};
use super::column::{self, ColumnWriter, Decoded};
use super::header::KnownKind;
use super::varint::{self, Input};
use super::{MAX_TABLE_COLUMNS, MAX_TABLE_ROWS, Malformed, Parsed, require};

/// How much of a batch's limit on values a table takes. Rows count even without columns.
pub fn value_count(rows: usize, columns: usize) -> usize {
    rows.saturating_mul(columns.max(1))
}

pub fn put(out: &mut Vec<u8>, writer: &mut ColumnWriter, table: &Table) -> io::Result<()> {
    let mut columns: Vec<_> = table.columns().collect();
    columns.sort_by_cached_key(|&(id, _)| coding::storage_order(id));
    varint::put_size(out, table.kind().index());
    varint::put_size(out, table.rows());
    varint::put_size(out, columns.len());

    let mut coded = Vec::new();
    for (place, &(id, data)) in columns.iter().enumerate() {
        coded.clear();
        let mut base = None;
        if let Some(value) = column::constant(data) {
            column::put_constant(&mut coded, value);
        } else {
            let coding = Coding::choose(id, data, &columns[..place]);
            writer.put(&mut coded, data, id.schema().ty, coding)?;
            base = coding.base;
        }
        varint::put_size(out, id.index());
        // Bases are numbered from 1, and 0 means none.
        varint::put_size(out, base.map_or(0, |base| base.place + 1));
        varint::put_bytes(out, &coded);
    }
    Ok(())
}

/// A table as a frame holds it, with nothing decompressed yet.
pub struct StoredTable<'a> {
    /// `None` for a kind that this build lacks.
    pub kind: Option<KindId>,
    rows: usize,
    columns: Vec<StoredColumn<'a>>,
}

struct StoredColumn<'a> {
    /// The column that it fills. `None` where it is unknown, or where nobody reads it.
    wanted_as: Option<ColumnId>,
    /// The place of the earlier column that was subtracted from it.
    base: Option<usize>,
    /// Whether a wanted column needs it as a base, directly or through other bases.
    is_base: bool,
    data: Input<'a>,
}

impl StoredColumn<'_> {
    fn is_needed(&self) -> bool {
        self.is_base || self.wanted_as.is_some()
    }

    /// The column that it fills, if [`column::get_small`] is worth trying. A base has to be read as
    /// 64-bit values.
    fn wanted_as_small(&self) -> Option<ColumnId> {
        let stands_alone = !self.is_base && self.base.is_none();
        let id = self.wanted_as?;
        (stands_alone && id.schema().ty.width() == Width::W32).then_some(id)
    }
}

impl<'a> StoredTable<'a> {
    /// Finds the next table's columns in a frame, and counts its values against `values_left`.
    pub fn locate(
        input: &mut Input<'a>,
        kinds: &[Option<KnownKind>],
        projection: &Projection,
        values_left: &mut usize,
    ) -> Parsed<Self> {
        let kind_number = input.size(kinds.len())?;
        let known = kinds
            .get(kind_number)
            .ok_or(Malformed("a kind is undeclared"))?;
        let rows = input.size(MAX_TABLE_ROWS)?;
        let column_count = input.size(MAX_TABLE_COLUMNS)?;
        let values = value_count(rows, column_count);
        require(values <= *values_left, "a batch is past the format's limit")?;
        *values_left -= values;

        let mut columns = Vec::with_capacity(column_count);
        for place in 0..column_count {
            let number = input.size(MAX_TABLE_COLUMNS)?;
            let base = input.size(place)?.checked_sub(1);
            let data = Input(input.bytes()?);
            columns.push(StoredColumn {
                wanted_as: known
                    .as_ref()
                    .and_then(|known| wanted(known, number, projection)),
                base,
                is_base: false,
                data,
            });
        }
        // A base comes before the columns that use it, so one pass backwards follows every chain.
        for place in (0..column_count).rev() {
            if columns[place].is_needed()
                && let Some(base) = columns[place].base
            {
                columns[base].is_base = true;
            }
        }

        let kind = known.as_ref().map(|known| known.kind);
        Ok(StoredTable {
            kind,
            rows,
            columns,
        })
    }

    /// Decompresses the wanted columns.
    pub fn decode(&self, kind: KindId, unpacker: &mut Unpacker) -> Parsed<Table> {
        let mut table = Table::new(kind, self.rows);
        // The columns that were read as 64-bit values, by place.
        let mut wide: Vec<Option<Decoded>> = Vec::new();
        wide.resize_with(self.columns.len(), || None);

        for (place, stored) in self.columns.iter().enumerate() {
            if !stored.is_needed() {
                continue;
            }
            if let Some(id) = stored.wanted_as_small() {
                let small = column::get_small(stored.data, unpacker, self.rows)?;
                if let Some(values) = small {
                    table.set_column(id, Values::W32(values).into());
                    continue;
                }
            }
            let base = stored.base.and_then(|place| wide[place].as_ref());
            let base_values = base.map(|base| base.values.as_slice());
            let decoded = column::get(stored.data, unpacker, self.rows, base_values)?;
            wide[place] = Some(decoded);
        }

        for (stored, decoded) in self.columns.iter().zip(wide) {
            if let (Some(id), Some(Decoded { values, validity })) = (stored.wanted_as, decoded) {
                let values = narrow(values, id.schema().ty.width())?;
                table.set_column(id, ColumnData { values, validity });
            }
        }
        Ok(table)
    }
}

/// The column with this number in the file, if it is to be read. A child's link to its parent always is.
fn wanted(known: &KnownKind, number: usize, projection: &Projection) -> Option<ColumnId> {
    let column = (*known.columns.get(number)?)?;
    let is_link = known.kind.parent().is_some_and(|(link, _)| link == column);
    (is_link || projection.has(column)).then_some(column)
}

/// Cuts values to their column's width. Only truth values have 8 bits.
fn narrow(values: Vec<u64>, width: Width) -> Parsed<Values> {
    const OUT_OF_RANGE: &str = "a value is out of range";
    match width {
        Width::W8 => {
            require(column::union_of_bits(&values) <= 1, OUT_OF_RANGE)?;
            Ok(Values::W8(
                values.iter().map(|&value| value as u8).collect(),
            ))
        }
        Width::W32 => {
            let fits = column::union_of_bits(&values) <= u32::MAX.into();
            require(fits, OUT_OF_RANGE)?;
            Ok(Values::W32(
                values.iter().map(|&value| value as u32).collect(),
            ))
        }
        Width::W64 => Ok(Values::W64(values)),
    }
}
