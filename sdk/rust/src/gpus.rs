//! Names for the GPUs of a run.

use std::collections::HashMap;
use std::sync::OnceLock;

use crate::{Batch, Cell, Column, cells};

/// Numbers GPUs by host, rank and NVIDIA's index, so that `cuhost diff` can pair runs from different machines.
#[derive(Clone, Debug, Default)]
pub struct Gpus {
    /// By process id.
    owners: HashMap<u64, Owner>,
    /// By device id.
    gpus: HashMap<u64, Gpu>,
    /// By device id. They are worked out when a report first needs them.
    numbers: OnceLock<HashMap<u64, usize>>,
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
    /// CUPTI also describes the GPUs that `CUDA_VISIBLE_DEVICES` hides from a process.
    is_hidden: bool,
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
                is_hidden: device.cuda_visible() == Some(false),
                owner: owner.cloned().unwrap_or_default(),
                index: device.index(),
                uuid: device.mig_uuid().unwrap_or(device.uuid()).to_string(),
                model: device.name().to_string(),
            };
            // Several processes may see one GPU. The lowest counts, so that their order of arrival doesn't.
            let known = self.gpus.get(&device.id());
            if known.is_none_or(|known| gpu < *known) {
                self.gpus.insert(device.id(), gpu);
                self.numbers.take();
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
        let Some((id, gpu)) = device.and_then(|id| self.gpus.get_key_value(&id)) else {
            return [Cell::Null, Cell::Null, Cell::Null];
        };
        let numbers = self.numbers.get_or_init(|| self.number_all());
        cells![numbers[id], &gpu.model, &gpu.uuid]
    }

    /// The name of the machine that a device is in, where that is known.
    pub fn host(&self, device: u64) -> Option<&str> {
        let host = &self.gpus.get(&device)?.owner.host;
        (!host.is_empty()).then_some(host)
    }

    fn number_all(&self) -> HashMap<u64, usize> {
        let mut in_order = Vec::from_iter(&self.gpus);
        // Other tools' traces may name no host, rank or UUID, and then only the id tells two GPUs apart.
        in_order.sort_by_key(|&(id, gpu)| (gpu, id));
        in_order.into_iter().map(|(&id, _)| id).zip(0..).collect()
    }
}
