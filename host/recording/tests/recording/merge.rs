use std::collections::BTreeSet;

use cuhost_events::kinds::{api_call, copy, kernel};
use cuhost_events::{Batch, BatchBuilder, Interner, RunHeader};
use cuhost_recording::Replay;

use crate::support::{column, drain, play, record, save};

fn started_at(start_unix_ns: u64) -> RunHeader {
    RunHeader {
        start_unix_ns,
        ..RunHeader::default()
    }
}

fn merge(recordings: &[Vec<u8>]) -> Vec<Batch> {
    drain(&mut Replay::open(&save(recordings, "cuhost").1).unwrap())
}

#[test]
fn files_share_one_time_axis_and_keep_their_ids_apart() {
    let late = record(
        &started_at(9_000),
        &play("range outer\n  kernel late 5us\nkernel untimed start=null launch=null"),
    );
    let early = record(&started_at(2_000), &play("kernel early 5us"));
    let merged = merge(&[late, early]);
    assert_eq!(column(&merged, "kernel.name"), ["early", "late", "untimed"]);
    assert_eq!(column(&merged, "kernel.start"), ["1000", "8000", "null"]);
    assert_eq!(column(&merged, "kernel.scope"), ["null", "outer", "null"]);
    assert_eq!(
        column(&merged, "kernel.launch")[..2],
        column(&merged, "launch.id")
    );
    let distinct = |name| BTreeSet::from_iter(column(&merged, name)).len();
    assert_eq!(
        [
            "kernel.process",
            "kernel.stream",
            "kernel.device",
            "kernel.stream_id"
        ]
        .map(distinct),
        [2, 2, 1, 1]
    );
    assert_eq!(
        merged[1]
            .table(kernel::KIND)
            .unwrap()
            .column(kernel::START.id)
            .unwrap()
            .values
            .bits(1),
        0
    );
}

#[test]
fn many_files_advance_together_behind_one_watermark() {
    let run = play("repeat 3\n  kernel k{i} 1ms\n  sync\n  batch");
    let recordings: Vec<_> = (0..40)
        .map(|file| record(&started_at(file * 7 % 40), &run))
        .collect();
    let (_folder, paths) = save(&recordings, "cuhost");
    let mut replay = Replay::open(&paths).unwrap();
    let merged = drain(&mut replay);
    assert_eq!(
        column(&merged, "kernel.name"),
        [["k0"; 40], ["k1"; 40], ["k2"; 40]].concat()
    );
    for pair in merged.windows(2) {
        assert!(pair[0].watermark <= pair[1].watermark);
        assert!(
            column(&pair[1..], "launch.time")
                .iter()
                .all(|time| time.parse::<u64>().unwrap() >= pair[0].watermark)
        );
    }
    assert!(merged.last().unwrap().watermark >= 3_000_000);
    let bytes = recordings
        .iter()
        .map(|recording| recording.len() as u64)
        .sum();
    assert_eq!(
        (replay.progress(), replay.damage().len()),
        ((bytes, bytes), 0)
    );
}

#[test]
fn text_stays_right_when_the_merge_runs_out_of_stable_ids() {
    let names =
        |file: u64| (0..3).map(move |number| format!("{file}{number}{}", "x".repeat(3 << 20)));
    let recordings = [(0, 1 << 30), (1, 1 << 30), (2, 0)].map(|(file, room)| {
        let mut builder = BatchBuilder::default();
        builder.strings = Interner::with_room(room);
        let batches = [0, 1].map(|batch| {
            for name in names(file).skip(2 * batch) {
                let name = builder.intern(&name);
                builder.row(kernel::KIND).set(kernel::NAME, name);
            }
            builder.finish(0)
        });
        record(&started_at(0), &batches)
    });
    let merged = merge(&recordings);
    let heads: Vec<_> = column(&merged, "kernel.name")
        .iter()
        .map(|name| name[..2].to_owned())
        .collect();
    assert_eq!(
        heads,
        [
            "00", "01", "02", "02", "10", "11", "12", "12", "20", "21", "22", "22"
        ]
    );
    assert_eq!(merged[3].strings.local().len(), 1);
}

#[test]
fn a_merge_collected_what_all_its_files_did() {
    let (mut first, mut second) = (started_at(5), started_at(3));
    first.collected.add(kernel::KIND, &[]);
    first.collected.add(copy::KIND, &[]);
    first
        .collected
        .add(api_call::KIND, &["cuda*".into(), "cuInit".into()]);
    second.collected.add(kernel::KIND, &[]);
    second.collected.add(api_call::KIND, &["cudaMalloc".into()]);
    let (_folder, paths) = save(&[record(&first, &[]), record(&second, &[])], "cuhost");
    assert_eq!(Replay::open(&paths).unwrap().header(), &second);

    let twice = Replay::open(&[paths[0].clone(), paths[0].clone()])
        .err()
        .unwrap();
    assert!(twice.to_string().contains("0.cuhost is given twice"));
}
