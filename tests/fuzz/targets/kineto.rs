//! Any bytes that begin like JSON.

#![no_main]

mod imported;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if matches!(bytes.first(), Some(b'{' | b'[')) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        imported::check(file.path());
    }
});
