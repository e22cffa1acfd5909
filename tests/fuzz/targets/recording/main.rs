//! Whatever a reader accepts can be merged, cut into windows and viewed, and comes back the same
//! when it is written again.
//!
//! An input's first byte chooses one of those checks, and the rest are edits to a good recording.

#![no_main]

mod edits;

use std::io::Cursor;
use std::time::Duration;

use cuhost_engine::{Merge, Passage, View, ViewOptions, Windows};
use cuhost_events::{Batch, Progress, Projection, RunHeader, Source, SourceError};
use cuhost_recording::{RecordingFile, Writer};
use libfuzzer_sys::Corpus;

/// Larger batches are only slower.
const MAX_BATCH_BYTES: usize = 1 << 16;

/// What a reader has accepted of a file.
#[derive(Clone)]
struct Accepted {
    header: RunHeader,
    batches: std::vec::IntoIter<Batch>,
}

impl Source for Accepted {
    fn name(&self) -> &str {
        &self.header.host
    }

    fn header(&self) -> &RunHeader {
        &self.header
    }

    fn next_batch(&mut self, _: &Projection) -> Result<Option<Batch>, SourceError> {
        Ok(self.batches.next())
    }

    fn progress(&self) -> Progress {
        Progress {
            read_bytes: 0,
            total_bytes: 0,
        }
    }
}

fn read(file: Vec<u8>) -> Option<Accepted> {
    let mut source = RecordingFile::new(String::new(), Cursor::new(file), 0).ok()?;
    let projection = Projection::everything();
    let mut batches = Vec::new();
    while let Ok(Some(batch)) = source.next_batch(&projection) {
        batches.push(batch);
    }
    Some(Accepted {
        header: source.header().clone(),
        batches: batches.into_iter(),
    })
}

fn write_and_read_again(accepted: Accepted) {
    let mut writer = Writer::new(Vec::new(), &accepted.header).unwrap();
    for batch in accepted.batches.as_slice() {
        writer.write(batch).unwrap();
    }
    let again = read(writer.into_inner()).unwrap();
    assert_eq!(again.header, accepted.header);
    assert_eq!(again.batches.len(), accepted.batches.len());
    for (again, batch) in again.batches.zip(accepted.batches) {
        assert_eq!(again.watermark, batch.watermark);
        for table in batch.tables() {
            assert_eq!(again.rows(table.kind()), table.rows());
            let rows = again
                .each_row(table.kind())
                .zip(batch.each_row(table.kind()));
            for (ours, theirs) in rows {
                for column in table.kind().columns() {
                    assert_eq!(ours.bits(column), theirs.bits(column), "{column}");
                }
            }
        }
    }
}

fn merge_with_a_twin(accepted: Accepted, reported: Windows) {
    let mut twin = accepted.clone();
    twin.header.id = Some("twin".into());
    twin.header.start_unix_ns = 0;
    let mut merge = Merge::new(vec![Box::new(accepted), Box::new(twin)], reported).unwrap();
    let mut watermark = 0;
    while let Some(passage) = merge.next_passage() {
        if let Passage::Batch(batch) = passage {
            assert!(batch.watermark >= watermark);
            watermark = batch.watermark;
        }
    }
    merge.span();
    merge.check_job();
}

fn view(accepted: Accepted, step: &str) {
    let options = ViewOptions {
        step: Some(step.into()),
        from: Some(Duration::from_micros(2)),
        ..ViewOptions::default()
    };
    let mut view = View::new(&options, &Default::default()).unwrap();
    for batch in accepted.batches {
        view.push(batch);
        while view.next_batch().is_some() {}
    }
    view.finish();
    while view.next_batch().is_some() {}
    view.notes();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| -> Corpus {
    let Some((check, edits)) = input.split_first() else {
        return Corpus::Reject;
    };
    let Some(accepted) = read(edits::edited(edits)) else {
        return Corpus::Keep;
    };
    let is_large = |batch: &Batch| batch.byte_size() > MAX_BATCH_BYTES;
    if accepted.batches.as_slice().iter().any(is_large) {
        return Corpus::Reject;
    }
    match check % 5 {
        0 => write_and_read_again(accepted),
        1 => merge_with_a_twin(accepted, Windows::Together),
        2 => merge_with_a_twin(accepted, Windows::Only(2)),
        3 => view(accepted, "step"),
        _ => view(accepted, "auto"),
    }
    Corpus::Keep
});
