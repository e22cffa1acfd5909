//! Any text is refused, or makes a recording that reads whole.

#![no_main]

use std::io::Cursor;

use cuhost_events::{Projection, Source};
use cuhost_import::Scenario;
use cuhost_recording::RecordingFile;
use libfuzzer_sys::Corpus;

/// Longer scenarios are only slower.
const MAX_LINES_RUN: u64 = 40;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| -> Corpus {
    // Every input then reaches the parser.
    let text = String::from_utf8_lossy(bytes);
    let Ok(scenario) = Scenario::parse(&text) else {
        return Corpus::Keep;
    };
    if scenario.lines_run() > MAX_LINES_RUN {
        return Corpus::Reject;
    }
    if let Ok(recorded) = scenario.record() {
        let input = Cursor::new(recorded.recording);
        let mut source = RecordingFile::new(String::new(), input, 0).unwrap();
        let projection = Projection::everything();
        while source.next_batch(&projection).unwrap().is_some() {}
    }
    Corpus::Keep
});
