//! Follows each allocation to its release.

use std::collections::{BTreeMap, HashMap};

use cuhost_sdk::events::{MemoryKind, MemoryOperation};
use cuhost_sdk::prelude::*;

/// Allocations made while this many are live are counted, but not followed.
const MAX_LIVE: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Change {
    process: u64,
    address: u64,
    bytes: u64,
    allocates: bool,
    /// The innermost range's name.
    range: Option<usize>,
    memory: MemoryKind,
    device: Option<u64>,
}

#[derive(Default)]
struct Usage {
    allocations: u64,
    bytes: u64,
    live: u64,
    live_bytes: u64,
    peak_bytes: u64,
}

#[derive(Default)]
pub struct Allocations {
    ranges: Names,
    gpus: Gpus,
    waiting: InOrder<Change>,
    /// By process and address.
    live: HashMap<(u64, u64), Change>,
    by_range: BTreeMap<(Option<usize>, MemoryKind), Usage>,
    by_device: BTreeMap<(Option<u64>, MemoryKind), Usage>,
    unfollowed: u64,
}

impl Allocations {
    pub fn add(&mut self, batch: &Batch) {
        self.gpus.learn(batch);
        for row in batch.allocations() {
            let on_host = [MemoryKind::PAGEABLE, MemoryKind::PINNED].contains(&row.memory());
            let change = Change {
                process: row.process(),
                address: row.address(),
                bytes: row.bytes(),
                allocates: row.operation() == MemoryOperation::ALLOCATE,
                range: row.scope().map(|scope| self.ranges.number(scope.name())),
                memory: row.memory(),
                device: row.device().filter(|_| !on_host),
            };
            self.waiting.push(row.time(), change);
        }
        self.settle(batch.watermark());
    }

    pub fn settle(&mut self, watermark: u64) {
        for change in Vec::from_iter(self.waiting.release(watermark)) {
            // An address that is allocated again was released, whether or not that was seen.
            if let Some(released) = self.live.remove(&(change.process, change.address)) {
                for usage in self.usages(&released) {
                    (usage.live, usage.live_bytes) =
                        (usage.live - 1, usage.live_bytes - released.bytes);
                }
            }
            if change.allocates {
                self.allocate(change);
            }
        }
    }

    fn allocate(&mut self, change: Change) {
        let followed = self.live.len() < MAX_LIVE;
        for usage in self.usages(&change) {
            (usage.allocations, usage.bytes) = (usage.allocations + 1, usage.bytes + change.bytes);
            if followed {
                (usage.live, usage.live_bytes) = (usage.live + 1, usage.live_bytes + change.bytes);
                usage.peak_bytes = usage.peak_bytes.max(usage.live_bytes);
            }
        }
        if followed {
            self.live.insert((change.process, change.address), change);
        } else {
            self.unfollowed += 1;
        }
    }

    fn usages(&mut self, of: &Change) -> [&mut Usage; 2] {
        [
            self.by_range.entry((of.range, of.memory)).or_default(),
            self.by_device.entry((of.device, of.memory)).or_default(),
        ]
    }

    pub fn report(&self, report: &mut Report) {
        let devices = self
            .by_device
            .iter()
            .map(|((device, memory), usage)| (self.gpus.cells(*device), *memory, usage));
        usage_table(report, "peaks", Gpus::columns(), devices);
        let name = |range: Option<usize>| cells![range.map(|name| self.ranges.text(name))];
        let ranges = self
            .by_range
            .iter()
            .map(|((range, memory), usage)| (name(*range), *memory, usage));
        usage_table(report, "allocations", [Column::key("range")], ranges);
        if self.unfollowed > 0 {
            let text = "Over a million allocations were live at once; peaks and never-freed leave out the rest.";
            report
                .finding(Severity::Warning, "too_many_allocations", text)
                .evidence("left_out", self.unfollowed, Unit::Count);
        }
    }
}

fn usage_table<'a, const N: usize>(
    report: &mut Report,
    name: &str,
    keys: [Column; N],
    rows: impl Iterator<Item = ([Cell; N], MemoryKind, &'a Usage)>,
) {
    let columns = [
        Column::key("memory"),
        Column::count("allocations").higher_is_worse(),
        Column::total("bytes", Unit::Bytes),
        Column::measure("peak_bytes", Unit::Bytes).higher_is_worse(),
        Column::measure("never_freed_count", Unit::Count),
        Column::measure("never_freed_bytes", Unit::Bytes).higher_is_worse(),
    ];
    let table = report.table(name, keys.into_iter().chain(columns));
    for (key, memory, usage) in rows {
        let Usage {
            allocations,
            bytes,
            live,
            live_bytes,
            peak_bytes,
        } = *usage;
        table.row(key.into_iter().chain(cells![
            memory.to_string(),
            allocations,
            bytes,
            peak_bytes,
            live,
            live_bytes
        ]));
    }
    table.sort_descending("peak_bytes");
}
