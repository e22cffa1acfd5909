//! What a budget can limit.

use cuhost_sdk::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Launches,
    Kernels,
    Syncs,
    Bytes,
    /// The 99th percentile of a kernel's time. The others are counts in one run of a range.
    P99,
}

impl Measure {
    /// The kind of event that it is taken from.
    pub fn kind(self) -> Kind {
        match self {
            Measure::Launches => Kind::Launch,
            Measure::Kernels | Measure::P99 => Kind::Kernel,
            Measure::Syncs => Kind::Synchronization,
            Measure::Bytes => Kind::Copy,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Measure::Launches => "launches",
            Measure::Kernels => "kernels",
            Measure::Syncs => "syncs",
            Measure::Bytes => "bytes",
            Measure::P99 => "p99_ns",
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Measure::Launches | Measure::Kernels | Measure::Syncs => Unit::Count,
            Measure::Bytes => Unit::Bytes,
            Measure::P99 => Unit::Nanoseconds,
        }
    }
}
