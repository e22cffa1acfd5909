//! The ranges that `--pytorch`, or PyTorch's own profiler, puts around a wait on the host.

/// What a host thread waits for, in place of giving the GPU work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HostWait {
    DataLoader,
    GarbageCollection,
}

impl HostWait {
    /// The name of each range that stands for such a wait.
    pub const RANGES: [(&str, HostWait); 7] = [
        ("DataLoader.start", HostWait::DataLoader),
        ("DataLoader.next", HostWait::DataLoader),
        (
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
            HostWait::DataLoader,
        ),
        (
            "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__",
            HostWait::DataLoader,
        ),
        ("gc: generation 0", HostWait::GarbageCollection),
        ("gc: generation 1", HostWait::GarbageCollection),
        ("gc: generation 2", HostWait::GarbageCollection),
    ];

    /// The wait that a range of this name stands for.
    pub fn of_range(name: &str) -> Option<HostWait> {
        let (_, wait) = HostWait::RANGES.iter().find(|(known, _)| *known == name)?;
        Some(*wait)
    }
}
