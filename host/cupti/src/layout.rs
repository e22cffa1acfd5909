//! The layout of each kind of activity record, in each version of CUPTI.
//!
//! `tables/records.txt` holds what the headers state. This file adds what only their prose does: which values mean
//! "none", when a member is valid, and who frees a pointer.

use std::ffi::{CStr, c_void};

use crate::field::unsigned;
use crate::{ActivityKind, Condition, Field, Version};

const TABLE: &str = include_str!("../tables/records.txt");

/// One kind of record, as one version of CUPTI writes it. Building one parses a table, so keep it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub kind: ActivityKind,
    pub version: Version,
    pub size: usize,
    /// Members by C name. Nested ones are dotted; `a->b` is member `b` of what pointer `a` leads to, and is read from
    /// the bytes that [`Pointer::follow`] gave.
    pub fields: Vec<(&'static str, Field)>,
}

/// A member that points outside its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub name: &'static str,
    pub offset: usize,
    pub target: Target,
    /// Whether [`release`](Self::release) has anything to do.
    pub client_frees: bool,
    only_when: Option<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A C string.
    Text,
    /// A struct of this size.
    Bytes(usize),
}

/// The lines under a kind's heading, without their indentation.
fn lines(kind: ActivityKind) -> impl Iterator<Item = &'static str> {
    let heading = move |line: &&str| {
        line.starts_with("kind ") && line.split(' ').any(|name| name == kind.name())
    };
    TABLE
        .lines()
        .skip_while(move |line| !heading(line))
        .skip(1)
        .map_while(|line| line.strip_prefix("  "))
}

/// Each size that a kind has had, oldest first, with the version that brought it.
pub(crate) fn sizes(kind: ActivityKind) -> impl Iterator<Item = (Version, usize)> {
    lines(kind).filter_map(|line| {
        let (since, size) = line.strip_prefix("size ")?.split_once(' ')?;
        Some((Version(since.parse().ok()?), size.parse().ok()?))
    })
}

/// Reads `field SINCE NAME OFFSET WIDTH COUNT u|i|f [LOWEST_BIT LENGTH]`.
fn parse_field(line: &'static str) -> Option<(Version, &'static str, Field)> {
    let mut words = line.strip_prefix("field ")?.split(' ');
    let (since, name) = (Version(words.next()?.parse().ok()?), words.next()?);
    let mut number = || words.next()?.parse::<usize>().ok();
    let (offset, width, count) = (number()?, number()?, number()?);
    let class = words.next()?;
    let mut bit = || words.next()?.parse::<u8>().ok();
    Some((
        since,
        name,
        Field {
            count,
            real: class == "f",
            bits: bit().zip(bit()),
            ..Field::scalar(offset, width, class == "i")
        },
    ))
}

impl Layout {
    /// `None` where that version lacks the kind, or cuhost doesn't know it.
    pub fn of(kind: ActivityKind, version: Version) -> Option<Layout> {
        let (_, size) = sizes(kind)
            .take_while(|&(since, _)| since <= version)
            .last()?;
        let present = lines(kind)
            .filter_map(parse_field)
            .filter(|&(since, ..)| since <= version);
        let fields = present.map(|(_, name, field)| (name, field)).collect();
        let mut layout = Layout {
            kind,
            version,
            size,
            fields,
        };
        for index in 0..layout.fields.len() {
            let name = layout.fields[index].0;
            // The header calls a stream's priority unsigned, but higher priorities are negative.
            layout.fields[index].1.signed |= name == "priority";
            layout.fields[index].1.null = null_value(kind, name, version);
            layout.fields[index].1.only_when = layout.condition(validity(kind, name));
        }
        Some(layout)
    }

    /// Leaves out the fields that CUPTI has but leaves zero on a driver from before CUDA 13.1.
    pub fn on_driver(mut self, driver_version: u32) -> Layout {
        let unfilled = |name: &str| match self.kind {
            ActivityKind::KERNEL | ActivityKind::CONCURRENT_KERNEL => name == "priority",
            _ => name.starts_with("workqueue"),
        };
        self.fields
            .retain(|(name, _)| driver_version >= 13010 || !unfilled(name));
        self
    }

    pub fn field(&self, name: &str) -> Option<Field> {
        self.fields
            .iter()
            .find(|entry| entry.0 == name)
            .map(|entry| entry.1)
    }

    /// The pointers that are safe to follow, or must be freed.
    pub fn pointers(&self) -> Vec<Pointer> {
        use ActivityKind as K;
        let device_name_is_ours = self.version >= Version::V13_0;
        let known: &[(&'static str, bool)] = match self.kind {
            K::KERNEL | K::CONCURRENT_KERNEL => &[("name", false), ("pAccessPolicyWindow", false)],
            K::DEVICE => &[("name", device_name_is_ours)],
            K::NAME | K::FUNCTION => &[("name", false)],
            K::MARKER => &[("name", false), ("domain", false)],
            K::MEMORY2 => &[("name", false), ("source", false)],
            K::JIT => &[("cachePath", false)],
            K::OVERHEAD => &[("overheadData", true)],
            _ => &[],
        };
        let pointer = |&(name, client_frees): &(&'static str, bool)| {
            let inside = |member: &str| {
                member
                    .strip_prefix(name)
                    .is_some_and(|rest| rest.starts_with("->"))
            };
            let ends = self
                .fields
                .iter()
                .filter(|entry| inside(entry.0))
                .map(|(_, field)| field.offset + field.width);
            let Field {
                offset, only_when, ..
            } = self.field(name)?;
            Some(Pointer {
                name,
                offset,
                target: ends.max().map_or(Target::Text, Target::Bytes),
                client_frees,
                only_when,
            })
        };
        known.iter().filter_map(pointer).collect()
    }

    fn condition(&self, test: Option<(&str, u64)>) -> Option<Condition> {
        let (name, values) = test?;
        let Field { offset, width, .. } = self.field(name)?;
        Some(Condition {
            offset,
            width,
            values,
        })
    }
}

/// `CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL`, the one kind of overhead whose data has a known type.
const COMMAND_BUFFER_FULL: u64 = 6 << 16;

impl Pointer {
    /// What the pointer leads to; a string comes without its terminator.
    ///
    /// # Safety
    /// `record` is of this pointer's layout, CUPTI wrote it in this process, and its buffer is still being completed.
    pub unsafe fn follow<'a>(&self, record: &'a [u8]) -> Option<&'a [u8]> {
        let field = Field {
            only_when: self.only_when,
            null: Some(0),
            ..Field::scalar(self.offset, 8, false)
        };
        let address = field.read(record)? as *const u8;
        if self.name == "overheadData" && unsigned(record, 4, 4)? != COMMAND_BUFFER_FULL {
            return None;
        }
        // SAFETY: CUPTI keeps the target alive during the buffer callback, and the layout gives its type.
        Some(unsafe {
            match self.target {
                Target::Text => CStr::from_ptr(address.cast()).to_bytes(),
                Target::Bytes(size) => std::slice::from_raw_parts(address, size),
            }
        })
    }

    /// Frees the target where that is the client's duty, which it is even for a record that is thrown away.
    ///
    /// # Safety
    /// As for [`follow`](Self::follow); and once for a record, after the last use of what `follow` returned.
    pub unsafe fn release(&self, record: &[u8]) {
        if self.client_frees
            && let Some(address) = unsigned(record, self.offset, 8)
        {
            // SAFETY: CUPTI allocated it with malloc and handed it over; freeing null does nothing.
            unsafe { libc::free(address as *mut c_void) };
        }
    }
}

/// The value by which a member says "none".
fn null_value(kind: ActivityKind, name: &str, version: Version) -> Option<u64> {
    use ActivityKind as K;
    const ALL_ONES: u64 = u32::MAX as u64;
    let invalid_id = if version >= Version::V13_2 {
        0
    } else {
        ALL_ONES
    };
    Some(match (kind, name) {
        (K::SYNCHRONIZATION, "streamId" | "cudaEventId" | "cudaEventSyncId") => ALL_ONES,
        (K::GRAPH_TRACE, "deviceId" | "contextId" | "endDeviceId" | "endContextId") => {
            i32::MAX as u64
        }
        (K::MEMORY2, "contextId" | "streamId") => invalid_id,
        (K::MEMORY2 | K::MEMORY_POOL | K::JIT, "deviceId") => ALL_ONES,
        (K::UNIFIED_MEMORY_COUNTER, "srcId" | "dstId") => ALL_ONES,
        (K::MEM_DECOMPRESS, "sourceBytes") => 0,
        (K::MEMORY2, "PC") | (K::MEMCPY, "runtimeCorrelationId") => 0,
        (K::OVERHEAD | K::JIT | K::STREAM, "correlationId") => 0,
        (K::GRAPH_TRACE | K::DEVICE_GRAPH_TRACE | K::GRAPH_HOST_NODE, "graphId") => return None,
        (
            _,
            "graphId" | "graphNodeId" | "sourceGraphId" | "sourceGraphNodeId" | "launcherGraphId",
        ) => 0,
        (_, "start" | "end" | "completed" | "queued" | "submitted" | "deviceTimestamp") => 0,
        (
            _,
            "clusterX" | "clusterY" | "clusterZ" | "maxPotentialClusterSize" | "maxActiveClusters",
        ) => 0,
        (_, "parentContextId") => 0,
        (_, "channelID" | "numaId" | "maxIPC") => ALL_ONES,
        _ => return None,
    })
}

/// For a member that only some records use: the member that decides, and the set of its values that say yes.
fn validity(kind: ActivityKind, name: &str) -> Option<(&'static str, u64)> {
    use ActivityKind as K;
    const NOT_ZERO: u64 = !1;
    let any_of = |values: &[u32]| values.iter().fold(0, |set, value| set | 1 << value);
    let under = |prefix| name.starts_with(prefix);
    Some(match (kind, name) {
        (K::ENVIRONMENT, _) if under("data.speed.") => ("environmentKind", any_of(&[1])),
        (K::ENVIRONMENT, _) if under("data.temperature.") => ("environmentKind", any_of(&[2])),
        (K::ENVIRONMENT, _) if under("data.power.") => ("environmentKind", any_of(&[3])),
        (K::ENVIRONMENT, _) if under("data.cooling.") => ("environmentKind", any_of(&[4])),
        (_, _) if under("objectId.pt.") => ("objectKind", any_of(&[1, 2])),
        (_, "objectId.dcs.deviceId") => ("objectKind", any_of(&[3, 4, 5])),
        (_, "objectId.dcs.contextId") => ("objectKind", any_of(&[4, 5])),
        (_, "objectId.dcs.streamId") => ("objectKind", any_of(&[5])),
        (K::MEMORY2, "memoryPoolConfig.pool.size" | "memoryPoolConfig.utilizedSize") => {
            ("memoryPoolConfig.memoryPoolType", any_of(&[1]))
        }
        // Static variables get 0 for these even where the header's sentinel is all ones.
        (K::MEMORY2, "contextId") => ("contextId", NOT_ZERO),
        (K::MEMORY2, "streamId") => ("streamId", NOT_ZERO),
        (K::MEMORY2, "memoryPoolConfig.pool.processId") => {
            ("memoryPoolConfig.memoryPoolType", any_of(&[2]))
        }
        (K::MEMORY2, _) if under("memoryPoolConfig.") => {
            ("memoryPoolConfig.memoryPoolType", NOT_ZERO)
        }
        (K::MEMORY_POOL, "minBytesToKeep") => ("memoryPoolOperationType", any_of(&[3])),
        (K::MEMORY_POOL, "size" | "releaseThreshold" | "utilizedSize") => {
            ("memoryPoolType", any_of(&[1]))
        }
        (K::DEVICE, "gpuInstanceId" | "computeInstanceId" | "migUuid") => {
            ("isMigEnabled", NOT_ZERO)
        }
        (K::CONTEXT, "numMultiprocessors") => ("isGreenContext", NOT_ZERO),
        (K::DEVICE, "numaId") => ("isNumaNode", NOT_ZERO),
        (K::KERNEL | K::CONCURRENT_KERNEL, "sharedMemoryCarveoutRequested") => {
            ("isSharedMemoryCarveoutRequested", NOT_ZERO)
        }
        (_, "clusterSchedulingPolicy") => ("clusterX", NOT_ZERO),
        (_, _) if under("pAccessPolicyWindow->") => ("pAccessPolicyWindow->num_bytes", NOT_ZERO),
        // CUPTI 12.9 and 13.0 call the CPU's side of a transfer 0, like the first GPU.
        (K::UNIFIED_MEMORY_COUNTER, "srcId") => ("counterKind", any_of(&[2, 4, 5, 6, 7, 8])),
        (K::UNIFIED_MEMORY_COUNTER, "dstId") => ("counterKind", any_of(&[1, 7, 8])),
        (K::UNIFIED_MEMORY_COUNTER, "processors") => ("counterKind", any_of(&[5])),
        (K::UNIFIED_MEMORY_COUNTER, "end") => ("counterKind", any_of(&[1, 2, 4, 6, 8])),
        _ => return None,
    })
}
