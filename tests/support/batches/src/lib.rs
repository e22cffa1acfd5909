//! Plays files, and reads their columns as text.

use std::path::PathBuf;

use cuhost_events::kinds::scope;
use cuhost_events::{Batch, ColumnId, ColumnType, Enumeration, Projection, RunHeader, Source};
use cuhost_recording::{ReadError, Reader, Writer};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

pub fn save(files: &[impl AsRef<[u8]>], extension: &str) -> (TempDir, Vec<PathBuf>) {
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..files.len())
        .map(|number| folder.path().join(format!("{number}.{extension}")))
        .collect();
    paths
        .iter()
        .zip(files)
        .for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    (folder, paths)
}

/// Opens one file with these contents.
pub fn open(contents: impl AsRef<[u8]>, extension: &str) -> Result<Box<dyn Source>, String> {
    let (_folder, paths) = save(&[contents], extension);
    match cuhost_import::open(&paths) {
        Ok(mut sources) => Ok(sources.remove(0)),
        Err(error) => Err(format!("{error:#}")),
    }
}

/// The batches of a source before its end, or before the error that is given with them.
pub fn drain(source: &mut dyn Source) -> (Vec<Batch>, Option<String>) {
    let mut batches = Vec::new();
    loop {
        match source.next_batch(&Projection::everything()) {
            Ok(Some(batch)) => batches.push(batch),
            Ok(None) => return (batches, None),
            Err(error) => return (batches, Some(error.to_string())),
        }
    }
}

pub fn play(scenario: &str) -> Vec<Batch> {
    let mut source = open(scenario, "scenario").unwrap();
    let (batches, error) = drain(source.as_mut());
    assert_eq!(error, None);
    batches
}

/// Every value of a column such as `kernel.name`. A scope reads `outer/inner`, with `^` before an inherited range.
pub fn column(batches: &[Batch], name: &str) -> Vec<String> {
    let column = ColumnId::named(name).unwrap();
    batches
        .iter()
        .flat_map(|batch| (0..batch.rows(column.kind)).map(move |row| cell(batch, column, row)))
        .collect()
}

pub fn cell(batch: &Batch, column: ColumnId, row: usize) -> String {
    let Some(bits) = batch
        .table(column.kind)
        .unwrap()
        .column(column)
        .and_then(|data| data.bits(row))
    else {
        return "null".into();
    };
    match column.schema().ty {
        ColumnType::String => batch.strings.get(bits as u32).unwrap().to_string(),
        ColumnType::F64 => f64::from_bits(bits).to_string(),
        ColumnType::Enum(name) => Enumeration::named(name)
            .unwrap()
            .name_of(bits as u32)
            .map_or(bits.to_string(), Into::into),
        ColumnType::Row(scope::KIND) => {
            let [outer, inherited, name] = [scope::PARENT.id, scope::INHERITED.id, scope::NAME.id]
                .map(|column| cell(batch, column, bits as usize));
            let outer = if outer == "null" {
                String::new()
            } else {
                outer + "/"
            };
            outer + if inherited == "1" { "^" } else { "" } + &name
        }
        _ => bits.to_string(),
    }
}

pub fn record(header: &RunHeader, batches: &[Batch]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), header).unwrap();
    batches
        .iter()
        .for_each(|batch| writer.write(batch).unwrap());
    writer.finish().unwrap();
    writer.into_inner()
}

/// The batches before the end or the first error.
pub fn read(recording: &[u8], projection: Projection) -> (Vec<Batch>, Result<(), ReadError>) {
    let mut batches = Vec::new();
    let outcome = Reader::new(recording, projection).and_then(|mut reader| {
        while let Some(batch) = reader.next_batch()? {
            batches.push(batch);
        }
        Ok(())
    });
    (batches, outcome)
}

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Config::default()
    }
}
