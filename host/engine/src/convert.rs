//! Writes any sources as one recording.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use cuhost_events::kinds::{notice, window};
use cuhost_events::{Batch, BatchBuilder, ColumnType, Projection, RunHeader, Source, Values, id};
use cuhost_recording::Writer;

use crate::verdict::{damaged, missing_rank};
use crate::{JobCheck, Merge, Passage, Windows};

/// Writes all that `sources` hold, with no view or filter, so that the result replays as they do.
pub fn convert(mut sources: Vec<Box<dyn Source>>, output: impl Write) -> Result<()> {
    match &mut sources[..] {
        [only] => copy(only.as_mut(), output),
        _ => merge(sources, output),
    }
}

fn copy(source: &mut dyn Source, output: impl Write) -> Result<()> {
    let mut writer = Writer::new(output, source.header())?;
    let everything = Projection::everything();
    let mut watermark = 0;
    loop {
        match source.next_batch(&everything) {
            Ok(Some(batch)) => {
                watermark = batch.watermark;
                writer.write(&batch)?;
            }
            Ok(None) => break,
            Err(error) => {
                let message = format!("{}: {error}", source.name());
                writer.write(&damaged(&[message], watermark))?;
                break;
            }
        }
    }
    Ok(writer.finish()?)
}

fn merge(sources: Vec<Box<dyn Source>>, output: impl Write) -> Result<()> {
    let source_count = sources.len() as u64;
    let mut merge = Merge::new(sources, Windows::Together)?;
    let header = RunHeader {
        rank: None,
        ..merge.header().clone()
    };
    let mut writer = Writer::new(output, &header)?;
    while let Some(passage) = merge.next_passage() {
        let (Passage::Batch(mut batch) | Passage::Epilogue(mut batch)) = passage else {
            continue;
        };
        // The files of a job open and close their windows at different times.
        ensure!(
            batch.rows(window::KIND) == 0,
            "recordings with capture windows can't be joined in one file"
        );
        renumber(&mut batch, source_count)?;
        writer.write(&batch)?;
    }

    // What only the separate files can show goes into rows.
    let end = merge.span().end;
    let job = merge.check_job();
    if !merge.damage().is_empty() {
        writer.write(&damaged(merge.damage(), end))?;
    }
    if let Some(text) = &job.unseen_ranks {
        writer.write(&missing_rank(text, end))?;
    }
    writer.write(&notices(job, end))?;
    Ok(writer.finish()?)
}

/// A merge keeps its files apart by the top bits of their ids, which a recording must leave clear
/// for a later merge. So the files' numbers are interleaved instead.
fn renumber(batch: &mut Batch, source_count: u64) -> Result<()> {
    for (column, data) in batch.tables_mut().flat_map(|table| table.columns_mut()) {
        let (ColumnType::Id(entity), Values::W64(values)) = (column.schema().ty, &mut data.values)
        else {
            continue;
        };
        // These have their process's id in the upper half.
        let shift = match entity {
            id::DEVICE => continue,
            "context" | "stream" => 32,
            _ => 0,
        };
        for value in values.iter_mut() {
            *value = interleaved(*value, shift, source_count)
                .context("the files have too many processes or events for one recording")?;
        }
    }
    Ok(())
}

fn interleaved(merged: u64, shift: u32, source_count: u64) -> Option<u64> {
    let source = id::source_of(merged);
    let own = merged ^ id::in_merge(0, source);
    let upper = (own >> shift).checked_mul(source_count)? + source as u64;
    let lower = own & ((1 << shift) - 1);
    let renumbered = upper.checked_mul(1 << shift)? | lower;
    (id::source_of(renumbered) == 0).then_some(renumbered)
}

fn notices(job: JobCheck, time: u64) -> Batch {
    let mut builder = BatchBuilder::standalone();
    let foreign = job.foreign_files.map(|foreign| foreign.reason);
    for text in foreign.iter().chain(&job.ranks_left_out) {
        let text = builder.intern(text);
        builder
            .row(notice::KIND)
            .set(notice::TIME, time)
            .set(notice::TEXT, text);
    }
    builder.finish(time)
}
