//! Copies with their bandwidth; allocations, peaks and what was never freed.

mod allocations;

use std::collections::BTreeMap;

use cuhost_sdk::events::{CopyDirection, MemoryKind};
use cuhost_sdk::prelude::*;

use allocations::Allocations;

#[derive(Default)]
struct MemoryStats {
    /// By direction, source and destination.
    copies: BTreeMap<(CopyDirection, MemoryKind, MemoryKind), Copies>,
    allocations: Allocations,
}

#[derive(Default)]
struct Copies {
    calls: u64,
    untimed: u64,
    bytes: u64,
    timed_bytes: u64,
    total_ns: u64,
}

impl Plugin for MemoryStats {
    fn start(&mut self, setup: &mut Setup) -> Result {
        setup.subscribe(Kind::Copy).subscribe(Kind::Allocation);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        for copy in batch.copies() {
            let copies = self
                .copies
                .entry((
                    copy.direction(),
                    copy.source_memory(),
                    copy.destination_memory(),
                ))
                .or_default();
            copies.calls += 1;
            copies.bytes += copy.bytes();
            match copy.duration() {
                Some(ns) => {
                    (copies.total_ns, copies.timed_bytes) =
                        (copies.total_ns + ns, copies.timed_bytes + copy.bytes())
                }
                None => copies.untimed += 1,
            }
        }
        self.allocations.add(batch);
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.allocations.settle(u64::MAX);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let columns = [
            Column::key("direction"),
            Column::key("source"),
            Column::key("destination"),
            Column::count("calls").higher_is_worse(),
            Column::count("untimed").detail(),
            Column::total("bytes", Unit::Bytes).higher_is_worse(),
            Column::total("total_ns", Unit::Nanoseconds),
            Column::measure("bytes_per_second", Unit::BytesPerSecond),
        ];
        let table = report.table("copies", columns);
        for (
            (direction, from, to),
            Copies {
                calls,
                untimed,
                bytes,
                timed_bytes,
                total_ns,
            },
        ) in &self.copies
        {
            let bandwidth = *timed_bytes as f64 * 1e9 / *total_ns as f64;
            table.row(cells![
                direction.to_string(),
                from.to_string(),
                to.to_string(),
                *calls,
                *untimed,
                *bytes,
                *total_ns,
                bandwidth
            ]);
        }
        table.sort_descending("total_ns");
        table.chart(ChartStyle::Bar, "direction", &["bytes"]);
        self.allocations.report(report);
    }
}

export!(MemoryStats);
