//! The decoder of NVTX extended payloads. The end-to-end tests of NVTX also check it against
//! structs that a C compiler laid out.
#![cfg(target_os = "linux")]

use cuhost_wire::payload::{Entry, MAX_VALUES, Members, Output, Role, Schema, Value, decode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const FIRST_ID: u64 = 1 << 24;
const UINT8: u64 = 12;
const INT16: u64 = 13;
const UINT64: u64 = 18;
const HALF: u64 = 42;
const UTF16: u64 = 77;
const LENGTH_INDEX: u64 = 3 << 4;
const FIXED_SIZE: u64 = 1 << 4;

struct Lines(Vec<String>);

impl Output for Lines {
    fn value(&mut self, name: &[u8], value: Value<'_>, _: Role) {
        self.0
            .push(format!("{} {value:?}", String::from_utf8_lossy(name)));
    }
}

fn entry(name: &str, type_id: u64, flags: u64, detail: u64) -> Entry {
    Entry {
        name: name.into(),
        type_id,
        flags,
        detail,
        offset: 0,
    }
}

fn members(entries: impl Into<Vec<Entry>>) -> Members {
    Members {
        entries: entries.into(),
        ..Default::default()
    }
}

fn decoded(schemas: &[Schema], bytes: &[u8]) -> Vec<String> {
    let mut lines = Lines(Vec::new());
    let schema_of = |id: u64| schemas.get(id.wrapping_sub(FIRST_ID) as usize);
    decode(&schema_of, FIRST_ID, bytes, &mut lines);
    lines.0
}

#[test]
fn a_length_may_come_from_an_earlier_entry() {
    let schema = members([
        entry("n", UINT8, 0, 0),
        entry("items", INT16, LENGTH_INDEX, 0),
        entry("", HALF, 0, 0),
    ]);
    assert_eq!(
        decoded(
            &[Schema::Struct(schema)],
            &[2, 0, 0xfe, 0xff, 7, 0, 0x00, 0xbe]
        ),
        [
            "n Unsigned(2)",
            "items[0] Signed(-2)",
            "items[1] Signed(7)",
            "2 Real(-1.5)"
        ]
    );
}

#[test]
fn a_union_shows_the_member_that_was_chosen() {
    let outer = members([
        entry("which", UINT8, 0, 0),
        entry("value", FIRST_ID + 1, 0, 0),
    ]);
    let union = members([entry("small", UINT8, 0, 0), entry("text", UTF16, 0, 1)]);
    let schemas = [Schema::Struct(outer), Schema::Union(union)];
    assert_eq!(
        decoded(&schemas, &[0, 0, 65, 0])[1],
        "value.small Unsigned(65)"
    );
    assert_eq!(
        decoded(&schemas, &[1, 0, 65, 0])[1],
        "value.text Text([65])"
    );
}

#[test]
fn a_short_payload_gives_the_entries_that_fit() {
    let schema = members([entry("a", UINT8, 0, 0), entry("b", UINT64, 0, 0)]);
    assert_eq!(
        decoded(&[Schema::Struct(schema)], &[1; 15]),
        ["a Unsigned(1)"]
    );
}

#[test]
fn endless_schemas_end() {
    let recursive = members([entry("again", FIRST_ID, FIXED_SIZE, u64::MAX)]);
    assert!(decoded(&[Schema::Struct(recursive)], &[0; 64]).is_empty());
    let long = members([entry("bytes", UINT8, FIXED_SIZE, u64::MAX)]);
    assert_eq!(
        decoded(&[Schema::Struct(long)], &[0; 4096]).len(),
        MAX_VALUES
    );
}

#[test]
fn an_unknown_schema_gives_the_bytes() {
    assert_eq!(decoded(&[], &[1, 2]), ["payload Bytes([1, 2])"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_schema_breaks_the_decoder(input in prop::collection::vec(any::<u8>(), 0..500)) {
        cuhost_wire::fuzz::payload(&input);
    }
}
