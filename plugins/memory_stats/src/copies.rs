//! Sums copies by their direction and kinds of memory.

use std::collections::BTreeMap;

use cuhost_sdk::events::{CopyDirection, MemoryKind};
use cuhost_sdk::prelude::*;

#[derive(Default)]
pub struct Copies {
    by_route: BTreeMap<Route, Totals>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    direction: CopyDirection,
    source: MemoryKind,
    destination: MemoryKind,
}

#[derive(Default)]
struct Totals {
    calls: u64,
    untimed: u64,
    bytes: u64,
    /// Only these count towards the bandwidth.
    timed_bytes: u64,
    total_ns: u64,
}

impl Copies {
    pub fn add(&mut self, batch: &Batch) {
        for copy in batch.copies() {
            let route = Route {
                direction: copy.direction(),
                source: copy.source_memory(),
                destination: copy.destination_memory(),
            };
            let totals = self.by_route.entry(route).or_default();
            totals.calls += 1;
            totals.bytes += copy.bytes();
            match copy.duration() {
                Some(ns) => {
                    totals.total_ns += ns;
                    totals.timed_bytes += copy.bytes();
                }
                None => totals.untimed += 1,
            }
        }
    }

    pub fn report(&self, report: &mut Report) {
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
        for (route, totals) in &self.by_route {
            table.row(cells![
                route.direction.to_string(),
                route.source.to_string(),
                route.destination.to_string(),
                totals.calls,
                totals.untimed,
                totals.bytes,
                totals.total_ns,
                totals.timed_bytes as f64 * 1e9 / totals.total_ns as f64,
            ]);
        }
        table.sort_descending("total_ns");
        table.chart(ChartStyle::Bar, "direction", &["bytes"]);
    }
}
