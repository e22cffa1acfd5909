//! A recording as a [`Source`]. Thousands of these can be open at once, in little memory.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use cuhost_events::{Batch, Progress, Projection, RunHeader, Source, SourceError};

use crate::ReadError;
use crate::format::{Decoder, Scratch};

thread_local! {
    /// Decoding needs megabytes of working memory, but only during a call. The files of a merge
    /// are read in turn, so they share it.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

pub struct RecordingFile {
    name: String,
    total_bytes: u64,
    input: Input,
    decoder: Decoder,
}

enum Input {
    Open(Box<dyn Read + Send>),
    /// A regular file that is opened again for each batch.
    Closed(PathBuf),
}

impl RecordingFile {
    /// Reads the header from `input`. `total_bytes` is its size, or 0 where that is unknown.
    pub fn new(
        name: String,
        mut input: impl Read + Send + 'static,
        total_bytes: u64,
    ) -> Result<Self, ReadError> {
        let decoder = SCRATCH.with_borrow_mut(|scratch| Decoder::new(&mut input, scratch))?;
        Ok(RecordingFile {
            name,
            total_bytes,
            input: Input::Open(Box::new(input)),
            decoder,
        })
    }

    /// Gives up its descriptor, and from now on opens the regular file `path` for each batch.
    pub fn close_between_batches(&mut self, path: &Path) {
        self.input = Input::Closed(path.into());
    }
}

impl Source for RecordingFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn header(&self) -> &RunHeader {
        self.decoder.run()
    }

    fn next_batch(&mut self, projection: &Projection) -> Result<Option<Batch>, SourceError> {
        let batch = match &mut self.input {
            Input::Open(input) => read_batch(&mut self.decoder, input, projection)?,
            Input::Closed(path) => {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(self.decoder.offset()))?;
                read_batch(&mut self.decoder, &mut file, projection)?
            }
        };
        Ok(batch)
    }

    fn progress(&self) -> Progress {
        Progress {
            read_bytes: self.decoder.offset(),
            total_bytes: self.total_bytes,
        }
    }
}

fn read_batch(
    decoder: &mut Decoder,
    input: &mut impl Read,
    projection: &Projection,
) -> Result<Option<Batch>, ReadError> {
    let batch =
        SCRATCH.with_borrow_mut(|scratch| decoder.next_batch(input, scratch, projection))?;
    if batch.is_some() {
        return Ok(batch);
    }
    // Recordings that were joined with `cat` would otherwise read as the first one alone.
    let bytes_after_end = input.read(&mut [0])?;
    if bytes_after_end > 0 {
        return Err(ReadError::Damaged {
            offset: decoder.offset(),
            cause: "more data follows the recording's end; give each recording as a file of its own",
        });
    }
    Ok(None)
}
