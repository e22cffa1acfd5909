//! What a function of CUDA's or HIP's API does, by its name.

use cuhost_events::calls::CallCategory;
use cuhost_events::enums::{api_domain, sync_type};
use cuhost_join::{FunctionId, Join, Text, WorkType};

/// HIP's functions that are not CUDA's with another prefix.
const HIP_NAMES: [(&str, &str); 8] = [
    ("hipModuleLaunch", "cuLaunchKernel"),
    ("hipExtModuleLaunch", "cuLaunchKernel"),
    ("hipHccModuleLaunch", "cuLaunchKernel"),
    ("hipExtLaunch", "cudaLaunchKernel"),
    ("hipExtMalloc", "cudaMalloc"),
    ("hipHostMalloc", "cudaHostAlloc"),
    ("hipHostFree", "cudaFreeHost"),
    ("hipModuleLoad", "cudaLibraryLoad"),
];

/// The driver function through which a runtime function can block, by the start of the latter's
/// name. The first that matches holds.
const DRIVER_CALLS: [(&str, &str); 19] = [
    ("cudaDeviceSynchronize", "cuCtxSynchronize"),
    ("cudaThreadSynchronize", "cuCtxSynchronize"),
    ("cudaStreamSynchronize", "cuStreamSynchronize"),
    ("cudaEventSynchronize", "cuEventSynchronize"),
    ("cudaStreamWaitEvent", "cuStreamWaitEvent"),
    ("cudaMemcpy", "cuMemcpy"),
    ("cudaMallocHost", "cuMemHostAlloc"),
    ("cudaMallocManaged", "cuMemAllocManaged"),
    ("cudaMalloc", "cuMemAlloc"),
    ("cudaHostAlloc", "cuMemHostAlloc"),
    ("cudaHostRegister", "cuMemHostRegister"),
    ("cudaHostUnregister", "cuMemHostUnregister"),
    ("cudaFreeHost", "cuMemFreeHost"),
    ("cudaFree", "cuMemFree"),
    ("cudaMemCreate", "cuMemCreate"),
    ("cudaMemRelease", "cuMemRelease"),
    ("cudaLibraryLoad", "cuLibraryLoadData"),
    ("cudaGraphInstantiate", "cuGraphInstantiate"),
    ("cudaGraphLaunch", "cuGraphLaunch"),
];

#[derive(Clone)]
pub(super) struct Function {
    pub name: Text,
    pub domain: u32,
    /// `None` where no record refers to its calls.
    pub joined: Option<Joined>,
    /// Traces have the runtime's calls, but plugins ask for the driver's that these make.
    pub driver_call: Option<Text>,
    pub sync_type: Option<u32>,
    /// Whether the thread captures a graph after it, where it changes that.
    pub captures: Option<bool>,
}

#[derive(Clone, Copy)]
pub(super) struct Joined {
    pub id: FunctionId,
    pub work_type: WorkType,
}

impl Function {
    pub fn named<D>(spelled: &str, join: &mut Join<D>) -> Function {
        let name = without_suffixes(spelled);
        let cuda_name = as_cuda(name);
        let category = CallCategory::of(&cuda_name);
        let work_type = match category {
            CallCategory::Launch if cuda_name.contains("Graph") => Some(WorkType::Graph),
            CallCategory::Launch if cuda_name.contains("HostFunc") => Some(WorkType::Other),
            CallCategory::Launch => Some(WorkType::Kernel),
            CallCategory::Copy => Some(WorkType::Copy),
            CallCategory::Memset => Some(WorkType::Memset),
            // An old profiler calls the functions of a newer CUDA `INVALID`, and some of them launch.
            CallCategory::Other if cuda_name.starts_with("cu") => None,
            _ => Some(WorkType::NoWork),
        };
        let is_driver = name.starts_with("cu") && !name.starts_with("cuda");
        let captures = match category {
            CallCategory::GraphBuild if name.contains("BeginCapture") => Some(true),
            CallCategory::GraphBuild if name.contains("EndCapture") => Some(false),
            _ => None,
        };
        Function {
            name: Text::new(name),
            domain: if is_driver {
                api_domain::DRIVER
            } else {
                api_domain::RUNTIME
            },
            joined: work_type.map(|work_type| Joined {
                id: join.function(name),
                work_type,
            }),
            driver_call: driver_call(&cuda_name).map(Text::new),
            sync_type: sync_type_of(&cuda_name, category),
            captures,
        }
    }
}

/// `cudaMemcpyAsync_ptsz_v7000` becomes `cudaMemcpyAsync`.
fn without_suffixes(mut name: &str) -> &str {
    while let Some((rest, suffix)) = name.rsplit_once('_') {
        let number = suffix.strip_prefix('v');
        let is_version = number.is_some_and(|number| number.parse::<u32>().is_ok());
        if !is_version && !matches!(suffix, "ptsz" | "ptds" | "spt") {
            break;
        }
        name = rest;
    }
    name
}

fn as_cuda(name: &str) -> String {
    let Some(rest) = name.strip_prefix("hip") else {
        return name.to_owned();
    };
    let special = HIP_NAMES.iter().find(|(start, _)| name.starts_with(start));
    match special {
        Some((_, cuda_name)) => (*cuda_name).to_owned(),
        None => format!("cuda{rest}"),
    }
}

fn driver_call(name: &str) -> Option<String> {
    let (_, driver_name) = DRIVER_CALLS
        .iter()
        .find(|(start, _)| name.starts_with(start))?;
    let ending = if name.ends_with("Async") { "Async" } else { "" };
    Some(format!("{driver_name}{ending}"))
}

fn sync_type_of(name: &str, category: CallCategory) -> Option<u32> {
    match category {
        CallCategory::StreamWait if name.contains("Event") => Some(sync_type::STREAM_WAIT_EVENT),
        CallCategory::Sync if name.contains("Stream") => Some(sync_type::STREAM_SYNCHRONIZE),
        CallCategory::Sync if name.contains("Event") => Some(sync_type::EVENT_SYNCHRONIZE),
        CallCategory::Sync => Some(sync_type::CONTEXT_SYNCHRONIZE),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use cuhost_events::Subscription;
    use cuhost_events::calls::BLOCKING_CALLS;
    use cuhost_events::kinds::api_call;

    use super::*;

    #[test]
    fn every_driver_call_is_one_that_plugins_ask_for() {
        let mut blocking = Subscription::default();
        let globs = Vec::from_iter(BLOCKING_CALLS.iter().map(|&glob| glob.to_owned()));
        blocking.add(api_call::KIND, &globs);
        for (_, name) in DRIVER_CALLS {
            assert!(blocking.has_function(api_call::KIND, name), "{name}");
        }
    }

    #[test]
    fn runtime_and_hip_names_lead_to_the_driver() {
        let cases = [
            ("cudaMemcpyAsync_ptsz_v7000", Some("cuMemcpyAsync")),
            ("hipMemcpyWithStream", Some("cuMemcpy")),
            ("hipHostMalloc", Some("cuMemHostAlloc")),
            ("cudaMallocFromPoolAsync", Some("cuMemAllocAsync")),
            ("cuMemAlloc_v2", None),
            ("hipExtModuleLaunchKernel", None),
        ];
        for (name, expected) in cases {
            let function = Function::named(name, &mut Join::<()>::new(1, 1));
            assert_eq!(function.driver_call.as_ref().map(Text::as_str), expected);
            assert!(function.joined.is_some(), "{name}");
        }
    }
}
