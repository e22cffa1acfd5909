//! Whatever a reader accepts can be viewed, and comes back the same when it is written again.
//!
//! Random bytes would never pass a checksum, so the input is also tried as edits to the frames of a good
//! recording, whose checksums are then put right.

#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use cuhost_engine::{View, ViewOptions};
use cuhost_events::{Batch, Projection};
use cuhost_import::Scenario;
use cuhost_recording::{Reader, Writer};

const PREAMBLE_BYTES: usize = 12;
const HEAD_BYTES: usize = 9;

/// Larger batches are only slower.
const MAX_BATCH_BYTES: usize = 1 << 16;

const SCENARIO: &str = "
range 'step, seq = {i}' x2
  field size=4 name=a
  kernel k{i} 3us x20
  kernel untimed start=null
batch
api_call cudaMalloc
  parameter size=1.5
";

/// A tag and its payload.
type Frame = (u8, Vec<u8>);

/// The preamble, and each frame's tag and payload.
static GOOD: LazyLock<(Vec<u8>, Vec<Frame>)> = LazyLock::new(|| {
    let recording = Scenario::parse(SCENARIO)
        .unwrap()
        .record()
        .unwrap()
        .recording;
    let (preamble, mut rest) = recording.split_at(PREAMBLE_BYTES);
    let mut frames = Vec::new();
    while let Some(head) = rest.split_off(..HEAD_BYTES) {
        let length = u32::from_le_bytes(head[1..5].try_into().unwrap());
        frames.push((head[0], rest.split_off(..length as usize).unwrap().to_vec()));
    }
    (preamble.to_vec(), frames)
});

/// Applies edits of four bytes each: the frame and the kind of edit, a place, and a value.
fn edited(edits: &[u8]) -> Vec<u8> {
    let (mut file, mut frames) = GOOD.clone();
    for &[what, low, high, value] in edits.as_chunks().0 {
        let payload = &mut frames[usize::from(what % 4)].1;
        let place = usize::from(u16::from_le_bytes([low, high])) % (payload.len() + 1);
        match what / 4 % 4 {
            _ if place == payload.len() => payload.push(value),
            0 => payload.insert(place, value),
            1 => drop(payload.remove(place)),
            _ => payload[place] = value,
        }
    }
    for (number, (tag, payload)) in (0u64..).zip(frames) {
        let head = [&[tag][..], &(payload.len() as u32).to_le_bytes()].concat();
        let checksum = crc32fast::hash(&[&number.to_le_bytes()[..], &head, &payload].concat());
        file.extend([&head[..], &checksum.to_le_bytes(), &payload].concat());
    }
    file
}

fn read(file: &[u8]) -> Vec<Batch> {
    let Ok(mut reader) = Reader::new(file, Projection::everything()) else {
        return Vec::new();
    };
    let batches = std::iter::from_fn(|| reader.next_batch().ok()?);
    batches
        .take_while(|batch| batch.byte_size() < MAX_BATCH_BYTES)
        .collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read(&[&GOOD.0, input].concat());
    let batches = read(&edited(input));
    let options = ViewOptions {
        step: Some("step".into()),
        from: Some(Duration::from_micros(9)),
        ..Default::default()
    };
    let mut view = View::new(&options, &Default::default()).unwrap();
    let mut viewed: Vec<Batch> = Vec::new();
    for batch in batches {
        view.push(batch);
        viewed.extend(std::iter::from_fn(|| view.next_batch()));
    }
    view.finish();
    viewed.extend(std::iter::from_fn(|| view.next_batch()));

    let mut writer = Writer::new(Vec::new(), &Default::default()).unwrap();
    viewed.iter().for_each(|batch| writer.write(batch).unwrap());
    let again = read(&writer.into_inner());
    assert_eq!(again.len(), viewed.len());
    for (again, batch) in again.iter().zip(&viewed) {
        for (ours, theirs) in again.tables().zip(batch.tables()) {
            for ((_, ours), (_, theirs)) in ours.columns().zip(theirs.columns()) {
                assert_eq!(ours.values, theirs.values);
            }
        }
    }
});
