//! Nsight Systems' SQLite export.
//!
//! An export holds the run's environment variables, which may be secrets. They are in
//! `META_DATA_CAPTURE` and `TARGET_INFO_SYSTEM_ENV`, of which only the host's name is ever read.

mod activity;
mod database;
pub mod file;
mod nvtx;
mod targets;

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use cuhost_events::kinds::{allocation, api_call, copy, kernel, launch, memset, overhead};
use rustc_hash::FxHashMap;

use crate::UnknownFormat;
use crate::trace::{Event, Item, Name, Process, Trace};
use database::{Database, Row, Strings};

const MAX_PROCESSES: usize = 4096;

/// Past this many, the names that have been looked up are forgotten.
const MAX_KNOWN_NAMES: usize = 1 << 16;

/// An export has at least one of these.
const TELLTALE_TABLES: [&str; 5] = [
    "StringIds",
    "META_DATA_EXPORT",
    "EXPORT_META_DATA",
    "TARGET_INFO_SESSION_START_TIME",
    activity::KERNELS,
];

struct Reader<'d> {
    database: &'d Database,
    strings: Strings<'d>,
    trace: Trace,
    /// The places of processes in the trace, by [`GlobalId::process`].
    processes: FxHashMap<u64, usize>,
    known_names: FxHashMap<i64, Name>,
    demangled_names: FxHashMap<i64, Option<Name>>,
}

/// A machine, a process and a thread in one number.
#[derive(Clone, Copy)]
struct GlobalId(u64);

impl GlobalId {
    const MASK: u64 = 0xFF_FFFF;

    fn of(row: &Row) -> GlobalId {
        let id = row.bits("globalTid").or_else(|| row.bits("globalPid"));
        GlobalId(id.unwrap_or(0))
    }

    fn process(self) -> u64 {
        self.0 >> 24
    }

    fn pid(self) -> u32 {
        (self.process() & Self::MASK) as u32
    }

    fn thread(self) -> u32 {
        (self.0 & Self::MASK) as u32
    }
}

/// Reads the database at `on_disk`, which the user knows as `path`. `damage` is what unpacking found.
pub fn read(
    path: &Path,
    on_disk: &Path,
    damage: Option<String>,
    mut progress: impl FnMut(f64),
) -> Result<Trace> {
    let is_cut_off = file::is_cut_off(on_disk).context("the database is cut off at its start")?;
    let database = Database::open(on_disk).context("the database can't be opened")?;
    if !TELLTALE_TABLES.iter().any(|table| database.has(table)) {
        anyhow::ensure!(!is_cut_off, "the database is cut off before its tables");
        let what = "an SQLite database with none of Nsight Systems' tables";
        return Err(UnknownFormat(what.into()).into());
    }
    let mut reader = Reader {
        database: &database,
        strings: database.strings(),
        trace: Trace::new("Nsight Systems"),
        processes: FxHashMap::default(),
        known_names: FxHashMap::default(),
        demangled_names: FxHashMap::default(),
    };
    let parts = [
        Reader::read_calls,
        Reader::read_kernels,
        Reader::read_other_work,
        Reader::read_records,
        Reader::read_nvtx,
        Reader::read_targets,
    ];
    for (done, read_part) in parts.iter().enumerate() {
        progress(done as f64 / parts.len() as f64);
        read_part(&mut reader)?;
    }

    let mut trace = reader.trace;
    let facts = &mut trace.facts;
    let cut_off = is_cut_off.then(|| "the file is cut off".to_owned());
    let damage = cut_off.or(damage).or(database.damage());
    facts.damage = damage.map(|cause| format!("{}: {cause}", path.display()));
    facts.session_start = Some(0);
    facts.kinds.insert(overhead::KIND);
    let memory = "give nsys profile --cuda-memory-usage=true";
    facts.lacks.insert(allocation::KIND.name().into(), memory);
    for column in [
        kernel::LINE,
        copy::LINE,
        memset::LINE,
        launch::LINE,
        api_call::LINE,
    ] {
        facts.lacks_column(column.id, "Nsight Systems gives no Python lines of calls");
    }
    Ok(trace)
}

impl Reader<'_> {
    /// Adds the event of a row that has a `start`, and an `end` unless it is an instant.
    fn add(&mut self, row: &Row, event: Event) -> io::Result<()> {
        let start = row.number("start");
        let (Some(start), Some(process)) = (start, self.process(GlobalId::of(row))) else {
            self.trace.facts.unreadable_events += 1;
            return Ok(());
        };
        let end = match (row.number("end"), &event) {
            (Some(end), _) => end,
            (None, Event::Range(_)) => crate::trace::UNFINISHED,
            (None, Event::Work(_)) => i64::saturating_sub(start, 1),
            (None, _) => start,
        };
        self.trace.add(Item {
            process,
            start,
            end,
            event,
        })
    }

    /// The process's place in the trace. An export lists all of the machine's, so only events add one.
    fn process(&mut self, id: GlobalId) -> Option<usize> {
        if let Some(&place) = self.processes.get(&id.process()) {
            return Some(place);
        }
        let place = self.trace.processes.len();
        if place == MAX_PROCESSES {
            return None;
        }
        let mut process = Process::default();
        process.pid = id.pid();
        process.main_thread = id.pid();
        self.trace.processes.push(process);
        self.processes.insert(id.process(), place);
        Some(place)
    }

    /// The text to which a column refers.
    fn name(&mut self, row: &Row, column: &str) -> Option<Name> {
        let id = row.number(column)?;
        if let Some(name) = self.known_names.get(&id) {
            return Some(name.clone());
        }
        let name = self.trace.names.add(&self.strings.get(id)?);
        if self.known_names.len() >= MAX_KNOWN_NAMES {
            self.known_names.clear();
        }
        if matches!(name, Name::Listed(_)) {
            self.known_names.insert(id, name.clone());
        }
        Some(name)
    }

    /// A damaged file may have rows whose names are lost.
    fn name_or_unknown(&mut self, row: &Row, column: &str) -> Name {
        let name = self.name(row, column);
        name.unwrap_or_else(|| self.trace.names.add("unknown"))
    }
}
