//! The columns of a dataset, and their values with names, scopes and processes resolved.

use std::iter::successors;

use cuhost_events::kinds::{process, scope};
use cuhost_events::{Batch, ColumnId, ColumnType, Enumeration, KindId, Table};
use parquet::data_type::ByteArray;
use rustc_hash::FxHashMap;

use super::part::Cells;
use cuhost_events::StringCache;

/// A list of open ranges keeps this many of the innermost.
const MAX_SCOPE_DEPTH: usize = 256;

#[derive(Clone, Copy)]
pub enum Field {
    Column(ColumnId),
    /// The id of the innermost range of a scope column.
    InnermostRange(ColumnId),
    Duration(ColumnId, ColumnId),
    Host(ColumnId),
    Pid(ColumnId),
    /// What the `parent` of a child table refers to.
    RowId,
    Recording,
}

pub fn fields_of(kind: KindId) -> Vec<Field> {
    // The folder's name gives the rank.
    let columns = kind.columns().filter(|column| column.name() != "rank");
    let mut fields: Vec<Field> = columns.map(Field::Column).collect();
    let scopes = kind
        .columns()
        .filter(|column| column.schema().ty == ColumnType::Row(scope::KIND));
    let span = kind
        .column("start")
        .zip(kind.column("end"))
        .map(|(start, end)| Field::Duration(start, end));
    let process = kind
        .column("process")
        .into_iter()
        .flat_map(|process| [Field::Host(process), Field::Pid(process)]);
    let is_parent =
        KindId::all().any(|child| child.parent().is_some_and(|(_, parent)| parent == kind));
    let added = scopes.map(Field::InnermostRange).chain(span).chain(process);
    let added = added
        .chain(is_parent.then_some(Field::RowId))
        .chain([Field::Recording]);
    fields.extend(added.filter(|field| kind.column(&field.name()).is_none()));
    fields
}

impl Field {
    fn name(self) -> String {
        match self {
            Field::Column(column) => column.name().into(),
            Field::InnermostRange(column) => format!("{}_range", column.name()),
            Field::Duration(..) => "duration".into(),
            Field::Host(_) => "host".into(),
            Field::Pid(_) => "pid".into(),
            Field::RowId => "row_id".into(),
            Field::Recording => "recording".into(),
        }
    }

    /// The field in Parquet's schema language.
    pub fn declaration(self) -> String {
        let ty = match self {
            Field::Column(column) => column.schema().ty,
            Field::Host(_) | Field::Recording => ColumnType::String,
            _ => ColumnType::I64,
        };
        let name = self.name();
        match ty {
            ColumnType::Row(scope::KIND) => {
                format!(
                    "required group {name} (LIST) {{ repeated group list {{ required binary element (STRING); }} }}"
                )
            }
            ColumnType::String | ColumnType::Enum(_) => format!("optional binary {name} (STRING);"),
            ColumnType::Bool => format!("optional boolean {name};"),
            ColumnType::F64 => format!("optional double {name};"),
            ColumnType::U64 => format!("optional int64 {name} (INTEGER(64, false));"),
            _ => format!("optional int64 {name};"),
        }
    }
}

struct Process {
    host: Option<ByteArray>,
    pid: Option<u32>,
    rank: Option<u32>,
}

/// Knows what the batches so far have said of processes, strings and rows.
#[derive(Default)]
pub struct Resolver {
    recording: ByteArray,
    processes: FxHashMap<u64, Process>,
    texts: StringCache<ByteArray>,
    enumerated: FxHashMap<(&'static str, u32), ByteArray>,
    earlier_rows: FxHashMap<KindId, u64>,
}

fn bits(table: &Table, column: ColumnId, row: usize) -> Option<u64> {
    table.column(column)?.bits(row)
}

impl Resolver {
    pub fn begin_file(&mut self, name: &str) {
        self.recording = name.into();
        self.processes.clear();
    }

    pub fn begin_batch(&mut self, batch: &Batch) {
        self.texts.begin_batch(&batch.strings);
        let Some(table) = batch.table(process::KIND) else {
            return;
        };
        for row in 0..table.rows() {
            let host = batch
                .text(process::HOST, row)
                .map(|host| host.as_ref().into());
            let process = Process {
                host,
                pid: table.get(process::PID, row),
                rank: table.get(process::RANK, row),
            };
            self.processes
                .extend(table.get(process::ID, row).map(|id| (id, process)));
        }
    }

    pub fn end_batch(&mut self, batch: &Batch) {
        batch.tables().for_each(|table| {
            *self.earlier_rows.entry(table.kind()).or_default() += table.rows() as u64
        });
    }

    /// The rank of each row's process.
    pub fn ranks(&self, batch: &Batch, table: &Table) -> Vec<Option<u32>> {
        let rows = 0..table.rows();
        if let Some((link, parents)) = table
            .kind()
            .parent()
            .and_then(|(link, kind)| Some((link, batch.table(kind)?)))
        {
            let ranks = self.ranks(batch, parents);
            return rows
                .map(|row| ranks[bits(table, link, row)? as usize])
                .collect();
        }
        let column = if table.kind() == process::KIND {
            Some(process::ID.id)
        } else {
            table.kind().column("process")
        };
        rows.map(|row| self.process(table, column?, row)?.rank)
            .collect()
    }

    fn process(&self, table: &Table, column: ColumnId, row: usize) -> Option<&Process> {
        self.processes.get(&bits(table, column, row)?)
    }

    fn row_id(&self, kind: KindId, row: u64) -> u64 {
        self.earlier_rows.get(&kind).unwrap_or(&0) + row
    }

    fn text(&mut self, batch: &Batch, id: u32) -> ByteArray {
        self.texts
            .get(&batch.strings, id, |text| text.into())
            .clone()
    }

    /// An enumeration's value by name, or in digits where this build has no name for it.
    fn name_in(&mut self, enumeration: &'static str, value: u32) -> ByteArray {
        let name = || Enumeration::named(enumeration)?.name_of(value);
        match self
            .enumerated
            .get(&(enumeration, value))
            .cloned()
            .or_else(|| name().map(Into::into))
        {
            Some(name) => self
                .enumerated
                .entry((enumeration, value))
                .or_insert(name)
                .clone(),
            None => value.to_string().as_str().into(),
        }
    }

    pub fn append(
        &mut self,
        batch: &Batch,
        table: &Table,
        rows: &[usize],
        field: Field,
        cells: &mut Cells,
    ) {
        let scopes = batch.table(scope::KIND);
        for &row in rows {
            let value = |column| bits(table, column, row);
            match field {
                Field::Column(column) => self.append_value(batch, column, value(column), cells),
                Field::InnermostRange(column) => cells.push_bits(
                    value(column)
                        .and_then(|innermost| scopes?.get(scope::RANGE, innermost as usize)),
                ),
                Field::Duration(start, end) => cells.push_bits(
                    value(start)
                        .zip(value(end))
                        .and_then(|(start, end)| end.checked_sub(start)),
                ),
                Field::Host(column) => cells.push_text(
                    self.process(table, column, row)
                        .and_then(|it| it.host.clone()),
                ),
                Field::Pid(column) => cells.push_bits(
                    self.process(table, column, row)
                        .and_then(|it| it.pid)
                        .map(u64::from),
                ),
                Field::RowId => cells.push_bits(Some(self.row_id(table.kind(), row as u64))),
                Field::Recording => cells.push_text(Some(self.recording.clone())),
            }
        }
    }

    fn append_value(
        &mut self,
        batch: &Batch,
        column: ColumnId,
        bits: Option<u64>,
        cells: &mut Cells,
    ) {
        let narrow = bits.map(|bits| bits as u32);
        match column.schema().ty {
            ColumnType::String => cells.push_text(narrow.map(|id| self.text(batch, id))),
            ColumnType::Enum(enumeration) => {
                cells.push_text(narrow.map(|value| self.name_in(enumeration, value)))
            }
            ColumnType::Row(scope::KIND) => {
                let get = |column, row: u32| batch.table(scope::KIND)?.get(column, row as usize);
                let outwards =
                    successors(narrow, |&row| get(scope::PARENT, row)).take(MAX_SCOPE_DEPTH);
                let names: Vec<u32> = outwards
                    .map(|row| get(scope::NAME, row).unwrap_or(0))
                    .collect();
                cells.push_list(names.into_iter().rev().map(|name| self.text(batch, name)));
            }
            ColumnType::Row(kind) => cells.push_bits(bits.map(|row| self.row_id(kind, row))),
            _ => cells.push_bits(bits),
        }
    }
}
