//! What only the prose of the headers says, or only a GPU shows: which values mean "none", and in
//! which records a member is valid.

use crate::{ActivityKind as Kind, Version};

/// Returns the value by which a member says "none".
pub fn null_value(kind: Kind, name: &str, version: Version) -> Option<u64> {
    const ALL_ONES: u64 = u32::MAX as u64;
    let invalid_id = if version >= Version::V13_2 {
        0
    } else {
        ALL_ONES
    };
    let value = match (kind, name) {
        (Kind::SYNCHRONIZATION, "streamId" | "cudaEventId" | "cudaEventSyncId") => ALL_ONES,
        (Kind::GRAPH_TRACE, "deviceId" | "contextId" | "endDeviceId" | "endContextId") => {
            i32::MAX as u64
        }
        (Kind::MEMORY2, "contextId" | "streamId") => invalid_id,
        (Kind::MEMORY2 | Kind::MEMORY_POOL | Kind::JIT, "deviceId") => ALL_ONES,
        (Kind::UNIFIED_MEMORY_COUNTER, "srcId" | "dstId") => ALL_ONES,
        (Kind::MEM_DECOMPRESS, "sourceBytes") => 0,
        (Kind::MEMORY2, "PC") | (Kind::MEMCPY, "runtimeCorrelationId") => 0,
        (Kind::OVERHEAD | Kind::JIT | Kind::STREAM, "correlationId") => 0,
        // These records are always about a graph.
        (Kind::GRAPH_TRACE | Kind::DEVICE_GRAPH_TRACE | Kind::GRAPH_HOST_NODE, "graphId") => {
            return None;
        }
        (_, "graphId" | "graphNodeId") => 0,
        (_, "sourceGraphId" | "sourceGraphNodeId" | "launcherGraphId") => 0,
        (_, "start" | "end" | "completed" | "queued" | "submitted" | "deviceTimestamp") => 0,
        (_, "clusterX" | "clusterY" | "clusterZ") => 0,
        (_, "maxPotentialClusterSize" | "maxActiveClusters") => 0,
        (_, "parentContextId") => 0,
        (_, "channelID" | "numaId" | "maxIPC") => ALL_ONES,
        _ => return None,
    };
    Some(value)
}

/// When a member that only some records use is valid.
pub struct Rule {
    /// The member that decides.
    pub decider: &'static str,
    /// Its values that say yes, as in [`Condition::values`](crate::Condition::values).
    pub values: u64,
}

fn when(decider: &'static str, values: &[u32]) -> Rule {
    let values = values.iter().fold(0, |set, value| set | 1 << value);
    Rule { decider, values }
}

fn when_not_zero(decider: &'static str) -> Rule {
    Rule {
        decider,
        values: !1,
    }
}

/// `CUpti_ActivityObjectKind`.
mod object {
    pub const PROCESS: u32 = 1;
    pub const THREAD: u32 = 2;
    pub const DEVICE: u32 = 3;
    pub const CONTEXT: u32 = 4;
    pub const STREAM: u32 = 5;
}

/// Returns `None` for a member that every record of the kind uses.
pub fn rule(kind: Kind, name: &str) -> Option<Rule> {
    use object::*;
    let rule = match (kind, name) {
        (_, _) if name.starts_with("objectId.pt.") => when("objectKind", &[PROCESS, THREAD]),
        (_, "objectId.dcs.deviceId") => when("objectKind", &[DEVICE, CONTEXT, STREAM]),
        (_, "objectId.dcs.contextId") => when("objectKind", &[CONTEXT, STREAM]),
        (_, "objectId.dcs.streamId") => when("objectKind", &[STREAM]),
        (_, "clusterSchedulingPolicy") => when_not_zero("clusterX"),
        (_, _) if name.starts_with("pAccessPolicyWindow->") => {
            when_not_zero("pAccessPolicyWindow->num_bytes")
        }
        (Kind::KERNEL | Kind::CONCURRENT_KERNEL, "sharedMemoryCarveoutRequested") => {
            when_not_zero("isSharedMemoryCarveoutRequested")
        }
        (Kind::DEVICE, "gpuInstanceId" | "computeInstanceId" | "migUuid") => {
            when_not_zero("isMigEnabled")
        }
        (Kind::DEVICE, "numaId") => when_not_zero("isNumaNode"),
        (Kind::CONTEXT, "numMultiprocessors") => when_not_zero("isGreenContext"),
        (Kind::ENVIRONMENT, _) => environment_rule(name)?,
        (Kind::MEMORY2 | Kind::MEMORY_POOL, _) => memory_rule(kind, name)?,
        (Kind::UNIFIED_MEMORY_COUNTER, _) => unified_memory_rule(name)?,
        _ => return None,
    };
    Some(rule)
}

/// A reading is a union, whose member `environmentKind` chooses.
fn environment_rule(name: &str) -> Option<Rule> {
    let (reading, _) = name.strip_prefix("data.")?.split_once('.')?;
    let environment_kind = match reading {
        "speed" => 1,
        "temperature" => 2,
        "power" => 3,
        "cooling" => 4,
        _ => return None,
    };
    Some(when("environmentKind", &[environment_kind]))
}

fn memory_rule(kind: Kind, name: &str) -> Option<Rule> {
    const POOL_TYPE: &str = "memoryPoolConfig.memoryPoolType";
    const LOCAL: u32 = 1;
    const IMPORTED: u32 = 2;
    const TRIMMED: u32 = 3;
    let rule = match (kind, name) {
        // Static variables get 0 for these even where the header's sentinel is all ones.
        (Kind::MEMORY2, "contextId") => when_not_zero("contextId"),
        (Kind::MEMORY2, "streamId") => when_not_zero("streamId"),
        (Kind::MEMORY2, "memoryPoolConfig.pool.size" | "memoryPoolConfig.utilizedSize") => {
            when(POOL_TYPE, &[LOCAL])
        }
        (Kind::MEMORY2, "memoryPoolConfig.pool.processId") => when(POOL_TYPE, &[IMPORTED]),
        (Kind::MEMORY2, _) if name.starts_with("memoryPoolConfig.") => when_not_zero(POOL_TYPE),
        (Kind::MEMORY_POOL, "minBytesToKeep") => when("memoryPoolOperationType", &[TRIMMED]),
        (Kind::MEMORY_POOL, "size" | "releaseThreshold" | "utilizedSize") => {
            when("memoryPoolType", &[LOCAL])
        }
        _ => return None,
    };
    Some(rule)
}

fn unified_memory_rule(name: &str) -> Option<Rule> {
    const TO_DEVICE: u32 = 1;
    const TO_HOST: u32 = 2;
    const GPU_FAULT: u32 = 4;
    const THRASHING: u32 = 5;
    const THROTTLING: u32 = 6;
    const REMOTE_MAP: u32 = 7;
    const TO_PEER: u32 = 8;
    let counters: &[u32] = match name {
        // CUPTI 12.9 and 13.0 call the CPU's side of a transfer 0, like the first GPU.
        "srcId" => &[
            TO_HOST, GPU_FAULT, THRASHING, THROTTLING, REMOTE_MAP, TO_PEER,
        ],
        "dstId" => &[TO_DEVICE, REMOTE_MAP, TO_PEER],
        "processors" => &[THRASHING],
        "end" => &[TO_DEVICE, TO_HOST, GPU_FAULT, THROTTLING, TO_PEER],
        _ => return None,
    };
    Some(when("counterKind", counters))
}
