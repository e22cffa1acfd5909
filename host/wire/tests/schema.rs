//! The wire restates two of the schema's enumerations, so that the collector needn't depend on the
//! schema. The host copies these numbers into columns unchanged, so they must agree.
#![cfg(target_os = "linux")]

use cuhost_events::Enumeration;
use cuhost_wire::message::{value_type, work};

fn values_of(enumeration: &str) -> &'static [(u32, &'static str)] {
    Enumeration::named(enumeration).unwrap().values
}

#[test]
fn the_value_types_are_exactly_the_schemas() {
    let wire = [
        (value_type::UNSIGNED, "unsigned"),
        (value_type::SIGNED, "signed"),
        (value_type::REAL, "real"),
        (value_type::TEXT, "text"),
        (value_type::POINTER, "pointer"),
        (value_type::ENUMERATION, "enumeration"),
        (value_type::BYTES, "bytes"),
    ];
    assert_eq!(values_of("ValueType"), wire);
}

#[test]
fn the_work_types_are_exactly_the_schemas_and_none_is_apart() {
    let wire = [
        (work::KERNEL, "kernel"),
        (work::COPY, "copy"),
        (work::MEMSET, "memset"),
        (work::GRAPH, "graph"),
        (work::OTHER, "other"),
    ];
    assert_eq!(values_of("WorkType"), wire);
    assert!(wire.iter().all(|&(number, _)| number != work::NONE));
}
