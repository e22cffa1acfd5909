use std::collections::BTreeSet;

use cuhost_engine::Windows;
use cuhost_events::kinds::{api_call, copy, kernel};
use cuhost_events::{Batch, BatchBuilder, Interner, RunHeader};
use cuhost_test_batches::{column, play, record, save};

use crate::support::{drain, merge_of};

fn started_at(start_unix_ns: u64) -> RunHeader {
    RunHeader {
        start_unix_ns,
        ..RunHeader::default()
    }
}

fn merge(recordings: &[Vec<u8>]) -> Vec<Batch> {
    let (_folder, mut merge) = merge_of(recordings, Windows::Together);
    drain(&mut merge)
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
    let (_folder, mut merge) = merge_of(&recordings, Windows::Together);
    let merged = drain(&mut merge);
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
    assert!(merge.damage().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn hundreds_of_files_merge_with_few_descriptors() {
    let run = play("kernel a x2\nbatch\nkernel b x3");
    let recordings: Vec<_> = (0..256)
        .map(|file| record(&started_at(file), &run))
        .collect();
    let (folder, mut merge) = merge_of(&recordings, Windows::Together);
    let folder = folder.path().canonicalize().unwrap();
    let open_files = || {
        let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
        let targets = descriptors.filter_map(|entry| entry.path().read_link().ok());
        targets.filter(|path| path.starts_with(&folder)).count()
    };

    assert_eq!(open_files(), 16);
    let merged = drain(&mut merge);
    assert_eq!(open_files(), 16);
    assert_eq!(column(&merged, "kernel.name").len(), 256 * 5);
    assert_eq!(
        BTreeSet::from_iter(column(&merged, "process.id")).len(),
        256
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
    let (_folder, merge) = merge_of(
        &[record(&first, &[]), record(&second, &[])],
        Windows::Together,
    );
    assert_eq!(merge.header(), &second);
}

#[test]
fn a_file_that_is_given_twice_is_refused() {
    let (_folder, paths) = save(&[record(&started_at(0), &[])], "cuhost");
    let error = cuhost_engine::open(&[&paths[0], &paths[0]]).err().unwrap();
    assert!(error.to_string().contains("0.cuhost is given twice"));
}

#[test]
fn a_damaged_file_is_named_and_the_others_are_read_whole() {
    let whole = |start| {
        record(
            &started_at(start),
            &play("kernel a x20\nbatch\nkernel b x20"),
        )
    };
    let mut cut = whole(1);
    cut.truncate(cut.len() - 20);
    let (_folder, mut merge) = merge_of(&[cut, whole(2), whole(3).repeat(2)], Windows::Together);

    assert_eq!(column(&drain(&mut merge), "kernel.name").len(), 100);
    let [cut, doubled] = merge.damage() else {
        panic!("{:?}", merge.damage())
    };
    assert!(cut.contains("0.cuhost: cut off after byte"), "{cut}");
    assert!(doubled.contains("2.cuhost: damaged"), "{doubled}");
    assert!(doubled.contains("more data follows"), "{doubled}");
}
