//! Any text is refused, or makes a recording that reads whole.

#![no_main]

use cuhost_events::Projection;
use cuhost_import::Scenario;
use cuhost_recording::Reader;

/// Longer scenarios are only slower.
const MAX_LINES_RUN: u64 = 500;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let scenario = Scenario::parse(text)
        .ok()
        .filter(|scenario| scenario.lines_run() <= MAX_LINES_RUN);
    if let Some(Ok(recorded)) = scenario.map(|scenario| scenario.record()) {
        let mut reader = Reader::new(&recorded.recording[..], Projection::everything()).unwrap();
        while reader.next_batch().unwrap().is_some() {}
    }
});
