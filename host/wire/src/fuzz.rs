//! Entry points for fuzzers and property tests. Each panics if it finds a fault.

use std::sync::Arc;

use crate::message::{Annotation, Field, PlainPop, PlainPush, Push, WORD_BYTES};
use crate::payload::{Entry, MAX_VALUES, Members, Output, Role, Schema, Value, decode};
use crate::queue::region::CHUNK_BYTES;
use crate::{
    Event, Lost, MAX_TEXT_BYTES, MIN_BYTES, Origin, Reader, Region, Texts, Visitor, Writer,
};

/// Checks what the reader promises to its visitors.
struct Inspector;

impl Visitor for Inspector {
    type Text = usize;

    fn text(&mut self, bytes: &[u8]) -> usize {
        bytes.len()
    }

    fn event(&mut self, _: Origin, event: Event<'_>, texts: &Texts<usize>) {
        match event {
            Event::Activity(activity, records) => {
                assert!(records.len().is_multiple_of(activity.stride as usize));
            }
            Event::Push(push, _) => {
                let name_length = texts.get(push.annotation.name);
                assert!(name_length.is_none_or(|&length| length <= MAX_TEXT_BYTES));
            }
            Event::EmptyRanges { ranges, .. } => {
                assert!(ranges.iter().all(|range| range.start <= range.end));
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
    const CHUNK_STRIDE: usize = CHUNK_BYTES / WORD_BYTES;
    const RECORD_BYTES: usize = 216;
    let (region, file) = Region::create(MIN_BYTES).expect("shared memory is available");
    let mut reader = Reader::new(region);
    let region = Arc::new(Region::open(&file).expect("the region was just made"));
    let mut writers = [1, 2, 3].map(|thread| Writer::new(region.clone(), thread));
    for step in script.chunks_exact(12) {
        let action = step[0] % 8;
        let which = usize::from(step[1]);
        let size = usize::from(u16::from_le_bytes([step[2], step[3]]));
        let data = &step[4..];
        let value: u64 = bytemuck::pod_read_unaligned(data);
        let writer = &mut writers[which % 3];
        match action {
            0 => {
                reader.poll(&mut Inspector);
            }
            1 => *writer = Writer::new(region.clone(), which as u32),
            2 => {
                let records = vec![data[0]; size % 280 * RECORD_BYTES];
                writer.send_records(which as u32, RECORD_BYTES, &records);
            }
            3 => send_empty_ranges(writer, size % 300, size as u16, data[0]),
            4 => send_push(writer, &data.repeat(size >> (which % 16)), which % 4),
            // The region's header and the starts of chunks matter most.
            5 => region.scribble(size % 160, value),
            6 => region.scribble(which % 8 * CHUNK_STRIDE + size % 32, value >> (size / 1024)),
            _ => region.scribble(which * CHUNK_STRIDE + size, value),
        }
    }
    drop(writers);
    reader.poll(&mut Inspector);
}

fn send_empty_ranges(writer: &mut Writer, count: usize, name: u16, depth: u8) {
    let push = PlainPush {
        name,
        depth: depth.into(),
    };
    let pop = PlainPop {
        depth: depth.into(),
    };
    for _ in 0..count {
        writer.send(&push, &[]);
        writer.send(&pop, &[]);
    }
}

fn send_push(writer: &mut Writer, name: &[u8], field_count: usize) {
    let annotation = Annotation {
        name: writer.text(name).unwrap_or_default(),
        ..Default::default()
    };
    let push = Push {
        annotation,
        depth: 0,
    };
    writer.send(&push, &vec![Field::default(); field_count]);
}

const FIRST_SCHEMA_ID: u64 = 1 << 24;
const SCHEMAS: usize = 4;

/// Makes schemas from a fuzzer's bytes.
struct SchemaMaker<'a>(std::slice::Iter<'a, u8>);

impl SchemaMaker<'_> {
    fn byte(&mut self) -> u64 {
        self.0.next().copied().unwrap_or_default().into()
    }

    /// Returns a size that is mostly small, and sometimes huge.
    fn size(&mut self) -> u64 {
        match self.byte() {
            byte @ ..250 => byte % 24,
            byte => u64::MAX >> (255 - byte),
        }
    }

    fn entry(&mut self) -> Entry {
        let flag_choices = [0, 0, 0, self.byte() << 1, self.byte() << 4];
        Entry {
            flags: flag_choices[self.byte() as usize % flag_choices.len()],
            type_id: match self.byte() {
                byte @ 201.. => FIRST_SCHEMA_ID + byte % SCHEMAS as u64,
                byte => byte % 101,
            },
            name: vec![b'n'; self.byte() as usize % 2],
            detail: self.size(),
            offset: self.size() * (self.byte() % 2),
        }
    }

    fn schema(&mut self) -> Schema {
        let shape = self.byte() % 6;
        let entry_count = self.byte() % 8;
        let members = Members {
            entries: (0..entry_count).map(|_| self.entry()).collect(),
            size: self.size() as usize,
            packing: self.size() as usize,
        };
        match shape {
            0 => Schema::Enumeration {
                size: members.size,
                names: vec![(self.byte(), b"name".to_vec())],
            },
            1 => Schema::Union(members),
            _ => Schema::Struct(members),
        }
    }
}

struct ValueCount(usize);

impl Output for ValueCount {
    fn value(&mut self, name: &[u8], _: Value<'_>, _: Role) {
        assert!(!name.is_empty());
        self.0 += 1;
    }
}

/// Reads four schemas, which may refer to each other, from `input`, and decodes the rest with them.
pub fn payload(input: &[u8]) {
    let mut maker = SchemaMaker(input.iter());
    let schemas: [Schema; SCHEMAS] = std::array::from_fn(|_| maker.schema());
    let schema_of = |id: u64| schemas.get(id.wrapping_sub(FIRST_SCHEMA_ID) as usize);
    let mut values = ValueCount(0);
    decode(&schema_of, FIRST_SCHEMA_ID, maker.0.as_slice(), &mut values);
    assert!(values.0 <= MAX_VALUES);
}
