//! The API calls and launches that a real run would report beside a row of GPU work.

use cuhost_events::enums::{
    api_domain, copy_direction, memory_kind, memory_operation, sync_type, work_type,
};
use cuhost_events::kinds::{
    allocation, api_call, copy, graph_trace, kernel, launch, memset, synchronization,
};

use super::row::Row;

/// The bit of a copy's `flags` that says that its call did not wait for it.
const ASYNCHRONOUS: u32 = 1;

/// The columns of work, each with the column of its launch that holds the same value.
const LAUNCH_COLUMNS: [(&str, &str); 7] = [
    ("launch", "id"),
    ("launch_call", "call"),
    ("launch_thread", "thread"),
    ("launch_time", "time"),
    ("correlation_id", "correlation_id"),
    ("line", "line"),
    ("scope", "scope"),
];

/// The function that launches a row.
pub struct Launcher {
    function: &'static str,
    /// A `WorkType`.
    work: u32,
}

impl Launcher {
    pub const GRAPH: Launcher = Launcher::new("cuGraphLaunch", work_type::GRAPH);
    const KERNEL: Launcher = Launcher::new("cuLaunchKernel", work_type::KERNEL);

    const fn new(function: &'static str, work: u32) -> Self {
        Launcher { function, work }
    }

    pub fn fill_into(&self, launch: &mut Row) {
        launch.fill("call", self.function);
        launch.fill("work", self.work);
    }
}

/// Fills in what a real run would most often report, and returns what would have launched the row.
pub fn fill_usual(row: &mut Row) -> Launcher {
    match row.kind {
        kernel::KIND => {
            fill_usual_kernel(row);
            Launcher::KERNEL
        }
        copy::KIND => Launcher::new(fill_usual_copy(row), work_type::COPY),
        memset::KIND => {
            row.fill("memory", memory_kind::DEVICE);
            Launcher::new("cuMemsetD8Async", work_type::MEMSET)
        }
        allocation::KIND => Launcher::new(fill_usual_allocation(row), work_type::OTHER),
        synchronization::KIND => Launcher::new(fill_usual_sync(row), work_type::OTHER),
        graph_trace::KIND => Launcher::GRAPH,
        launch::KIND => Launcher::KERNEL,
        _ => Launcher::new("cuLaunchHostFunc", work_type::OTHER),
    }
}

fn fill_usual_kernel(row: &mut Row) {
    row.fill("name", "kernel");
    row.fill("symbol", row.get("name").cloned());
    row.fill("grid_x", 1024u32);
    row.fill("block_x", 256u32);
    for axis in ["grid_y", "grid_z", "block_y", "block_z"] {
        row.fill(axis, 1u32);
    }
}

/// Returns the name of the call, as the next two functions do.
fn fill_usual_copy(row: &mut Row) -> &'static str {
    use copy_direction::{DEVICE_TO_HOST, HOST_TO_DEVICE};

    row.fill("direction", HOST_TO_DEVICE);
    row.fill("flags", ASYNCHRONOUS);
    let direction = row.number("direction").unwrap_or(0);
    match direction {
        HOST_TO_DEVICE => row.fill("source_memory", memory_kind::PINNED),
        DEVICE_TO_HOST => row.fill("destination_memory", memory_kind::PINNED),
        _ => {}
    }
    row.fill("source_memory", memory_kind::DEVICE);
    row.fill("destination_memory", memory_kind::DEVICE);

    let (blocking, asynchronous) = match direction {
        HOST_TO_DEVICE => ("cuMemcpyHtoD", "cuMemcpyHtoDAsync"),
        DEVICE_TO_HOST => ("cuMemcpyDtoH", "cuMemcpyDtoHAsync"),
        _ => ("cuMemcpy", "cuMemcpyAsync"),
    };
    if is_blocking_copy(row) {
        blocking
    } else {
        asynchronous
    }
}

fn fill_usual_allocation(row: &mut Row) -> &'static str {
    row.fill("operation", memory_operation::ALLOCATE);
    row.fill("memory", memory_kind::DEVICE);
    match row.number("operation") {
        Some(memory_operation::RELEASE) => "cuMemFree",
        _ => "cuMemAlloc",
    }
}

fn fill_usual_sync(row: &mut Row) -> &'static str {
    if row.bits("stream").is_some() {
        row.fill("sync_type", sync_type::STREAM_SYNCHRONIZE);
    } else {
        row.fill("sync_type", sync_type::CONTEXT_SYNCHRONIZE);
    }
    match row.number("sync_type") {
        Some(sync_type::EVENT_SYNCHRONIZE) => "cuEventSynchronize",
        Some(sync_type::STREAM_WAIT_EVENT) => "cuStreamWaitEvent",
        Some(sync_type::STREAM_SYNCHRONIZE) => "cuStreamSynchronize",
        _ => "cuCtxSynchronize",
    }
}

pub fn is_blocking_copy(row: &Row) -> bool {
    let is_synchronous = |flags| flags & ASYNCHRONOUS == 0;
    row.kind == copy::KIND && row.number("flags").is_some_and(is_synchronous)
}

/// Whether the row's call gives the GPU no work, and so has no launch row.
pub fn is_only_a_call(row: &Row) -> bool {
    matches!(row.kind, allocation::KIND | synchronization::KIND)
}

/// The API call behind `work`, if it can block: a recording holds such calls.
pub fn blocking_call(work: &Row, launch: &Row, returned: u64) -> Option<Row> {
    if !is_only_a_call(work) && !is_blocking_copy(work) {
        return None;
    }
    let mut call = Row::new(api_call::KIND);
    call.fill_from("name", launch, "call");
    call.fill_from("start", launch, "time");
    call.fill_from("correlation_id", launch, "correlation_id");
    call.fill_from("line", launch, "line");
    call.fill("end", returned);
    call.fill("domain", api_domain::DRIVER);
    call.fill("result", 0u32);
    Some(call)
}

/// A launch with whatever the line of its work says of it.
pub fn launch_of(work: &Row) -> Row {
    let mut launch = Row::new(launch::KIND);
    for (of_work, of_launch) in LAUNCH_COLUMNS {
        if let Some(value) = work.get(of_work) {
            launch.fill(of_launch, value.clone());
        }
    }
    if work.kind == kernel::KIND {
        launch.fill_from("name", work, "name");
    }
    launch
}

/// Gives work the columns that come from its launch.
pub fn join(work: &mut Row, launch: &Row) {
    for (of_work, of_launch) in LAUNCH_COLUMNS {
        work.fill_from(of_work, launch, of_launch);
    }
}
