//! Names for the GPUs of a run.

use std::collections::HashMap;

use crate::{Batch, Cell, Column, cells};

/// Numbers GPUs by host, rank and NVIDIA's index, so that `cuhost diff` can pair runs from different machines.
#[derive(Clone, Debug, Default)]
pub struct Gpus {
    /// By process id.
    owners: HashMap<u64, Owner>,
    /// By device id.
    gpus: HashMap<u64, Gpu>,
}

/// The process that saw a GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    host: String,
    rank: Option<u32>,
}

/// GPUs are numbered in the order of these fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Gpu {
    owner: Owner,
    index: u32,
    uuid: String,
    model: String,
}

impl Gpus {
    /// Reads the processes and devices of a batch. Call it with every batch.
    pub fn learn(&mut self, batch: &Batch) {
        for process in batch.processes() {
            let owner = Owner {
                host: process.host().to_string(),
                rank: process.rank(),
            };
            self.owners.insert(process.id(), owner);
        }
        for device in batch.devices() {
            let owner = self.owners.get(&device.process());
            let gpu = Gpu {
                owner: owner.cloned().unwrap_or_default(),
                index: device.index(),
                uuid: device.uuid().to_string(),
                model: device.name().to_string(),
            };
            // Several processes may see one GPU. The lowest counts, so that their order of arrival doesn't.
            let known = self.gpus.get(&device.id());
            if known.is_none_or(|known| gpu < *known) {
                self.gpus.insert(device.id(), gpu);
            }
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

    /// The cells of those columns for a device's id. They are null for an unknown device.
    pub fn cells(&self, device: Option<u64>) -> [Cell; 3] {
        let Some(gpu) = device.and_then(|id| self.gpus.get(&id)) else {
            return [Cell::Null, Cell::Null, Cell::Null];
        };
        let number = self.gpus.values().filter(|other| *other < gpu).count();
        cells![number, &gpu.model, &gpu.uuid]
    }
}
