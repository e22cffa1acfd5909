//! What makes two kernels share a row.

use std::collections::HashMap;

use cuhost_sdk::events::Kernel;
use cuhost_sdk::prelude::*;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Name,
    Device,
    Stream,
    Process,
    Rank,
    Shape,
    Range,
    Line,
}

const FIELDS: [(&str, Field); 8] = [
    ("name", Field::Name),
    ("device", Field::Device),
    ("stream", Field::Stream),
    ("process", Field::Process),
    ("rank", Field::Rank),
    ("shape", Field::Shape),
    ("range", Field::Range),
    ("line", Field::Line),
];

impl Field {
    /// The columns of a kernel that it reads.
    fn sources(self) -> &'static [&'static str] {
        match self {
            Field::Name => &["name"],
            Field::Device => &["device"],
            Field::Stream => &["stream_id"],
            Field::Process | Field::Rank => &["process"],
            Field::Shape => &[
                "grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z",
            ],
            Field::Range => &["scope", "capture_scope"],
            Field::Line => &["line"],
        }
    }
}

pub fn choices() -> String {
    FIELDS.map(|(name, _)| name).join(", ")
}

/// A group. The fields that are not grouped by keep their defaults.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Key {
    name: usize,
    device: u64,
    stream_id: u32,
    process: u64,
    rank: Option<u32>,
    grid: [u32; 3],
    block: [u32; 3],
    range: Option<usize>,
    line: Option<usize>,
}

impl Key {
    pub fn of_name(name: usize) -> Key {
        Key {
            name,
            ..Key::default()
        }
    }
}

struct Process {
    pid: u32,
    host: String,
    rank: Option<u32>,
}

#[derive(Default)]
pub struct Grouping {
    fields: Vec<Field>,
    pub names: Names,
    places: Names,
    processes: HashMap<u64, Process>,
    gpus: Gpus,
}

impl Grouping {
    pub fn parse(words: &[String]) -> Result<Grouping> {
        let mut fields = Vec::new();
        for word in words {
            let found = FIELDS.iter().find(|(name, _)| name == word);
            let &(_, field) = found
                .ok_or_else(|| format!("cannot group by `{word}`; choose from {}", choices()))?;
            // A stream's number means something only within its process.
            for field in (field == Field::Stream)
                .then_some(Field::Process)
                .into_iter()
                .chain([field])
            {
                if !fields.contains(&field) {
                    fields.push(field);
                }
            }
        }
        Ok(Grouping {
            fields,
            ..Grouping::default()
        })
    }

    pub fn is_by_name(&self) -> bool {
        self.fields == [Field::Name]
    }

    pub fn sources(&self) -> Vec<&'static str> {
        self.fields
            .iter()
            .flat_map(|field| field.sources())
            .copied()
            .collect()
    }

    pub fn learn(&mut self, batch: &Batch) {
        for process in batch.processes() {
            let known = Process {
                pid: process.pid(),
                host: process.host().to_string(),
                rank: process.rank(),
            };
            self.processes.insert(process.id(), known);
        }
        self.gpus.learn(batch);
    }

    pub fn key(&mut self, kernel: Kernel) -> Key {
        let mut key = Key::default();
        for field in &self.fields {
            match field {
                Field::Name => key.name = self.names.number(kernel.name()),
                Field::Device => key.device = kernel.device(),
                Field::Stream => key.stream_id = kernel.stream_id(),
                Field::Process => key.process = kernel.process(),
                Field::Rank => {
                    key.rank = self
                        .processes
                        .get(&kernel.process())
                        .and_then(|process| process.rank)
                }
                Field::Shape => {
                    key.grid = [kernel.grid_x(), kernel.grid_y(), kernel.grid_z()];
                    key.block = [kernel.block_x(), kernel.block_y(), kernel.block_z()];
                }
                Field::Range => {
                    key.range = kernel
                        .innermost_range()
                        .map(|scope| self.places.number(scope.name()));
                }
                Field::Line => key.line = kernel.line().map(|line| self.places.number(line)),
            }
        }
        key
    }

    pub fn columns(&self) -> Vec<Column> {
        let columns = |field: &Field| match field {
            Field::Name => vec![Column::key("name")],
            Field::Device => Gpus::columns().into(),
            Field::Stream => vec![Column::key("stream")],
            Field::Process => vec![Column::key("pid"), Column::key("host")],
            Field::Rank => vec![Column::key("rank")],
            Field::Shape => vec![Column::key("grid"), Column::key("block")],
            Field::Range => vec![Column::key("range")],
            Field::Line => vec![Column::key("line")],
        };
        self.fields.iter().flat_map(columns).collect()
    }

    pub fn cells(&self, key: &Key) -> Vec<Cell> {
        let process = self.processes.get(&key.process);
        let size = |[x, y, z]: [u32; 3]| format!("{x}x{y}x{z}");
        let place =
            |number: Option<usize>| cells![number.map(|number| self.places.text(number))].into();
        let cells = |field: &Field| -> Vec<Cell> {
            match field {
                Field::Name => cells![self.names.text(key.name)].into(),
                Field::Device => self.gpus.cells(Some(key.device)).into(),
                Field::Stream => cells![key.stream_id].into(),
                Field::Process => cells![process.map(|p| p.pid), process.map(|p| &p.host)].into(),
                Field::Rank => cells![key.rank].into(),
                Field::Shape => cells![size(key.grid), size(key.block)].into(),
                Field::Range => place(key.range),
                Field::Line => place(key.line),
            }
        };
        self.fields.iter().flat_map(cells).collect()
    }

    pub fn overflow_cells(&self) -> Vec<Cell> {
        vec!["(other groups)".into(); self.columns().len()]
    }
}
