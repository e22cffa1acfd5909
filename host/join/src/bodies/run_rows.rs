//! Reads and corrects the rows about the run that bear on bodies.

use cuhost_events::kinds::{anomaly, app_exit, process, stall, window};
use cuhost_events::{Batch, KindId, Row, Table};

use crate::kept::set_column;

pub(super) const UNJOINED: &str = "unjoined_work";
pub(super) const WITHOUT_WORK: &str = "launches_without_work";

/// Whether `row` says that no more work will come, of its process or of any.
fn is_ending(kind: KindId, row: Row) -> bool {
    match kind {
        window::KIND => row.get(window::OPEN) == Some(0),
        process::KIND => row.get(process::END).is_some(),
        anomaly::KIND => row.text(anomaly::NAME).as_deref() == Some(WITHOUT_WORK),
        _ => true,
    }
}

const ENDING_KINDS: [KindId; 5] = [
    window::KIND,
    process::KIND,
    anomaly::KIND,
    stall::KIND,
    app_exit::KIND,
];

/// The processes whose bodies can wait no longer. `None` stands for all of them.
pub(super) fn endings(batch: &Batch) -> Vec<Option<u64>> {
    let mut endings = Vec::new();
    for kind in ENDING_KINDS {
        let column = kind.column("process").or_else(|| kind.column("id"));
        for row in batch.each_row(kind).filter(|&row| is_ending(kind, row)) {
            endings.push(column.and_then(|column| row.bits(column)));
        }
    }
    endings
}

/// Moves the rows of [`endings`] into a batch of their own, so that bodies can go before them.
pub(super) fn split_off_endings(batch: &mut Batch) -> Batch {
    let mut endings = Batch::new(batch.watermark, batch.strings.clone());
    for kind in ENDING_KINDS {
        endings.insert(rows_where(batch, kind, |row| is_ending(kind, row)));
        batch.insert(rows_where(batch, kind, |row| !is_ending(kind, row)));
    }
    endings
}

/// Lowers the counts of one anomaly by what `credit` allows for each process, and drops the rows that reach 0.
pub(super) fn take_back(batch: &mut Batch, name: &str, mut credit: impl FnMut(u64, u64) -> u64) {
    let Some(mut table) = batch.table(anomaly::KIND).cloned() else {
        return;
    };
    let mut counts = Vec::new();
    for row in batch.each_row(anomaly::KIND) {
        let mut count = row.get(anomaly::COUNT).unwrap_or(0);
        if row.text(anomaly::NAME).as_deref() == Some(name) {
            count -= credit(row.get(anomaly::PROCESS).unwrap_or(0), count);
        }
        counts.push(Some(count));
    }
    set_column(&mut table, anomaly::COUNT.id, counts);
    batch.insert(table);
    batch.insert(rows_where(batch, anomaly::KIND, |row| {
        row.get(anomaly::COUNT) != Some(0)
    }));
}

fn rows_where(batch: &Batch, kind: KindId, keeps: impl Fn(Row) -> bool) -> Table {
    let mut table = Table::new(kind, 0);
    for row in batch.each_row(kind).filter(|&row| keeps(row)) {
        let mut copy = table.push_row();
        for column in kind.columns() {
            if let Some(bits) = row.bits(column) {
                copy.set_bits(column, bits);
            }
        }
    }
    table
}
