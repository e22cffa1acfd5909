//! Names for the GPUs of a run.

use std::collections::HashMap;

use crate::{Batch, Cell, Column, cells};

/// Numbers GPUs by host, rank and NVIDIA's index, so that `cuhost diff` can pair runs from different machines.
#[derive(Clone, Debug, Default)]
pub struct Gpus {
    /// Each process's host and rank.
    processes: HashMap<u64, (String, Option<u32>)>,
    gpus: HashMap<u64, Gpu>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Gpu {
    place: (String, Option<u32>),
    index: u32,
    uuid: String,
    model: String,
}

impl Gpus {
    /// Call this with every batch.
    pub fn learn(&mut self, batch: &Batch) {
        self.processes.extend(
            batch
                .processes()
                .map(|process| (process.id(), (process.host().to_string(), process.rank()))),
        );
        for row in batch.devices() {
            let place = self
                .processes
                .get(&row.process())
                .cloned()
                .unwrap_or_default();
            let seen = Gpu {
                place,
                index: row.index(),
                uuid: row.uuid().to_string(),
                model: row.name().to_string(),
            };
            let known = self.gpus.entry(row.id()).or_insert_with(|| seen.clone());
            *known = seen.min(known.clone());
        }
    }

    /// The key `device`, and the labels `model` and `uuid`.
    pub fn columns() -> [Column; 3] {
        [
            Column::key("device"),
            Column::label("model").detail(),
            Column::label("uuid").detail(),
        ]
    }

    /// The cells of those columns for a device's id.
    pub fn cells(&self, device: Option<u64>) -> [Cell; 3] {
        let gpu = device.and_then(|id| self.gpus.get(&id));
        let number = gpu.map(|gpu| self.gpus.values().filter(|other| *other < gpu).count());
        cells![number, gpu.map(|gpu| &gpu.model), gpu.map(|gpu| &gpu.uuid)]
    }
}
