//! Writes the recording, on a thread of its own.

use std::path::Path;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use crossbeam_channel::Sender;
use cuhost_events::{Batch, RunHeader};
use cuhost_recording::Writer;

/// How many batches may wait for the disk.
const BACKLOG: usize = 64;

pub struct Recorder {
    batches: Sender<Batch>,
    writing: JoinHandle<Result<u64, String>>,
}

impl Recorder {
    pub fn start(path: &Path, header: &RunHeader) -> Result<Recorder> {
        let (file, path) = crate::output::create(path)?;
        let mut writer = Writer::new(file, header)
            .with_context(|| format!("cannot write {}", path.display()))?;
        let (batches, received) = crossbeam_channel::bounded::<Batch>(BACKLOG);
        let write = move || {
            let written = received
                .into_iter()
                .try_for_each(|batch| writer.write(&batch))
                .and_then(|()| writer.finish());
            written.map(|_| writer.bytes_written()).map_err(|error| {
                let message = format!(
                    "The recording {} stops early, and replays up to there: {error}",
                    path.display()
                );
                crate::complain(&message);
                message
            })
        };
        Ok(Recorder {
            batches,
            writing: thread::Builder::new().name("record".into()).spawn(write)?,
        })
    }

    /// Once a write has failed, the run goes on unrecorded.
    pub fn record(&self, batch: &Batch) {
        let _ = self.batches.send(batch.clone());
    }

    /// Gives the file's size, or why it stops early.
    pub fn finish(self) -> Result<u64, String> {
        drop(self.batches);
        self.writing.join().expect("the writer does not panic")
    }
}
