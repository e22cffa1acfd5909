//! The events on the tracks of GPUs.

use cuhost_events::enums::{copy_direction, memory_kind, sync_type};
use cuhost_events::kinds::{copy, kernel, memset};

use super::{Reader, TraceEvent};
use crate::trace::{Cells, Event, Peers, Place, Wait, Work, WorkSort, demangle};

/// The arguments that every kernel has. Any others of an NCCL kernel describe its collective.
const KERNEL_ARGS: [&str; 16] = [
    "queued",
    "device",
    "context",
    "stream",
    "correlation",
    "registers per thread",
    "shared memory",
    "blocks per SM",
    "warps per SM",
    "grid",
    "block",
    "est. achieved occupancy %",
    "occupancy",
    "graph id",
    "graph node id",
    "kind",
];

impl Reader {
    pub(super) fn kernel(&mut self, event: &TraceEvent) -> Event {
        let args = &event.args;
        let names = &mut self.trace.names;
        // The profiler leaves a symbol that is too long for its demangler as it is.
        let (name, symbol) = match demangle(&event.name) {
            Some(demangled) => (names.add(&demangled), Some(names.add(&event.name))),
            None => (names.add(&event.name), None),
        };

        let is_nccl = ["nccl", "rccl", "mscclKernel", "void nccl", "void rccl"]
            .iter()
            .any(|start| names.str(&name).starts_with(start));
        if let Some(correlation_id) = correlation_id(event)
            && (is_nccl || args.get("Collective name").is_some())
        {
            let fields = args.fields(names, |key| !KERNEL_ARGS.contains(&key));
            self.trace.collectives.add(correlation_id, &name, &fields);
        }

        let mut cells = Cells::default();
        let sizes = [
            ("grid", [kernel::GRID_X, kernel::GRID_Y, kernel::GRID_Z]),
            ("block", [kernel::BLOCK_X, kernel::BLOCK_Y, kernel::BLOCK_Z]),
        ];
        for (key, columns) in sizes {
            let lengths = args.triple(key);
            self.has_kernels_without_grid |= lengths.is_none();
            for (axis, column) in columns.into_iter().enumerate() {
                cells.set(column.id, lengths.map(|lengths| lengths[axis]));
            }
        }
        let registers = args.number::<u32>("registers per thread");
        cells.set(kernel::REGISTERS_PER_THREAD.id, registers);
        // It is the sum of both parts. Plugins take two static sizes for two builds of a kernel.
        let shared_bytes = args.number::<u32>("shared memory");
        cells.set(kernel::DYNAMIC_SHARED_BYTES.id, shared_bytes);
        work(event, WorkSort::Kernel { name, symbol }, cells)
    }
}

/// Only the name has the direction and the kinds of memory: `Memcpy HtoD (Pinned -> Device)`.
pub(super) fn copy(event: &TraceEvent) -> Event {
    let args = &event.args;
    let (head, memories) = event.name.split_once(" (").unwrap_or((&event.name, ""));
    let (source, destination) = memories.split_once(" -> ").unwrap_or_default();
    let mut cells = Cells::default();
    cells.set(copy::BYTES.id, args.number::<u64>("bytes"));
    cells.set(copy::DIRECTION.id, Some(direction_named(head)));
    cells.set(copy::SOURCE_MEMORY.id, Some(memory_named(source)));
    cells.set(copy::DESTINATION_MEMORY.id, Some(memory_named(destination)));
    cells.set(copy::FLAGS.id, Some(0u32));

    let devices = args.number("fromDevice").zip(args.number("toDevice"));
    let peers = devices.map(|(source, destination)| Peers {
        source,
        destination,
    });
    work(event, WorkSort::Copy { peers }, cells)
}

pub(super) fn memset(event: &TraceEvent) -> Event {
    let (_, memory) = event.name.split_once(" (").unwrap_or_default();
    let mut cells = Cells::default();
    cells.set(memset::BYTES.id, event.args.number::<u64>("bytes"));
    cells.set(memset::MEMORY.id, Some(memory_named(memory)));
    cells.set(memset::VALUE.id, Some(0u32));
    work(event, WorkSort::Memset, cells)
}

pub(super) fn wait(event: &TraceEvent) -> Event {
    let args = &event.args;
    let sync_type = match event.name.as_ref() {
        "Event Sync" => sync_type::EVENT_SYNCHRONIZE,
        "Stream Wait Event" => sync_type::STREAM_WAIT_EVENT,
        "Stream Sync" => sync_type::STREAM_SYNCHRONIZE,
        "Context Sync" => sync_type::CONTEXT_SYNCHRONIZE,
        _ => sync_type::UNKNOWN,
    };
    Event::Wait(Wait {
        correlation_id: correlation_id(event).unwrap_or(0),
        sync_type,
        context: args.number("context"),
        stream: args.number("stream").filter(|&stream| stream != u32::MAX),
        event_id: args.number("wait_on_cuda_event_id"),
    })
}

/// ROCm's ids have 64 bits. The join allows for ids that wrap.
pub(super) fn correlation_id(event: &TraceEvent) -> Option<u32> {
    event.args.number::<u64>("correlation").map(|id| id as u32)
}

fn work(event: &TraceEvent, sort: WorkSort, cells: Cells) -> Event {
    let args = &event.args;
    let device = args.number("device").or_else(|| args.number("inDevice"));
    let context = args.number("context").or_else(|| args.number("inContext"));
    let place = Place {
        device: device.or_else(|| event.pid()).unwrap_or(0),
        context: context.unwrap_or(0),
        stream: args.number("stream").unwrap_or_else(|| event.tid()),
    };
    Event::Work(Work {
        place,
        correlation_id: correlation_id(event),
        graph_id: args.number("graph id").filter(|&id| id != 0),
        graph_node_id: args.number("graph node id").filter(|&id| id != 0),
        sort,
        cells,
    })
}

/// Takes `Memcpy HtoD`, or the `CopyHostToDevice` of older releases on ROCm.
fn direction_named(name: &str) -> u32 {
    match name.trim_start_matches("Memcpy ") {
        "HtoD" | "CopyHostToDevice" => copy_direction::HOST_TO_DEVICE,
        "DtoH" | "CopyDeviceToHost" => copy_direction::DEVICE_TO_HOST,
        "DtoD" | "CopyDeviceToDevice" => copy_direction::DEVICE_TO_DEVICE,
        "HtoH" => copy_direction::HOST_TO_HOST,
        "PtoP" => copy_direction::PEER_TO_PEER,
        "HtoA" => copy_direction::HOST_TO_ARRAY,
        "AtoH" => copy_direction::ARRAY_TO_HOST,
        "AtoA" => copy_direction::ARRAY_TO_ARRAY,
        "AtoD" => copy_direction::ARRAY_TO_DEVICE,
        "DtoA" => copy_direction::DEVICE_TO_ARRAY,
        _ => copy_direction::UNKNOWN,
    }
}

/// ROCm says only `Host`, which may be pinned or not.
fn memory_named(name: &str) -> u32 {
    match name.trim_end_matches(')') {
        "Pageable" => memory_kind::PAGEABLE,
        "Pinned" => memory_kind::PINNED,
        "Device" => memory_kind::DEVICE,
        "Array" => memory_kind::ARRAY,
        "Managed" => memory_kind::MANAGED,
        "Device Static" => memory_kind::DEVICE_STATIC,
        "Managed Static" => memory_kind::MANAGED_STATIC,
        _ => memory_kind::UNKNOWN,
    }
}
