//! Sums copies by their direction and kinds of memory, and those between peers by their link too.

use std::collections::BTreeMap;

use cuhost_sdk::events::{CopyDirection, MemoryCopy, MemoryKind};
use cuhost_sdk::prelude::*;

#[derive(Default)]
pub struct Copies {
    by_route: BTreeMap<Route, Totals>,
    by_link: BTreeMap<Link, Totals>,
    gpus: Gpus,
}

/// From one GPU to another, by device id.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    source: u64,
    destination: Option<u64>,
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

impl Totals {
    fn add(&mut self, copy: MemoryCopy) {
        self.calls += 1;
        self.bytes += copy.bytes();
        match copy.duration() {
            Some(ns) => {
                self.total_ns += ns;
                self.timed_bytes += copy.bytes();
            }
            None => self.untimed += 1,
        }
    }

    fn columns() -> [Column; 5] {
        [
            Column::count("calls").higher_is_worse(),
            Column::count("untimed").detail(),
            Column::total("bytes", Unit::Bytes).higher_is_worse(),
            Column::total("total_ns", Unit::Nanoseconds),
            Column::measure("bytes_per_second", Unit::BytesPerSecond),
        ]
    }

    fn cells(&self) -> [Cell; 5] {
        let bytes_per_second = self.timed_bytes as f64 * 1e9 / self.total_ns as f64;
        cells![
            self.calls,
            self.untimed,
            self.bytes,
            self.total_ns,
            bytes_per_second
        ]
    }
}

impl Copies {
    pub fn add(&mut self, batch: &Batch) {
        self.gpus.learn(batch);
        for copy in batch.copies() {
            let route = Route {
                direction: copy.direction(),
                source: copy.source_memory(),
                destination: copy.destination_memory(),
            };
            self.by_route.entry(route).or_default().add(copy);

            if copy.direction() == CopyDirection::PEER_TO_PEER {
                // Some traces name only the GPU that made the copy.
                let link = Link {
                    source: copy.source_device().unwrap_or(copy.device()),
                    destination: copy.destination_device(),
                };
                self.by_link.entry(link).or_default().add(copy);
            }
        }
    }

    pub fn report(&self, report: &mut Report) {
        let keys = ["direction", "source", "destination"].map(Column::key);
        let table = report.table("copies", keys.into_iter().chain(Totals::columns()));
        for (route, totals) in &self.by_route {
            let keys = cells![
                route.direction.to_string(),
                route.source.to_string(),
                route.destination.to_string(),
            ];
            table.row(keys.into_iter().chain(totals.cells()));
        }
        table.sort_descending("total_ns");
        table.chart(ChartStyle::Bar, "direction", &["bytes"]);
    }

    /// Adds the table `links`, if any copy was between peers.
    pub fn report_links(&self, report: &mut Report) {
        if self.by_link.is_empty() {
            return;
        }
        let keys = [
            Column::key("source_device"),
            Column::key("destination_device"),
            Column::label("host").detail(),
        ];
        let table = report.table("links", keys.into_iter().chain(Totals::columns()));
        for (link, totals) in &self.by_link {
            let [source, ..] = self.gpus.cells(Some(link.source));
            let [destination, ..] = self.gpus.cells(link.destination);
            let keys = cells![source, destination, self.gpus.host(link.source)];
            table.row(keys.into_iter().chain(totals.cells()));
        }
        table.sort_descending("total_ns");
    }
}
