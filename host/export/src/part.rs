//! The Parquet files of one kind and one rank.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use cuhost_events::KindId;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::fields::{Field, fields_of};

/// A writer holds a little for each row group, so long files are split.
const ROW_GROUPS_PER_FILE: usize = 64;

/// The values of one Parquet column, with its definition and repetition levels.
#[derive(Default)]
pub struct Cells {
    numbers: Vec<i64>,
    texts: Vec<ByteArray>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl Cells {
    pub fn push_bits(&mut self, bits: Option<u64>) {
        self.definitions.push(bits.is_some().into());
        self.numbers.extend(bits.map(u64::cast_signed));
    }

    pub fn push_text(&mut self, text: Option<ByteArray>) {
        self.definitions.push(text.is_some().into());
        self.texts.extend(text);
    }

    pub fn push_list(&mut self, texts: impl Iterator<Item = ByteArray>) {
        let before = self.texts.len();
        self.texts.extend(texts);
        let length = self.texts.len() - before;
        self.definitions
            .resize(self.definitions.len() + length.max(1), (length > 0).into());
        self.repetitions.push(0);
        self.repetitions.resize(self.definitions.len(), 1);
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.numbers[..])
            + size_of_val(&self.texts[..])
            + 2 * size_of_val(&self.definitions[..])
    }

    fn write(self, writer: &mut ColumnWriter) -> parquet::errors::Result<usize> {
        let definitions = Some(&self.definitions[..]);
        let repetitions = (!self.repetitions.is_empty()).then_some(&self.repetitions[..]);
        let numbers = self.numbers.iter();
        match writer {
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                writer.write_batch(&self.texts, definitions, repetitions)
            }
            ColumnWriter::Int64ColumnWriter(writer) => {
                writer.write_batch(&self.numbers, definitions, None)
            }
            ColumnWriter::BoolColumnWriter(writer) => writer.write_batch(
                &Vec::from_iter(numbers.map(|&bits| bits != 0)),
                definitions,
                None,
            ),
            ColumnWriter::DoubleColumnWriter(writer) => writer.write_batch(
                &Vec::from_iter(numbers.map(|&bits| f64::from_bits(bits as u64))),
                definitions,
                None,
            ),
            _ => unreachable!("no field declares another type"),
        }
    }
}

pub struct Partition {
    folder: PathBuf,
    columns: Vec<(Field, Cells)>,
    held_bytes: usize,
    file: Option<SerializedFileWriter<File>>,
}

impl Partition {
    pub fn new(root: &Path, kind: KindId, rank: Option<u32>) -> Self {
        let rank = rank.map_or("__HIVE_DEFAULT_PARTITION__".into(), |rank| rank.to_string());
        let columns = fields_of(kind)
            .into_iter()
            .map(|field| (field, Cells::default()))
            .collect();
        Partition {
            folder: root.join(kind.name()).join(format!("rank={rank}")),
            columns,
            held_bytes: 0,
            file: None,
        }
    }

    /// Calls `append` for each column. Returns how many more bytes are then held.
    pub fn add(&mut self, mut append: impl FnMut(Field, &mut Cells)) -> usize {
        self.columns
            .iter_mut()
            .for_each(|(field, cells)| append(*field, cells));
        let held_before = self.held_bytes;
        self.held_bytes = self.columns.iter().map(|(_, cells)| cells.bytes()).sum();
        self.held_bytes - held_before
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    pub fn write_row_group(&mut self) -> Result<()> {
        self.write(false)
    }

    pub fn close(&mut self) -> Result<()> {
        self.write(true)
    }

    fn write(&mut self, is_last: bool) -> Result<()> {
        self.try_write(is_last)
            .with_context(|| format!("cannot write in {}", self.folder.display()))
    }

    fn try_write(&mut self, is_last: bool) -> Result<()> {
        if std::mem::take(&mut self.held_bytes) > 0 {
            let mut file = self.file.take().map_or_else(|| self.create(), Ok)?;
            let mut group = file.next_row_group()?;
            for (_, cells) in &mut self.columns {
                let mut column = group.next_column()?.context("the schema lacks a column")?;
                std::mem::take(cells).write(column.untyped())?;
                column.close()?;
            }
            group.close()?;
            self.file = Some(file);
        }
        let ended = self
            .file
            .take_if(|file| is_last || file.flushed_row_groups().len() == ROW_GROUPS_PER_FILE);
        ended.map(SerializedFileWriter::close).transpose()?;
        Ok(())
    }

    fn create(&self) -> Result<SerializedFileWriter<File>> {
        fs::create_dir_all(&self.folder)?;
        let mut number = 0;
        let file = loop {
            match File::create_new(self.folder.join(format!("part-{number}.parquet"))) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                created => break created?,
            }
        };
        let fields: String = self
            .columns
            .iter()
            .map(|(field, _)| field.declaration())
            .collect();
        let schema = parse_message_type(&format!("message event {{ {fields} }}"))?;
        let properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        Ok(SerializedFileWriter::new(
            file,
            Arc::new(schema),
            Arc::new(properties.build()),
        )?)
    }
}
