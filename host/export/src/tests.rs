//! Checks the quick ways to hold and to encode a column against rows taken one by one.

use std::sync::Arc;

use bytes::Bytes;
use cuhost_events::{ColumnData, Values};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::record::Field;
use parquet::schema::parser::parse_message_type;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::cells::Cells;
use crate::chunk::Chunk;
use crate::runs::Part;
use crate::texts::Texts;

const LIST: &str =
    "required group names (LIST) { repeated group list { required binary element (STRING); } }";

/// Writes a file with one column, and reads its rows back with the library.
fn through_parquet(declaration: &str, cells: Cells, texts: &Texts) -> Vec<Field> {
    let schema = parse_message_type(&format!("message event {{ {declaration} }}")).unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
    let column = file.schema_descr().column(0);
    let chunk = Chunk::encode(cells, column, file.properties().clone(), texts).unwrap();
    let mut group = file.next_row_group().unwrap();
    group
        .append_column(&chunk.bytes, chunk.description)
        .unwrap();
    group.close().unwrap();

    let reader = SerializedFileReader::new(Bytes::from(file.into_inner().unwrap())).unwrap();
    let rows = reader.get_row_iter(None).unwrap();
    Vec::from_iter(rows.map(|row| row.unwrap().into_columns().remove(0).1))
}

/// Few distinct values, each with how often it repeats.
fn any_runs<T: Strategy>(value: T) -> impl Strategy<Value = Vec<(T::Value, usize)>> {
    prop::collection::vec((value, 1..20usize), 1..12)
}

fn expanded<T: Clone>(runs: &[(T, usize)]) -> Vec<T> {
    let rows = runs.iter().map(|(value, rows)| vec![value.clone(); *rows]);
    rows.flatten().collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_column_that_is_copied_in_parts_keeps_its_rows(runs in any_runs(prop::option::of(0..3u64)), part_rows in 1..30usize) {
        let rows = expanded(&runs);
        let mut data = ColumnData::from(Values::W32(Vec::new()));
        for (row, value) in rows.iter().enumerate() {
            match value {
                Some(value) => data.push(*value),
                None => data.pad(row + 1),
            }
        }

        let mut cells = Cells::default();
        for start in (0..rows.len()).step_by(part_rows) {
            let rows = start..rows.len().min(start + part_rows);
            Part { data: Some(&data), rows }.copy_to(&mut cells);
        }
        prop_assert_eq!(cells.as_run().is_some(), rows.iter().all(|row| *row == rows[0]));
        let held = Vec::from_iter(cells.into_levelled().with_nulls().map(|value| value.map(i64::cast_unsigned)));
        prop_assert_eq!(held, rows);
    }

    #[test]
    fn texts_are_read_back(runs in any_runs(prop::option::of("[aé]{0,2}"))) {
        let mut texts = Texts::default();
        texts.number("of another column");
        let mut cells = Cells::default();
        for (text, rows) in &runs {
            cells.push_run(text.as_ref().map(|text| texts.number(text)), *rows);
        }
        let expected = expanded(&runs).into_iter().map(|text| text.map_or(Field::Null, Field::Str));
        prop_assert_eq!(through_parquet("optional binary name (STRING);", cells, &texts), Vec::from_iter(expected));
    }

    #[test]
    fn integers_are_read_back(runs in any_runs(prop::option::of(any::<i64>())), distinct in prop::sample::select(vec![0, 3, 300, 70_000i64])) {
        let mut rows = expanded(&runs);
        rows.splice(1..1, (0..distinct).map(Some));
        let mut cells = Cells::default();
        for row in &rows {
            cells.push_run(row.map(i64::cast_unsigned), 1);
        }
        let expected = rows.into_iter().map(|row| row.map_or(Field::Null, Field::Long));
        prop_assert_eq!(through_parquet("optional int64 bytes;", cells, &Texts::default()), Vec::from_iter(expected));
    }

    #[test]
    fn lists_are_read_back(runs in any_runs(prop::collection::vec("[ab]{0,2}", 0..4))) {
        let mut texts = Texts::default();
        let mut cells = Cells::default();
        for (list, rows) in &runs {
            cells.push_lists(&Vec::from_iter(list.iter().map(|text| texts.number(text))), *rows);
        }
        let as_list = |field: Field| match field {
            Field::ListInternal(list) => list.elements().to_vec(),
            other => panic!("{other} is no list"),
        };
        let read = Vec::from_iter(through_parquet(LIST, cells, &texts).into_iter().map(as_list));
        let expected = expanded(&runs).into_iter().map(|list| Vec::from_iter(list.into_iter().map(Field::Str)));
        prop_assert_eq!(read, Vec::from_iter(expected));
    }
}
