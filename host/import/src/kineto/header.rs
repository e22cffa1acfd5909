//! The members of a trace beside its events. Each may come before those or after them.

use std::path::Path;

use cuhost_events::ColumnId;
use cuhost_events::kinds::device;
use serde_json::value::RawValue;

use super::event::Args;
use crate::trace::{Device, Trace};

const MAX_DEVICES: usize = 1024;

/// What the profiler logs as it stops for lack of room.
const BUFFERS_FULL: &str = "Exceeded max GPU buffer count";

const PROPERTIES: [(&str, ColumnId); 10] = [
    ("numSms", device::MULTIPROCESSORS.id),
    ("totalGlobalMem", device::MEMORY_BYTES.id),
    ("computeMajor", device::COMPUTE_MAJOR.id),
    ("computeMinor", device::COMPUTE_MINOR.id),
    ("warpSize", device::THREADS_PER_WARP.id),
    ("maxThreadsPerBlock", device::MAX_THREADS_PER_BLOCK.id),
    ("regsPerBlock", device::MAX_REGISTERS_PER_BLOCK.id),
    (
        "regsPerMultiprocessor",
        device::MAX_REGISTERS_PER_MULTIPROCESSOR.id,
    ),
    ("sharedMemPerBlock", device::MAX_SHARED_BYTES_PER_BLOCK.id),
    (
        "sharedMemPerMultiprocessor",
        device::MAX_SHARED_BYTES_PER_MULTIPROCESSOR.id,
    ),
];

/// Whether only torch.profiler writes a member with this key.
pub fn is_telltale(key: &str) -> bool {
    matches!(key, "deviceProperties" | "distributedInfo")
}

pub fn read_member(key: &str, value: &RawValue, trace: &mut Trace) {
    let json = value.get();
    let process = &mut trace.processes[0];
    match key {
        "baseTimeNanoseconds" => trace.facts.base_unix_ns = json.trim_matches('"').parse().ok(),
        "host_name" => trace.facts.host = serde_json::from_str(json).unwrap_or_default(),
        "cupti_version" => process.cupti_version = json.parse().ok(),
        "cuda_driver_version" => process.driver_version = json.parse().ok(),
        "distributedInfo" => {
            let info: Args = serde_json::from_str(json).unwrap_or_default();
            process.rank = info.number("rank");
            trace.facts.job_size = info.number("world_size");
        }
        "deviceProperties" => {
            let devices: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
            for (place, properties) in (0..).zip(devices).take(MAX_DEVICES) {
                let properties: Args = serde_json::from_str(properties.get()).unwrap_or_default();
                let index = properties.number("id").unwrap_or(place);
                process.devices.insert(index, device_of(&properties));
            }
        }
        "WARNING" | "ERROR" if json.contains(BUFFERS_FULL) => {
            trace.facts.damage = Some("the profiler stopped early, with its buffers full".into());
        }
        _ => {}
    }
}

fn device_of(properties: &Args) -> Device {
    let mut device = Device {
        name: properties.text("name").unwrap_or_default().into_owned(),
        ..Device::default()
    };
    for (key, column) in PROPERTIES {
        device.cells.set(column, properties.number::<u64>(key));
    }
    let threads = properties.number::<u32>("maxThreadsPerMultiprocessor");
    let warps = threads.and_then(|threads| threads.checked_div(properties.number("warpSize")?));
    device
        .cells
        .set(device::MAX_WARPS_PER_MULTIPROCESSOR.id, warps);
    device
}

/// `tensorboard_trace_handler` names a file `HOST_PID.TIME.pt.trace.json`.
pub fn host_in_name(path: &Path, pid: u32) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    let (host, rest) = name.split_once(&format!("_{pid}."))?;
    rest.contains(".pt.trace.json").then_some(host)
}
