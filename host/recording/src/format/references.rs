//! Checks every string id and row link of a batch that was read, so that its consumers can index by
//! them whatever the file held.

use cuhost_events::{
    Batch, ColumnData, ColumnType, LOCAL_STRING, Strings, Table, Values, vectorised,
};

use super::{Parsed, require};

pub fn check(batch: &Batch) -> Parsed<()> {
    for table in batch.tables() {
        check_table(batch, table)?;
    }
    Ok(())
}

fn check_table(batch: &Batch, table: &Table) -> Parsed<()> {
    if let Some((link, _)) = table.kind().parent() {
        let all_have_one = table
            .column(link)
            .is_some_and(|data| !data.validity.contains(&0));
        require(all_have_one, "a row has no parent")?;
    }
    for (column, data) in table.columns() {
        // Ids of strings and links both have 32 bits.
        let Values::W32(values) = &data.values else {
            continue;
        };
        match column.schema().ty {
            ColumnType::String => check_strings(values, &batch.strings)?,
            ColumnType::Row(kind) if kind == table.kind() => check_no_cycle(values, data)?,
            ColumnType::Row(kind) => check_links(values, data, batch.rows(kind))?,
            _ => {}
        }
    }
    Ok(())
}

fn highest(values: &[u32]) -> u32 {
    vectorised(|| values.iter().copied().fold(0, u32::max))
}

fn check_strings(ids: &[u32], strings: &Strings) -> Parsed<()> {
    let stable_count = strings.stable_count();
    // Nearly every column has only stable ids, and finding the maximum is the faster loop.
    if highest(ids) < stable_count {
        return Ok(());
    }
    let local_count = strings.local().len();
    let exists = |&id: &u32| id < stable_count || ((id ^ LOCAL_STRING) as usize) < local_count;
    require(
        ids.iter().all(exists),
        "a row names a string that is missing",
    )
}

/// A link within a table must lead to an earlier row, so that following links always ends.
fn check_no_cycle(links: &[u32], data: &ColumnData) -> Parsed<()> {
    for (row, &link) in links.iter().enumerate() {
        let leads_back = !data.is_valid(row) || (link as usize) < row;
        require(leads_back, "a row's parent does not come before it")?;
    }
    Ok(())
}

fn check_links(links: &[u32], data: &ColumnData, target_rows: usize) -> Parsed<()> {
    if (highest(links) as usize) < target_rows {
        return Ok(());
    }
    // A null holds 0, which is past the end of an empty table.
    let all_are_null = (0..links.len()).all(|row| !data.is_valid(row));
    require(all_are_null, "a row links to a row that is missing")
}
