//! Writers and a reader on one region, and the handshake that shares it.
#![cfg(target_os = "linux")]

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use cuhost_wire::message::{Annotation, Launch, Mark, PlainPop, PlainPush};
use cuhost_wire::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug, PartialEq)]
enum Seen {
    Mark(Vec<u8>),
    Launch(u32),
    Push(Vec<u8>, u32),
    Pop(u32),
    Record(u64),
    Window(u32),
    Flushed(u32),
    ThreadEnd,
}

#[derive(Default)]
struct Log {
    events: Vec<(Origin, Seen)>,
    lost: HashMap<String, u64>,
    empty_ranges: usize,
}

impl Visitor for Log {
    type Text = Vec<u8>;

    fn text(&mut self, bytes: &[u8]) -> Vec<u8> {
        bytes.to_vec()
    }

    fn event(&mut self, origin: Origin, event: Event<'_>, texts: &Texts<Vec<u8>>) {
        let text = |id| texts.get(id).unwrap().clone();
        let mut add = |time, seen| self.events.push((Origin { time, ..origin }, seen));
        let seen = match event {
            Event::Mark(mark, _) => Seen::Mark(text(mark.annotation.name)),
            Event::Launch(launch) => Seen::Launch(launch.correlation_id),
            Event::PlainPush(push) => Seen::Push(text(TextId(push.name.into())), push.depth.into()),
            Event::PlainPop(pop) => Seen::Pop(pop.depth),
            Event::Window(window) => Seen::Window(window.open),
            Event::Flushed(flushed) => Seen::Flushed(flushed.ticket),
            Event::ThreadEnd => Seen::ThreadEnd,
            Event::EmptyRanges { depth, ranges } => {
                self.empty_ranges += ranges.len();
                for range in ranges {
                    add(range.start, Seen::Push(text(range.name), depth));
                    add(range.end, Seen::Pop(depth));
                }
                return;
            }
            Event::Activity(activity, records) => {
                let words: &[u64] = bytemuck::cast_slice(records);
                for record in words.chunks(activity.stride as usize / 8) {
                    add(origin.time, Seen::Record(record[0]));
                }
                return;
            }
            other => panic!("nobody sent {other:?}"),
        };
        add(origin.time, seen);
    }

    fn lost(&mut self, what: Lost, count: u64) {
        *self.lost.entry(format!("{what:?}")).or_default() += count;
    }
}

impl Log {
    fn seen(self) -> Vec<Seen> {
        self.events.into_iter().map(|(_, seen)| seen).collect()
    }
}

fn shared(bytes: usize) -> (Reader<Vec<u8>>, Arc<Region>) {
    let (region, file) = Region::create(bytes).unwrap();
    (Reader::new(region), Arc::new(Region::open(&file).unwrap()))
}

fn mark(writer: &mut Writer, name: &[u8]) -> Option<()> {
    let annotation = Annotation {
        name: writer.text(name)?,
        ..Default::default()
    };
    writer.send(&Mark { annotation }, &[])
}

fn launch(writer: &mut Writer, correlation_id: u32) -> Option<()> {
    let launch = Launch {
        correlation_id,
        ..Default::default()
    };
    writer.send(&launch, &[])
}

#[test]
fn texts_of_any_size_survive_the_reuse_of_their_ids() {
    let (mut reader, region) = shared(DEFAULT_BYTES);
    let mut names: Vec<Vec<u8>> = (0..20_000)
        .map(|number| format!("step {}", number % 9000).into_bytes())
        .collect();
    for size in [0, 1, MAX_TAIL_BYTES, MAX_TAIL_BYTES + 1, MAX_TEXT_BYTES] {
        names.push((0..size).map(|at| at as u8).collect());
    }
    let mut writer = Writer::new(region, 7);
    for name in &names {
        mark(&mut writer, name).unwrap();
    }
    drop(writer);

    let mut log = Log::default();
    reader.poll(&mut log);
    assert!(log.lost.is_empty() && log.events.iter().all(|(origin, _)| origin.thread == 7));
    assert!(
        log.seen() == Vec::from_iter(names.into_iter().map(Seen::Mark).chain([Seen::ThreadEnd]))
    );
}

fn push(writer: &mut Writer, name: &CStr, depth: u16) -> Seen {
    // SAFETY: it is a C string.
    let id = unsafe { writer.c_text(name.as_ptr()) }.unwrap();
    let push = PlainPush {
        name: id.0 as u16,
        depth,
    };
    writer.send(&push, &[]).unwrap();
    Seen::Push(name.to_bytes().into(), depth.into())
}

fn pop(writer: &mut Writer, depth: u16) -> Seen {
    let depth = depth.into();
    writer.send(&PlainPop { depth }, &[]).unwrap();
    Seen::Pop(depth)
}

#[test]
fn a_c_string_is_read_anew_when_its_address_is_reused() {
    let (mut reader, region) = shared(DEFAULT_BYTES);
    let mut writer = Writer::new(region, 1);
    let mut place = [0; 16];
    let mut sent = Vec::new();
    // Enough names for the writer to forget its texts, some of which begin with the one before.
    for number in 0..6000 {
        for name in [
            "",
            &format!("{number}"),
            &format!("{number}x"),
            &format!("{number}"),
        ] {
            place[..=name.len()].copy_from_slice(format!("{name}\0").as_bytes());
            let name = CStr::from_bytes_until_nul(&place).unwrap();
            for _ in 0..3 {
                sent.push(push(&mut writer, name, 0));
                sent.push(pop(&mut writer, 0));
            }
        }
    }
    let mut log = Log::default();
    reader.poll(&mut log);
    assert!(log.empty_ranges > sent.len() / 3 && log.seen() == sent);
}

#[test]
fn times_are_monotonic_nanoseconds() {
    let (mut reader, region) = shared(MIN_BYTES);
    let mut writer = Writer::new(region, 1);
    thread::sleep(Duration::from_millis(5));
    let before = monotonic_ns();
    launch(&mut writer, 1).unwrap();
    let after = monotonic_ns();
    thread::sleep(Duration::from_millis(5));
    let mut log = Log::default();
    reader.poll(&mut log);
    assert!((before - 100_000..after + 100_000).contains(&log.events[0].0.time));
}

#[test]
fn messages_share_a_time_only_while_it_is_held() {
    const PAUSE: Duration = Duration::from_millis(2);
    let (mut reader, region) = shared(DEFAULT_BYTES);
    let mut writer = Writer::new(region, 1);
    writer.hold_time();
    launch(&mut writer, 1).unwrap();
    thread::sleep(PAUSE);
    launch(&mut writer, 2).unwrap();
    writer.release_time();
    launch(&mut writer, 3).unwrap();

    let mut log = Log::default();
    reader.poll(&mut log);
    let times = Vec::from_iter(log.events.iter().map(|(origin, _)| origin.time));
    assert_eq!(times[0], times[1]);
    assert!(times[2] > times[1], "{times:?}");
}

#[test]
fn events_follow_what_led_to_them_on_other_threads() {
    const TURNS: u32 = 20_000;
    let (mut reader, region) = shared(DEFAULT_BYTES);
    let turn = AtomicU32::new(0);
    let mut log = Log::default();
    let baton = std::sync::Mutex::new(());
    thread::scope(|scope| {
        for id in 1..=3 {
            let (region, turn, baton) = (region.clone(), &turn, &baton);
            scope.spawn(move || {
                let mut writer = Writer::new(region, id);
                loop {
                    let _held = baton.lock();
                    let next = turn.load(Ordering::Acquire);
                    if next == TURNS {
                        break;
                    }
                    launch(&mut writer, next).unwrap();
                    turn.store(next + 1, Ordering::Release);
                }
            });
        }
        while turn.load(Ordering::Acquire) < TURNS {
            reader.poll(&mut log);
        }
    });
    reader.poll(&mut log);
    let launches: Vec<_> = log
        .seen()
        .into_iter()
        .filter(|seen| *seen != Seen::ThreadEnd)
        .collect();
    assert!(launches == Vec::from_iter((0..TURNS).map(Seen::Launch)));
}

#[test]
fn a_full_region_counts_each_lost_record_and_recovers() {
    let (mut reader, region) = shared(MIN_BYTES);
    let mut writer = Writer::new(region.clone(), 0);
    let mut status = Writer::for_status(region);
    let mut log = Log::default();
    for _ in 0..100 {
        writer.send_records(10, 216, &[0; 216 * 100]);
    }
    assert_eq!(mark(&mut status, b"status has room"), Some(()));
    reader.poll(&mut log);
    let delivered = log.events.len() as u64 - 1;
    let lost = log.lost["Activity(10)"];
    assert!(
        delivered > 0 && lost > 0 && delivered + lost == 10_000,
        "{delivered} and {lost}"
    );

    let mut log = Log::default();
    writer.send_records(10, 8, &5u64.to_ne_bytes());
    reader.poll(&mut log);
    assert!(log.lost.is_empty());
    assert_eq!(log.seen(), [Seen::Record(5)]);
}

#[test]
fn threads_that_end_give_their_room_back() {
    let (mut reader, region) = shared(MIN_BYTES);
    let mut log = Log::default();
    for thread in 0..1000 {
        mark(&mut Writer::new(region.clone(), thread), b"once").unwrap();
        reader.poll(&mut log);
    }
    assert_eq!(log.events.len(), 2000);
}

#[test]
fn the_reader_answers_until_the_process_does() {
    let (mut reader, region) = shared(MIN_BYTES);
    let mut log = Log::default();
    reader.region().set_window(false);
    let ticket = reader.region().request_flush(true);
    reader.poll(&mut log);
    reader.poll(&mut log);
    let commands = region.commands();
    assert_eq!(
        (commands.window_open, commands.flush, commands.forced_flush),
        (false, ticket, ticket)
    );
    region.answer_commands();
    reader.region().set_window(true);
    reader.poll(&mut log);
    assert_eq!(log.seen(), [Seen::Window(0), Seen::Flushed(ticket)]);
}

#[test]
fn the_app_cannot_resize_the_region() {
    let (_region, memory) = Region::create(MIN_BYTES).unwrap();
    let cuhost_wire::SharedMemory::File(file) = memory else {
        panic!("this test needs a `ulimit -f` of a region's size");
    };
    let file = std::fs::File::from(file);
    assert!(file.set_len(0).is_err() && file.set_len(2 * MIN_BYTES as u64).is_err());
}

#[test]
fn a_process_is_welcomed_or_left_alone() {
    let name = std::ffi::OsString::from(format!("@cuhost-wire-test-{}", std::process::id()));
    let listener = Listener::bind(&name).unwrap();
    let accept = || {
        std::iter::repeat_with(|| listener.accept())
            .find_map(Result::ok)
            .unwrap()
    };
    let hello = Hello {
        name: "app".into(),
        rank: Some(3),
        ..Default::default()
    };
    let config = Config {
        activities: vec![10],
        trigger: Some(Trigger::Range("step*".into())),
        ..Default::default()
    };
    thread::scope(|scope| {
        let app = scope.spawn(|| Connection::join(&name, &hello));
        let host = accept();
        assert_eq!(
            (host.hello().unwrap(), host.peer_pid()),
            (hello.clone(), std::process::id())
        );
        host.welcome(&config, Region::create(MIN_BYTES).unwrap().1)
            .unwrap();
        let (connection, received, _) = app.join().unwrap().unwrap();
        assert_eq!(received, config);
        assert!(!connection.is_closed());
        drop(host);
        assert!(connection.is_closed());

        let app = scope.spawn(|| Connection::join(&name, &hello).is_ok());
        accept().hello().unwrap();
        assert!(!app.join().unwrap());
    });
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn empty_ranges_stand_for_their_messages_in_order(
        script in prop::collection::vec((prop_oneof![4 => Just(0), 1 => Just(1usize)], 0..8, 0..2u16), 0..300),
    ) {
        let (mut reader, region) = shared(MIN_BYTES);
        let mut writers = [1, 2].map(|thread| Writer::new(region.clone(), thread));
        let (mut log, mut sent) = (Log::default(), Vec::new());
        for (thread, action, depth) in script {
            let writer = &mut writers[thread];
            match action {
                0 => drop(reader.poll(&mut log)),
                1 | 2 => sent.push(push(writer, c"open", depth)),
                3 | 4 => sent.push(pop(writer, depth)),
                _ => sent.extend([push(writer, c"empty", depth), pop(writer, depth)]),
            }
            // Equal stamps on two threads would have no order.
            let now = monotonic_ns();
            while monotonic_ns() < now + 100 {}
        }
        reader.poll(&mut log);
        prop_assert_eq!(log.seen(), sent);
    }

    #[test]
    fn scribbles_never_break_the_reader(script in prop::collection::vec(any::<u8>(), 0..1200)) {
        fuzz::reader(&script);
    }
}
