//! Finds the steps of a merge's files one file at a time.
//!
//! The step finder must hold several steps of each process, and there is no room to do that for
//! thousands at once. So each file is first read alone, and written with its steps to a temporary
//! file. The merge then reads those copies, and every rank has the steps that it would have alone.

use anyhow::Result;
use cuhost_events::{Batch, Progress, Projection, RunHeader, Source, SourceError};
use cuhost_import::Spool;
use cuhost_recording::{RecordingFile, Writer};

use crate::View;

/// A copy of a source that has `step` rows, and the columns `step` and `phase`.
pub(crate) struct Stepped {
    copy: RecordingFile,
    header: RunHeader,
    /// Why the source ended early. It is told where the copy ends.
    damage: Option<SourceError>,
}

impl Stepped {
    /// Reads all of `source` through `view`, and keeps the columns of `projection`.
    pub fn new(
        source: &mut dyn Source,
        view: &mut View,
        projection: &Projection,
        spool: &mut Spool,
    ) -> Result<Stepped> {
        let mut writer = Writer::new(&mut *spool, source.header())?;
        let mut written_until = 0;
        let mut write_ready = |view: &mut View| -> Result<()> {
            while let Some(batch) = view.next_batch() {
                // The finder gives an empty batch for each that it holds.
                if batch.is_news_after(written_until) {
                    written_until = batch.watermark;
                    writer.write(&batch)?;
                }
            }
            Ok(())
        };
        let damage = loop {
            match source.next_batch(projection) {
                Ok(Some(batch)) => view.push(batch),
                Ok(None) => break None,
                Err(error) => break Some(error),
            }
            write_ready(view)?;
        };
        view.finish();
        write_ready(view)?;
        writer.finish()?;
        drop(writer);

        let piece = spool.end_piece()?;
        let total_bytes = piece.unread_bytes();
        Ok(Stepped {
            copy: RecordingFile::new(source.name().into(), piece, total_bytes)?,
            header: source.header().clone(),
            damage,
        })
    }
}

impl Source for Stepped {
    fn name(&self) -> &str {
        self.copy.name()
    }

    fn header(&self) -> &RunHeader {
        &self.header
    }

    fn next_batch(&mut self, projection: &Projection) -> Result<Option<Batch>, SourceError> {
        match self.copy.next_batch(projection)? {
            Some(batch) => Ok(Some(batch)),
            None => self.damage.take().map_or(Ok(None), Err),
        }
    }

    fn progress(&self) -> Progress {
        self.copy.progress()
    }
}
