//! Finds each kernel's group, and keeps the groups' durations.

use cuhost_sdk::TextCache;
use cuhost_sdk::events::Kernel;
use cuhost_sdk::prelude::*;
use rustc_hash::FxHashMap;

use crate::grouping::{Grouping, Key};

/// Kernels of any further group are counted together in one last row.
pub const MAX_GROUPS: usize = 16_384;

#[derive(Default)]
pub struct Group {
    /// The row past [`MAX_GROUPS`] has none.
    pub key: Option<Key>,
    pub durations: Durations,
    pub untimed: u64,
}

impl Group {
    pub fn calls(&self) -> u64 {
        self.durations.count() + self.untimed
    }

    #[inline(always)]
    pub fn add(&mut self, duration: Option<u64>) {
        match duration {
            Some(ns) => self.durations.add(ns),
            None => self.untimed += 1,
        }
    }
}

#[derive(Default)]
pub struct Groups {
    pub grouping: Grouping,
    /// By number, in the order in which they were first seen.
    pub all: Vec<Group>,
    numbers: FxHashMap<Option<Key>, usize>,
    /// Grouping by name is the default, and this spares it nearly all hashing.
    latest: TextCache<LatestGroup>,
}

/// The group of the latest kernel that had a name.
#[derive(Clone, Copy)]
struct LatestGroup {
    /// Its instance, registers, shared memory and block. A kernel that has the same is in the same group.
    resources: [u32; 5],
    number: usize,
}

impl Groups {
    /// The number of the group of each of the batch's kernels.
    pub fn assign(&mut self, batch: &Batch) -> Vec<usize> {
        if self.grouping.is_by_name_alone() {
            return self.assign_by_name(batch);
        }
        self.grouping.learn(batch);
        batch.kernels().map(|kernel| self.number(kernel)).collect()
    }

    fn assign_by_name(&mut self, batch: &Batch) -> Vec<usize> {
        let kernels = batch.kernels();
        let columns = kernels.columns();
        let names: &[u32] = columns.name();
        let resource_columns: [&[u32]; 5] = [
            columns.instance(),
            columns.registers_per_thread(),
            columns.static_shared_bytes(),
            columns.dynamic_shared_bytes(),
            columns.block_x(),
        ];
        // With lengths that are known to be equal, the loop needs no bounds checks.
        let resource_columns = resource_columns.map(|column| &column[..names.len()]);
        let resources_at = |row: usize| resource_columns.map(|column| column[row]);

        let mut numbers = vec![0; names.len()];
        for row in 0..numbers.len() {
            numbers[row] = match self.latest.get(batch.text(names[row])) {
                Some(latest) if are_equal(&latest.resources, resources_at(row)) => latest.number,
                _ => {
                    let kernel = kernels.get(row).expect("the row is in the batch");
                    self.remember(kernel, resources_at(row))
                }
            };
        }
        numbers
    }

    #[cold]
    fn remember(&mut self, kernel: Kernel, resources: [u32; 5]) -> usize {
        let number = self.number(kernel);
        let latest = LatestGroup { resources, number };
        self.latest.insert(kernel.name(), latest);
        number
    }

    fn number(&mut self, kernel: Kernel) -> usize {
        let mut key = Some(self.grouping.key(kernel));
        if let Some(&number) = self.numbers.get(&key) {
            return number;
        }
        if self.all.len() >= MAX_GROUPS {
            key = None;
        }
        let number = *self.numbers.entry(key).or_insert(self.all.len());
        if number == self.all.len() {
            self.all.push(Group {
                key,
                ..Group::default()
            });
        }
        number
    }
}

/// `==` would store the five numbers and load them again as wider words, which stalls the processor.
#[inline(always)]
fn are_equal(known: &[u32; 5], other: [u32; 5]) -> bool {
    let pairs = known.iter().zip(other);
    pairs.fold(0, |differing, (known, other)| differing | (known ^ other)) == 0
}
