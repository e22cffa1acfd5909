//! Events as Parquet: a dataset for each kind, partitioned by rank.
//!
//! Parquet is written a row group at a time, so rows are held until there are enough. All partitions
//! share one limit on that memory, which therefore does not grow with the number of ranks.

#[cfg(feature = "arrow")]
mod arrow;
mod cells;
mod chunk;
mod dictionary;
mod fields;
mod hybrid;
mod partition;
mod resolver;
mod runs;
#[cfg(test)]
mod tests;
mod texts;
mod threads;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, mem};

use anyhow::{Context, Result, ensure};
use cuhost_events::{Batch, KindId, LabelName, Role, Table};

#[cfg(feature = "arrow")]
pub use arrow::ArrowBatches;
use fields::fields_of;
use partition::Partition;
use resolver::{RankedRows, Resolver};

/// When this much is held, the largest partition is written out as a row group.
const BUFFER_BYTES: usize = 64 << 20;

/// How many rows are added between looks at that limit.
const ROWS_AT_ONCE: usize = 1024;

const MAX_OPEN_FILES: usize = 32;

/// Takes the batches of one source after another.
pub trait Destination {
    /// Comes first, with the labels that get a column.
    fn begin(&mut self, labels: BTreeSet<LabelName>) -> Result<()>;

    /// The batches that follow come from the source with this name.
    fn begin_source(&mut self, name: &str) -> Result<()>;

    fn add(&mut self, batch: &Batch) -> Result<()>;
}

/// Writes `FOLDER/KIND/rank=N/part-M.parquet`, from one source after another.
pub struct Exporter<'a> {
    folder: &'a Path,
    labels: BTreeSet<LabelName>,
    resolver: Resolver,
    /// By kind and rank.
    partitions: BTreeMap<(KindId, Option<u32>), Partition>,
    row_counts: BTreeMap<KindId, u64>,
    /// The kinds that have rows with no rank.
    rankless: BTreeSet<KindId>,
    /// The bytes of the partitions' cells.
    held_cell_bytes: usize,
}

impl<'a> Exporter<'a> {
    /// Makes `folder`, which must be new or empty.
    pub fn new(folder: &'a Path) -> Result<Self> {
        let complaint = || format!("cannot make the folder {}", folder.display());
        fs::create_dir_all(folder).with_context(complaint)?;
        let old_file = fs::read_dir(folder).with_context(complaint)?.next();
        ensure!(
            old_file.is_none(),
            "{} is not empty, and queries would count old files with the new; name a new folder",
            folder.display()
        );
        Ok(Exporter {
            folder,
            labels: BTreeSet::new(),
            resolver: Resolver::default(),
            partitions: BTreeMap::new(),
            row_counts: BTreeMap::new(),
            rankless: BTreeSet::new(),
            held_cell_bytes: 0,
        })
    }

    /// The batches that follow come from the source with this name.
    pub fn begin_source(&mut self, name: &str) -> Result<()> {
        self.close_partitions()?;
        self.resolver.begin_source(name);
        Ok(())
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        // Texts are shared between partitions, so only writing them all releases any.
        if self.resolver.texts.held_bytes() > BUFFER_BYTES / 2 {
            self.close_partitions()?;
            self.resolver.forget_texts();
        }
        self.resolver.begin_batch(batch);
        for table in batch.tables() {
            // A lookup table means something only in its own batch, so its rows are written into
            // those that point at them.
            if table.kind().role() != Role::Lookup {
                self.add_table(batch, table)?;
            }
        }
        self.resolver.end_batch(batch);
        Ok(())
    }

    /// Closes the files, and returns how many rows each dataset got.
    pub fn finish(mut self) -> Result<BTreeMap<KindId, u64>> {
        self.close_partitions()?;
        for &kind in &self.rankless {
            let first = Partition::new(self.folder, kind, Some(0), fields_of(kind, &self.labels));
            first.write_rank_type()?;
        }
        Ok(self.row_counts)
    }

    fn add_table(&mut self, batch: &Batch, table: &Table) -> Result<()> {
        for mut ranked in self.resolver.ranks(batch, table) {
            if ranked.rank.is_none() {
                self.rankless.insert(table.kind());
            }
            while !ranked.rows.is_empty() {
                ranked.rows.start += self.add_first_rows(batch, table, &ranked)?;
                self.make_room()?;
            }
        }
        *self.row_counts.entry(table.kind()).or_default() += table.rows() as u64;
        Ok(())
    }

    /// Returns how many of the rows it has added.
    fn add_first_rows(
        &mut self,
        batch: &Batch,
        table: &Table,
        ranked: &RankedRows,
    ) -> Result<usize> {
        let kind = table.kind();
        let new_partition = || {
            Partition::new(
                self.folder,
                kind,
                ranked.rank,
                fields_of(kind, &self.labels),
            )
        };
        let partition = self
            .partitions
            .entry((kind, ranked.rank))
            .or_insert_with(new_partition);
        let count = ranked.rows.len().min(ROWS_AT_ONCE).min(partition.room());
        let rows = ranked.rows.start..ranked.rows.start + count;

        self.held_cell_bytes -= partition.held_bytes();
        partition.add(count, |field, cells| {
            self.resolver
                .append(batch, table, rows.clone(), field, cells);
        });
        let is_full = partition.room() == 0;
        if is_full {
            partition.flush(&self.resolver.texts)?;
        }
        self.held_cell_bytes += partition.held_bytes();
        if is_full {
            self.limit_open_files()?;
        }
        Ok(count)
    }

    fn make_room(&mut self) -> Result<()> {
        let text_bytes = self.resolver.texts.held_bytes().min(BUFFER_BYTES / 2);
        if self.held_cell_bytes + text_bytes <= BUFFER_BYTES {
            return Ok(());
        }
        let partitions = self.partitions.values_mut();
        if let Some(largest) = partitions.max_by_key(|partition| partition.held_bytes()) {
            self.held_cell_bytes -= largest.held_bytes();
            largest.flush(&self.resolver.texts)?;
        }
        self.limit_open_files()
    }

    fn limit_open_files(&mut self) -> Result<()> {
        let partitions = self.partitions.values();
        let open_files = partitions.filter(|partition| partition.has_open_file());
        if open_files.count() >= MAX_OPEN_FILES {
            self.close_partitions()?;
        }
        Ok(())
    }

    fn close_partitions(&mut self) -> Result<()> {
        self.held_cell_bytes = 0;
        for partition in mem::take(&mut self.partitions).into_values() {
            partition.close(&self.resolver.texts)?;
        }
        Ok(())
    }
}

impl Destination for Exporter<'_> {
    fn begin(&mut self, labels: BTreeSet<LabelName>) -> Result<()> {
        self.labels = labels;
        Ok(())
    }

    fn begin_source(&mut self, name: &str) -> Result<()> {
        Exporter::begin_source(self, name)
    }

    fn add(&mut self, batch: &Batch) -> Result<()> {
        Exporter::add(self, batch)
    }
}
