//! Launches, and when the work that they give the GPU runs.

use std::rc::Rc;

use cuhost_events::enums::{
    api_domain, copy_direction, memory_kind, memory_operation, sync_type, work_type,
};
use cuhost_events::kinds::{
    allocation, api_call, copy, graph_trace, kernel, launch, memset, synchronization,
};

use super::places::{Place, Process};
use super::row::{OpenRange, Row, Value};

/// How long a launch takes, and anything else whose duration is not stated.
pub const TICK: u64 = 1_000;

const ASYNCHRONOUS: u64 = 1;

pub fn scope(ranges: &Option<Rc<OpenRange>>, thread: u32) -> Value {
    ranges
        .clone()
        .map_or(Value::Null, |range| Value::Scope(range, thread))
}

/// Fills in what a real run would most often report. Returns the call that launches such a row, and its work.
pub fn fill_usual(row: &mut Row) -> (&'static str, u32) {
    match row.kind {
        kernel::KIND => {
            let name = row
                .fill("name", "kernel")
                .get("name")
                .cloned()
                .unwrap_or(Value::Null);
            row.fill("symbol", name)
                .fill("grid_x", 1024u32)
                .fill("block_x", 256u32);
            for axis in ["grid_y", "grid_z", "block_y", "block_z"] {
                row.fill(axis, 1u32);
            }
            ("cuLaunchKernel", work_type::KERNEL)
        }
        copy::KIND => {
            row.fill("direction", copy_direction::HOST_TO_DEVICE)
                .fill("flags", ASYNCHRONOUS);
            let (source, destination, calls) = match row.bits("direction").unwrap_or(0) as u32 {
                copy_direction::HOST_TO_DEVICE => (
                    memory_kind::PINNED,
                    memory_kind::DEVICE,
                    ["cuMemcpyHtoD", "cuMemcpyHtoDAsync"],
                ),
                copy_direction::DEVICE_TO_HOST => (
                    memory_kind::DEVICE,
                    memory_kind::PINNED,
                    ["cuMemcpyDtoH", "cuMemcpyDtoHAsync"],
                ),
                _ => (
                    memory_kind::DEVICE,
                    memory_kind::DEVICE,
                    ["cuMemcpy", "cuMemcpyAsync"],
                ),
            };
            row.fill("source_memory", source)
                .fill("destination_memory", destination);
            (calls[usize::from(!blocks(row))], work_type::COPY)
        }
        memset::KIND => {
            row.fill("memory", memory_kind::DEVICE);
            ("cuMemsetD8Async", work_type::MEMSET)
        }
        graph_trace::KIND => ("cuGraphLaunch", work_type::GRAPH),
        allocation::KIND => {
            row.fill("operation", memory_operation::ALLOCATE)
                .fill("memory", memory_kind::DEVICE);
            let is_release = row.bits("operation") == Some(memory_operation::RELEASE.into());
            (
                if is_release {
                    "cuMemFree"
                } else {
                    "cuMemAlloc"
                },
                work_type::OTHER,
            )
        }
        synchronization::KIND => {
            let on_a_stream = row.bits("stream").map(|_| sync_type::STREAM_SYNCHRONIZE);
            row.fill(
                "sync_type",
                on_a_stream.unwrap_or(sync_type::CONTEXT_SYNCHRONIZE),
            );
            let call = match row.bits("sync_type").unwrap_or(0) as u32 {
                sync_type::EVENT_SYNCHRONIZE => "cuEventSynchronize",
                sync_type::STREAM_WAIT_EVENT => "cuStreamWaitEvent",
                sync_type::STREAM_SYNCHRONIZE => "cuStreamSynchronize",
                _ => "cuCtxSynchronize",
            };
            (call, work_type::OTHER)
        }
        launch::KIND => ("cuLaunchKernel", work_type::KERNEL),
        _ => ("cuLaunchHostFunc", work_type::OTHER),
    }
}

fn blocks(row: &Row) -> bool {
    row.kind == copy::KIND
        && row
            .bits("flags")
            .is_some_and(|flags| flags & ASYNCHRONOUS == 0)
}

/// Whether the row's call gives the GPU no work, and so has no launch row.
pub fn is_only_a_call(row: &Row) -> bool {
    matches!(row.kind, allocation::KIND | synchronization::KIND)
}

/// The API call behind `work`, if it can block: a recording holds such calls.
pub fn blocking_call(work: &Row, launch: &Row, returned: u64) -> Option<Row> {
    (is_only_a_call(work) || blocks(work)).then(|| {
        let mut call = Row::new(api_call::KIND);
        for (of_call, of_launch) in [
            ("name", "call"),
            ("start", "time"),
            ("correlation_id", "correlation_id"),
            ("line", "line"),
        ] {
            call.fill(
                of_call,
                launch.get(of_launch).cloned().unwrap_or(Value::Null),
            );
        }
        call.fill("end", returned)
            .fill("domain", api_domain::DRIVER)
            .fill("result", 0u32);
        call
    })
}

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

/// A launch with whatever the line of its work says of it.
pub fn launch_of(work: &Row) -> Row {
    let mut launch = Row::new(launch::KIND);
    for (of_work, of_launch) in LAUNCH_COLUMNS
        .into_iter()
        .chain((work.kind == kernel::KIND).then_some(("name", "name")))
    {
        if let Some(value) = work.get(of_work) {
            launch.fill(of_launch, value.clone());
        }
    }
    launch
}

pub fn join(work: &mut Row, launch: &Row) {
    for (of_work, of_launch) in LAUNCH_COLUMNS {
        work.fill(
            of_work,
            launch.get(of_launch).cloned().unwrap_or(Value::Null),
        );
    }
}

/// Times a row that comes from a call made at `called`. Returns when the calling thread goes on.
pub fn schedule(row: &mut Row, process: &mut Process, place: Place, called: u64) -> u64 {
    let returned = called + TICK;
    if !row.has("start") || row.is_null("start") || row.is_null("end") {
        row.fill("start", Value::Null)
            .fill("end", Value::Null)
            .fill("time", called);
        return returned;
    }
    let stream = process.stream(place);
    if row.kind == synchronization::KIND {
        let holds_the_thread = row.bits("sync_type") != Some(sync_type::STREAM_WAIT_EVENT.into());
        let is_awaited = |other: &(u32, u32)| {
            holds_the_thread
                && if place.stream.is_some() {
                    *other == stream
                } else {
                    other.0 == stream.0
                }
        };
        let busy = process
            .busy_until
            .iter()
            .filter(|(other, _)| is_awaited(other))
            .map(|(_, until)| *until);
        let start = row.bits("start").unwrap_or(called);
        let end = row.duration.map_or_else(
            || busy.fold(start + TICK, u64::max),
            |duration| start + duration,
        );
        return row
            .fill("start", start)
            .fill("end", end)
            .bits("end")
            .unwrap_or(end);
    }
    let busy_until = process.busy_until.entry(stream).or_default();
    let duration = row.duration.unwrap_or(TICK);
    let from_end = row.bits("end").map(|end| end.saturating_sub(duration));
    let start = row
        .bits("start")
        .or(from_end)
        .unwrap_or(returned.max(*busy_until));
    let end = row.bits("end").unwrap_or(start + duration);
    row.fill("start", start).fill("end", end);
    *busy_until = end.max(*busy_until);
    if blocks(row) {
        end.max(returned)
    } else {
        returned
    }
}
