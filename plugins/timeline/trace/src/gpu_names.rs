//! Names that tell a run's GPUs apart.

use cuhost_sdk::events::Device;
use rustc_hash::FxHashMap;

/// This much of a UUID tells the GPUs of one machine apart.
const UUID_CHARACTERS: usize = 8;

struct Gpu {
    host: String,
    /// NVIDIA's number for it, in the first process that could use it.
    index: u32,
    uuid: String,
}

#[derive(Default)]
pub(crate) struct GpuNames {
    /// By device id.
    gpus: FxHashMap<u64, Gpu>,
    /// By host and index: how many GPUs have them. Under `CUDA_VISIBLE_DEVICES`, each process may have its own GPU 0.
    namesakes: FxHashMap<(String, u32), u32>,
    first_host: Option<String>,
    has_several_hosts: bool,
}

impl GpuNames {
    pub fn learn(&mut self, device: Device, host: &str) {
        if device.cuda_visible() == Some(false) || self.gpus.contains_key(&device.id()) {
            return;
        }
        let first_host = self.first_host.get_or_insert_with(|| host.into());
        self.has_several_hosts |= first_host != host;
        *self
            .namesakes
            .entry((host.into(), device.index()))
            .or_default() += 1;
        let uuid = device.mig_uuid().unwrap_or(device.uuid());
        let gpu = Gpu {
            host: host.into(),
            index: device.index(),
            uuid: uuid.trim_start_matches("GPU-").into(),
        };
        self.gpus.insert(device.id(), gpu);
    }

    /// Such as `GPU 0`, and with its UUID and its host where the run needs them. A track that is under a process has
    /// its host from that.
    pub fn of(&self, device: u64, is_under_a_process: bool) -> String {
        let Some(gpu) = self.gpus.get(&device) else {
            return "GPU 0".into();
        };
        let mut name = format!("GPU {}", gpu.index);
        let has_namesake = self.namesakes[&(gpu.host.clone(), gpu.index)] > 1;
        if has_namesake && !gpu.uuid.is_empty() {
            let start = String::from_iter(gpu.uuid.chars().take(UUID_CHARACTERS));
            name += &format!(" ({start})");
        }
        if self.has_several_hosts && !is_under_a_process {
            name += &format!(" on {}", gpu.host);
        }
        name
    }
}
