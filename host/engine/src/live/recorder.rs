//! Writes the recording, without ever making the run wait for the disk.
//!
//! One thread encodes the batches, and another writes the frames. Only frames wait for a slow disk,
//! since they are a small part of their batches' size. Where too many wait, or a write fails, the
//! recording stops there, and the run goes on.

use std::io::{self, Write};
use std::mem::take;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use cuhost_events::{Batch, RunHeader};
use cuhost_recording::Writer;

use super::LiveListener;
use crate::identity;

/// How many batches may wait to be encoded.
const BATCH_BACKLOG: usize = 64;

/// How far the disk may fall behind.
#[derive(Clone, Copy)]
struct Patience {
    backlog_bytes: usize,
    /// How long the last report waits for the rest of the recording.
    at_the_end: Duration,
}

const PATIENCE: Patience = Patience {
    backlog_bytes: 64 << 20,
    at_the_end: Duration::from_secs(15),
};

enum Message {
    Batch(Batch),
    End,
}

struct Frame {
    bytes: Vec<u8>,
    /// The time in the run up to which the recording is whole, once it has this frame.
    watermark: u64,
}

/// What the two threads share.
struct Progress {
    name: String,
    listener: Arc<dyn LiveListener>,
    patience: Patience,
    waiting_bytes: AtomicUsize,
    written_bytes: AtomicU64,
    written_watermark: AtomicU64,
    /// Why the recording stops early.
    failure: OnceLock<String>,
}

impl Progress {
    /// Tells the user of the first failure at once.
    fn fail(&self, cause: String) {
        let is_first = self.failure.set(cause).is_ok();
        if is_first && let Some(message) = self.explain_failure() {
            self.listener.warn(&message);
        }
    }

    fn explain_failure(&self) -> Option<String> {
        let cause = self.failure.get()?;
        let seconds = self.written_watermark.load(Relaxed) as f64 / 1e9;
        Some(format!(
            "The recording {} stops early, and replays up to there: {cause}. It holds all of the \
             run's first {seconds:.1} s",
            self.name
        ))
    }
}

pub struct Recorder {
    messages: Sender<Message>,
    encoding: JoinHandle<()>,
    /// Nothing is ever sent here. It closes once the output has been closed.
    writing: Receiver<()>,
    progress: Arc<Progress>,
}

impl Recorder {
    /// Nothing is written to `output` until the run has a batch or finishes. So a run that is
    /// cancelled can leave an earlier file as it was. `name` is what messages call the output.
    pub fn new(
        output: impl Write + Send + 'static,
        name: String,
        header: RunHeader,
        listener: Arc<dyn LiveListener>,
    ) -> Result<Recorder> {
        Self::with_patience(output, name, header, listener, PATIENCE)
    }

    fn with_patience(
        output: impl Write + Send + 'static,
        name: String,
        mut header: RunHeader,
        listener: Arc<dyn LiveListener>,
        patience: Patience,
    ) -> Result<Recorder> {
        identity::stamp(&mut header)?;
        let progress = Arc::new(Progress {
            name,
            listener,
            patience,
            waiting_bytes: AtomicUsize::new(0),
            written_bytes: AtomicU64::new(0),
            written_watermark: AtomicU64::new(0),
            failure: OnceLock::new(),
        });
        let (messages, received) = crossbeam_channel::bounded(BATCH_BACKLOG);
        let (frames, encoded) = crossbeam_channel::unbounded();
        let (is_writing, writing) = crossbeam_channel::bounded(0);

        let shared = progress.clone();
        thread::Builder::new().name("disk".into()).spawn(move || {
            if let Err(error) = write(output, encoded, &shared) {
                shared.fail(error.to_string());
            }
            drop(is_writing);
        })?;
        let shared = progress.clone();
        let encoding = thread::Builder::new()
            .name("record".into())
            .spawn(move || {
                if let Err(error) = encode(&header, received, &frames, &shared) {
                    shared.fail(error.to_string());
                }
            })?;
        Ok(Recorder {
            messages,
            encoding,
            writing,
            progress,
        })
    }

    pub(super) fn record(&self, batch: &Batch) {
        // Once the recording has stopped nobody receives, and the run goes on unrecorded.
        let _ = self.messages.send(Message::Batch(batch.clone()));
    }

    /// Gives the recording's size, or why it stops early.
    pub(super) fn finish(self) -> Result<u64, String> {
        let _ = self.messages.send(Message::End);
        let progress = self.close();
        match progress.explain_failure() {
            Some(message) => Err(message),
            None => Ok(progress.written_bytes.load(Relaxed)),
        }
    }

    pub(super) fn cancel(self) {
        self.close();
    }

    /// A thread that is stuck in a write is left behind.
    fn close(self) -> Arc<Progress> {
        drop(self.messages);
        self.encoding.join().expect("the encoder does not panic");
        let patience = self.progress.patience.at_the_end;
        if self.writing.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
            let cause = format!("the disk had not caught up {patience:?} after the app ended");
            self.progress.fail(cause);
        }
        self.progress
    }
}

fn encode(
    header: &RunHeader,
    messages: Receiver<Message>,
    frames: &Sender<Frame>,
    progress: &Progress,
) -> io::Result<()> {
    let mut messages = messages.into_iter().peekable();
    if messages.peek().is_none() {
        return Ok(());
    }
    let mut writer = Writer::new(Vec::new(), header)?;
    let mut watermark = 0;
    for message in messages {
        match message {
            Message::Batch(batch) => {
                watermark = batch.watermark;
                writer.write(&batch)?;
            }
            Message::End => writer.finish()?,
        }
        let bytes = take(writer.get_mut());
        let waiting_bytes = progress.waiting_bytes.fetch_add(bytes.len(), Relaxed);
        if waiting_bytes > progress.patience.backlog_bytes {
            return Err(io::Error::other("the disk is too slow for these events"));
        }
        let sent = frames.send(Frame { bytes, watermark });
        if sent.is_err() {
            // A write has failed, and its thread says why.
            break;
        }
    }
    Ok(())
}

fn write(mut output: impl Write, frames: Receiver<Frame>, progress: &Progress) -> io::Result<()> {
    for frame in frames {
        output.write_all(&frame.bytes)?;
        output.flush()?;
        let size = frame.bytes.len();
        progress.waiting_bytes.fetch_sub(size, Relaxed);
        progress.written_bytes.fetch_add(size as u64, Relaxed);
        progress.written_watermark.store(frame.watermark, Relaxed);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cuhost_events::kinds::kernel;
    use cuhost_events::{BatchBuilder, Projection};
    use cuhost_recording::Reader;
    use cuhost_report::Report;

    use super::*;

    struct Deaf;

    impl LiveListener for Deaf {
        fn window_closed(&self, _: &Report) {}
        fn warn(&self, _: &str) {}
    }

    /// Each write waits until the test takes it.
    struct SlowDisk(Sender<Vec<u8>>);

    impl Write for SlowDisk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.send(bytes.into()).map_err(io::Error::other)?;
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    /// Records 1,000 batches to a disk that takes nothing until the run is over. Gives the message,
    /// and how many batches can be read of what the disk takes afterwards.
    fn record_to_a_stuck_disk(backlog_bytes: usize) -> (String, usize) {
        let patience = Patience {
            backlog_bytes,
            at_the_end: Duration::from_millis(10),
        };
        let (disk, writes) = crossbeam_channel::bounded(0);
        let header = RunHeader::default();
        let listener = Arc::new(Deaf);
        let recorder =
            Recorder::with_patience(SlowDisk(disk), "run".into(), header, listener, patience);
        let recorder = recorder.unwrap();
        let mut builder = BatchBuilder::default();
        for number in 0..1000 {
            builder.row(kernel::KIND).set(kernel::GRID_X, number);
            recorder.record(&builder.finish(number.into()));
        }
        let message = recorder.finish().unwrap_err();

        let bytes = Vec::from_iter(writes.into_iter().flatten());
        let mut reader = Reader::new(bytes.as_slice(), Projection::everything()).unwrap();
        let batches = std::iter::from_fn(|| reader.next_batch().ok()?).count();
        (message, batches)
    }

    #[test]
    fn the_backlog_is_bounded_and_what_it_held_replays() {
        let (message, batches) = record_to_a_stuck_disk(2000);
        assert!(message.contains("too slow"), "{message}");
        assert!((1..200).contains(&batches), "{batches}");
    }

    #[test]
    fn the_end_of_a_run_does_not_wait_for_a_stuck_disk() {
        let (message, batches) = record_to_a_stuck_disk(usize::MAX);
        assert!(message.contains("had not caught up"), "{message}");
        assert_eq!(batches, 1000);
    }
}
