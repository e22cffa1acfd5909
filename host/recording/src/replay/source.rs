//! One file of a replay: a recording, or a scenario that has been made into one.

use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use cuhost_events::{Batch, Projection, RunHeader};

use crate::format::{Decoder, MAGIC, Scratch};
use crate::{ReadError, Scenario};

const MAX_SCENARIO_BYTES: u64 = 16 << 20;

pub struct Source {
    pub path: PathBuf,
    /// The file's size, or 0 for a pipe.
    pub bytes: u64,
    /// `None` for a file that is opened anew for each batch.
    input: Option<Box<dyn Read + Send>>,
    decoder: Decoder,
    /// A scenario's watermarks, which are known only once all its batches are made.
    watermarks: std::vec::IntoIter<u64>,
}

impl Source {
    /// Without `hold_open`, a regular file takes no descriptor between batches.
    pub fn open(path: &Path, hold_open: bool, scratch: &mut Scratch) -> Result<Self> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        let mut head = Vec::new();
        (&mut file)
            .take(MAGIC.len() as u64)
            .read_to_end(&mut head)?;
        ensure!(!head.is_empty(), "the file is empty");
        if head != MAGIC {
            return Self::of_scenario(path, Cursor::new(head).chain(file), scratch);
        }
        let decoder = Decoder::new(&mut MAGIC.chain(&mut file), scratch)?;
        let input = (hold_open || !metadata.is_file()).then(|| Box::new(file) as _);
        Ok(Source {
            path: path.into(),
            bytes: metadata.len(),
            input,
            decoder,
            watermarks: Vec::new().into_iter(),
        })
    }

    fn of_scenario(path: &Path, input: impl Read, scratch: &mut Scratch) -> Result<Self> {
        let mut bytes = Vec::new();
        input.take(MAX_SCENARIO_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_SCENARIO_BYTES,
            "not a cuhost recording, and over a scenario's 16 MiB"
        );
        let text = str::from_utf8(&bytes)
            .ok()
            .filter(|text| !text.contains('\0'));
        let text = text.context("not a cuhost recording, nor a scenario saved as UTF-8")?;
        let recorded = Scenario::parse(text)
            .and_then(|scenario| scenario.record())
            .map_err(|error| {
                let is_named_so = path
                    .extension()
                    .is_some_and(|extension| extension == "scenario");
                if is_named_so {
                    anyhow!(error)
                } else {
                    anyhow!("not a cuhost recording, nor a scenario: {error}")
                }
            })?;
        let bytes = recorded.recording.len() as u64;
        let mut input = Cursor::new(recorded.recording);
        let mut decoder = Decoder::new(&mut input, scratch)?;
        decoder.run = recorded.header;
        let watermarks = recorded.watermarks.into_iter();
        Ok(Source {
            path: path.into(),
            bytes,
            input: Some(Box::new(input)),
            decoder,
            watermarks,
        })
    }

    pub fn header(&self) -> &RunHeader {
        &self.decoder.run
    }

    pub fn bytes_read(&self) -> u64 {
        self.decoder.offset()
    }

    pub fn next_batch(
        &mut self,
        scratch: &mut Scratch,
        projection: &Projection,
    ) -> Result<Option<Batch>, ReadError> {
        let mut reopened;
        let mut input: &mut dyn Read = match &mut self.input {
            Some(input) => input,
            None => {
                reopened = File::open(&self.path)?;
                reopened.seek(SeekFrom::Start(self.decoder.offset()))?;
                &mut reopened
            }
        };
        let Some(mut batch) = self.decoder.next_batch(&mut input, scratch, projection)? else {
            let cause =
                "more data follows the recording's end; give each recording as a file of its own";
            let ends_here = input.read(&mut [0])? == 0;
            return if ends_here {
                Ok(None)
            } else {
                Err(ReadError::Damaged {
                    offset: self.bytes_read(),
                    cause,
                })
            };
        };
        batch.watermark = self.watermarks.next().unwrap_or(batch.watermark);
        Ok(Some(batch))
    }
}
