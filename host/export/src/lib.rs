//! Events as Parquet: a dataset for each kind, partitioned by rank.

mod fields;
mod part;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cuhost_events::{Batch, KindId, Role};

use fields::Resolver;
use part::Partition;

/// When this much is held, the largest partition is written out as a row group.
const BUFFER_BYTES: usize = 64 << 20;

/// How many rows are added between looks at that limit.
const ROWS_AT_ONCE: usize = 512;

const MAX_OPEN_FILES: usize = 32;

/// Writes `FOLDER/KIND/rank=N/part-M.parquet`, from one source after another.
pub struct Exporter<'a> {
    datasets: Datasets<'a>,
    resolver: Resolver,
}

impl<'a> Exporter<'a> {
    /// Makes `folder`, which must be new or empty.
    pub fn new(folder: &'a Path) -> Result<Self> {
        let mut old_files = fs::create_dir_all(folder)
            .and_then(|()| fs::read_dir(folder))
            .with_context(|| format!("cannot make the folder {}", folder.display()))?;
        ensure!(
            old_files.next().is_none(),
            "{} is not empty, and queries would count old files with the new; name a new folder",
            folder.display()
        );
        let datasets = Datasets {
            folder,
            partitions: BTreeMap::new(),
            rows: BTreeMap::new(),
            held_bytes: 0,
        };
        Ok(Exporter {
            datasets,
            resolver: Resolver::default(),
        })
    }

    /// The batches that follow come from the source with this name.
    pub fn begin_source(&mut self, name: &str) -> Result<()> {
        self.datasets.close()?;
        self.resolver.begin_file(name);
        Ok(())
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        self.datasets.add(batch, &mut self.resolver)
    }

    /// Closes the files, and returns how many rows each dataset got.
    pub fn finish(mut self) -> Result<BTreeMap<KindId, u64>> {
        self.datasets.close()?;
        Ok(self.datasets.rows)
    }
}

struct Datasets<'a> {
    folder: &'a Path,
    partitions: BTreeMap<(KindId, Option<u32>), Partition>,
    rows: BTreeMap<KindId, u64>,
    held_bytes: usize,
}

impl Datasets<'_> {
    fn add(&mut self, batch: &Batch, resolver: &mut Resolver) -> Result<()> {
        resolver.begin_batch(batch);
        self.held_bytes += batch
            .strings
            .local()
            .iter()
            .map(|text| text.len())
            .sum::<usize>();
        for table in batch
            .tables()
            .filter(|table| table.kind().role() != Role::Lookup)
        {
            let kind = table.kind();
            let mut by_rank: BTreeMap<Option<u32>, Vec<usize>> = BTreeMap::new();
            for (row, rank) in resolver.ranks(batch, table).into_iter().enumerate() {
                by_rank.entry(rank).or_default().push(row);
            }
            for (rank, rows) in by_rank {
                for rows in rows.chunks(ROWS_AT_ONCE) {
                    let partition = self.partitions.entry((kind, rank));
                    let partition =
                        partition.or_insert_with(|| Partition::new(self.folder, kind, rank));
                    self.held_bytes += partition
                        .add(|field, cells| resolver.append(batch, table, rows, field, cells));
                    if self.held_bytes > BUFFER_BYTES {
                        self.make_room()?;
                    }
                }
            }
            *self.rows.entry(kind).or_default() += table.rows() as u64;
        }
        resolver.end_batch(batch);
        Ok(())
    }

    fn make_room(&mut self) -> Result<()> {
        let open_files = self
            .partitions
            .values()
            .filter(|partition| partition.is_open())
            .count();
        let local_text = self.held_bytes
            - self
                .partitions
                .values()
                .map(Partition::held_bytes)
                .sum::<usize>();
        // Local text is shared between partitions, so only writing them all is sure to release it.
        if open_files >= MAX_OPEN_FILES || local_text > BUFFER_BYTES / 2 {
            return self.close();
        }
        if let Some(largest) = self
            .partitions
            .values_mut()
            .max_by_key(|partition| partition.held_bytes())
        {
            self.held_bytes -= largest.held_bytes();
            largest.write_row_group()?;
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.held_bytes = 0;
        std::mem::take(&mut self.partitions)
            .into_values()
            .try_for_each(|mut partition| partition.close())
    }
}
