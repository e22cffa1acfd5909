//! A scenario as a [`Source`].

use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cuhost_events::{Batch, Progress, Projection, RunHeader, Source, SourceError};
use cuhost_recording::RecordingFile;

use super::Scenario;
use crate::KNOWN_FORMATS;

const MAX_SCENARIO_BYTES: u64 = 16 << 20;

/// A scenario is played to its end as it is opened, so that a mistake on its last line is found
/// before any plugin starts. The result is kept as a recording in memory, which is compact.
pub struct ScenarioFile {
    recording: RecordingFile,
    /// The header and the watermarks are known only at the scenario's end, so they take the place
    /// of those in the recording.
    header: RunHeader,
    watermarks: std::vec::IntoIter<u64>,
}

impl ScenarioFile {
    pub fn read(path: &Path, input: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.take(MAX_SCENARIO_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_SCENARIO_BYTES,
            "not a cuhost recording, and over a scenario's 16 MiB. {KNOWN_FORMATS}"
        );
        let text = cuhost_events::decode_text(&bytes)
            .ok()
            .filter(|text| !text.contains('\0'))
            .with_context(|| {
                format!("not a cuhost recording, nor a scenario saved as UTF-8. {KNOWN_FORMATS}")
            })?;

        let is_named_scenario = path.extension().is_some_and(|ending| ending == "scenario");
        let recorded = match Scenario::parse(&text).and_then(|scenario| scenario.record()) {
            Ok(recorded) => recorded,
            Err(error) if is_named_scenario => return Err(error.into()),
            Err(error) => bail!("not a cuhost recording, nor a scenario: {error}\n{KNOWN_FORMATS}"),
        };

        let name = path.display().to_string();
        let total_bytes = recorded.recording.len() as u64;
        Ok(ScenarioFile {
            recording: RecordingFile::new(name, Cursor::new(recorded.recording), total_bytes)?,
            header: recorded.header,
            watermarks: recorded.watermarks.into_iter(),
        })
    }
}

impl Source for ScenarioFile {
    fn name(&self) -> &str {
        self.recording.name()
    }

    fn header(&self) -> &RunHeader {
        &self.header
    }

    fn next_batch(&mut self, projection: &Projection) -> Result<Option<Batch>, SourceError> {
        let Some(mut batch) = self.recording.next_batch(projection)? else {
            return Ok(None);
        };
        if let Some(watermark) = self.watermarks.next() {
            batch.watermark = watermark;
        }
        Ok(Some(batch))
    }

    fn progress(&self) -> Progress {
        self.recording.progress()
    }
}
