//! SM, tensor and DRAM utilisation, overall and for each NVTX range.
//!
//! A range's figure is the mean of the samples taken while its kernels ran, weighted by how long they overlap.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;

use cuhost_sdk::prelude::*;

/// Each column, and the metric that gives it as a percentage. Together they fit in one pass.
const METRICS: [(&str, &str); 3] = [
    (
        "sm_active",
        "sm__cycles_active.avg.pct_of_peak_sustained_elapsed",
    ),
    (
        "tensor_active",
        "sm__pipe_tensor_cycles_active_realtime.avg.pct_of_peak_sustained_elapsed",
    ),
    (
        "dram_throughput",
        "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    ),
];

/// How many of a GPU's latest samples are kept for kernels to overlap.
const MAX_SAMPLES: usize = 1 << 17;

struct Sample {
    start: u64,
    end: u64,
    fractions: [f64; 3],
}

struct Kernel {
    device: u64,
    start: u64,
    end: u64,
    ranges: Rc<[usize]>,
}

#[derive(Default)]
struct Mean {
    ns: u64,
    sums: [f64; 3],
}

impl Mean {
    fn add(&mut self, sample: &Sample, ns: u64) {
        self.ns += ns;
        self.sums
            .iter_mut()
            .zip(sample.fractions)
            .for_each(|(sum, fraction)| *sum += fraction * ns as f64);
    }

    fn cells(&self) -> impl Iterator<Item = Cell> {
        [self.ns.into()]
            .into_iter()
            .chain(self.sums.map(|sum| (sum / self.ns as f64).into()))
    }
}

#[derive(Default)]
struct Gpu {
    overall: Mean,
    samples: VecDeque<Sample>,
}

#[derive(Default)]
struct GpuMetrics {
    gpus: BTreeMap<u64, Gpu>,
    devices: Gpus,
    names: Names,
    waiting: InOrder<Kernel>,
    ranges: BTreeMap<usize, Mean>,
}

impl GpuMetrics {
    fn add_samples(&mut self, batch: &Batch) {
        let mut fractions = vec![[f64::NAN; 3]; batch.metric_samples().len()];
        for value in batch.metric_values() {
            if let Some(column) = METRICS
                .iter()
                .position(|(_, metric)| value.name() == *metric)
            {
                fractions[value.parent().row()][column] = value.value() / 100.0;
            }
        }
        for (row, fractions) in batch.metric_samples().zip(fractions) {
            let (gpu, sample) = (
                self.gpus.entry(row.device()).or_default(),
                Sample {
                    start: row.start(),
                    end: row.end(),
                    fractions,
                },
            );
            gpu.overall.add(&sample, row.duration());
            gpu.samples.insert(
                gpu.samples
                    .partition_point(|other| other.start <= sample.start),
                sample,
            );
            if gpu.samples.len() > MAX_SAMPLES {
                gpu.samples.pop_front();
            }
        }
    }

    fn settle(&mut self, watermark: u64) {
        for kernel in self.waiting.release(watermark) {
            let Some(Gpu { samples, .. }) = self.gpus.get(&kernel.device) else {
                continue;
            };
            let first = samples.partition_point(|sample| sample.end <= kernel.start);
            for sample in samples
                .range(first..)
                .take_while(|sample| sample.start < kernel.end)
            {
                let overlap = sample
                    .end
                    .min(kernel.end)
                    .saturating_sub(sample.start.max(kernel.start));
                kernel
                    .ranges
                    .iter()
                    .for_each(|range| self.ranges.entry(*range).or_default().add(sample, overlap));
            }
        }
    }
}

impl Plugin for GpuMetrics {
    fn describe(manifest: &mut Manifest) {
        manifest.option(
            "interval",
            Some("1ms"),
            "how often to sample, from 100us to 1s",
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        let interval: humantime::Duration = setup.option("interval")?;
        setup.subscribe(Kind::Kernel).subscribe_metrics(
            &METRICS.map(|(_, metric)| metric),
            interval.as_nanos().try_into()?,
        );
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.devices.learn(batch);
        self.add_samples(batch);
        let mut known: HashMap<_, Rc<[usize]>> = HashMap::new();
        for kernel in batch.kernels() {
            let scopes = [kernel.scope(), kernel.capture_scope()];
            let ranges = known
                .entry(scopes.map(|scope| scope.map(Scope::row)))
                .or_insert_with(|| {
                    let around = scopes.into_iter().flatten().flat_map(Scope::outwards);
                    around
                        .map(|scope| self.names.number(scope.name()))
                        .collect::<std::collections::BTreeSet<_>>()
                        .into_iter()
                        .collect()
                });
            if let (Some(start), Some(end), false) =
                (kernel.start(), kernel.end(), ranges.is_empty())
            {
                // It waits by its end, so that its last sample has come when it leaves.
                self.waiting.push(
                    end,
                    Kernel {
                        device: kernel.device(),
                        start,
                        end,
                        ranges: ranges.clone(),
                    },
                );
            }
        }
        self.settle(batch.watermark());
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.settle(u64::MAX);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let names = METRICS.map(|(column, _)| column);
        let measures = || {
            [Column::total("sampled_ns", Unit::Nanoseconds)]
                .into_iter()
                .chain(names.map(|name| Column::measure(name, Unit::Ratio)))
        };
        let table = report.table("devices", Gpus::columns().into_iter().chain(measures()));
        for (id, gpu) in &self.gpus {
            table.row(
                self.devices
                    .cells(Some(*id))
                    .into_iter()
                    .chain(gpu.overall.cells()),
            );
        }
        let table = report.table(
            "ranges",
            [Column::key("name")].into_iter().chain(measures()),
        );
        for (name, mean) in &self.ranges {
            table.row(
                [self.names.text(*name).into()]
                    .into_iter()
                    .chain(mean.cells()),
            );
        }
        table.sort_descending("sampled_ns");
        names
            .into_iter()
            .for_each(|name| table.chart(ChartStyle::Bar, "name", &[name]));
        if self.gpus.is_empty() {
            report.finding(
                Severity::Warning,
                "no_samples",
                "No hardware counters were sampled; `cuhost doctor` checks why.",
            );
        }
    }
}

export!(GpuMetrics);
