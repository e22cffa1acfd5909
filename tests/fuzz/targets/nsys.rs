//! An Nsight Systems export whose cells have any values, and which may be cut off or scribbled on.
//!
//! Raw bytes would only fuzz SQLite, so the input chooses rows for the tables that cuhost reads.

#![no_main]

mod imported;

use std::os::unix::fs::FileExt;

use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

const WORK: &str = "start,end,globalPid,correlationId,deviceId,contextId,streamId,graphNodeId";

/// Each table's name, the columns that it shares with others, and its own.
const TABLES: [(&str, &str, &str); 9] = [
    ("CUPTI_ACTIVITY_KIND_KERNEL", WORK, "mangledName,gridX"),
    (
        "CUPTI_ACTIVITY_KIND_MEMCPY",
        WORK,
        "copyKind,srcKind,srcDeviceId,dstDeviceId",
    ),
    ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", WORK, "graphId"),
    ("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", WORK, "eventId"),
    ("CUDA_GPU_MEMORY_USAGE_EVENTS", WORK, "bytes,memKind"),
    (
        "CUPTI_ACTIVITY_KIND_RUNTIME",
        "start,end",
        "globalTid,correlationId,nameId",
    ),
    (
        "NVTX_EVENTS",
        "start,end",
        "globalTid,eventType,text,textId,domainId,jsonText",
    ),
    ("TARGET_INFO_GPU", "uuid", "id,cuDevice,name,clockRate"),
    ("TARGET_INFO_CUDA_DEVICE", "uuid", "pid,gpuId,cudaId"),
];

const TEXTS: [&str; 8] = [
    "cudaLaunchKernel_v7000",
    "cudaGraphLaunch",
    "cudaStreamSynchronize",
    "cudaStreamBeginCapture",
    "_Z4axpyIfEvPT_",
    "NCCL",
    r#"{"a": [1], "b": -2}"#,
    "554a6988-03dd-6206-3dd1-f43fb60a3ed0",
];

/// The types of NVTX events, and the edges of what a cell can hold.
const NUMBERS: [i64; 12] = [
    34,
    39,
    59,
    60,
    75,
    -1,
    1 << 24,
    1 << 32,
    1 << 60,
    -(1 << 60),
    i64::MAX,
    i64::MIN,
];

fn value(choice: u8) -> Value {
    let place = usize::from(choice / 4);
    match choice % 4 {
        0 | 1 => Value::Integer(i64::from(choice / 16)),
        2 => Value::Integer(NUMBERS[place % NUMBERS.len()]),
        _ => TEXTS
            .get(place % 12)
            .map_or(Value::Null, |&text| Value::Text(text.into())),
    }
}

fn fill(database: &Connection, mut choices: &[u8]) -> rusqlite::Result<()> {
    database.execute_batch(
        "PRAGMA page_size = 512; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
         BEGIN; CREATE TABLE StringIds(id INTEGER PRIMARY KEY, value)",
    )?;
    for (id, text) in (0..).zip(TEXTS) {
        database.execute("INSERT INTO StringIds VALUES (?, ?)", (id, text))?;
    }
    while let [table, rest @ ..] = choices {
        let (name, shared, own) = TABLES[usize::from(*table) % TABLES.len()];
        let columns = format!("{shared},{own}");
        let count = columns.split(',').count();
        let Some((cells, rest)) = rest.split_at_checked(count) else {
            break;
        };
        database.execute(&format!("CREATE TABLE IF NOT EXISTS {name}({columns})"), ())?;
        let insert = format!("INSERT INTO {name} VALUES ({})", vec!["?"; count].join(","));
        database.execute(&insert, params_from_iter(cells.iter().copied().map(value)))?;
        choices = rest;
    }
    database.execute_batch("COMMIT")
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [harm, high, low, choices @ ..] = bytes else {
        return;
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    fill(&Connection::open(file.path()).unwrap(), choices).unwrap();
    let length = file.as_file().metadata().unwrap().len();
    let place = u64::from(u16::from_be_bytes([*high, *low])) % length;
    match harm % 4 {
        0 => file.as_file().set_len(place).unwrap(),
        1 => file.as_file().write_all_at(&[*harm], place).unwrap(),
        _ => {}
    }
    imported::check(file.path());
});
