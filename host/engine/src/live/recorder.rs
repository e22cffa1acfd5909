//! Writes the recording, on a thread of its own.

use std::io::{self, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use cuhost_events::{Batch, RunHeader};
use cuhost_recording::Writer;

use super::LiveListener;
use crate::identity;

/// How many batches may wait for the disk.
const BACKLOG: usize = 64;

enum Message {
    Batch(Batch),
    End,
}

pub struct Recorder {
    messages: Sender<Message>,
    /// Gives the recording's size, or why it stops early.
    writing: JoinHandle<Result<u64, String>>,
}

impl Recorder {
    /// Nothing is written to `output` until the run has a batch or finishes. So a run that is
    /// cancelled can leave an earlier file as it was. `name` is what messages call the output.
    pub fn new(
        output: impl Write + Send + 'static,
        name: String,
        mut header: RunHeader,
        listener: Arc<dyn LiveListener>,
    ) -> Result<Recorder> {
        identity::stamp(&mut header)?;
        let (messages, received) = crossbeam_channel::bounded(BACKLOG);
        let record = move || {
            write(output, &header, received).map_err(|error| {
                let message =
                    format!("The recording {name} stops early, and replays up to there: {error}");
                listener.warn(&message);
                message
            })
        };
        let writing = thread::Builder::new().name("record".into()).spawn(record)?;
        Ok(Recorder { messages, writing })
    }

    pub(super) fn record(&self, batch: &Batch) {
        // Once a write has failed nobody receives, and the run goes on unrecorded.
        let _ = self.messages.send(Message::Batch(batch.clone()));
    }

    pub(super) fn finish(self) -> Result<u64, String> {
        let _ = self.messages.send(Message::End);
        self.writing.join().expect("the writer does not panic")
    }

    pub(super) fn cancel(self) {
        drop(self.messages);
        let _ = self.writing.join();
    }
}

fn write(output: impl Write, header: &RunHeader, messages: Receiver<Message>) -> io::Result<u64> {
    let mut messages = messages.into_iter().peekable();
    if messages.peek().is_none() {
        return Ok(0);
    }
    let mut writer = Writer::new(output, header)?;
    for message in messages {
        match message {
            Message::Batch(batch) => writer.write(&batch)?,
            Message::End => {
                writer.finish()?;
                break;
            }
        }
    }
    Ok(writer.bytes_written())
}
