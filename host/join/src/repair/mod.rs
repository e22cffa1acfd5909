//! Does for a source's finished batches what an older or simpler join left undone.

mod inheritance;
mod interleaving;

use std::collections::BTreeSet;

use cuhost_events::kinds::{allocation, copy, kernel, launch, memset};
use cuhost_events::{Batch, Progress, Projection, RunHeader, Source, SourceError};

use crate::kept::Additions;
use crate::{Bodies, Doubt};
use inheritance::Inheritance;
use interleaving::Interleaving;

/// A source up to this size is read with every column that helps to join bodies, since that takes no time to speak
/// of. A larger one is only from its first body on.
const SMALL_SOURCE_BYTES: u64 = 256 << 10;

/// Each is about one process.
type Doubts = BTreeSet<(u64, Doubt)>;

/// A source whose graph bodies are joined, whose threads inherit no modules, and whose doubts are stated.
pub struct Repaired {
    source: Box<dyn Source>,
    columns: Option<Columns>,
    bodies: Bodies,
    inheritance: Inheritance,
    interleaving: Interleaving,
    stated: Doubts,
    /// How the source ended. It is told after the batches that were held back.
    end: Option<Result<(), SourceError>>,
}

/// What the reader asks for, and what is therefore asked of the source.
struct Columns {
    wanted: Projection,
    has_bodies: bool,
    read: Projection,
}

impl Repaired {
    /// Returns `source` as it is if it needs no repair. A run with an id was recorded with all of this done.
    pub fn wrap(source: Box<dyn Source>) -> Box<dyn Source> {
        if source.header().id.is_some() {
            return source;
        }
        Box::new(Repaired {
            source,
            columns: None,
            bodies: Bodies::default(),
            inheritance: Inheritance::default(),
            interleaving: Interleaving::default(),
            stated: Doubts::new(),
            end: None,
        })
    }

    fn read_batch(&mut self, wanted: &Projection) -> Result<Option<Batch>, SourceError> {
        let has_bodies = self.bodies.has_seen_any();
        let known = self.columns.take();
        let known = known.filter(|known| known.wanted == *wanted && known.has_bodies == has_bodies);
        let columns = known.unwrap_or_else(|| self.columns_for(wanted, has_bodies));
        self.source.next_batch(&self.columns.insert(columns).read)
    }

    fn columns_for(&self, wanted: &Projection, has_bodies: bool) -> Columns {
        let mut read = wanted.clone();
        Bodies::add_required_columns(&mut read);
        let is_small = (1..=SMALL_SOURCE_BYTES).contains(&self.progress().total_bytes);
        if has_bodies || is_small {
            Bodies::add_helpful_columns(&mut read);
        }
        if reads_scopes(wanted) {
            for column in interleaving::COLUMNS {
                read.add(column);
            }
        }
        Columns {
            wanted: wanted.clone(),
            has_bodies,
            read,
        }
    }

    fn repair(&mut self, mut batch: Batch, wanted: &Projection) {
        if reads_scopes(wanted) {
            let mut doubts = Doubts::new();
            self.inheritance.repair(&mut batch, &mut doubts);
            self.interleaving.observe(&batch, &mut doubts);
            doubts.retain(|&doubt| self.stated.insert(doubt));
            state(&doubts, &mut batch);
        }
        self.bodies.push(batch);
    }
}

/// Where nobody reads which ranges work is in, no number depends on it.
fn reads_scopes(projection: &Projection) -> bool {
    let links = [
        kernel::SCOPE,
        copy::SCOPE,
        memset::SCOPE,
        launch::SCOPE,
        allocation::SCOPE,
    ];
    links.iter().any(|link| projection.has(link.id))
}

/// Adds a `blind_spot` row for each doubt.
fn state(doubts: &Doubts, batch: &mut Batch) {
    if doubts.is_empty() {
        return;
    }
    let mut additions = Additions::to(batch);
    for &(process, doubt) in doubts {
        doubt.add_row(process, batch.watermark, &mut additions);
    }
    additions.finish(batch);
}

impl Source for Repaired {
    fn name(&self) -> &str {
        self.source.name()
    }

    fn header(&self) -> &RunHeader {
        self.source.header()
    }

    fn next_batch(&mut self, projection: &Projection) -> Result<Option<Batch>, SourceError> {
        loop {
            if let Some(batch) = self.bodies.next_batch() {
                return Ok(Some(batch));
            }
            if let Some(end) = &mut self.end {
                return std::mem::replace(end, Ok(())).map(|()| None);
            }
            match self.read_batch(projection) {
                Ok(Some(batch)) => self.repair(batch, projection),
                end => {
                    self.bodies.end();
                    self.end = Some(end.map(drop));
                }
            }
        }
    }

    fn progress(&self) -> Progress {
        self.source.progress()
    }
}
