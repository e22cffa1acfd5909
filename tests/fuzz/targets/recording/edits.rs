//! Makes recordings by editing a good one. Random bytes would never pass a checksum.

use std::sync::LazyLock;

use cuhost_events::Projection;
use cuhost_import::Scenario;
use cuhost_recording::Reader;
use serde_json::{Value, json};

const PREAMBLE_BYTES: usize = 12;
const HEAD_BYTES: usize = 9;

const SCENARIO: &str = "
process rank=1
  window
  range 'step, seq = {i}' x3
    field size=4
    kernel k{i} 3us x3
    kernel untimed start=null
  window
  loss range count=2 cause=full
  window
  graph
    range step
      kernel node
";

#[derive(Clone)]
struct Frame {
    tag: u8,
    payload: Vec<u8>,
}

#[derive(Clone)]
struct Recording {
    preamble: Vec<u8>,
    frames: Vec<Frame>,
}

static GOOD: LazyLock<Recording> = LazyLock::new(|| {
    let recorded = Scenario::parse(SCENARIO).unwrap().record().unwrap();
    let (preamble, mut rest) = recorded.recording.split_at(PREAMBLE_BYTES);
    let mut frames = Vec::new();
    while let Some(head) = rest.split_off(..HEAD_BYTES) {
        let length = u32::from_le_bytes(head[1..5].try_into().unwrap());
        let payload = rest.split_off(..length as usize).unwrap().to_vec();
        frames.push(Frame {
            tag: head[0],
            payload,
        });
    }
    frames[0].payload = plain_header(&frames[0].payload, &recorded.recording);
    Recording {
        preamble: preamble.to_vec(),
        frames,
    }
});

/// The header without compression, so that edits reach its JSON. Only the kinds that the recording
/// has keep their columns, since reading all of them would take most of the time.
fn plain_header(mut packed: &[u8], recording: &[u8]) -> Vec<u8> {
    let mut used = Vec::new();
    let mut reader = Reader::new(recording, Projection::everything()).unwrap();
    while let Some(batch) = reader.next_batch().unwrap() {
        used.extend(batch.tables().map(|table| table.kind().name()));
    }

    // Two lengths come before the compressed text.
    for _ in 0..2 {
        let last = packed.iter().position(|byte| byte & 0x80 == 0).unwrap();
        packed = &packed[last + 1..];
    }
    let mut header: Value = serde_json::from_slice(&zstd::decode_all(packed).unwrap()).unwrap();
    header["run"] = json!({ "host": "a", "start_unix_ns": 5, "rank": 1, "job_size": 2 });
    for kind in header["kinds"].as_array_mut().unwrap() {
        if !used.contains(&kind["name"].as_str().unwrap()) {
            kind["columns"] = json!([]);
        }
    }

    let text = header.to_string();
    assert!(text.len() < 1 << 14, "a length takes two bytes");
    let length = [text.len() as u8 | 0x80, (text.len() >> 7) as u8];
    [&length, &length, text.as_bytes()].concat()
}

/// Applies edits of four bytes each: the frame and the sort of edit, a place, and a value.
pub fn edited(edits: &[u8]) -> Vec<u8> {
    let Recording {
        preamble: mut file,
        mut frames,
    } = GOOD.clone();
    for &[what, low, high, value] in edits.as_chunks().0 {
        // The last frame is the end mark, which has no payload.
        let number = usize::from(what / 8) % (frames.len() - 1);
        let payload = &mut frames[number].payload;
        let place = usize::from(u16::from_le_bytes([low, high])) % (payload.len() + 1);
        match what % 8 {
            _ if place == payload.len() => payload.push(value),
            0 => payload.insert(place, value),
            1 => drop(payload.remove(place)),
            2 => payload[place] ^= 1 << (value % 8),
            _ => payload[place] = value,
        }
    }
    for (number, frame) in (0u64..).zip(frames) {
        let length = (frame.payload.len() as u32).to_le_bytes();
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&number.to_le_bytes());
        checksum.update(&[frame.tag]);
        checksum.update(&length);
        checksum.update(&frame.payload);

        file.push(frame.tag);
        file.extend(length);
        file.extend(checksum.finalize().to_le_bytes());
        file.extend(frame.payload);
    }
    file
}
