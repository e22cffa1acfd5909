//! The environment variables that change what a process's events mean.
//!
//! They go into recordings, which people share. So the list has whole names, and none whose value
//! can be a secret or a path.

use std::env;

use cuhost_wire::message::Setting;

use super::Collector;

const RECORDED: [&str; 17] = [
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_MODULE_LOADING",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_CACHE_DISABLE",
    "CUDA_MANAGED_FORCE_DEVICE_ALLOC",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT",
    "CUDA_MPS_CLIENT_PRIORITY",
    "NVIDIA_TF32_OVERRIDE",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TORCH_NCCL_BLOCKING_WAIT",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
];

/// This is often the only sign of MPS. Its value is a path, so only its presence is recorded.
const MPS_FOLDER: &str = "CUDA_MPS_PIPE_DIRECTORY";

const MAX_VALUE_BYTES: usize = 256;

/// Call this as CUDA starts, which is when the driver reads its variables. The app may have set
/// them itself.
pub fn send(collector: &Collector) {
    for name in RECORDED {
        if let Some(value) = env::var_os(name) {
            send_one(collector, name, value.as_encoded_bytes());
        }
    }
    if env::var_os(MPS_FOLDER).is_some() {
        send_one(collector, MPS_FOLDER, b"(set)");
    }
}

fn send_one(collector: &Collector, name: &str, value: &[u8]) {
    let value = &value[..value.len().min(MAX_VALUE_BYTES)];
    collector.send_status_with(|writer| {
        Some(Setting {
            name: writer.text(name.as_bytes())?,
            value: writer.text(value)?,
        })
    });
}
