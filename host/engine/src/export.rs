//! Writes the events of sources as Parquet.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use cuhost_events::{KindId, Source, Subscription};
use cuhost_export::Exporter;

use crate::{Merge, Passage, View, ViewOptions, Windows};

pub struct Exported {
    /// How many rows each dataset got.
    pub rows: BTreeMap<KindId, u64>,
    /// Damaged files, files of another job, and ranks or steps that were not found.
    pub warnings: Vec<String>,
}

/// Writes `folder/KIND/rank=N/part-M.parquet`. The folder must be new or empty.
pub fn export(
    sources: Vec<Box<dyn Source>>,
    view: &ViewOptions,
    folder: &Path,
) -> Result<Exported> {
    let names: Vec<String> = sources.iter().map(|source| source.name().into()).collect();
    let mut merge = Merge::new(sources, Windows::Together)?;
    let mut view = View::new(view, &Subscription::default())?;
    let mut exporter = Exporter::new(folder)?;

    // One source at a time, since each usually fills partitions of its own, and few files then
    // need to be open at once.
    for (number, name) in names.iter().enumerate() {
        exporter.begin_source(name)?;
        while let Some(passage) = merge.next_passage_of(number) {
            if let Passage::Batch(batch) = passage {
                view.push(batch);
                write_ready(&mut view, &mut exporter)?;
            }
        }
        view.finish();
        write_ready(&mut view, &mut exporter)?;
    }

    let mut warnings = merge.damage().to_vec();
    let job = merge.check_job();
    if let Some(foreign) = job.foreign_files {
        let reason = foreign.reason;
        warnings.push(format!(
            "the files seem to be from more than one job: {reason}"
        ));
    }
    warnings.extend(job.ranks_left_out);
    warnings.extend(job.unseen_ranks);
    warnings.extend(view.notes());
    Ok(Exported {
        rows: exporter.finish()?,
        warnings,
    })
}

fn write_ready(view: &mut View, exporter: &mut Exporter) -> Result<()> {
    while let Some(batch) = view.next_batch() {
        exporter.add(&batch)?;
    }
    Ok(())
}
