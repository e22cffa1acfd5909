//! Files built byte by byte from docs/reference/recording-format.md, as another writer or a later cuhost might make them.

use cuhost_events::{Batch, ColumnId, Projection};
use cuhost_recording::ReadError;
use proptest::prelude::*;

use cuhost_test_batches::{cell, column, play, read, record, seeded};

const PREAMBLE: &[u8] = b"\x89CUHOST\n\x01\0\0\0";

const HEADER: &str = r#"{"run": {"host": "h", "later": 1}, "later": [], "kinds": [
    {"name": "teleport", "columns": [["distance", "u128"]]},
    {"name": "kernel", "columns": [
        ["queued_soon", "timestamp"], ["start", "timestamp"], ["name", "string"], ["grid_x", "f64"], ["end", "timestamp"]
    ]}]}"#;

fn varint(value: u64) -> Vec<u8> {
    if value < 128 {
        vec![value as u8]
    } else {
        [vec![value as u8 | 128], varint(value >> 7)].concat()
    }
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&varint(bytes.len() as u64), bytes].concat()
}

fn stored(bytes: &[u8]) -> Vec<u8> {
    [varint(bytes.len() as u64), sized(bytes)].concat()
}

fn file(frames: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let mut file = PREAMBLE.to_vec();
    for (number, (tag, payload)) in (0u64..).zip(frames) {
        let head = [&[*tag][..], &(payload.len() as u32).to_le_bytes()].concat();
        let checksum = crc32fast::hash(&[&number.to_le_bytes()[..], &head, payload].concat());
        file.extend([&head[..], &checksum.to_le_bytes(), payload].concat());
    }
    file
}

fn read_batch(payload: &[&[u8]]) -> (Vec<Batch>, Result<(), ReadError>) {
    let frames = [
        (b'H', stored(HEADER.as_bytes())),
        (b'X', vec![1, 2]),
        (b'B', payload.concat()),
        (b'E', vec![]),
    ];
    read(&file(&frames), Projection::everything())
}

#[test]
fn unknown_frames_kinds_and_columns_are_skipped_and_missing_ones_are_null() {
    let (batches, outcome) = read_batch(&[
        &[9],
        &stored(&sized(b"tick")),
        &stored(b""),
        &[2],
        // One teleport, in a coding of the future.
        &[0, 1, 1, 0, 0, 3, 0xff, 0xff, 0xff],
        // Three kernels, with five columns.
        &[1, 3, 5],
        // queued_soon: from origin 40, rising by 10.
        &[0, 0, 3, 0x02, 20, 80],
        // start: queued_soon, less 1, plus a plane of 0, 1, 2.
        &[1, 1, 6, 0x10, 1, 3, 0, 1, 2],
        // end: start plus 5, with a null in the middle.
        &[4, 2, 6, 0x01, 10, 3, 1, 0, 1],
        // name: string 1 throughout. grid_x: of another type.
        &[2, 0, 2, 0, 2, 3, 0, 2, 0, 2],
        b"what a later version adds",
    ]);
    outcome.unwrap();
    assert_eq!(
        (
            batches.len(),
            batches[0].watermark,
            batches[0].tables().count()
        ),
        (1, 9, 1)
    );
    assert_eq!(column(&batches, "kernel.start"), ["49", "60", "71"]);
    assert_eq!(column(&batches, "kernel.end"), ["54", "null", "76"]);
    assert_eq!(column(&batches, "kernel.name"), ["tick"; 3]);
    assert_eq!(
        [
            column(&batches, "kernel.grid_x"),
            column(&batches, "kernel.stream")
        ],
        [["null"; 3]; 2]
    );
}

#[test]
fn claims_of_huge_sizes_are_refused() {
    let no_strings = [0; 5];
    let many_columns = [&varint(1 << 20)[..], &[17], &[1, 0, 2, 0, 0].repeat(17)].concat();
    for claim in [
        &[&[0][..], &varint(1 << 40), &[1, 0]][..],
        &[&[0], &varint(32 << 20), &[1, 0]],
        &[&no_strings, &varint(u64::MAX)],
        &[&no_strings, &[1, 1], &varint(1 << 32), &[0]],
        &[&no_strings, &[1, 1], &many_columns],
    ] {
        let error = read_batch(claim).1.unwrap_err();
        assert!(
            error.to_string().contains("past the format's limit"),
            "{error}"
        );
    }
    let long_frame = [PREAMBLE, b"H\xff\xff\xff\xff\0\0\0\0"].concat();
    assert!(matches!(
        read(&long_frame, Projection::everything()).1,
        Err(ReadError::Damaged { .. })
    ));
}

fn frames_of(mut file: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let mut frames = Vec::new();
    file = &file[PREAMBLE.len()..];
    while let Some((head, rest)) = file.split_first_chunk::<9>() {
        let payload;
        (payload, file) =
            rest.split_at(u32::from_le_bytes(head[1..5].try_into().unwrap()) as usize);
        frames.push((head[0], payload.to_vec()));
    }
    frames
}

#[test]
fn changed_bytes_with_right_checksums_give_an_error_or_a_batch_that_can_be_read() {
    let run = play("range a\n  field b=1\n  range c\n    kernel d{i} x3");
    let frames = frames_of(&record(&Default::default(), &run));
    proptest!(seeded(400), |(changes in prop::collection::vec((0..frames[1].1.len(), prop_oneof![0..4u8, any::<u8>()]), 1..4))| {
        let mut frames = frames.clone();
        changes.into_iter().for_each(|(place, byte)| frames[1].1[place] = byte);
        let (batches, outcome) = read(&file(&frames), Projection::everything());
        prop_assert_eq!(batches.len(), usize::from(outcome.is_ok()));
        for batch in &batches {
            // `cell` panics on a string or a scope that isn't there.
            ColumnId::all().for_each(|id| (0..batch.rows(id.kind).min(8)).for_each(|row| _ = cell(batch, id, row)));
        }
    });
}
