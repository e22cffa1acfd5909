//! The API calls that are cheap to collect.

/// The driver calls that can hold up a GPU: syncs, copies, allocations, module loads and graph launches.
/// `--record` collects these by default, so a plugin that subscribes to no others runs on any such recording.
pub const BLOCKING_CALLS: &[&str] = &[
    "cuCtxSynchronize",
    "cuStreamSynchronize",
    "cuEventSynchronize",
    "cuStreamWaitEvent",
    "cuMemcpy*",
    "cuMemAlloc*",
    "cuMemFree*",
    "cuMemHostAlloc",
    "cuMemHostRegister",
    "cuMemHostUnregister",
    "cuMemCreate",
    "cuMemRelease",
    "cuMemMap",
    "cuMemUnmap",
    "cuMemSetAccess",
    "cuModuleLoad*",
    "cuModuleGetFunction",
    "cuLibraryLoad*",
    "cuLibraryGetModule",
    "cuLink*",
    "cuGraphInstantiate*",
    "cuGraphLaunch",
    "cuCtxCreate",
    "cuDevicePrimaryCtxRetain",
];
