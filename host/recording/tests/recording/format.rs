use std::io::{self, Write};

use cuhost_events::kinds::{api_call, api_parameter, kernel, launch};
use cuhost_events::{Batch, BatchBuilder, ColumnId, Interner, Projection, RunHeader, Table};
use cuhost_recording::{ReadError, Reader, Writer};
use proptest::prelude::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use cuhost_test_batches::{column, open, play, read, record, seeded};

fn tables(batches: &[Batch]) -> Vec<(u64, Vec<&Table>)> {
    batches
        .iter()
        .map(|batch| (batch.watermark, batch.tables().collect()))
        .collect()
}

fn three_batches() -> (Vec<Batch>, Vec<u8>) {
    let batches =
        play("range a\n  kernel b 1ms x40\nbatch\nbatch\napi_call c\n  parameter d=-1.5 e=f");
    let recording = record(&RunHeader::default(), &batches);
    (batches, recording)
}

/// Columns that are constant, steady, noisy or extreme, with and without nulls.
fn any_values(rows: usize) -> impl Strategy<Value = Vec<Option<u64>>> {
    let spread = prop_oneof![Just(0), Just(1), Just(0xffff), Just(u64::MAX)];
    let noise = prop::collection::vec((any::<u64>(), 0..4u8), rows);
    (
        any::<u64>(),
        prop_oneof![Just(0), 0..5000u64, any::<u64>()],
        spread,
        0..5u8,
        noise,
    )
        .prop_map(|(first, stride, spread, nulls, noise)| {
            let value = |row: u64, noise: u64| {
                first
                    .wrapping_add(stride.wrapping_mul(row))
                    .wrapping_add(noise & spread)
            };
            (0..)
                .zip(noise)
                .map(|(row, (noise, dice))| (dice >= nulls).then(|| value(row, noise)))
                .collect()
        })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_values_come_back_exactly(columns in (1..90usize).prop_flat_map(|rows| [(); 4].map(|()| any_values(rows)))) {
        let mut builder = BatchBuilder::default();
        let [starts, offsets, launches, grids] = &columns;
        for row in 0..starts.len() {
            let end = offsets[row].map(|offset| starts[row].unwrap_or(5).wrapping_add(offset));
            let mut kernel = builder.row(kernel::KIND);
            kernel.set_some(kernel::START, starts[row]).set_some(kernel::END, end).set_some(kernel::LAUNCH, launches[row]);
            kernel.set_some(kernel::CORRELATION_ID, launches[row].map(|id| id as u32));
            kernel.set_some(kernel::GRID_X, grids[row].map(|grid| grid as u32));
        }
        let batches = [builder.finish(7)];
        let (replayed, outcome) = read(&record(&RunHeader::default(), &batches), Projection::everything());
        prop_assert!(outcome.is_ok());
        prop_assert_eq!(tables(&replayed), tables(&batches));
    }
}

#[test]
fn string_ids_survive_past_the_stable_limit() {
    let mut builder = BatchBuilder::default();
    builder.strings = Interner::with_room(200);
    let batches = [0, 1].map(|batch| {
        for number in 0..4 {
            let name = builder.intern(&format!("name\n{}", batch + number));
            builder.row(kernel::KIND).set(kernel::NAME, name);
        }
        builder.finish(0)
    });
    let (replayed, _) = read(
        &record(&RunHeader::default(), &batches),
        Projection::everything(),
    );
    assert_eq!(replayed[1].strings.local().len(), 3);
    assert_eq!(tables(&replayed), tables(&batches));
    assert_eq!(
        column(&replayed, "kernel.name"),
        column(&batches, "kernel.name")
    );
}

#[test]
fn a_projection_leaves_out_the_other_columns() {
    let (batches, recording) = three_batches();
    let mut projection = Projection::minimal();
    projection.add(kernel::END.id);
    let (replayed, _) = read(&recording, projection);
    let present = replayed[0]
        .table(kernel::KIND)
        .unwrap()
        .columns()
        .map(|(id, _)| id);
    assert_eq!(Vec::<ColumnId>::from_iter(present), [kernel::END.id]);
    assert_eq!(
        column(&replayed, "kernel.end"),
        column(&batches, "kernel.end")
    );
}

#[test]
fn a_cut_or_a_flipped_bit_anywhere_gives_the_batches_before_it() {
    let (batches, recording) = three_batches();
    let header_bytes = record(&RunHeader::default(), &[]).len() - 9;
    let ends: Vec<usize> = (1..=3)
        .map(|count| record(&RunHeader::default(), &batches[..count]).len() - 9)
        .collect();
    let places = (0..32)
        .chain((header_bytes - 1..recording.len()).step_by(7))
        .chain(ends.iter().copied());
    for place in places {
        let mut flipped = recording.clone();
        flipped[place] ^= 1 << (place % 8);
        for spoiled in [&recording[..place], &flipped] {
            let (replayed, outcome) = read(spoiled, Projection::everything());
            assert!(outcome.is_err(), "at byte {place}");
            assert_eq!(
                tables(&replayed),
                tables(&batches[..ends.partition_point(|&end| end <= place)])
            );
        }
    }
    let without_the_second = [&recording[..ends[0]], &recording[ends[1]..]].concat();
    assert!(
        matches!(read(&without_the_second, Projection::everything()), (first, Err(_)) if first.len() == 1)
    );
}

#[test]
fn other_files_are_refused_by_name() {
    let newer = [&three_batches().1[..8], &[2, 0, 0, 0]].concat();
    for (bytes, expected) in [
        (&b""[..], "0.cuhost: the file is empty"),
        (b"\x7fELF\x02\0\xff", "0.cuhost: not a cuhost recording"),
        (
            b"name,calls\n",
            "0.cuhost: not a cuhost recording, nor a scenario: line 1",
        ),
        (
            &newer,
            "written in format 2, and this cuhost reads format 1; install a newer cuhost",
        ),
    ] {
        let message = open(bytes, "cuhost").err().unwrap();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn links_and_ids_that_lead_nowhere_are_damage() {
    type Plant = fn(&mut BatchBuilder);
    let planted: [(&str, Plant); 5] = [
        ("a string that is missing", |batch| {
            _ = batch.row(kernel::KIND).set(kernel::NAME, 1)
        }),
        ("a row that is missing", |batch| {
            _ = batch.row(kernel::KIND).set(kernel::SCOPE, 0)
        }),
        ("has no parent", |batch| {
            _ = batch
                .row(api_parameter::KIND)
                .set(api_parameter::INTEGER, 0)
        }),
        ("out of range", |batch| {
            _ = batch.row(api_call::KIND).set(api_call::NESTED, 2)
        }),
        ("does not come before", |batch| {
            use cuhost_events::kinds::scope;
            batch.row(scope::KIND).set(scope::PARENT, 0);
        }),
    ];
    for (expected, plant) in planted {
        let mut builder = BatchBuilder::default();
        plant(&mut builder);
        let error = read(
            &record(&RunHeader::default(), &[builder.finish(0)]),
            Projection::everything(),
        )
        .1
        .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

/// A disk that is full for one write.
struct Disk {
    bytes: Vec<u8>,
    room: usize,
}

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.room == 0 {
            self.room = usize::MAX;
            return Err(io::ErrorKind::StorageFull.into());
        }
        let written = bytes.len().min(self.room);
        self.room -= written;
        self.bytes.write(&bytes[..written])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn what_was_written_before_the_disk_filled_replays() {
    let (batches, recording) = three_batches();
    let mut writer = Writer::new(
        Disk {
            bytes: Vec::new(),
            room: recording.len() - 20,
        },
        &RunHeader::default(),
    )
    .unwrap();
    let written: Vec<bool> = batches
        .iter()
        .map(|batch| writer.write(batch).is_ok())
        .collect();
    assert_eq!(
        (written, writer.finish().is_ok()),
        (vec![true, true, false], false)
    );
    let (replayed, outcome) = read(&writer.into_inner().bytes, Projection::everything());
    assert!(replayed.len() == 2 && matches!(outcome, Err(ReadError::CutOff { .. })));
}

#[test]
fn a_reader_takes_only_the_batches_that_it_returns() {
    let (batches, recording) = three_batches();
    let mut rest = &recording[..];
    Reader::new(&mut rest, Projection::everything())
        .unwrap()
        .next_batch()
        .unwrap();
    assert_eq!(
        recording.len() - rest.len(),
        record(&RunHeader::default(), &batches[..1]).len() - 9
    );
}

#[test]
fn a_repeating_step_with_noisy_times_takes_under_16_bytes_a_kernel() {
    let mut random = StdRng::seed_from_u64(1);
    let mut builder = BatchBuilder::default();
    let step: Vec<[u32; 3]> = (0..400)
        .map(|_| [60, 100_000, 50_000].map(|most| random.random_range(1..most)))
        .collect();
    let (mut now, mut batches) = (5_000_000_000, Vec::new());
    for (id, &[name, grid, duration]) in (0..4 * 2048).zip(step.iter().cycle()) {
        now += random.random_range(5_000..40_000);
        let (name, start) = (
            builder.intern(&format!("kernel {name}")),
            now + random.random_range(4_000..9_000),
        );
        builder
            .row(launch::KIND)
            .set(launch::ID, id)
            .set(launch::TIME, now)
            .set(launch::NAME, name);
        let mut row = builder.row(kernel::KIND);
        row.set(kernel::LAUNCH, id)
            .set(kernel::LAUNCH_TIME, now)
            .set(kernel::NAME, name)
            .set(kernel::GRID_X, grid);
        row.set(kernel::START, start).set(
            kernel::END,
            start + u64::from(duration) + random.random_range(0..500),
        );
        if builder.is_full() {
            batches.push(builder.finish(now));
        }
    }
    let bytes = record(&RunHeader::default(), &batches).len();
    assert!(bytes < 16 * 4 * 2048, "{bytes} bytes");
}
