//! Encodes one column of a row group in memory, so that columns can be encoded side by side.

use anyhow::{Result, bail};
use bytes::Bytes;
use parquet::basic::Type as PhysicalType;
use parquet::column::page::PageWriter;
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use crate::cells::{Cells, Levelled};
use crate::dictionary;
use crate::texts::Texts;

/// A column chunk that is ready to be appended to a row group.
pub struct Chunk {
    pub bytes: Bytes,
    pub description: ColumnCloseResult,
}

impl Chunk {
    pub fn encode(
        cells: Cells,
        column: ColumnDescPtr,
        properties: WriterPropertiesPtr,
        texts: &Texts,
    ) -> Result<Chunk> {
        let mut cells = cells.into_levelled();
        if column.max_rep_level() > 0 {
            cells.repetitions.resize(cells.definitions.len(), 0);
        }
        let mut sink = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut sink);
        let has_dictionary = match column.physical_type() {
            PhysicalType::BYTE_ARRAY => true,
            PhysicalType::INT64 => properties.dictionary_enabled(column.path()),
            _ => false,
        };
        let description = if has_dictionary {
            dictionary::write(&cells, column, texts, &mut pages)?
        } else {
            write_numbers(&cells, column, properties, Box::new(pages))?
        };
        Ok(Chunk {
            bytes: sink.into_inner()?.into(),
            description,
        })
    }
}

fn write_numbers(
    cells: &Levelled,
    column: ColumnDescPtr,
    properties: WriterPropertiesPtr,
    pages: Box<dyn PageWriter + '_>,
) -> Result<ColumnCloseResult> {
    let definitions = Some(&cells.definitions[..]);
    let repetitions = (column.max_rep_level() > 0).then_some(&cells.repetitions[..]);
    let values = cells.values.iter();
    let mut writer = get_column_writer(column, properties, pages);
    match &mut writer {
        ColumnWriter::Int64ColumnWriter(writer) => {
            writer.write_batch(&cells.values, definitions, repetitions)?
        }
        ColumnWriter::BoolColumnWriter(writer) => {
            let truths = Vec::from_iter(values.map(|&bits| bits != 0));
            writer.write_batch(&truths, definitions, repetitions)?
        }
        ColumnWriter::DoubleColumnWriter(writer) => {
            let reals = Vec::from_iter(values.map(|&bits| f64::from_bits(bits as u64)));
            writer.write_batch(&reals, definitions, repetitions)?
        }
        _ => bail!("a field declares a type that can't be written"),
    };
    Ok(writer.close()?)
}
