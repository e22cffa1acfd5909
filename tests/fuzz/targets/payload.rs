#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| cuhost_wire::fuzz::payload(input));
