//! Reads batches back, and checks everything that a consumer would index by.

use std::io::Read;

use cuhost_events::{
    Batch, ColumnData, ColumnId, ColumnType, LOCAL_STRING, Projection, RunHeader, Table, Values,
    Width,
};

use super::block::Unpacker;
use super::column::{self, Decoded};
use super::frame::{self, Position};
use super::header::{self, KnownKind};
use super::text::{Pool, TextReader};
use super::varint::Input;
use super::{
    MAGIC, MAX_BATCH_VALUES, MAX_TABLE_ROWS, Malformed, Parsed, ReadError, VERSION, require,
};

const MAX_TABLE_COLUMNS: usize = 4096;

/// Reads one recording. It takes no more from `R` than the batches that it returns.
pub struct Reader<R: Read> {
    input: R,
    projection: Projection,
    decoder: Decoder,
    scratch: Scratch,
}

impl<R: Read> Reader<R> {
    /// Reads the header. Batches will hold the columns of `projection`, and the links to parent rows.
    pub fn new(mut input: R, projection: Projection) -> Result<Self, ReadError> {
        let mut scratch = Scratch::default();
        let decoder = Decoder::new(&mut input, &mut scratch)?;
        Ok(Reader {
            input,
            projection,
            decoder,
            scratch,
        })
    }

    pub fn header(&self) -> &RunHeader {
        &self.decoder.run
    }

    /// The next batch, or `None` at the end mark. Input that stops short of it is [`ReadError::CutOff`].
    pub fn next_batch(&mut self) -> Result<Option<Batch>, ReadError> {
        self.decoder
            .next_batch(&mut self.input, &mut self.scratch, &self.projection)
    }
}

/// Working memory, which the files of a merge share.
#[derive(Default)]
pub struct Scratch {
    payload: Vec<u8>,
    unpacker: Unpacker,
    pool: Pool,
}

/// What is remembered of one file between its batches.
pub struct Decoder {
    pub run: RunHeader,
    kinds: Vec<Option<KnownKind>>,
    position: Position,
    text: TextReader,
    watermark: u64,
    ended: bool,
}

/// A column as a frame holds it.
struct Stored<'a> {
    wanted_as: Option<ColumnId>,
    base: Option<usize>,
    is_base: bool,
    data: Input<'a>,
}

impl Decoder {
    pub fn new(input: &mut impl Read, scratch: &mut Scratch) -> Result<Self, ReadError> {
        let mut preamble = Vec::new();
        input
            .take(MAGIC.len() as u64 + 4)
            .read_to_end(&mut preamble)?;
        let version = preamble
            .strip_prefix(&MAGIC)
            .ok_or(ReadError::NotARecording)?;
        let offset = preamble.len() as u64;
        match version.try_into().map(u32::from_le_bytes) {
            Ok(VERSION) => {}
            Ok(version) => return Err(ReadError::NewerFormat(version)),
            Err(_) => return Err(ReadError::CutOff { offset }),
        }
        let mut position = Position { offset, frame: 0 };
        let tag = position.read(input, &mut scratch.payload)?;
        let (run, kinds) = require(tag == frame::HEADER, "the header is missing")
            .and_then(|()| header::get(Input(&scratch.payload), &mut scratch.unpacker))
            .map_err(|Malformed(cause)| ReadError::Damaged { offset, cause })?;
        Ok(Decoder {
            run,
            kinds,
            position,
            text: TextReader::default(),
            watermark: 0,
            ended: false,
        })
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.position.offset
    }

    pub fn next_batch(
        &mut self,
        input: &mut impl Read,
        scratch: &mut Scratch,
        projection: &Projection,
    ) -> Result<Option<Batch>, ReadError> {
        while !self.ended {
            let offset = self.position.offset;
            match self.position.read(input, &mut scratch.payload)? {
                frame::BATCH => {
                    let batch = self.batch(scratch, projection);
                    return batch
                        .map(Some)
                        .map_err(|Malformed(cause)| ReadError::Damaged { offset, cause });
                }
                frame::END => self.ended = true,
                _unknown => {}
            }
        }
        Ok(None)
    }

    fn batch(&mut self, scratch: &mut Scratch, projection: &Projection) -> Parsed<Batch> {
        let mut input = Input(&scratch.payload);
        self.watermark = self.watermark.max(input.unsigned()?);
        let strings = self
            .text
            .get(&mut input, &mut scratch.unpacker, &mut scratch.pool)?;
        let mut batch = Batch::new(self.watermark, strings);
        let mut values_left = MAX_BATCH_VALUES;
        for _ in 0..input.size(self.kinds.len())? {
            let known = self
                .kinds
                .get(input.size(self.kinds.len())?)
                .ok_or(Malformed("a kind is undeclared"))?;
            let (rows, count) = (input.size(MAX_TABLE_ROWS)?, input.size(MAX_TABLE_COLUMNS)?);
            values_left = (values_left.checked_sub(rows.saturating_mul(count.max(1))))
                .ok_or(Malformed("a batch is past the format's limit"))?;
            let stored = stored_columns(&mut input, count, known.as_ref(), projection)?;
            if let Some(known) = known {
                require(
                    batch.table(known.kind).is_none(),
                    "a batch holds a kind twice",
                )?;
                batch.insert(decode_table(
                    Table::new(known.kind, rows),
                    &stored,
                    &mut scratch.unpacker,
                )?);
            }
        }
        batch
            .tables()
            .try_for_each(|table| check_references(&batch, table))?;
        Ok(batch)
    }
}

fn stored_columns<'a>(
    input: &mut Input<'a>,
    count: usize,
    known: Option<&KnownKind>,
    projection: &Projection,
) -> Parsed<Vec<Stored<'a>>> {
    let parent = known
        .and_then(|known| known.kind.parent())
        .map(|(column, _)| column);
    let mut stored = Vec::with_capacity(count);
    for place in 0..count {
        let number = input.size(MAX_TABLE_COLUMNS)?;
        let column = known.and_then(|known| *known.columns.get(number)?);
        let wanted_as = column.filter(|&column| projection.has(column) || Some(column) == parent);
        let base = input.size(place)?.checked_sub(1);
        stored.push(Stored {
            wanted_as,
            base,
            is_base: false,
            data: Input(input.bytes()?),
        });
    }
    for place in (0..count).rev() {
        if let Some(base) = stored[place]
            .base
            .filter(|_| stored[place].is_base || stored[place].wanted_as.is_some())
        {
            stored[base].is_base = true;
        }
    }
    Ok(stored)
}

fn decode_table(mut table: Table, stored: &[Stored], unpacker: &mut Unpacker) -> Parsed<Table> {
    let mut decoded: Vec<Option<Decoded>> = Vec::with_capacity(stored.len());
    for column in stored {
        if let Some(id) = column
            .wanted_as
            .filter(|id| id.schema().ty.width() == Width::W32)
            && !column.is_base
            && column.base.is_none()
            && let Some(values) = column::get_small(column.data, unpacker, table.rows())?
        {
            table.set_column(id, Values::W32(values).into());
            decoded.push(None);
            continue;
        }
        let base = column
            .base
            .and_then(|place| decoded[place].as_ref())
            .map(|base| &base.values[..]);
        let needed = column.is_base || column.wanted_as.is_some();
        decoded.push(
            needed
                .then(|| column::get(column.data, unpacker, table.rows(), base))
                .transpose()?,
        );
    }
    for (column, decoded) in stored.iter().zip(decoded) {
        if let (Some(id), Some(Decoded { values, validity })) = (column.wanted_as, decoded) {
            table.set_column(
                id,
                ColumnData {
                    values: narrow(values, id.schema().ty.width())?,
                    validity,
                },
            );
        }
    }
    Ok(table)
}

fn narrow(values: Vec<u64>, width: Width) -> Parsed<Values> {
    let fits = |limit: u64| {
        require(
            values.iter().fold(0, |all, value| all | value) <= limit,
            "a value is out of range",
        )
    };
    Ok(match width {
        Width::W8 => {
            fits(1).map(|()| Values::W8(values.iter().map(|&value| value as u8).collect()))?
        }
        Width::W32 => fits(u32::MAX.into())
            .map(|()| Values::W32(values.iter().map(|&value| value as u32).collect()))?,
        Width::W64 => Values::W64(values),
    })
}

fn check_references(batch: &Batch, table: &Table) -> Parsed<()> {
    if let Some((link, _)) = table.kind().parent() {
        require(
            table
                .column(link)
                .is_some_and(|data| !data.validity.contains(&0)),
            "a row has no parent",
        )?;
    }
    for (column, data) in table.columns() {
        let Values::W32(values) = &data.values else {
            continue;
        };
        let highest = || values.iter().copied().max().unwrap_or(0);
        match column.schema().ty {
            ColumnType::String => {
                let (stable, local) = (batch.strings.stable_count(), batch.strings.local().len());
                let exists = |&id: &u32| id < stable || ((id ^ LOCAL_STRING) as usize) < local;
                require(
                    highest() < stable || values.iter().all(exists),
                    "a row names a string that is missing",
                )?;
            }
            ColumnType::Row(kind) if kind == table.kind() => {
                let points_back = |row: usize| !data.is_valid(row) || (values[row] as usize) < row;
                require(
                    (0..values.len()).all(points_back),
                    "a row's parent does not come before it",
                )?;
            }
            ColumnType::Row(kind) => {
                let exists = (highest() as usize) < batch.rows(kind)
                    || (0..values.len()).all(|row| !data.is_valid(row));
                require(exists, "a row links to a row that is missing")?;
            }
            _ => {}
        }
    }
    Ok(())
}
