//! Feeds one process's messages through real shared memory, and looks at the batches.

use std::sync::{Arc, Mutex};

use cuhost_cupti::{ActivityKind, Layout, Version};
use cuhost_events::kinds::notice;
use cuhost_events::{
    Batch, ColumnId, ColumnType, KindId, Projection, STABLE_STRING_BYTES, Subscription,
};
use cuhost_wire::message::{self, Message};
use cuhost_wire::{Hello, Reader, Region, Writer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::layouts::{Decoding, Versions};
use crate::output::Output;
use crate::plan::Plan;
use crate::process::{Process, Run, Visit};
use crate::status::Status;
use crate::windows::Windows;
use crate::{CaptureOptions, Graphs};

fn plan_for_everything() -> Plan {
    let mut collected = Subscription::default();
    KindId::all().for_each(|kind| collected.add(kind, &[]));
    let options = CaptureOptions {
        graphs: Graphs::Graph,
        device_graphs: true,
        queued_times: true,
        launch_attributes: true,
        event_times: true,
        allocation_source: true,
        ..CaptureOptions::default()
    };
    Plan::new(options, collected, Projection::everything()).unwrap()
}

fn ingest(write: impl FnOnce(&mut Writer)) -> Vec<Batch> {
    let (region, file) = Region::create(cuhost_wire::MIN_BYTES).unwrap();
    let mut reader = Reader::new(region);
    let mut writer = Writer::new(Arc::new(Region::open(&file).unwrap()), 1);
    writer.send(
        &message::Attached {
            cupti_version: Version::NEWEST.0,
            ..Default::default()
        },
        &[],
    );
    write(&mut writer);

    let (plan, mut batches) = (plan_for_everything(), Vec::new());
    let hardware = Mutex::default();
    let mut out = Output::new(&mut batches, 0, 0);
    let windows = Windows::new(&plan, &mut out);
    let mut run = Run {
        plan: &plan,
        windows,
        hardware: &hardware,
        out,
    };
    let mut process = Process::new(
        Status::joined(
            1,
            Hello {
                pid: 1,
                ..Hello::default()
            },
            None,
            &mut run,
        ),
        true,
    );
    reader.poll(&mut Visit {
        process: &mut process,
        run: &mut run,
    });
    process.settle(run.out.read_clock(), &mut run);
    run.out.send();
    drop(run);
    batches
}

#[test]
fn every_column_of_every_activity_kind_has_a_source() {
    let plan = plan_for_everything();
    let newest = Versions {
        cupti: Version::NEWEST,
        driver: 13_050,
    };
    for kind in KindId::all().filter(|kind| !kind.schema().cupti.is_empty()) {
        let decodings = plan
            .activities_of(kind)
            .map(|activity| Decoding::new(activity, newest, &plan).unwrap());
        let filled = Vec::from_iter(
            decodings
                .flat_map(|decoding| decoding.columns)
                .map(|column| column.0),
        );
        let missing = Vec::from_iter(
            kind.columns()
                .filter(|column| !filled.contains(column))
                .map(|column| column.to_string()),
        );
        // The decoder fills this one as it learns each device's id.
        assert!(
            missing.is_empty() || missing == ["device.id"],
            "{missing:?}"
        );
    }
}

#[test]
fn switches_name_real_kinds_and_columns() {
    for subject in plan_for_everything()
        .switches()
        .iter()
        .flat_map(|switch| switch.3)
    {
        assert!(
            KindId::named(subject).is_some() || ColumnId::named(subject).is_some(),
            "{subject}"
        );
    }
}

#[test]
fn branches_keep_their_own_text_once_stable_ids_run_out() {
    let mut batches = Vec::new();
    let mut one = Output::new(&mut batches, 0, 0);
    let mut other = one.branch();
    one.intern(&"x".repeat(STABLE_STRING_BYTES - 64));
    for text in ["a", "b", "a"] {
        one.notice(None, text);
        other.notice(None, &text.repeat(2));
    }
    [other, one].into_iter().for_each(|mut out| out.send());
    let texts = batches
        .iter()
        .flat_map(|batch| (0..3).map(|row| batch.text(notice::TEXT, row).unwrap()));
    assert_eq!(Vec::from_iter(texts).join(" "), "aa bb aa a b a");
    assert_eq!(batches[1].strings.local().len(), 2);
}

#[test]
fn the_wire_numbers_values_and_work_as_the_schema_does() {
    use cuhost_events::enums::{value_type::*, work_type};
    use message::{value_type as wire, work};
    assert_eq!(
        [
            wire::UNSIGNED,
            wire::SIGNED,
            wire::REAL,
            wire::TEXT,
            wire::POINTER,
            wire::ENUMERATION,
            wire::BYTES
        ],
        [UNSIGNED, SIGNED, REAL, TEXT, POINTER, ENUMERATION, BYTES]
    );
    assert_eq!(
        [
            work::KERNEL,
            work::COPY,
            work::MEMSET,
            work::GRAPH,
            work::OTHER
        ],
        [
            work_type::KERNEL,
            work_type::COPY,
            work_type::MEMSET,
            work_type::GRAPH,
            work_type::OTHER
        ]
    );
}

fn send_as<M: Message>(writer: &mut Writer, bytes: &[u8]) {
    let (body, tail) = bytes.split_at(size_of::<M>());
    let items = tail
        .chunks_exact(size_of::<M::Tail>())
        .take(40)
        .map(bytemuck::pod_read_unaligned);
    writer.send::<M>(&bytemuck::pod_read_unaligned(body), &Vec::from_iter(items));
}

fn send_record(writer: &mut Writer, bytes: &[u8]) {
    let kind = ActivityKind::ALL[usize::from(bytes[0]) % ActivityKind::ALL.len()];
    let size = Layout::of(kind, Version::NEWEST).map_or(8, |layout| layout.size);
    writer.send_records(kind.0, size, &bytes[..bytes.len() / size * size]);
}

fn send_text(writer: &mut Writer, bytes: &[u8]) {
    writer.text(&bytes[..usize::from(bytes[0])]);
}

macro_rules! senders {
    ($($message:ident)*) => { [$(send_as::<message::$message>,)*] };
}

const SENDERS: &[fn(&mut Writer, &[u8])] = &senders![
    Attached NotCollected Unavailable Notice CuptiClock Flushed Window Activity Launch LaunchFailed GraphNode
    GraphDestroyed Push Pop RangeStart RangeEnd Mark CategoryName ResourceName ApiEnter ApiExit Resource Synchronized
    StateCallback Deferred PlainPush PlainPop
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..ProptestConfig::default() })]
    #[test]
    fn nonsense_from_a_process_still_gives_sound_batches(
        // Mostly small numbers, so that ids and depths meet.
        script in prop::collection::vec(
            (0..3 * SENDERS.len(), prop::collection::vec(prop_oneof![2 => Just(0), 3 => 0..4u32, 2 => any::<u32>()], 80)),
            100,
        ),
    ) {
        let batches = ingest(|writer| for (choice, words) in &script {
            let otherwise = if choice % 4 == 0 { send_text } else { send_record };
            SENDERS.get(*choice).copied().unwrap_or(otherwise)(writer, bytemuck::cast_slice(words));
        });
        prop_assert!(batches.iter().map(Batch::events).sum::<u64>() > 0);
        for (batch, table) in batches.iter().flat_map(|batch| batch.tables().map(move |table| (batch, table))) {
            for (column, data) in table.columns() {
                prop_assert_eq!(data.values.len(), table.rows());
                for value in (0..table.rows()).filter_map(|row| data.bits(row)) {
                    let is_sound = match column.schema().ty {
                        ColumnType::String => batch.strings.get(value as u32).is_some(),
                        ColumnType::Row(kind) => (value as usize) < batch.rows(kind),
                        ColumnType::Id(entity) if entity != "device" => value >> 32 <= 1,
                        _ => true,
                    };
                    prop_assert!(is_sound, "{} holds {}", column, value);
                }
            }
        }
    }
}
