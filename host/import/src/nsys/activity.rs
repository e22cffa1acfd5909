//! The tables that come from CUPTI's activity records.

use std::io;

use cuhost_events::ColumnId;
use cuhost_events::enums::{copy_direction, memory_kind, memory_operation, sync_type};
use cuhost_events::kinds::{allocation, copy, graph_trace, kernel, memset};

use super::database::Row;
use super::{GlobalId, MAX_KNOWN_NAMES, Reader};
use crate::trace::{Call, Cells, Event, Memory, MemoryCause, Name, Overhead};
use crate::trace::{Peers, Place, Wait, Work, WorkSort, demangle};

pub(super) const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";

const KERNEL_COLUMNS: [(&str, ColumnId); 13] = [
    ("gridX", kernel::GRID_X.id),
    ("gridY", kernel::GRID_Y.id),
    ("gridZ", kernel::GRID_Z.id),
    ("blockX", kernel::BLOCK_X.id),
    ("blockY", kernel::BLOCK_Y.id),
    ("blockZ", kernel::BLOCK_Z.id),
    ("registersPerThread", kernel::REGISTERS_PER_THREAD.id),
    ("staticSharedMemory", kernel::STATIC_SHARED_BYTES.id),
    ("dynamicSharedMemory", kernel::DYNAMIC_SHARED_BYTES.id),
    ("sharedMemoryExecuted", kernel::SHARED_BYTES_EXECUTED.id),
    ("localMemoryPerThread", kernel::LOCAL_BYTES_PER_THREAD.id),
    ("localMemoryTotal", kernel::LOCAL_BYTES.id),
    ("gridId", kernel::GRID_ID.id),
];

/// These are 0 without clusters.
const CLUSTER_COLUMNS: [(&str, ColumnId); 3] = [
    ("clusterX", kernel::CLUSTER_X.id),
    ("clusterY", kernel::CLUSTER_Y.id),
    ("clusterZ", kernel::CLUSTER_Z.id),
];

impl Reader<'_> {
    /// The first table has the driver's calls too, unless the release gives them their own.
    pub(super) fn read_calls(&mut self) -> io::Result<()> {
        for table in ["CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_DRIVER"] {
            self.database.scan(table, |row| {
                let call = Call {
                    thread: GlobalId::of(row).thread(),
                    name: self.name_or_unknown(row, "nameId"),
                    correlation_id: correlation_id(row),
                    callback_id: 0,
                    result: row.number("returnValue"),
                };
                self.add(row, Event::Call(call))
            })?;
        }
        Ok(())
    }

    pub(super) fn read_kernels(&mut self) -> io::Result<()> {
        self.database.scan(KERNELS, |row| {
            let mut cells = Cells::default();
            for (name, column) in KERNEL_COLUMNS {
                cells.set(column, row.bits(name));
            }
            for (name, column) in CLUSTER_COLUMNS {
                cells.set(column, row.bits(name).filter(|&blocks| blocks != 0));
            }
            let sort = WorkSort::Kernel {
                name: self.kernel_name(row),
                symbol: self.name(row, "mangledName"),
            };
            self.add(row, work(row, sort, cells))
        })
    }

    /// Nsight Systems spells C++ in a way of its own, so the name is made anew from the symbol.
    fn kernel_name(&mut self, row: &Row) -> Name {
        let own = row.number("mangledName").and_then(|id| self.demangled(id));
        own.or_else(|| self.name(row, "demangledName"))
            .unwrap_or_else(|| self.name_or_unknown(row, "shortName"))
    }

    fn demangled(&mut self, id: i64) -> Option<Name> {
        if let Some(known) = self.demangled_names.get(&id) {
            return known.clone();
        }
        let text = self.strings.get(id).and_then(|symbol| demangle(&symbol));
        let name = text.map(|text| self.trace.names.add(&text));
        let has_room = self.demangled_names.len() < MAX_KNOWN_NAMES;
        if has_room && !matches!(name, Some(Name::Spelled(_))) {
            self.demangled_names.insert(id, name.clone());
        }
        name
    }

    pub(super) fn read_other_work(&mut self) -> io::Result<()> {
        self.database.scan("CUPTI_ACTIVITY_KIND_MEMCPY", |row| {
            let mut cells = Cells::default();
            cells.set(copy::BYTES.id, row.bits("bytes"));
            cells.set(copy::DIRECTION.id, Some(direction(row)));
            cells.set(copy::SOURCE_MEMORY.id, Some(memory(row, "srcKind")));
            cells.set(copy::DESTINATION_MEMORY.id, Some(memory(row, "dstKind")));
            cells.set(copy::COPY_COUNT.id, row.bits("copyCount"));
            cells.set(copy::FLAGS.id, Some(0u32));
            let devices = row.number("srcDeviceId").zip(row.number("dstDeviceId"));
            let peers = devices.map(|(source, destination)| Peers {
                source,
                destination,
            });
            self.add(row, work(row, WorkSort::Copy { peers }, cells))
        })?;
        self.database.scan("CUPTI_ACTIVITY_KIND_MEMSET", |row| {
            let mut cells = Cells::default();
            cells.set(memset::BYTES.id, row.bits("bytes"));
            cells.set(memset::VALUE.id, row.bits("value"));
            cells.set(memset::MEMORY.id, Some(memory(row, "memKind")));
            self.add(row, work(row, WorkSort::Memset, cells))
        })?;

        let mut has_whole_graphs = false;
        self.database.scan(GRAPHS, |row| {
            has_whole_graphs = true;
            self.add(row, work(row, WorkSort::Graph, Cells::default()))
        })?;
        if has_whole_graphs {
            let text = "Nsight Systems traced graphs whole, so the kernels inside them have no rows. \
                        For those, give nsys profile --cuda-graph-trace=node.";
            self.trace.facts.kinds.insert(graph_trace::KIND);
            self.trace.facts.notices.push(text.into());
        }
        Ok(())
    }

    pub(super) fn read_records(&mut self) -> io::Result<()> {
        let database = self.database;
        database.scan("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", |row| {
            let present = |column| row.number(column).filter(|&id| id != u32::MAX);
            let wait = Wait {
                correlation_id: correlation_id(row).unwrap_or(0),
                sync_type: sync_type::UNKNOWN,
                context: present("contextId"),
                stream: present("streamId"),
                event_id: present("eventId"),
            };
            self.add(row, Event::Wait(wait))
        })?;
        database.scan("CUDA_GPU_MEMORY_USAGE_EVENTS", |row| {
            let operation = match row.number("memoryOperationType") {
                Some(0) => memory_operation::ALLOCATE,
                _ => memory_operation::RELEASE,
            };
            let mut cells = Cells::default();
            cells.set(allocation::OPERATION.id, Some(operation));
            cells.set(allocation::MEMORY.id, Some(memory(row, "memKind")));
            cells.set(allocation::ADDRESS.id, row.bits("address"));
            cells.set(allocation::BYTES.id, row.bits("bytes"));
            let correlation_id = correlation_id(row).unwrap_or(0);
            let memory = Memory {
                cause: MemoryCause::Call { correlation_id },
                device: row.number("deviceId"),
                cells,
            };
            self.add(row, Event::Memory(memory))
        })?;
        database.scan("CUPTI_ACTIVITY_KIND_OVERHEAD", |row| {
            let overhead = Overhead {
                thread: Some(GlobalId::of(row).thread()),
                cause: self.name_or_unknown(row, "nameId"),
                correlation_id: correlation_id(row),
            };
            self.add(row, Event::Overhead(overhead))
        })
    }
}

fn correlation_id(row: &Row) -> Option<u32> {
    row.bits("correlationId").map(|id| id as u32)
}

fn work(row: &Row, sort: WorkSort, cells: Cells) -> Event {
    let place = Place {
        device: row.number("deviceId").unwrap_or(0),
        context: row.number("contextId").unwrap_or(0),
        stream: row.number("streamId").unwrap_or(0),
    };
    Event::Work(Work {
        place,
        correlation_id: correlation_id(row),
        graph_id: row.number("graphId").filter(|&id| id != 0),
        graph_node_id: row.bits("graphNodeId").filter(|&id| id != 0),
        sort,
        cells,
    })
}

/// The numbers are CUPTI's, with three more for migrations of managed memory.
fn direction(row: &Row) -> u32 {
    match row.number("copyKind") {
        Some(known @ 0..=copy_direction::PEER_TO_PEER) => known,
        Some(11) => copy_direction::HOST_TO_DEVICE,
        Some(12) => copy_direction::DEVICE_TO_HOST,
        Some(13) => copy_direction::DEVICE_TO_DEVICE,
        _ => copy_direction::UNKNOWN,
    }
}

/// The kinds are in CUPTI's order, but count from 0 and have the unknown one last.
fn memory(row: &Row, column: &str) -> u32 {
    match row.number::<u32>(column) {
        Some(number) if number < memory_kind::MANAGED_STATIC => number + 1,
        _ => memory_kind::UNKNOWN,
    }
}
