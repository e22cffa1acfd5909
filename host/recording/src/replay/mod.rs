//! Recordings and scenarios as one stream of batches, on one time axis.

mod source;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cuhost_events::{
    Batch, ColumnData, ColumnType, Interner, Projection, RunHeader, Subscription, Values, id,
};
use rustc_hash::FxHashSet;
use wildmatch::WildMatch;

use crate::format::Scratch;
use crate::remap::Remap;
use source::Source;

/// Files past this many are reopened for each batch, to stay under any limit on descriptors.
const FILES_HELD_OPEN: usize = 16;

/// Reads files together. It holds no batch back, so memory doesn't depend on their length.
pub struct Replay {
    header: RunHeader,
    files: Vec<Merged>,
    /// The files that have more to read, each under the watermark that it has reached.
    unfinished: BinaryHeap<Reverse<(u64, usize)>>,
    projection: Projection,
    scratch: Scratch,
    strings: Interner,
    damage: Vec<String>,
}

struct Merged {
    source: Source,
    /// How long after the earliest file this one's time axis starts.
    delay: u64,
    remap: Remap,
}

impl Replay {
    pub fn open(paths: &[PathBuf]) -> Result<Replay> {
        ensure!(
            paths.len() <= id::MAX_SOURCES,
            "{} files are more than the {} that merge",
            paths.len(),
            id::MAX_SOURCES
        );
        let mut scratch = Scratch::default();
        let mut seen = FxHashSet::default();
        let mut sources = Vec::new();
        for (number, path) in paths.iter().enumerate() {
            let is_new = seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone()));
            ensure!(
                is_new,
                "{} is given twice, which would count its events twice",
                path.display()
            );
            let source = Source::open(path, number < FILES_HELD_OPEN, &mut scratch);
            sources.push(source.with_context(|| path.display().to_string())?);
        }
        let header = sources
            .iter()
            .map(|source| source.header().clone())
            .reduce(merge_headers);
        let header = header.context("no recording was given")?;
        let merged = |source: Source| {
            let delay = source.header().start_unix_ns - header.start_unix_ns;
            Merged {
                source,
                delay,
                remap: Remap::default(),
            }
        };
        let files: Vec<Merged> = sources.into_iter().map(merged).collect();
        Ok(Replay {
            unfinished: files
                .iter()
                .enumerate()
                .map(|(number, file)| Reverse((file.delay, number)))
                .collect(),
            header,
            files,
            projection: Projection::everything(),
            scratch,
            strings: Interner::default(),
            damage: Vec::new(),
        })
    }

    /// The earliest start, and what every file collected.
    pub fn header(&self) -> &RunHeader {
        &self.header
    }

    /// Limits later batches to these columns. The others are not decompressed.
    pub fn set_projection(&mut self, projection: Projection) {
        self.projection = projection;
    }

    /// The next batch of the file that is furthest behind. A damaged file ends at its damage.
    pub fn next_batch(&mut self) -> Option<Batch> {
        loop {
            let Reverse((_, number)) = self.unfinished.pop()?;
            let Some(mut batch) = self.next_batch_of(number) else {
                continue;
            };
            self.unfinished.push(Reverse((batch.watermark, number)));
            batch.watermark = self
                .unfinished
                .peek()
                .map_or(batch.watermark, |Reverse((lowest, _))| *lowest);
            return Some(batch);
        }
    }

    /// One sentence for each file that has ended early so far.
    pub fn damage(&self) -> &[String] {
        &self.damage
    }

    /// Bytes read, and bytes in all.
    pub fn progress(&self) -> (u64, u64) {
        let sizes = self
            .files
            .iter()
            .map(|file| (file.source.bytes_read(), file.source.bytes));
        sizes.fold((0, 0), |(all_read, all), (read, size)| {
            (all_read + read, all + size.max(read))
        })
    }

    /// The next batch of one file, with the merge's times, ids and strings.
    pub(crate) fn next_batch_of(&mut self, number: usize) -> Option<Batch> {
        let is_merge = self.files.len() > 1;
        let file = &mut self.files[number];
        let mut batch = file
            .source
            .next_batch(&mut self.scratch, &self.projection)
            .unwrap_or_else(|error| {
                self.damage.push(format!(
                    "{}: {error}; the events before that were read",
                    file.source.path.display()
                ));
                None
            })?;
        if is_merge {
            file.translate(&mut batch, number, &mut self.strings);
        }
        Some(batch)
    }
}

impl Merged {
    fn translate(&mut self, batch: &mut Batch, number: usize, interner: &mut Interner) {
        let strings = batch.strings.clone();
        self.remap.begin_batch(&strings);
        for (column, data) in batch.tables_mut().flat_map(|table| table.columns_mut()) {
            match column.schema().ty {
                ColumnType::Timestamp => map_valid(data, |time| time.saturating_add(self.delay)),
                ColumnType::Id(entity) if entity != "device" => {
                    map_valid(data, |own| id::in_merge(own, number))
                }
                ColumnType::String => self
                    .remap
                    .column(data, &strings, |text| interner.intern(text)),
                _ => {}
            }
        }
        batch.strings = interner.finish_batch();
        batch.watermark = batch.watermark.saturating_add(self.delay);
    }
}

fn map_valid(data: &mut ColumnData, change: impl Fn(u64) -> u64) {
    if let Values::W64(values) = &mut data.values {
        values.iter_mut().for_each(|value| *value = change(*value));
        values
            .iter_mut()
            .zip(&data.validity)
            .for_each(|(value, &valid)| *value *= u64::from(valid));
    }
}

fn merge_headers(first: RunHeader, second: RunHeader) -> RunHeader {
    let collected = shared(&first.collected, &second.collected);
    RunHeader {
        collected,
        ..if second.start_unix_ns < first.start_unix_ns {
            second
        } else {
            first
        }
    }
}

/// What both runs collected.
fn shared(first: &Subscription, second: &Subscription) -> Subscription {
    let covers = |globs: &BTreeSet<String>, function: &str| {
        globs.is_empty()
            || globs
                .iter()
                .any(|glob| WildMatch::new(glob).matches(function))
    };
    let kinds = first.kinds.iter().filter_map(|(kind, ours)| {
        let theirs = second.kinds.get(kind)?;
        let both: BTreeSet<String> = ours
            .union(theirs)
            .filter(|glob| covers(ours, glob) && covers(theirs, glob))
            .cloned()
            .collect();
        (!both.is_empty() || ours.is_empty() && theirs.is_empty()).then(|| (kind.clone(), both))
    });
    Subscription {
        kinds: kinds.collect(),
        metrics: first
            .metrics
            .intersection(&second.metrics)
            .cloned()
            .collect(),
        metric_interval_ns: first
            .metric_interval_ns
            .zip(second.metric_interval_ns)
            .map(|(a, b)| a.max(b)),
    }
}
