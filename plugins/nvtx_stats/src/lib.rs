//! Time in each NVTX range, and the GPU work launched inside it.

use cuhost_sdk::prelude::*;
use rustc_hash::FxHashMap;

#[derive(Default)]
struct NvtxStats {
    names: Names,
    domains: Names,
    /// By the numbers of the name and the domain.
    ranges: FxHashMap<(usize, usize), Totals>,
}

#[derive(Default)]
struct Totals {
    durations: Durations,
    unfinished: u64,
    work: Work,
}

#[derive(Clone, Copy, Default)]
struct Work {
    kernels: u64,
    inherited: u64,
    gpu_ns: u64,
}

impl NvtxStats {
    fn key(&mut self, name: Text, domain: Text) -> (usize, usize) {
        (self.names.number(name), self.domains.number(domain))
    }

    /// Adds work to each range around it: once, even where a name is nested in itself.
    fn credit<'a>(&mut self, scopes: impl Iterator<Item = Scope<'a>>, work: Work) {
        let mut around: Vec<_> = scopes
            .map(|scope| (self.key(scope.name(), scope.domain()), scope.inherited()))
            .collect();
        around.sort_unstable();
        around.dedup_by_key(|(key, _)| *key);
        for (key, inherited) in around {
            let total = &mut self.ranges.entry(key).or_default().work;
            total.kernels += work.kernels;
            total.inherited += if inherited { work.kernels } else { 0 };
            total.gpu_ns += work.gpu_ns;
        }
    }
}

impl Plugin for NvtxStats {
    fn start(&mut self, setup: &mut Setup) -> Result {
        setup
            .subscribe(Kind::Range)
            .subscribe_optional(Kind::Kernel);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        let ranges = batch.ranges().columns();
        let (names, domains, unfinished) = (ranges.name(), ranges.domain(), ranges.unfinished());
        let (starts, ends) = (ranges.start(), ranges.end());
        // Ranges come fastest where one repeats, so each run of them is looked up once.
        let mut rows = (0..names.len()).peekable();
        while let Some(&first) = rows.peek() {
            let (name, domain) = (names[first], domains[first]);
            let key = self.key(batch.text(name), batch.text(domain));
            let totals = self.ranges.entry(key).or_default();
            while let Some(row) = rows.next_if(|&row| (names[row], domains[row]) == (name, domain))
            {
                totals.durations.add(ends[row].saturating_sub(starts[row]));
                totals.unfinished += u64::from(unfinished[row]);
            }
        }
        // Neighbouring kernels mostly share their scopes, so each run of them is credited at once.
        let mut kernels = batch.kernels().peekable();
        while let Some(&first) = kernels.peek() {
            let scopes = [first.scope(), first.capture_scope()];
            let rows = scopes.map(|scope| scope.map(Scope::row));
            let mut work = Work::default();
            while let Some(kernel) = kernels
                .next_if(|k| [k.scope(), k.capture_scope()].map(|s| s.map(Scope::row)) == rows)
            {
                work.kernels += 1;
                work.gpu_ns += kernel.duration().unwrap_or(0);
            }
            self.credit(scopes.into_iter().flatten().flat_map(Scope::outwards), work);
        }
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let columns = [
            Column::key("name"),
            Column::key("domain"),
            Column::count("calls"),
            Column::total("total_ns", Unit::Nanoseconds),
            Column::measure("mean_ns", Unit::Nanoseconds),
            Column::measure("p50_ns", Unit::Nanoseconds).detail(),
            Column::measure("max_ns", Unit::Nanoseconds).detail(),
            Column::count("kernels").higher_is_worse(),
            Column::total("gpu_ns", Unit::Nanoseconds).higher_is_worse(),
            Column::count("inherited_kernels").detail(),
            Column::count("unfinished").detail(),
        ];
        let table = report.table("ranges", columns);
        let mut ranges = Vec::from_iter(&self.ranges);
        ranges.sort_unstable_by_key(|(key, _)| *key);
        for (
            &(name, domain),
            Totals {
                durations,
                unfinished,
                work,
            },
        ) in ranges
        {
            table.row(cells![
                self.names.text(name),
                self.domains.text(domain),
                durations.count(),
                durations.total(),
                durations.mean(),
                durations.quantile(0.5),
                durations.max(),
                work.kernels,
                work.gpu_ns,
                work.inherited,
                *unfinished,
            ]);
        }
        table.sort_descending("total_ns");
        table.chart(ChartStyle::Bar, "name", &["gpu_ns"]);
    }
}

export!(NvtxStats);

#[cfg(test)]
mod tests {
    use cuhost_sdk::testing::{Harness, TestBatch};

    use super::*;

    #[test]
    fn a_range_nested_in_itself_counts_its_kernels_once() {
        let mut batch = TestBatch::default();
        let outer = batch.push(Kind::Scope, [("name", "solve".into())]);
        let inner = batch.push(
            Kind::Scope,
            [("name", "solve".into()), ("parent", outer.into())],
        );
        let captured = batch.push(Kind::Scope, [("name", "layer".into())]);
        batch.push(
            Kind::Kernel,
            [
                ("scope", inner.into()),
                ("start", 0.into()),
                ("end", 5.into()),
            ],
        );
        batch.push(
            Kind::Kernel,
            [("scope", outer.into()), ("capture_scope", captured.into())],
        );
        let mut harness = Harness::<NvtxStats>::start(&[]).unwrap();
        harness.feed(&batch).unwrap();
        let table = harness.finish().unwrap().tables.remove(0);
        let row = |row| ["name", "kernels", "gpu_ns"].map(|column| table.cell(row, column).clone());
        assert_eq!(
            [row(0), row(1)],
            [cells!["layer", 1u64, 0u64], cells!["solve", 2u64, 5u64]]
        );
    }
}
