//! The machine, its GPUs, and the names of the processes that have events.

use std::collections::BTreeMap;
use std::io;

use cuhost_events::ColumnId;
use cuhost_events::kinds::device;

use super::database::Row;
use super::{GlobalId, Reader};
use crate::trace::{Device, Process};

const MAX_DEVICES: usize = 256;

const GPU_COLUMNS: [(&str, ColumnId); 15] = [
    ("smCount", device::MULTIPROCESSORS.id),
    ("maxWarpsPerSm", device::MAX_WARPS_PER_MULTIPROCESSOR.id),
    ("totalMemory", device::MEMORY_BYTES.id),
    ("computeMajor", device::COMPUTE_MAJOR.id),
    ("computeMinor", device::COMPUTE_MINOR.id),
    ("constantMemory", device::CONSTANT_MEMORY_BYTES.id),
    ("l2CacheSize", device::L2_CACHE_BYTES.id),
    ("threadsPerWarp", device::THREADS_PER_WARP.id),
    ("asyncEngines", device::COPY_ENGINES.id),
    ("maxBlocksPerSm", device::MAX_BLOCKS_PER_MULTIPROCESSOR.id),
    (
        "maxShmemPerSm",
        device::MAX_SHARED_BYTES_PER_MULTIPROCESSOR.id,
    ),
    (
        "maxRegistersPerSm",
        device::MAX_REGISTERS_PER_MULTIPROCESSOR.id,
    ),
    ("maxRegistersPerBlock", device::MAX_REGISTERS_PER_BLOCK.id),
    ("maxShmemPerBlock", device::MAX_SHARED_BYTES_PER_BLOCK.id),
    ("maxThreadsPerBlock", device::MAX_THREADS_PER_BLOCK.id),
];

/// The export has these in bytes a second and in hertz.
const KILO_COLUMNS: [(&str, ColumnId); 2] = [
    ("memoryBandwidth", device::MEMORY_BANDWIDTH_KB.id),
    ("clockRate", device::CORE_CLOCK_KHZ.id),
];

impl Reader<'_> {
    pub(super) fn read_targets(&mut self) -> io::Result<()> {
        let database = self.database;
        database.scan("TARGET_INFO_SESSION_START_TIME", |row| {
            self.trace.facts.base_unix_ns = row.number("utcEpochNs");
            Ok(())
        })?;
        database.scan_where("TARGET_INFO_SYSTEM_ENV", "name = 'Hostname'", |row| {
            self.trace.facts.host = row.text("value").unwrap_or_default();
            Ok(())
        })?;
        database.scan("PROCESSES", |row| {
            if let Some(process) = self.known_process(row) {
                // As in a live run, this is the program's name without any argument.
                let name = row.text("name").unwrap_or_default();
                let program = name.split(' ').next().unwrap_or_default();
                process.name = program.rsplit('/').next().unwrap_or_default().into();
            }
            Ok(())
        })?;
        database.scan("MPI_RANKS", |row| {
            if let Some(process) = self.known_process(row) {
                process.rank = row.number("rank");
            }
            Ok(())
        })?;
        database.scan("ThreadNames", |row| {
            let id = GlobalId::of(row);
            if self.processes.contains_key(&id.process())
                && let Some(name) = row.number("nameId").and_then(|id| self.strings.get(id))
            {
                self.name_thread(id, name);
            }
            Ok(())
        })?;
        self.read_devices()
    }

    fn known_process(&mut self, row: &Row) -> Option<&mut Process> {
        let place = self.processes.get(&GlobalId::of(row).process())?;
        self.trace.processes.get_mut(*place)
    }

    /// Events have CUDA's number for a GPU, which is not the export's own. Recent releases map the
    /// two for each process, and older ones only for the whole machine.
    fn read_devices(&mut self) -> io::Result<()> {
        let mut by_export_id = BTreeMap::new();
        let mut by_cuda_id = BTreeMap::new();
        self.database.scan("TARGET_INFO_GPU", |row| {
            let id: u32 = row.number("id").unwrap_or(0);
            if by_export_id.len().max(by_cuda_id.len()) < MAX_DEVICES {
                by_export_id.insert(id, device_of(row));
                by_cuda_id.insert(row.number("cuDevice").unwrap_or(id), device_of(row));
            }
            Ok(())
        })?;

        let processes = &mut self.trace.processes;
        self.database.scan("TARGET_INFO_CUDA_DEVICE", |row| {
            let pid = row.number("pid");
            let process = processes.iter_mut().find(|known| Some(known.pid) == pid);
            let gpu = row.number("gpuId").and_then(|id| by_export_id.get(&id));
            if let (Some(process), Some(gpu), Some(index)) = (process, gpu, row.number("cudaId"))
                && process.devices.len() < MAX_DEVICES
            {
                // A MIG instance has a UUID of its own.
                let uuid = uuid_of(row).or(gpu.uuid);
                process.devices.insert(
                    index,
                    Device {
                        uuid,
                        ..gpu.clone()
                    },
                );
            }
            Ok(())
        })?;
        for process in processes
            .iter_mut()
            .filter(|known| known.devices.is_empty())
        {
            process.devices = by_cuda_id.clone();
        }
        Ok(())
    }
}

fn device_of(row: &Row) -> Device {
    let mut name = row.text("name").unwrap_or_default();
    name.truncate(name.floor_char_boundary(256));
    let mut device = Device {
        name,
        uuid: uuid_of(row),
        ..Device::default()
    };
    for (name, column) in GPU_COLUMNS {
        device.cells.set(column, row.bits(name));
    }
    for (name, column) in KILO_COLUMNS {
        device
            .cells
            .set(column, row.bits(name).map(|value| value / 1000));
    }
    device
}

fn uuid_of(row: &Row) -> Option<[u8; 16]> {
    let text = row.text("uuid")?;
    let digits = text.trim_start_matches("GPU-").trim_start_matches("MIG-");
    let number = u128::from_str_radix(&digits.replace('-', ""), 16).ok()?;
    Some(number.to_be_bytes())
}
