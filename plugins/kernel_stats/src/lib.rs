//! Calls, total time and quantiles for each kernel, or for any other grouping.

mod grouping;

use cuhost_sdk::prelude::*;
use rustc_hash::FxHashMap;

use grouping::{Grouping, Key};

/// Kernels of any further group are counted together in one last row.
const MAX_GROUPS: usize = 16_384;

#[derive(Default)]
pub struct KernelStats {
    grouping: Grouping,
    numbers: FxHashMap<Key, usize>,
    groups: Vec<Group>,
    overflow: Group,
}

#[derive(Default)]
struct Group {
    key: Key,
    untimed: u64,
    durations: Durations,
}

impl Group {
    #[inline]
    fn add(&mut self, duration: Option<u64>) {
        match duration {
            Some(ns) => self.durations.add(ns),
            None => self.untimed += 1,
        }
    }

    fn calls(&self) -> u64 {
        self.durations.count() + self.untimed
    }
}

impl KernelStats {
    fn group(&mut self, key: Key) -> &mut Group {
        if let Some(&number) = self.numbers.get(&key) {
            return &mut self.groups[number];
        }
        if self.groups.len() == MAX_GROUPS {
            return &mut self.overflow;
        }
        self.numbers.insert(key, self.groups.len());
        self.groups.push_mut(Group {
            key,
            ..Group::default()
        })
    }

    /// The usual case needs no hashing: a name's number is its group's.
    fn add_by_name(&mut self, batch: &Batch) {
        let columns = batch.kernels().columns();
        let (starts, ends) = (columns.start(), columns.end());
        let all_timed = !starts.has_nulls() && !ends.has_nulls();
        for (row, ((&name, &start), &end)) in columns
            .name()
            .iter()
            .zip(&starts[..])
            .zip(&ends[..])
            .enumerate()
        {
            let number = self.grouping.names.number(batch.text(name));
            if number == self.groups.len() {
                self.groups.push(Group {
                    key: Key::of_name(number),
                    ..Group::default()
                });
            }
            let is_timed = all_timed || starts.at(row).and(ends.at(row)).is_some();
            self.groups[number].add(end.checked_sub(start).filter(|_| is_timed));
        }
    }
}

impl Plugin for KernelStats {
    fn describe(manifest: &mut Manifest) {
        manifest.option(
            "group",
            Some("name"),
            &format!(
                "what a row is: any of {}, joined by commas",
                grouping::choices()
            ),
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        self.grouping = Grouping::parse(&setup.list("group"))?;
        setup.subscribe(Kind::Kernel);
        setup
            .limit_columns(Kind::Kernel, &["start", "end"])
            .limit_columns(Kind::Kernel, &self.grouping.sources());
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        if self.grouping.is_by_name() {
            self.add_by_name(batch);
            return Ok(());
        }
        self.grouping.learn(batch);
        for kernel in batch.kernels() {
            let key = self.grouping.key(kernel);
            self.group(key).add(kernel.duration());
        }
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let time = |name| Column::measure(name, Unit::Nanoseconds);
        let measures = [
            Column::count("calls").higher_is_worse(),
            Column::count("untimed").detail(),
            Column::total("total_ns", Unit::Nanoseconds).higher_is_worse(),
            time("mean_ns"),
            time("min_ns").detail(),
            time("p50_ns").higher_is_worse(),
            time("p95_ns").detail(),
            time("p99_ns"),
            time("max_ns").detail(),
            time("stddev_ns").detail(),
            Column::measure("share", Unit::Ratio),
        ];
        let keys = self.grouping.columns();
        let first_key = keys[0].name.clone();
        let table = report.table("kernels", keys.into_iter().chain(measures));
        let rows = self
            .groups
            .iter()
            .map(|group| (self.grouping.cells(&group.key), group));
        let overflow =
            (self.overflow.calls() > 0).then(|| (self.grouping.overflow_cells(), &self.overflow));
        let all_ns: f64 = self
            .groups
            .iter()
            .chain([&self.overflow])
            .map(|group| group.durations.total() as f64)
            .sum();
        for (key, group) in rows.chain(overflow) {
            let times = &group.durations;
            table.row(key.into_iter().chain(cells![
                group.calls(),
                group.untimed,
                times.total(),
                times.mean(),
                times.min(),
                times.quantile(0.5),
                times.quantile(0.95),
                times.quantile(0.99),
                times.max(),
                times.stddev(),
                if all_ns > 0.0 {
                    times.total() as f64 / all_ns
                } else {
                    0.0
                },
            ]));
        }
        table.sort_descending("total_ns");
        table.chart(ChartStyle::Bar, &first_key, &["total_ns"]);
    }
}

export!(KernelStats);

#[cfg(test)]
mod tests {
    use cuhost_sdk::testing::{Harness, TestBatch};

    use super::*;

    fn run(group: &str, batch: &TestBatch) -> cuhost_sdk::Table {
        let mut harness = Harness::<KernelStats>::start(&[("group", group)]).unwrap();
        harness.feed(batch).unwrap();
        harness.finish().unwrap().tables.remove(0)
    }

    #[test]
    fn untimed_kernels_are_counted_but_not_averaged() {
        let mut batch = TestBatch::default();
        batch.push(
            Kind::Kernel,
            [
                ("name", "tick".into()),
                ("start", 100.into()),
                ("end", 900.into()),
            ],
        );
        batch.push(Kind::Kernel, [("name", "tick".into())]);
        let table = run("name", &batch);
        let row = ["calls", "untimed", "mean_ns", "p99_ns", "share"]
            .map(|column| table.cell(0, column).number());
        assert_eq!(row, [2.0, 1.0, 800.0, 800.0, 1.0].map(Some));
    }

    #[test]
    fn groups_past_the_limit_share_a_row() {
        let mut batch = TestBatch::default();
        for grid in 0..MAX_GROUPS + 5 {
            batch.push(
                Kind::Kernel,
                [
                    ("grid_x", grid.into()),
                    ("start", 0.into()),
                    ("end", 1.into()),
                ],
            );
        }
        let table = run("shape", &batch);
        assert_eq!(
            (table.rows.len(), table.cell(0, "calls")),
            (MAX_GROUPS + 1, &Cell::Unsigned(5))
        );
    }
}
