//! The kinds of activity record.

use super::layout;
use crate::Version;

/// A `CUpti_ActivityKind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ActivityKind(pub u32);

macro_rules! kinds {
    ($($name:ident = $id:literal,)*) => {
        impl ActivityKind {
            $(pub const $name: ActivityKind = ActivityKind($id);)*

            /// Every kind that cuhost can decode.
            pub const ALL: &[ActivityKind] = &[$(Self::$name),*];

            /// The C name without `CUPTI_ACTIVITY_KIND_`, or `UNKNOWN`.
            pub fn name(self) -> &'static str {
                match self.0 {
                    $($id => stringify!($name),)*
                    _ => "UNKNOWN",
                }
            }
        }
    };
}

kinds! {
    MEMCPY = 1,
    MEMSET = 2,
    KERNEL = 3,
    DRIVER = 4,
    RUNTIME = 5,
    DEVICE = 8,
    CONTEXT = 9,
    CONCURRENT_KERNEL = 10,
    NAME = 11,
    MARKER = 12,
    MARKER_DATA = 13,
    OVERHEAD = 17,
    ENVIRONMENT = 20,
    MEMCPY2 = 22,
    UNIFIED_MEMORY_COUNTER = 25,
    FUNCTION = 26,
    MODULE = 27,
    DEVICE_ATTRIBUTE = 28,
    CUDA_EVENT = 36,
    STREAM = 37,
    SYNCHRONIZATION = 38,
    EXTERNAL_CORRELATION = 39,
    MEMORY2 = 49,
    MEMORY_POOL = 50,
    GRAPH_TRACE = 51,
    JIT = 52,
    DEVICE_GRAPH_TRACE = 53,
    MEM_DECOMPRESS = 54,
    CONFIDENTIAL_COMPUTE_ROTATION = 55,
    GRAPH_HOST_NODE = 56,
    COMPUTE_ENGINE_CTX_SWITCH = 57,
    HOST_LAUNCH = 58,
    GREEN_CONTEXT = 59,
}

impl ActivityKind {
    pub fn named(name: &str) -> Option<ActivityKind> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    /// The kind of a record, from its first four bytes.
    pub fn of(record: &[u8]) -> Option<ActivityKind> {
        Some(ActivityKind(u32::from_ne_bytes(*record.first_chunk()?)))
    }

    /// The oldest supported CUPTI that has this kind.
    pub fn first_version(self) -> Option<Version> {
        layout::revisions(self).next().map(|oldest| oldest.since)
    }
}
