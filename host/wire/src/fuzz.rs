//! Entry points for fuzzers and property tests. Each panics if it finds a fault.

use std::sync::Arc;

use crate::message::{Annotation, Field, PlainPop, PlainPush, Push};
use crate::payload::{Entry, MAX_VALUES, Members, Output, Role, Schema, Value, decode};
use crate::{Event, Lost, MIN_BYTES, Origin, Reader, Region, Texts, Visitor, Writer};

/// Looks at everything that it is given.
struct Inspector;

impl Visitor for Inspector {
    type Text = usize;

    fn text(&mut self, bytes: &[u8]) -> usize {
        bytes.len()
    }

    fn event(&mut self, _: Origin, event: Event<'_>, texts: &Texts<usize>) {
        match event {
            Event::Activity(run, records) => {
                assert!(records.len().is_multiple_of(run.stride as usize))
            }
            Event::Push(push, _) => {
                assert!(
                    texts
                        .get(push.annotation.name)
                        .is_none_or(|&length| length <= crate::MAX_TEXT_BYTES)
                );
            }
            Event::EmptyRanges { ranges, .. } => {
                assert!(ranges.iter().all(|range| range.start <= range.end))
            }
            _ => {}
        }
    }

    fn lost(&mut self, _: Lost, count: u64) {
        assert!(count > 0);
    }
}

/// Runs `script`, in steps of 12 bytes, as an app that writes events and scribbles on its region
/// while the host reads it.
pub fn reader(script: &[u8]) {
    const WORDS_PER_CHUNK: usize = 8192;
    let (region, file) = Region::create(MIN_BYTES).expect("shared memory is available");
    let mut reader = Reader::new(region);
    let region = Arc::new(Region::open(&file).expect("the region was just made"));
    let mut writers: Vec<_> = (1..=3)
        .map(|thread| Writer::new(region.clone(), thread))
        .collect();
    for step in script.chunks_exact(12) {
        let (which, size) = (
            usize::from(step[1]),
            usize::from(u16::from_le_bytes([step[2], step[3]])),
        );
        let value: u64 = bytemuck::pod_read_unaligned(&step[4..]);
        let writer = &mut writers[which % 3];
        match step[0] % 8 {
            0 => drop(reader.poll(&mut Inspector)),
            1 => *writer = Writer::new(region.clone(), which as u32),
            2 => writer.send_records(which as u32, 216, &vec![step[4]; size % 280 * 216]),
            3 => {
                for _ in 0..size % 300 {
                    writer.send(
                        &PlainPush {
                            name: size as u16,
                            depth: step[4].into(),
                        },
                        &[],
                    );
                    writer.send(
                        &PlainPop {
                            depth: step[4].into(),
                        },
                        &[],
                    );
                }
            }
            4 => {
                let name = writer
                    .text(&step[4..].repeat(size >> (which % 16)))
                    .unwrap_or_default();
                let annotation = Annotation {
                    name,
                    ..Default::default()
                };
                writer.send(
                    &Push {
                        annotation,
                        depth: 0,
                    },
                    &vec![Field::default(); which % 4],
                );
            }
            // The header and the starts of chunks matter most.
            5 => region.scribble(size % 160, value),
            6 => region.scribble(
                which % 8 * WORDS_PER_CHUNK + size % 32,
                value >> (size / 1024),
            ),
            _ => region.scribble(which * WORDS_PER_CHUNK + size, value),
        }
    }
    drop(writers);
    reader.poll(&mut Inspector);
}

/// Reads four schemas, which may refer to each other, from `input`, and decodes the rest with them.
pub fn payload(input: &[u8]) {
    const FIRST_ID: u64 = 1 << 24;
    struct Counter(usize);
    impl Output for Counter {
        fn value(&mut self, name: &[u8], _: Value<'_>, _: Role) {
            assert!(!name.is_empty());
            self.0 += 1;
        }
    }

    let mut rest = input.iter();
    let mut byte = || u64::from(rest.next().copied().unwrap_or_default());
    // Mostly small, and sometimes huge.
    let size = |byte: u64| {
        if byte < 250 {
            byte % 24
        } else {
            u64::MAX >> (255 - byte)
        }
    };
    let schemas = [(); 4].map(|()| {
        let (shape, entries) = (byte(), byte() % 8);
        let entry = |_| Entry {
            flags: [0, 0, 0, byte() << 1, byte() << 4][byte() as usize % 5],
            type_id: match byte() {
                id @ 201.. => FIRST_ID + id % 4,
                id => id % 101,
            },
            name: vec![b'n'; byte() as usize % 2],
            detail: size(byte()),
            offset: size(byte()) * (byte() % 2),
        };
        let entries = (0..entries).map(entry).collect();
        let members = Members {
            entries,
            size: size(byte()) as usize,
            packing: size(byte()) as usize,
        };
        match shape % 6 {
            0 => Schema::Enumeration {
                size: members.size,
                names: vec![(byte(), b"name".to_vec())],
            },
            1 => Schema::Union(members),
            _ => Schema::Struct(members),
        }
    });
    let mut values = Counter(0);
    decode(
        &|id| schemas.get(id.wrapping_sub(FIRST_ID) as usize),
        FIRST_ID,
        rest.as_slice(),
        &mut values,
    );
    assert!(values.0 <= MAX_VALUES);
}
